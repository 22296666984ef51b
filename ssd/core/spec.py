"""`ModelSpec`: all that a checkpoint or export needs besides its weights, as plain data."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ssd.core.steps import MAX_INPUT_SIDE, Step
from ssd.errors import SsdError
from ssd.system.files import FORMAT_VERSION, check_format_version

FINGERPRINT_BYTES = 24

Side = Annotated[int, Meta(ge=32, le=MAX_INPUT_SIDE)]
TileSide = Annotated[int, Meta(ge=32)]  # in pixels of the photo
TILE_OVERLAP = 0.2  # the share of a tile that its neighbour repeats, in training and by default
Count = Annotated[int, Meta(ge=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
BitDepth = Annotated[int, Meta(ge=8, le=16)]
ClassChoice = tuple[str | int, ...] | dict[str | int, str | int | None]  # those to keep, or old name -> new name


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Immutable data that is checked when it is read, and in which an unknown key is an error."""


class NmsSettings(Record, frozen=True):
    min_score: Fraction  # a candidate must score above this
    candidates: Count  # the best this many in each `candidate_scope` go into NMS
    candidate_scope: Literal["image", "class", "level"]
    iou: Fraction
    max_detections: Count
    clip: bool  # whether boxes are clipped to the image, before NMS
    agnostic: bool = False  # whether a box also suppresses those of other classes
    vote: bool = False  # whether each kept box is averaged with the nearby predictions that agree with it


class TrainingData(Record, frozen=True):
    """What a model remembers of its data. `ssd.data.memory` writes and reads the fingerprints, which hold no names."""

    trained_on: bytes = b""
    validated_on: bytes = b""
    held_out: bool = False  # whether the validation images were drawn from the others
    val_fraction: float | None = None
    split_seed: int | None = None
    classes: ClassChoice | None = None  # `data.classes`
    exif: Literal["auto", "upright", "stored"] = "auto"


class ModelSpec(Record, frozen=True):
    architecture: str  # a key of `ssd.models.ARCHITECTURES`
    options: dict[str, Any]  # that builder's arguments
    input_size: tuple[Side, Side]  # (height, width) that the network sees
    preprocess: tuple[Step, ...]  # from a uint8 image to the network's input
    classes: tuple[str, ...]
    nms: NmsSettings
    score_threshold: Fraction | None = None  # best F1 on validation; `predict`'s default
    trained: bool = False
    synthetic: bool = False  # trained on generated scenes
    bit_depth: BitDepth | None = 16  # of the values in 16-bit images; None follows each image's largest
    data: TrainingData | None = None  # None where it is unknown, as for version 0.1
    tile: TileSide | None = None  # it was trained on tiles, and a larger photo is searched in them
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
