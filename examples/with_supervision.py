"""Hand detections to supervision, for its annotators, zones and metrics.

python examples/with_supervision.py MODEL PHOTO OUTPUT
"""

import sys

import PIL.Image
import supervision as sv

import ssd


def to_supervision(found: ssd.Detections) -> sv.Detections:
    return sv.Detections(found.boxes, confidence=found.scores, class_id=found.labels, data={"class_name": found.names})


if __name__ == "__main__":
    model, photo, output = sys.argv[1:]
    found = ssd.load(model).predict(photo)
    detections = to_supervision(found)
    picture = sv.BoxAnnotator().annotate(PIL.Image.fromarray(found.image), detections)
    sv.LabelAnnotator().annotate(picture, detections).save(output)
