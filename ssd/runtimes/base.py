"""The one interface behind evaluation, prediction and LoadGen, so that what is timed is what is scored."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ssd.spec import ModelSpec
from ssd.structures import Detections, Image


class Runtime(Protocol):
    spec: ModelSpec
    name: str  # torch, openvino or onnxruntime
    device: str
    precision: str  # the one really in use

    def infer(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """The model exactly as stored: its `image` input in, its outputs by name out."""

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        """Images of any sizes to detections in source pixels, by the fastest route."""
