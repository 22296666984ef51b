import codecs
import json

import numpy as np
import pytest

from ssd.errors import SsdError
from ssd.evaluation import results_file
from ssd.evaluation.results_file import read_detections, write_detections
from ssd.evaluation.table import DetectionTable
from tests.evaluation.cases import coco_results, make_detections, make_split

SPLIT = make_split([[], [], []], image_ids=np.array([2**70, "été", 7], object), category_ids=(0, 13, 90))
RESULT = {"image_id": 7, "category_id": 13, "bbox": [1, 2, 3, 4], "score": 0.5}


def read(tmp_path, content):
    path = tmp_path / "results.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return read_detections(path, SPLIT)


@pytest.mark.parametrize("per_image", [0, 1, 3])
def test_the_data_sets_own_ids_are_written_and_read_back(tmp_path, monkeypatch, per_image):
    monkeypatch.setattr(results_file, "_CHUNK", 2)
    monkeypatch.setattr(results_file, "_PIECE_BYTES", 100)
    found = make_detections([[(label, 1, 2, 30.5, 40, 0.3)] * per_image for label in (2, 0, 1)])
    table, path = DetectionTable.stack(found), tmp_path / "detections.json"
    write_detections(path, table, SPLIT)
    assert json.loads(path.read_bytes()) == coco_results(SPLIT, found)
    np.testing.assert_equal(vars(read_detections(path, SPLIT)), vars(table))


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + json.dumps([RESULT]).encode(),
        [RESULT | {"image_id": 7.0, "category_id": 13.0}],
        [RESULT | {"image_id": "7", "category_id": "13", "score": "0.5"}],
        [RESULT | {"id": 0, "segmentation": {"counts": "x"}}],
    ],
)
def test_other_spellings_give_the_same_detection(tmp_path, content):
    expected = {"images": [2], "boxes": [[1, 2, 3, 4]], "scores": [0.5], "labels": [1]}
    assert {name: column.tolist() for name, column in vars(read(tmp_path, content)).items()} == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a COCO results list"),
        ({"images": []}, "not a COCO results list"),
        ([RESULT | {"bbox": [1, 2, 3]}], r"\$\[0\].bbox"),
        ([RESULT | {"score": None}], r"\$\[0\].score"),
        ([RESULT, RESULT | {"score": float("nan")}], "detection 1 .* not a finite number"),
        ([RESULT, RESULT | {"image_id": 8}], "image_id 8"),
        ([RESULT | {"category_id": 1}], "category_id 1"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(SsdError, match=message):
        read(tmp_path, content)


def test_some_unknown_categories_are_left_out_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, [RESULT | {"category_id": 5}, RESULT]).labels.tolist() == [1]
    assert "1 of 2 detections" in caplog.text


@pytest.mark.parametrize("extra", [{}, {"note": "},{"}, {"parts": [RESULT, RESULT]}])
def test_reading_in_pieces_is_not_misled_by_text_or_nesting(tmp_path, monkeypatch, extra):
    monkeypatch.setattr(results_file, "_PIECE_BYTES", 1)
    results = [RESULT | {"score": score} | extra for score in (0.1, 0.2, 0.3)]
    assert read(tmp_path, results).scores.tolist() == [0.1, 0.2, 0.3]
    with pytest.raises(SsdError, match=r"\$\[3\]"):
        read(tmp_path, [*results, {}])
