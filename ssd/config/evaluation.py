from typing import Annotated, Literal

from msgspec import Meta

from ssd.core.spec import Record


class EvaluationSettings(Record, frozen=True):
    engine: Literal["hotcoco", "pycocotools"]
    max_detections: Annotated[int, Meta(ge=1, le=1_000_000)] | None
    analysis: bool | None
    resamples: Annotated[int, Meta(ge=0, le=10_000)]
    seed: Annotated[int, Meta(ge=0)]
    voc: bool = False
