"""`ModelSpec`: all that a checkpoint or export needs besides its weights, as plain data."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ssd.errors import SsdError
from ssd.system.files import FORMAT_VERSION, check_format_version

MAX_INPUT_SIDE = 8192
Side = Annotated[int, Meta(ge=32, le=MAX_INPUT_SIDE)]
Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Immutable data that is checked when it is read, and in which an unknown key is an error."""


class NmsSettings(Record, frozen=True):
    min_score: Fraction  # a candidate must score above this
    candidates: Count  # the best this many in each `candidate_scope` go into NMS
    candidate_scope: Literal["image", "class", "level"]
    iou: Fraction
    max_detections: Count
    clip: bool  # whether boxes are clipped to the image, before NMS


class ModelSpec(Record, frozen=True):
    architecture: str  # a key of `ssd.models.ARCHITECTURES`
    options: dict[str, Any]  # that builder's arguments
    input_size: tuple[Side, Side]  # (height, width) that the network sees
    preprocess: tuple[dict[str, Any], ...]  # steps from a uint8 image to the network's input
    classes: tuple[str, ...]
    nms: NmsSettings
    score_threshold: Fraction | None = None  # best F1 on validation; `predict`'s default
    trained: bool = False
    synthetic: bool = False  # trained on generated scenes
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str, source: Path | str) -> "ModelSpec":
        try:
            fields = msgspec.json.decode(text, type=dict[str, Any])
            check_format_version(fields.get("format_version"), source)
            return msgspec.convert(fields, cls)
        except msgspec.DecodeError as error:
            raise SsdError(f"{source} holds invalid model settings: {error}") from error
