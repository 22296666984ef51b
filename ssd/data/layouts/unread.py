"""Formats that are recognised and not read, each with what to export in its place."""

import re
from pathlib import Path

from ssd.data.tree import head_of

_COCO = "export COCO JSON"
# (suffixes, what the start of the file holds, the format's name, the way on)
_FORMATS = (
    ((".tfrecord", ".tfrecords", ".record"), rb"", "TFRecord", f"{_COCO}, or TensorFlow's CSV"),
    ((".parquet", ".arrow"), rb"", "Hugging Face's Parquet", "write its images out as files, with COCO JSON"),
    ((".zip", ".tar", ".tgz", ".tar.gz", ".rar", ".7z"), rb"", "an archive", "unpack it"),
    ((".mat",), rb"", "MATLAB's", "convert it to COCO JSON, or give data.reader"),
    ((".json",), rb'"coordinates"\s*:\s*\{\s*"[xywh]', "CreateML JSON", _COCO),
    ((".json", ".csv"), rb"_via_|shape_attributes", "VGG Image Annotator's", _COCO),
    ((".json",), rb'"geometryType"|"classTitle"', "Supervisely JSON", _COCO),
    ((".json",), rb'"items"\s*:\s*\[\s*\{\s*"id"', "Datumaro JSON", f"{_COCO}, or 'CVAT for images'"),
    ((".json",), rb'"asset"\s*:\s*\{', "VoTT JSON", "export Pascal VOC or CSV"),
    ((".json",), rb'"box2d"\s*:', "Scalabel JSON", _COCO),
    ((".json",), rb'^(?s:(?!.*"bbox")).*"segmentation"\s*:', "COCO with masks and no bbox", "export it with boxes"),
    ((".ndjson", ".jsonl"), rb'"data_row"\s*:', "Labelbox's", _COCO),
    ((".ndjson",), rb'"type"\s*:\s*"dataset"', "Ultralytics' NDJSON", "export the YOLO folder"),
    ((".manifest", ".jsonl"), rb'"source-ref"\s*:', "SageMaker's manifest", "convert it to COCO JSON"),
    ((".jsonl",), rb'"objects"\s*:', "Hugging Face's metadata.jsonl", "convert it to COCO JSON, or give data.reader"),
    ((".csv",), rb"rectanglelabels", "Label Studio's CSV", "export its JSON"),
    ((".txt",), rb"^\S+\.(?i:jpe?g|png) \d+,\d+,\d+,\d+,\d+", "YOLO's Keras text", "export YOLO Darknet, or COCO JSON"),
    ((".txt",), rb"(?m)^([\d.]+ ){8}[A-Za-z][\w-]* \d", "DOTA", "export YOLO's oriented boxes, or COCO JSON"),
    ((".txt",), rb"^\d+, ?-?\d+(, ?-?[\d.]+){5,8}\s", "MOT's or VisDrone's text", _COCO),
)


def unread_format(file: Path) -> str | None:
    """What the file is and what to do about it, if it is in such a format."""
    candidates = [row for row in _FORMATS if file.name.lower().endswith(row[0])]
    head = head_of(file, 65_536) if any(pattern for _, pattern, _, _ in candidates) else b""
    for _, pattern, name, advice in candidates:
        if re.search(pattern, head):
            return f"it is {name}, which is not read: {advice}"
    return None
