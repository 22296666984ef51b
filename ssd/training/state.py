"""Where a run stands, besides its tensors: all that the loop must remember across a restart."""

import math
from dataclasses import dataclass, field

from ssd.training.callbacks import Evaluation


@dataclass
class RunState:
    step: int = 0
    seconds: float = 0.0  # since the data was first touched
    start_seconds: float = 0.0  # on that clock, when the first step ended
    awaits_evaluation: bool = False  # of this step
    finished: bool = False
    history: list[Evaluation] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)  # training images that were passed over
    overflows: int = 0  # steps in a row whose loss was not finite
    # Since the last evaluation:
    loss_sum: float = 0.0
    loss_count: int = 0
    training_seconds: float = 0.0

    def add_loss(self, loss: float) -> None:
        if math.isfinite(loss):
            self.loss_sum, self.loss_count, self.overflows = self.loss_sum + loss, self.loss_count + 1, 0
        else:
            self.overflows += 1

    def add_evaluation(self, epoch: int, batch_size: int, ap: float, ap50: float) -> None:
        steps = self.step - (self.history[-1]["step"] if self.history else 0)
        self.history.append(
            {
                "epoch": epoch,
                "step": self.step,
                "seconds": self.seconds,
                "images_per_s": steps * batch_size / self.training_seconds,
                "loss": self.loss_sum / self.loss_count if self.loss_count else math.nan,
                "AP": ap,
                "AP50": ap50,
            }
        )
        self.loss_sum, self.loss_count, self.training_seconds = 0.0, 0, 0.0

    def evaluations_since_best(self) -> int:
        """The later of two equal scores counts as the better, so a run that is still at AP 0 goes on."""
        scores = [line["AP"] for line in reversed(self.history)]
        return scores.index(max(scores))
