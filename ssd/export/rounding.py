"""Rounding a convolution's weights so that their errors cancel in its output (GPTQ, Frantar et al., 2022).

Neighbouring inputs are alike, and a small filter responds to fine differences between its weights. Rounding each to
its nearest level upsets those. Here they are rounded in turn, and those still to come make up for each error.
"""

import math
from collections.abc import Iterable

import numpy as np
import openvino as ov
import torch
from torch import Tensor
from torch.nn.functional import unfold

from ssd.runtimes.openvino_core import FLOAT32, core

_MAX_FAN_IN = 600  # the errors of more weights average out, and the work grows with their square
_PATCHES = 300  # about this many are taken from each map of an image
_DAMPING = 0.01  # of the inputs' mean square, so that no weight moves far on the strength of a few images


def rounded_weights(quantized: ov.Model, images: Iterable[Tensor]) -> dict[str, np.ndarray]:
    """Weights that lie on their quantiser's levels, by its name. Each image is the network's 1 x 3 x H x W input."""
    model = quantized.clone()
    layers = [node for node in model.get_ordered_ops() if _is_small_convolution(node)]
    if not layers:
        return {}
    to_inputs = ov.Model([layer.input_value(0) for layer in layers], model.get_parameters())
    compiled = core().compile_model(to_inputs, "CPU", FLOAT32)
    quantizers = {_quantizer(layer).friendly_name: _quantizer(layer) for layer in layers}  # levels may share one
    moments = dict.fromkeys(quantizers, torch.zeros(()))
    for image in images:
        for layer, maps in zip(layers, compiled(image.numpy()).to_tuple(), strict=True):
            name, patches = _quantizer(layer).friendly_name, _patches(layer, torch.from_numpy(maps))
            moments[name] = moments[name] + patches @ patches.mT
    return {name: _on_its_levels(quantizer, moments[name]) for name, quantizer in quantizers.items()}


def round_with_feedback(weights: Tensor, steps: Tensor, moments: Tensor) -> Tensor:
    """G x O x D weights to multiples of their G x O x 1 `steps`, none further out than a filter's largest is now.

    `moments` is G x D x D: for each group of filters, the sum of its inputs' outer products.
    """
    squares = moments.double().diagonal(dim1=1, dim2=2)
    damping = (_DAMPING * squares.mean(dim=1, keepdim=True)).clamp(min=1e-12)  # a group's input may be all zeros
    damped = moments + torch.diag_embed(damping.expand_as(squares))
    order = squares.sum(dim=0).argsort(descending=True)  # the last weights have none to make up for them
    factor = torch.linalg.cholesky(damped[:, order][:, :, order].inverse(), upper=True)
    feedback = (factor / factor.diagonal(dim1=1, dim2=2)[..., None]).float()  # row i: from weight i to later ones
    levels = weights[..., order] / steps
    limit = levels.abs().amax(dim=2).round()
    for index in range(len(order)):
        error = levels[..., index] - levels[..., index].round().clamp(-limit, limit)
        levels[..., index:] -= error[..., None] * feedback[:, None, index, index:]
    return levels.round()[..., order.argsort()] * steps


def _on_its_levels(quantizer: ov.Node, moments: Tensor) -> np.ndarray:
    weights, low, high = (torch.tensor(value.get_node().get_data()) for value in quantizer.input_values()[:3])
    steps = (high - low) / (quantizer.get_attributes()["levels"] - 1)
    by_group = (len(moments), -1, moments.shape[1])
    filter_steps = steps.expand_as(weights).reshape(by_group)[..., :1]
    return round_with_feedback(weights.view(by_group), filter_steps, moments).view_as(weights).numpy()


def _patches(layer: ov.Node, maps: Tensor) -> Tensor:
    """G x D x P: what each group of filters sees, at evenly spread places on one image's maps."""
    *_, channels, rows, columns = _quantizer(layer).shape
    dilation = layer.get_attributes()["dilations"]
    padding = rows // 2 * dilation[0], columns // 2 * dilation[1]
    stride = max(math.isqrt(maps[0, 0].numel() // _PATCHES), 1)
    return unfold(maps[0], (rows, columns), dilation, padding, stride).unflatten(0, (-1, channels * rows * columns))


def _quantizer(layer: ov.Node) -> ov.Node:
    return layer.input_value(1).get_node()


def _is_small_convolution(node: ov.Node) -> bool:
    """In two dimensions, with weights that are stored and quantised."""
    if node.get_type_name() not in ("Convolution", "GroupConvolution") or len(node.get_attributes()["strides"]) != 2:
        return False
    source = _quantizer(node)
    if source.get_type_name() != "FakeQuantize" or source.input_value(0).get_node().get_type_name() != "Constant":
        return False
    return math.prod(list(source.shape)[-3:]) <= _MAX_FAN_IN
