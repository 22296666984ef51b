"""The fused optimisers."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from ssd.config.train import OptimizerSettings


def base_lr(settings: OptimizerSettings, batch_size: int) -> float:
    power = {"none": 0, "sqrt": 0.5, "linear": 1}[settings.lr_scaling]
    return settings.lr * (batch_size / settings.lr_batch) ** power


def build_optimizer(network: nn.Module, settings: OptimizerSettings, batch_size: int) -> torch.optim.Optimizer:
    """Each group keeps its rate before the schedule as `base_lr`."""
    backbone_factor = 1.0 if settings.backbone_lr_factor is None else settings.backbone_lr_factor
    members: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            factor = backbone_factor if name.startswith("backbone.") else 1.0
            decays = parameter.ndim > 1 or settings.decay_norms_and_biases
            members[factor, settings.weight_decay * decays].append(parameter)
    groups = [
        {"params": parameters, "base_lr": factor * base_lr(settings, batch_size), "weight_decay": decay}
        for (factor, decay), parameters in members.items()
    ]
    if settings.name == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=settings.momentum, fused=True)
        # Left to itself, the fused kernel keeps uninitialised momentum if its first step is skipped.
        for parameter in (each for parameters in members.values() for each in parameters):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
    kind = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
    return kind(groups, betas=(settings.momentum, 0.999), fused=True)


def step_in_the_kernel(optimizer: torch.optim.Optimizer, divisor: Tensor, finite: Tensor) -> None:
    """Update from the gradients over `divisor`, if `finite`. A fused kernel does both itself, as for GradScaler."""
    optimizer.grad_scale, optimizer.found_inf = divisor, (~finite).float()  # type: ignore[attr-defined]
    optimizer.step()


def step_on_the_host(optimizer: torch.optim.Optimizer, divisor: Tensor, finite: Tensor) -> None:
    """The same for Apple's kernels, which in some versions of torch ignore both. It waits for the device."""
    if finite:
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        torch._foreach_div_([each.grad for each in parameters if each.grad is not None], divisor.item())
        optimizer.step()
