"""The deployable model: preprocessing, network, decoding and NMS in one module."""

from torch import Tensor, nn

from ssd.models.detector import Detector
from ssd.models.postprocess import Outputs, Postprocess
from ssd.preprocess.graph import Preprocess


class InferenceModel(nn.Module):
    """uint8 RGB N x H x W x 3 to `boxes` (corners in source pixels), `scores`, `labels` and `counts`.

    Under autocast only the network is half precision.
    """

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.spec = detector.spec
        self.preprocess = Preprocess(detector.spec)
        self.detector: nn.Module = detector
        self.postprocess = Postprocess(detector)

    def forward(self, image: Tensor) -> Outputs:
        pixels, mapping = self.preprocess.with_mapping(image)
        return self.postprocess(*self.detector(pixels), mapping)
