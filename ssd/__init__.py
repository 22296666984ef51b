"""Train, score, export and benchmark SSD detectors."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ssd.core.detections import Detections
    from ssd.errors import SsdError
    from ssd.prediction.predictor import Predictor, load

__version__ = "0.1.0"

# These libraries read the variables when they are imported, and report usage unless told not to.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__all__ = ["Detections", "Predictor", "SsdError", "load"]
_HOMES = {
    "Detections": "core.detections",
    "Predictor": "prediction.predictor",
    "SsdError": "errors",
    "load": "prediction.predictor",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `import ssd` and `--help` load no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'ssd' has no attribute {name!r}")
    return getattr(import_module(f"ssd.{_HOMES[name]}"), name)
