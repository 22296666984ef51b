from typing import Annotated

from msgspec import Meta

from ssd.config.train import TrainConfig


class ReproduceConfig(TrainConfig, frozen=True):
    """Hold published weights, or training runs over several seeds, to the published result.

    python scripts/reproduce.py weights=model.pt data.root=COCO_DIR
    torchrun --nproc-per-node=8 scripts/reproduce.py +experiment=mlperf_ssd300 data.root=COCO_DIR
    python scripts/reproduce.py +experiment=ssd data.root=DIR train.target_ap=0.45 seeds=[0,1,2]
    """

    seeds: Annotated[tuple[Annotated[int, Meta(ge=0, lt=2**32)], ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds must all differ")
        if self.resume:
            raise ValueError("to carry on, repeat the command with the same output_dir instead of resume")
        if self.name == "voc07" and not (self.evaluation.voc and "evaluate" in self.stages):
            raise ValueError("voc07 is judged by the evaluate stage, with evaluation.voc=true")
        if "train" not in self.stages:
            raise ValueError("stages must include train")
