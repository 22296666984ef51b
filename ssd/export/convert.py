"""Writing one file, with no verification. Each target's libraries are imported only when it is asked for."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from ssd.config.export import ExportType, FileOptions
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models.detector import Detector

_DEFAULTS = FileOptions()


def backend(path: Path) -> ModuleType:
    """The module with `write`, `open_stages` and `count_operations` for this kind of file."""
    for target in ExportType:
        if path.suffix == target.suffix:
            return import_module(f"ssd.export.to_{target}")
    raise SsdError(f"{path} must end in one of {', '.join(target.suffix for target in ExportType)}")


def write_model(detector: Detector, path: Path, options: FileOptions = _DEFAULTS) -> None:
    """The suffix of `path` picks the target. `detector` is left as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    backend(path).write(detector, path, options)


def write_int8(detector: Detector, calibration: Split, path: Path, images: int = 100) -> None:
    """An OpenVINO file with every layer quantised, whatever that costs in accuracy."""
    from ssd.export.quantization import quantize, readable_sample
    from ssd.export.to_openvino import Converted

    path.parent.mkdir(parents=True, exist_ok=True)
    converted = Converted(detector, _DEFAULTS)
    converted.save(path, quantize(converted, readable_sample(calibration, images)).network())
