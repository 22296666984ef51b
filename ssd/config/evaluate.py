from pathlib import Path

from ssd.config.adapter import AdapterSettings
from ssd.config.data import DataSettings
from ssd.config.evaluation import EvaluationSettings
from ssd.config.runtime import RuntimeSettings
from ssd.core.code import Code
from ssd.core.spec import Count, Fraction


class EvaluateConfig(RuntimeSettings, frozen=True, kw_only=True):
    """Score a checkpoint, an exported model or a detections file, and analyse its errors.

    python evaluate.py weights=checkpoints/best.pt data.root=DIR
    python evaluate.py weights=export/model_int8.xml data.root=DIR data.split=test
    python evaluate.py detections=results.json annotations=instances_val2017.json
    torchrun --nproc-per-node=8 evaluate.py weights=checkpoints/best.pt data.root=DIR
    """

    weights: Path | None
    adapter: AdapterSettings | None = None
    detections: Path | None
    annotations: Path | None
    backbone: Code | None
    iou: Fraction | None
    max_detections: Count | None
    agnostic: bool | None
    output_dir: Path | None
    data: DataSettings
    evaluation: EvaluationSettings

    def __post_init__(self) -> None:
        if (self.weights is None) == (self.detections is None):
            raise ValueError("give either weights=FILE or detections=FILE")
        if self.detections and (self.iou, self.max_detections, self.agnostic) != (None, None, None):
            raise ValueError("iou, max_detections and agnostic change a model's NMS, and a detections file has none")
        if self.weights and self.annotations:
            raise ValueError("annotations= goes with detections=; a model needs images, so give data.root=DIR")
        if self.detections and (self.annotations is None) == (self.data.root is None):
            raise ValueError("detections= needs either annotations=FILE or data.root=DIR")
