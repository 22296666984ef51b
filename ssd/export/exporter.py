"""Writing, checking and only then publishing each file."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ssd.config.export import ExportSettings, ExportType
from ssd.core.detections import Image
from ssd.core.structures import Split
from ssd.export.convert import backend, write_model
from ssd.export.results import ExportedFile, Int8Report, Operation
from ssd.export.scoring import average_precision, is_scorable
from ssd.export.verify import compare, mismatches
from ssd.models.detector import Detector
from ssd.models.inference import InferenceModel
from ssd.preprocess.host import only_stretches
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime
from ssd.runtimes.scoring import detect_split
from ssd.runtimes.torch_runtime import TorchRuntime

MAX_AP_CHANGE = 0.002
MAX_AP_CHANGE_INEXACT = 0.02  # with fp16 weights, or where the file is scored with its own resize

log = logging.getLogger(__name__)


class Exporter:
    """Files are made in `scratch`, and move to `folder` once they pass on `images` and, if given, on `val`."""

    def __init__(
        self,
        detector: Detector,
        settings: ExportSettings,
        images: Sequence[Image],
        val: Split | None,
        scratch: Path,
        folder: Path,
    ) -> None:
        self._detector, self._settings, self._images, self._val = detector, settings, images, val
        self._scratch, self._folder = scratch, folder
        self._reference = InferenceModel(detector)
        self.reference_ap = self.score(TorchRuntime(detector, "cpu"))
        self.files: list[ExportedFile] = []
        self.int8: Int8Report | None = None

    def score(self, runtime: Runtime) -> float | None:
        """The AP on `val`, or None if there is nothing to score on."""
        if not self._val or not len(self._val.boxes):
            return None
        return average_precision(self._val, detect_split(runtime, self._val))

    def export(self, target: ExportType, calibration: Split | None) -> None:
        """One float file, and for OpenVINO an INT8 one if the settings ask for it."""
        path = self._scratch / f"model{target.suffix}"
        log.info("Exporting to %s", target)
        if target is not ExportType.OPENVINO or not self._settings.int8:
            write_model(self._detector, path, self._settings)
            self._publish(path, target)
            return

        from ssd.export.int8 import write_accurate_int8
        from ssd.export.to_openvino import Converted

        converted = Converted(self._detector, self._settings)
        converted.save(path)
        if self._publish(path, target):
            self.int8 = Int8Report("skipped", "no INT8 file: the float model failed its checks")
        elif calibration is None or self._val is None:
            self.int8 = Int8Report("skipped", "no INT8 file: it needs training images, from data.root=DIR")
        else:
            log.info("Quantising to INT8")
            path = path.with_stem("model_int8")
            self.int8 = write_accurate_int8(self._detector, converted, calibration, self._val, self._settings, path)
            if self.int8.status != "failed" and (problems := self._publish(path, target, int8=True)):
                self.int8 = Int8Report("failed", f"no INT8 file: {'; '.join(problems)}")

    def _publish(self, path: Path, target: ExportType, int8: bool = False) -> list[str]:
        """Check the file as it is on disk. Returns its problems."""
        spec, settings = self._detector.spec, self._settings
        runtime = open_runtime(path, device="cpu", throughput=True)
        comparison = compare(path, runtime, self._reference, self._images, settings)
        stored_as = "fp16" if settings.fp16_weights else "fp32"
        problems = mismatches(comparison, spec, "int8" if int8 else stored_as)
        ap = self.score(runtime) if is_scorable(spec, settings) else None
        allowed = MAX_AP_CHANGE if only_stretches(spec) and not settings.fp16_weights else MAX_AP_CHANGE_INEXACT
        if not int8 and ap is not None and self.reference_ap is not None and abs(ap - self.reference_ap) > allowed:
            problems.append(f"its AP is {ap:.4f}, and PyTorch's is {self.reference_ap:.4f}")

        counted = sorted(backend(path).count_operations(path).items())
        operations = [Operation(kind, precision, count) for (kind, precision), count in counted]
        parts = [path.with_suffix(".bin"), path] if target is ExportType.OPENVINO else [path]
        size = sum(part.stat().st_size for part in parts)
        self.files.append(ExportedFile(path.name, target, int8, size, ap, comparison, problems, operations))
        if not problems:
            for part in parts:
                part.replace(self._folder / part.name)
        return problems
