"""An adapter: how another tool's model file is fed, and how its outputs are read."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ssd.core.spec import Count, Fraction, Record, Side

Column = Literal[
    "x1", "y1", "x2", "y2", "cx", "cy", "w", "h", "score", "objectness", "label", "class_scores", "image", "other"
]  # fmt: skip
CORNERS: tuple[Column, ...] = ("x1", "y1", "x2", "y2")
CENTRE_AND_SIZE: tuple[Column, ...] = ("cx", "cy", "w", "h")
Names = str | tuple[str | int | None, ...]  # a known list's name, a text file, or the names; null is no class
# An `Adapter`'s settings as they were given. With no `heads`, they are changes to the named one, or to whichever fits.
AdapterSettings = dict[str, Any]

_Positive = Annotated[float, Meta(gt=0)]


class Input(Record, frozen=True, omit_defaults=True):
    """The network gets `(pixel / divisor - mean) / std`. Its layout and type are read from the file."""

    channels: Literal["rgb", "bgr"] = "rgb"
    divisor: _Positive = 1.0
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[_Positive, _Positive, _Positive] = (1.0, 1.0, 1.0)
    resize: Literal["stretch", "letterbox", "letterbox_top_left"] = "stretch"
    fill: Annotated[int, Meta(ge=0, le=255)] = 0  # of a letterbox's bars
    antialias: bool = False
    size: tuple[Side, Side] | None = None  # (height, width), where the file leaves it open
    shorter_side: Side | None = None  # with no size, images keep their shape: scaled to this, or else as they are
    longer_side: Side | None = None  # the most that scaling to `shorter_side` may give


class Output(Record, frozen=True, omit_defaults=True):
    """One tensor. It is the file's output of that name if there is one, and else the one whose shape and type fit."""

    layout: Annotated[str, Meta(pattern=r"^1*N?(D|DC|CD)$")]  # N images, D detections, C columns, 1 a spare axis
    columns: Annotated[tuple[Column, ...], Meta(min_length=1)]  # `class_scores` stands for all that remain
    name: str | None = None

    def __post_init__(self) -> None:
        if "class_scores" in self.columns[:-1]:
            raise ValueError("class_scores must be the last of the columns")
        if "C" not in self.layout and (len(self.columns) > 1 or "class_scores" in self.columns):
            raise ValueError(f"the layout {self.layout} has no C, so it holds one column")


class Head(Record, frozen=True, omit_defaults=True):
    """One form that a file's outputs may take."""

    outputs: tuple[Output, ...]
    units: Literal["pixels", "fractions"] = "pixels"  # of the network's input
    activation: Literal["none", "sigmoid", "softmax"] = "none"  # of `class_scores`
    no_object: Literal["first", "last"] | None = None  # an extra column of `class_scores`
    needs_nms: bool = False

    def __post_init__(self) -> None:
        columns = {column for output in self.outputs for column in output.columns}
        if not (columns >= set(CORNERS) or columns >= set(CENTRE_AND_SIZE)):
            raise ValueError("the columns need x1, y1, x2 and y2, or cx, cy, w and h")
        if not ("class_scores" in columns or columns >= {"score", "label"}):
            raise ValueError("the columns need score and label, or class_scores")


class Adapter(Record, frozen=True, omit_defaults=True):
    """With no `heads`, the file is a bare network."""

    name: str | None = None
    input: Input = Input()
    heads: tuple[Head, ...] = ()
    classes: Names | None = None  # None takes those that the file states
    default_classes: Names | None = None  # for a file that states none
    first_label: Annotated[int, Meta(ge=0)] = 0  # the label of the first of the classes
    min_score: Fraction = 0.001
    iou: Fraction = 0.7
    max_detections: Count = 300
    clip: bool = True  # whether boxes are cut to the image
