"""One optimiser step, on any device and number of ranks, with no host sync."""

import copy
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.utils._triton import has_triton

from ssd.config.model import LossSettings
from ssd.config.train import Recipe
from ssd.data.loader import Batch
from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.models.loss import DetectionLoss, Loss
from ssd.models.matching import Targets
from ssd.preprocess.graph import Preprocess
from ssd.system.distributed import world_size
from ssd.system.hardware import DTYPES, autocast, keep_freed_memory, pick_device, pick_precision
from ssd.training.cpu_kernels import use_fast_cpu_kernels
from ssd.training.cuda_graphs import GraphedPasses
from ssd.training.distillation import Student, Teacher, imitation_error
from ssd.training.optimizer import build_optimizer, step_in_the_kernel, step_on_the_host
from ssd.training.schedule import Schedule

_EMA_STEPS = (12, 5000)  # the shortest and longest span of the running average
# BatchNorm's own average lags the weights. Averaged again, its statistics would belong to older weights than the EMA's.
_NORM_MOMENTUM_UNDER_EMA = 0.5
_IMAGES_TO_REPAY_TUNING = 300_000  # cuDNN takes tens of seconds to time its kernels
_IMAGES_TO_REPAY_COMPILING = 2_000_000  # it takes a minute or two, and saves about a fifth of each step
_MIN_IMAGES_FOR_NORM = 8
_STATISTICS = ("running_mean", "running_var")


class Learner:
    """Trains a private copy of `detector`, which itself receives the weights to score and keep."""

    def __init__(self, detector: Detector, recipe: Recipe, schedule: Schedule) -> None:
        self.recipe = recipe
        self.device = pick_device(recipe.device)
        batch_size, images = schedule.batch_size, schedule.batch_size * schedule.total_steps
        self.compiled = repays_compiling(self.device, images) if recipe.train.compile is None else recipe.train.compile
        torch.backends.cudnn.benchmark = images >= _IMAGES_TO_REPAY_TUNING
        self.precision = pick_precision(recipe.precision, self.device)
        self.teacher: Teacher | None = None
        live: Any = copy.deepcopy(detector).cpu()
        if recipe.teacher.name:
            self.teacher = Teacher(recipe.teacher.name, detector.spec.input_size)
            live = Student(live, self.teacher)
            self.teacher.to(self.device, DTYPES[self.precision])
        norm = pick_norm(recipe.train.norm, self.device, batch_size, world_size())
        self.live = self._prepare(live.to(self.device, memory_format=torch.channels_last), norm)
        self.detector = detector.to(self.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.preprocess = Preprocess(detector.spec).to(self.device)
        self.criterion = _criterion(detector, recipe.loss).to(self.device)
        self.optimizer = build_optimizer(self.live, recipe.optimizer, batch_size)
        self.scaler = torch.amp.GradScaler(self.device.type, init_scale=64, enabled=self.precision == "fp16")
        self.network: nn.Module = self.live
        if world_size() > 1:
            self.network = _data_parallel(self.live)
        if self.compiled:
            self._compile()
        # DDP exchanges gradients from Python hooks, which a replayed graph would skip.
        replays = self.device.type == "cuda" and recipe.train.cuda_graphs and world_size() == 1
        replays = replays and not recipe.loss.criterion  # the user's may read values back, which a graph cannot
        self.graphs = GraphedPasses() if replays else None
        self._parameters = [parameter for parameter in self.live.parameters() if parameter.requires_grad]
        trained, kept = self.live.state_dict(), detector.state_dict()
        names = [name for name, tensor in kept.items() if tensor.is_floating_point()]
        # BatchNorm's, which the forward pass updates whether or not it overflowed. Some models have none.
        self._statistics = [trained[name] for name in names if name.endswith(_STATISTICS)] or [
            torch.empty(0, device=self.device)
        ]
        self._live_tensors, self._kept_tensors = (
            [trained[name] for name in names],
            [kept[name] for name in names],
        )

    def seed(self, seed: int) -> None:
        """For dropout. `torch.manual_seed` is too slow for every step, since it visits every back end."""
        if self.device.type == "mps":
            torch.mps.manual_seed(seed)
            return
        generators = torch.cuda.default_generators if self.device.type == "cuda" else [torch.default_generator]
        generators[self.device.index or 0].manual_seed(seed)

    def step(self, batches: Sequence[Batch], number: int, lr_factor: float) -> Tensor:
        """Update from these micro-batches and return the loss: NaN, and no update, if anything overflowed."""
        self.optimizer.zero_grad(set_to_none=not self.graphs)
        statistics_before = torch.cat(self._statistics)
        totals = torch.stack([self._backward(batch) for batch in batches]).sum(dim=0)
        if world_size() > 1:
            dist.all_reduce(totals)
        weight = totals[1].clamp(min=1)
        self.scaler.unscale_(self.optimizer)
        divisor = weight / world_size()  # DDP has averaged the ranks' sums
        norm = nn.utils.get_total_norm([each.grad for each in self._parameters if each.grad is not None])
        if self.recipe.optimizer.clip_norm:
            divisor = torch.maximum(divisor, norm / self.recipe.optimizer.clip_norm)
        finite = (norm + totals[0]).isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = group["base_lr"] * lr_factor
        update = step_on_the_host if self.device.type == "mps" else step_in_the_kernel
        update(self.optimizer, divisor, finite)
        self.scaler.update()
        statistics = torch.cat(self._statistics).where(finite, statistics_before)
        torch._foreach_copy_(self._statistics, statistics.split([len(each) for each in self._statistics]))
        if self.recipe.train.ema:
            self._update_ema(1 / (1 + _ema_span(number)))
        return (totals[0] / weight).where(finite, torch.nan)

    @torch.no_grad()
    def publish(self) -> None:
        """Bring `detector` up to date, with BatchNorm statistics averaged over the ranks."""
        if not self.recipe.train.ema:
            self._update_ema(1.0)
        if world_size() > 1:
            for name, buffer in (*self.live.named_buffers(), *self.detector.named_buffers()):
                if name.endswith(_STATISTICS):
                    total = buffer.double()
                    dist.all_reduce(total)
                    buffer.copy_(total / world_size())

    def is_finite(self) -> bool:
        return bool(nn.utils.get_total_norm(self._kept_tensors, float("inf")).isfinite())

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful().items():
            if state[name]:  # the scaler has state only under fp16
                part.load_state_dict(state[name])

    def _stateful(self) -> dict[str, Any]:
        return {"live": self.live, "optimizer": self.optimizer, "scaler": self.scaler}

    def _backward(self, batch: Batch) -> Tensor:
        """Returns (loss sum, weight)."""
        images, boxes, labels = (self._upload(torch.as_tensor(part)) for part in batch[:3])
        if self.graphs:
            return self.graphs.run(self._pass, images, boxes, labels)
        holds_back = isinstance(self.network, DistributedDataParallel) and not batch.ends_step
        with self.network.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
            return self._pass(images, boxes, labels)

    def _upload(self, values: Tensor) -> Tensor:
        """From memory that is not pinned, the host would wait for the device."""
        if self.device.type == "cuda":
            return values.pin_memory().to(self.device, non_blocking=True)
        return values.to(self.device)

    def _pass(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        inputs = self.preprocess(images)
        with autocast(self.device, self.precision):
            logits, deltas, *imitation = self.network(inputs)
        loss: Loss = self.criterion(logits, deltas, Targets(boxes, labels))
        if not isinstance(loss, Loss):
            raise SsdError(
                f"a loss must return ssd.models.loss.Loss(classes, boxes, weight), not {type(loss).__name__}"
            )
        total = loss.classes + loss.boxes
        if self.teacher:
            error = imitation_error(imitation[0], self.teacher(inputs.to(DTYPES[self.precision])))
            total = total + self.recipe.teacher.weight * error * loss.weight  # which the step divides by
        self.scaler.scale(total).backward()
        return torch.stack([total.detach(), loss.weight])

    def _compile(self) -> None:
        """Matching is left out: its shapes follow the number of objects."""
        self.network.compile()
        if isinstance(self.criterion, DetectionLoss):
            self.criterion.once_matched = torch.compile(self.criterion.once_matched)  # type: ignore[method-assign]
        if self.teacher:
            self.teacher.compile()

    def _update_ema(self, rate: float) -> None:
        torch._foreach_lerp_(self._kept_tensors, self._live_tensors, rate)

    def _prepare(self, live: nn.Module, norm: str) -> nn.Module:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        else:
            keep_freed_memory()
            if not self.compiled:
                use_fast_cpu_kernels(live)
        if norm == "sync" and world_size() > 1:
            if self.device.type != "cuda":
                raise SsdError("train.norm=sync needs CUDA; on CPU ranks use local or frozen")
            from timm.layers import convert_sync_batchnorm  # torch's own drops timm's fused activations

            live = convert_sync_batchnorm(live)
        live.train()
        for layer in live.modules():
            if isinstance(layer, _BatchNorm):
                if self.recipe.train.ema:
                    layer.momentum = _NORM_MOMENTUM_UNDER_EMA
                if norm == "frozen" or (layer.weight is not None and not layer.weight.requires_grad):
                    layer.eval()
                elif not isinstance(layer, nn.SyncBatchNorm):
                    layer.register_forward_pre_hook(_use_running_statistics_on_one_value)
        return live


def _criterion(detector: Detector, settings: LossSettings) -> nn.Module:
    build = settings.criterion.factory() if settings.criterion else DetectionLoss
    if isinstance(build, nn.Module):
        raise SsdError("give the loss as a class, not an instance: it is built with (detector, settings)")
    return build(detector, settings)


def repays_compiling(device: torch.device, images: int) -> bool:
    """Only on one GPU, where it has been measured, and with the Triton and the C compiler that it needs."""
    if device.type != "cuda" or world_size() > 1 or images < _IMAGES_TO_REPAY_COMPILING:
        return False
    return has_triton() and bool(shutil.which("gcc") or shutil.which("clang"))


def pick_norm(name: str, device: torch.device, batch_size: int, ranks: int) -> str:
    if name != "auto":
        return name
    return "sync" if device.type == "cuda" and batch_size < _MIN_IMAGES_FOR_NORM * ranks else "local"


def _data_parallel(network: nn.Module) -> DistributedDataParallel:
    """BatchNorm's statistics stay on their ranks until `publish` averages them."""
    return DistributedDataParallel(network, forward_sync_buffers=False, gradient_as_bucket_view=True)


def _ema_span(steps_done: int) -> float:
    """A ninth of the steps so far. Early on that is too few to average noise away, so it is up to a quarter."""
    shortest, longest = _EMA_STEPS
    return min(max(steps_done / 9, shortest), steps_done / 4, longest)


def _use_running_statistics_on_one_value(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    """One image on a 1x1 map has no variance."""
    layer.training = inputs[0].numel() > inputs[0].shape[1]
