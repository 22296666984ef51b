"""The fused optimisers."""

from collections import defaultdict

import torch
from torch import nn

from ssd.config.train import OptimizerSettings
from ssd.models.detector import Detector


def base_lr(settings: OptimizerSettings, batch_size: int) -> float:
    power = {"none": 0, "sqrt": 0.5, "linear": 1}[settings.lr_scaling]
    return settings.lr * (batch_size / settings.lr_batch) ** power


def build_optimizer(detector: Detector, settings: OptimizerSettings, batch_size: int) -> torch.optim.Optimizer:
    """Each group keeps its rate before the schedule as `base_lr`."""
    members: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in detector.named_parameters():
        if parameter.requires_grad:
            factor = settings.backbone_lr_factor if name.startswith("backbone.") else 1.0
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
