"""Whether a result may be entered in the closed division."""

from pathlib import Path

import msgspec

from ssd.config.benchmark import official_name
from ssd.config.submit import SubmitConfig
from ssd.core.class_lists import coco_classes
from ssd.core.structures import Split
from ssd.runtimes.base import Runtime
from ssd.submission.checkout import Rules

# The benchmark's images are those of val2017 under the licences that allow commercial use.
_LICENCES = ("/licenses/by/", "/licenses/by-sa/", "/licenses/by-nd", "flickr.com/commons/usage", "www.usa.gov")


class _Image(msgspec.Struct):
    license: int | None = None
    coco_url: str = ""


class _Licence(msgspec.Struct):
    id: int
    url: str = ""


class _Annotations(msgspec.Struct):
    images: list[_Image]
    licenses: list[_Licence] = []


def obstacles(config: SubmitConfig, rules: Rules, runtime: Runtime, split: Split) -> list[str]:
    """Why not, as far as can be told before any run."""
    scenarios = set(map(official_name, config.scenarios))
    reasons = {
        "the model is not Ultralytics' YOLO11-L for COCO at 640x640": not is_official_model(config, runtime),
        f"the data is not MLPerf's {rules.images:,} images of COCO val2017": not is_official_data(split, rules),
        f"the closed division needs the scenarios {', '.join(rules.scenarios)}": scenarios != set(rules.scenarios),
        f"the closed division needs {', '.join(rules.tests)}": not set(config.tests) >= set(rules.tests),
    }
    return [reason for reason, applies in reasons.items() if applies]


def is_official_model(config: SubmitConfig, runtime: Runtime) -> bool:
    spec, description = runtime.spec, runtime.foreign.description if runtime.foreign else ""
    return (
        config.task.startswith("yolo")
        and description.startswith("Ultralytics YOLO11l ")
        and (list(spec.classes), spec.input_size) == (coco_classes(), (640, 640))
    )


def is_official_data(split: Split, rules: Rules) -> bool:
    files = [Path(name) for name in split.label_files if name.endswith(".json")]
    if len(split) != rules.images or set(split.classes) != set(coco_classes()) or len(files) != 1:
        return False
    try:
        annotations = msgspec.json.decode(files[0].read_bytes(), type=_Annotations)
    except msgspec.DecodeError:
        return False
    allowed = {licence.id for licence in annotations.licenses if any(part in licence.url for part in _LICENCES)}
    return all(image.license in allowed and "/val2017/" in image.coco_url for image in annotations.images)
