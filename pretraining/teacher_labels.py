"""Label a folder of photos with DETR, which knows COCO's 80 classes. It needs `pip install transformers`.

    python pretraining/teacher_labels.py PHOTOS labels.jsonl

Each line holds a photo's `file`, `names`, `scores` and `boxes` (corners in pixels). A stopped run carries on.
"""

import argparse
import json
from pathlib import Path

import PIL.Image
import torch
from tqdm import tqdm
from transformers import DetrForObjectDetection, DetrImageProcessor

TEACHER = "facebook/detr-resnet-50"
SIZE = {"shortest_edge": 480, "longest_edge": 800}  # the least that DETR was trained at, and above VOC's own
MIN_SCORE = 0.3


@torch.inference_mode()
def main(photos: Path, output: Path) -> None:
    processor = DetrImageProcessor.from_pretrained(TEACHER, size=SIZE)
    model = DetrForObjectDetection.from_pretrained(TEACHER).eval().to(memory_format=torch.channels_last)
    model.model.backbone.forward = torch.autocast("cpu", torch.bfloat16)(model.model.backbone.forward)
    model.model.input_projection.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    output.touch()
    done = {json.loads(line)["file"] for line in output.read_text().splitlines()}
    remaining = [path for path in sorted(photos.glob("*.jpg")) if path.name not in done]
    with output.open("a") as lines:
        for path in tqdm(remaining):
            photo = PIL.Image.open(path).convert("RGB")
            raw = model(**processor(photo, return_tensors="pt"))
            (found,) = processor.post_process_object_detection(raw, MIN_SCORE, [photo.size[::-1]])
            record = {
                "file": path.name,
                "names": [model.config.id2label[label] for label in found["labels"].tolist()],
                "scores": found["scores"].tolist(),
                "boxes": found["boxes"].tolist(),
            }
            print(json.dumps(record), file=lines, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("output", type=Path)
    main(**vars(parser.parse_args()))
