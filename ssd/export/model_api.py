"""What OpenVINO's Model API needs of an IR, in order to run it as an SSD."""

import numpy as np
import openvino as ov
from openvino import opset13

from ssd.core.spec import ModelSpec
from ssd.export.float32 import keep_in_float32
from ssd.runtimes.signature import MODEL_API_OUTPUT


def describe_for_model_api(model: ov.Model, spec: ModelSpec) -> None:
    """Add the boxes as fractions of the image, and the settings that tell Model API to leave the image alone."""
    image_size = opset13.gather(opset13.shape_of(model.input()), np.array([2, 1, 2, 1]), 0)  # W, H, W, H
    frame = opset13.convert(image_size, np.float32)
    fractions = opset13.divide(model.get_results()[0].input_value(0), frame)
    for node in (frame, fractions):
        keep_in_float32(node)
    fractions.output(0).get_tensor().set_names({MODEL_API_OUTPUT})
    model.add_results([opset13.result(fractions)])
    height, width = spec.input_size
    settings = {
        "model_type": "SSD",
        "labels": " ".join("_".join(name.split()) for name in spec.classes),  # it splits them at spaces
        "confidence_threshold": 0.5 if spec.score_threshold is None else spec.score_threshold,
        "embedded_processing": True,
        "orig_height": height,
        "orig_width": width,
        "resize_type": "standard",
    }
    for key, value in settings.items():
        model.set_rt_info(str(value), ["model_info", key])
