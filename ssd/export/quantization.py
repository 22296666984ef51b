"""Quantising a network with NNCF, and taking layers back to float in the order of the harm they do."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import islice

import nncf
import numpy as np
import openvino as ov
import torch
from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, OverflowFix
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from openvino import opset13
from torch import Tensor

from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.data.tiles import busiest_view
from ssd.errors import SsdError
from ssd.export.program import silenced
from ssd.export.rounding import rounded_weights
from ssd.export.to_openvino import Converted
from ssd.models.detector import Detector, to_scores
from ssd.preprocess.graph import Preprocess
from ssd.runtimes.openvino_core import FLOAT32, core, signal_stack_kept
from ssd.system.machine import usable_cores
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

_MAX_COMPILERS = 4
_ROUNDING_IMAGES = 16
_WEIGHTED = ("Convolution", "GroupConvolution", "ConvolutionBackpropData", "MatMul")


@dataclass(frozen=True)
class Quantized:
    """The network alone, with FakeQuantize before each layer. Its weights stay in float32 until it is saved."""

    model: ov.Model  # with the weights as they were trained, for the layers that go back to float
    rounded: dict[str, np.ndarray]  # those for INT8, by their quantiser's name

    def network(self, float_layers: Collection[str] = ()) -> ov.Model:
        """A copy in which these quantisers are gone, with those on the weights of the layers that they feed."""
        model = self.model.clone()
        groups = _groups(model)
        for name in float_layers:
            for quantizer in groups[name]:
                quantizer.output(0).replace(quantizer.input_value(0))
        for node in model.get_ops():
            if node.friendly_name in self.rounded:
                node.input(0).replace_source_output(opset13.constant(self.rounded[node.friendly_name]).output(0))
        model.validate_nodes_and_infer_types()
        return model


def readable_sample(split: Split, count: int) -> Split:
    """Up to `count` images in a seeded order. As in training, an unreadable one is passed over."""

    def readable(index: int) -> bool:
        try:
            load_image(split, index, min_size=(1, 1))
        except SsdError:
            return False
        return True

    chosen = list(islice(filter(readable, np.random.default_rng(0).permutation(len(split)).tolist()), count))
    if not chosen:
        raise SsdError(f"no image of the {split.name} split can be read")
    return split.subset(chosen)


def quantize(converted: Converted, calibration: Split) -> Quantized:
    pixels = partial(_pixels, Preprocess(converted.spec), calibration, tile=converted.spec.tile)
    indices = range(len(calibration))
    with silenced(), signal_stack_kept():
        model = nncf.quantize(
            converted.network.clone(),
            nncf.Dataset(indices, lambda index: pixels(index).numpy()),
            preset=nncf.QuantizationPreset.MIXED,  # asymmetric activations, which hard-swish and GELU need
            subset_size=len(calibration),
            advanced_parameters=AdvancedQuantizationParameters(
                # The default clips the peaks of a feature map, and in a detector those are the objects.
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                disable_bias_correction=True,  # a corrected bias is wrong once its layer goes back to float
                overflow_fix=OverflowFix.ENABLE,  # 7-bit weights: without VNNI, pairs of products saturate at 16 bits
                backend_params={"compress_weights": False},
            ),
        )
    return Quantized(model, rounded_weights(model, map(pixels, indices[:_ROUNDING_IMAGES])))


def rank_quantizers(quantized: Quantized, detector: Detector, images: Split) -> list[str]:
    """The quantisers of activations, starting with the one that does most harm on its own."""
    preprocess = Preprocess(detector.spec)
    pixels = torch.cat([_pixels(preprocess, images, index, detector.spec.tile) for index in range(len(images))])
    with torch.inference_mode():
        logits, deltas = detector(pixels)
    scores = to_scores(logits, detector.background)
    to_box_fractions = torch.tensor(detector.box_weights).repeat_interleave(2)

    def harm(network: ov.Model) -> float:
        """The change in the scores, plus that in the boxes where there are objects."""
        outputs = core().compile_model(network, "CPU", FLOAT32)(pixels.numpy()).to_tuple()
        new_logits, new_deltas = map(torch.from_numpy, outputs)
        moves = ((new_deltas - deltas) / to_box_fractions).square().sum(2)
        changes = to_scores(new_logits, detector.background) - scores
        return float(changes.square().sum() + (moves * scores.amax(2)).sum())

    names = list(_groups(quantized.model))
    networks = (quantized.network(set(names) - {name}) for name in names)
    threads = min(usable_cores(), _MAX_COMPILERS)  # most of the time goes to compiling, which is serial
    harms = progress(map_ahead(harm, networks, threads, threads), "ranking INT8 layers", len(names), "layer")
    return [name for _, name in sorted(zip(harms, names, strict=True), reverse=True)]


def _groups(model: ov.Model) -> dict[str, list[ov.Node]]:
    """Each activation's quantiser, by name, followed by the weight quantisers that go with it."""
    groups: dict[str, list[ov.Node]] = {}
    upstream: dict[str, list[ov.Node]] = {}  # for each node that depends on the image: the group that feeds it
    for node in model.get_ordered_ops():
        sources = [value.get_node() for value in node.input_values()]
        feeding = [upstream[source.name] for source in sources if source.name in upstream]
        if node.get_type_name() == "Parameter":
            upstream[node.name] = []
        elif feeding and node.get_type_name() == "FakeQuantize":
            upstream[node.name] = groups[node.friendly_name] = [node]
        elif feeding and node.get_type_name() in _WEIGHTED:
            if sources[1].get_type_name() == "FakeQuantize" and sources[1].name not in upstream:
                feeding[0].append(sources[1])
            upstream[node.name] = []
        elif feeding:
            upstream[node.name] = feeding[0]
    return groups


def _pixels(preprocess: Preprocess, split: Split, index: int, tile: int | None) -> Tensor:
    return preprocess(torch.tensor(busiest_view(split, index, tile))[None]).contiguous()
