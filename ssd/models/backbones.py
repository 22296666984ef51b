"""Backbones from timm, with ImageNet weights from its hub or a local file."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from ssd.errors import SsdError, first_line
from ssd.models.borrowed import backbone_within, download_detector
from ssd.models.detector import probe


@dataclass(frozen=True)
class Pretrained:
    """A request for a backbone's weights: from `file`, out of a published `detector`, or else ImageNet's."""

    file: Path | None = None  # of the backbone, or of a whole detector
    detector: str | None = None


def timm_model(name: str, pretrained: Pretrained | None, **arguments: Any) -> nn.Module:
    """Build a timm model. Cached weights load with no connection; any that cannot be had are an error."""
    # Names come from checkpoints too, and timm would follow a `hf-hub:` or `local-dir:` prefix.
    if not timm.is_model(name) or ":" in name:
        raise SsdError(f"timm has no backbone named {name!r}; `timm.list_pretrained()` lists them")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("timm").setLevel(logging.ERROR)
    if pretrained is None:
        return timm.create_model(name, **arguments)
    if (pretrained.file or pretrained.detector) and (borrowed := _from_detector(name, pretrained, arguments)):
        return borrowed
    try:
        file = pretrained.file or _cached_weights(name)
        overlay = {"file": str(file), "custom_load": False} if file else {}
        create = partial(timm.create_model, name, pretrained=True, pretrained_cfg_overlay=overlay, **arguments)
        model = create()
        if pretrained.file:
            _check_complete(model, create())
        return model
    except Exception as error:  # the hub's client, safetensors and torch each raise their own
        reason = first_line(error)
        if pretrained.file:
            raise SsdError(f"{pretrained.file} does not hold weights of {name}: {reason}") from error
        raise SsdError(
            f"cannot fetch the pretrained backbone {name} ({reason}). Download model.safetensors from "
            f"https://huggingface.co/timm/{name} and pass model.backbone_file=FILE, or train from scratch "
            "with model.pretrained=false"
        ) from error


def _from_detector(name: str, pretrained: Pretrained, arguments: dict[str, Any]) -> nn.Module | None:
    """Build the backbone with a detector's weights. None if the file is not a detector's."""
    with torch.random.fork_rng(devices=[]):
        model = timm.create_model(name, **arguments)
    tensors: dict[str, Tensor] = {}
    if pretrained.file:
        with suppress(Exception):  # timm reads it again, and its error is the one to show
            tensors = timm.models.load_state_dict(str(pretrained.file), weights_only=True)
    elif pretrained.detector:
        tensors = download_detector(pretrained.detector)
    if found := backbone_within(tensors, model):
        model.load_state_dict(found, strict=False)  # all but BatchNorm's counts of batches
        return model
    if not pretrained.file:
        raise SsdError(
            f"{pretrained.detector} holds no {name}: set model.options.backbone to its own, such as resnet50"
        )
    return None


def _check_complete(model: nn.Module, second: nn.Module) -> None:
    """Refuse a file that lacks a tensor. timm leaves such a tensor random, so it differs between two loads."""
    weights = model.state_dict()
    for key, tensor in second.state_dict().items():
        if not tensor.equal(weights[key]):
            raise ValueError(f"it lacks {key}")


def _cached_weights(name: str) -> str | None:
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    cached = try_to_load_from_cache(repository, "model.safetensors") if repository else None
    return cached if isinstance(cached, str) else None


class BackboneLayout(NamedTuple):
    maps: Any  # timm's FeatureInfo
    strides: list[int]
    mean: list[float]  # the normalisation that its weights expect
    std: list[float]
    fixed_input_size: bool


@cache
def describe_backbone(name: str) -> BackboneLayout:
    try:
        with torch.random.fork_rng(devices=[]):  # or a seed would give other weights once this is cached
            model: Any = timm_model(name, None, features_only=True)
    except (RuntimeError, AssertionError) as error:
        raise SsdError(f"the backbone {name} gives no feature maps: {error}") from error
    maps, trained = model.feature_info, model.pretrained_cfg
    fixed = bool(trained.get("fixed_input_size"))
    return BackboneLayout(maps, maps.reduction(), list(trained["mean"]), list(trained["std"]), fixed)


class TimmBackbone(nn.Module):
    """The feature maps of any timm model whose strides are in `strides`, as NCHW.

    Layers up to `frozen_stride` are not trained, and their BatchNorms are folded away: they see the largest
    maps, so this is most of the memory traffic of a step.
    """

    def __init__(
        self,
        name: str,
        pretrained: Pretrained | None,
        input_size: tuple[int, int],
        strides: range,
        frozen_stride: int,
    ) -> None:
        super().__init__()
        arguments: dict[str, Any] = {"features_only": True}
        layout = describe_backbone(name)
        if layout.fixed_input_size:
            arguments["img_size"] = input_size
        last_at_stride = {stride: index for index, stride in enumerate(layout.strides)}
        self.strides = [stride for stride in last_at_stride if stride in strides]
        if not self.strides:
            raise SsdError(
                f"{name} has maps at strides {list(last_at_stride)}, none from {strides.start} to {strides[-1]}"
            )
        indices = [layout.maps.out_indices[last_at_stride[stride]] for stride in self.strides]
        self.body = timm_model(name, pretrained, out_indices=indices, **arguments)
        stages = layout.maps.info[indices[-1]].get("stage")
        if stages and hasattr(self.body, "blocks"):  # MobileNets would run their later ones too
            self.body.blocks = self.body.blocks[:stages]  # type: ignore[index]
        self.channels: list[int] = [layout.maps.channels(index) for index in indices]
        self.maps_are_nhwc = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        try:
            self._freeze(input_size, frozen_stride)
        except (AssertionError, RuntimeError) as error:  # such as sides that are not whole patches
            raise SsdError(f"{name} cannot take this model.input_size: {first_line(error)}") from error

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [each.permute(0, 3, 1, 2) for each in maps] if self.maps_are_nhwc else list(maps)

    def _freeze(self, input_size: tuple[int, int], frozen_stride: int) -> None:
        """Watch one forward pass, which shows each layer's stride and which BatchNorm follows which convolution."""
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []
        hooks = [
            layer.register_forward_hook(lambda layer, inputs, output: calls.append((layer, inputs[0], output)))
            for layer in self.body.modules()
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.LayerNorm)
        ]
        probe(self.body, input_size)
        for hook in hooks:
            hook.remove()
        names = {layer: name for name, layer in self.body.named_modules()}
        previous, previous_output = None, None
        for layer, layer_input, output in calls:
            if (
                isinstance(layer, nn.Conv2d) and 1 < output.shape[2] < input_size[0] // max(frozen_stride, 1)
            ) or not frozen_stride:
                break
            if isinstance(layer, nn.BatchNorm2d) and type(previous) is nn.Conv2d and layer_input is previous_output:
                self.body.set_submodule(names[layer], _fold(previous, layer))
            layer.requires_grad_(False)
            previous, previous_output = layer, output


def _fold(conv: nn.Conv2d, norm: Any) -> nn.Module:
    """Move `norm` into `conv`, and return what is left of it."""
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    conv.requires_grad_(False)
    return norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity()
