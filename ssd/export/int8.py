"""The INT8 file: made to keep its accuracy, or not made."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import openvino as ov
from msgspec.structs import replace

from ssd.config.export import ExportSettings, FileOptions
from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.export.quantization import Quantized, quantize, rank_quantizers, readable_sample
from ssd.export.results import Int8Report
from ssd.export.scoring import average_precision, is_scorable
from ssd.export.to_openvino import Converted
from ssd.models.detector import Detector
from ssd.runtimes import open_runtime
from ssd.runtimes.scoring import detect_split

# With less than these, a change of one percent in AP is chance.
MIN_IMAGES, MIN_AP = 20, 0.05
_RANKING_IMAGES = 4
_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class _Yardstick:
    """A split, with the float model's AP on it."""

    split: Split
    float_ap: float

    @property
    def doubt(self) -> str | None:
        if len(self.split) < MIN_IMAGES:
            return f"{len(self.split)} {self.split.name} images are too few to judge (at least {MIN_IMAGES})"
        if self.float_ap < MIN_AP:
            return f"the float AP of {self.float_ap:.3f} is too low to judge (at least {MIN_AP})"
        return None

    def ratio(self, path: Path) -> float:
        return _ap(path, self.split) / self.float_ap


def write_accurate_int8(
    detector: Detector, converted: Converted, train: Split, val: Split, settings: ExportSettings, path: Path
) -> Int8Report:
    """Write `path`, unless the report's status is `failed`. Other files go beside it, so give a scratch folder.

    Training images that calibration did not see choose the layers. Validation only accepts or rejects.
    """
    sample = readable_sample(train, settings.calibration_images + settings.tuning_images)
    share = settings.calibration_images / (settings.calibration_images + settings.tuning_images)
    calibration = sample.subset(range(max(round(len(sample) * share), 1)))
    tuning = sample.subset(range(len(calibration), len(sample)))

    # Raw heads or a fixed shape cannot be scored, but the same network in the usual frame can.
    scorable = converted if is_scorable(detector.spec, settings) else Converted(detector, FileOptions())
    float_file = path.with_stem("float")
    scorable.save(float_file)
    on_val, on_tuning = (_Yardstick(split, _ap(float_file, split)) for split in (val, tuning))

    report = Int8Report("unjudged", "", calibration_images=len(calibration), tuning_images=len(tuning))
    for layers, network in _candidates(quantize(converted, calibration), detector, tuning):
        trial = path.with_stem(f"trial-{len(layers)}")  # Windows cannot write over a file that is still mapped
        scorable.save(trial, network)
        if on_val.doubt:
            report = replace(report, message=f"INT8's accuracy is unknown: {on_val.doubt}")
            break
        for yardstick in (on_val,) if on_tuning.doubt else (on_tuning, on_val):
            ratio = yardstick.ratio(trial)
            if ratio < settings.min_int8_ratio:
                break
        kept = f"{ratio:.1%} of the float AP on {yardstick.split.name} (layers back in float: {len(layers)})"
        if ratio >= settings.min_int8_ratio:
            report = replace(report, status="held", message=f"INT8 keeps {kept}", ratio=ratio, float_layers=layers)
            break
    else:
        advice = f"export.min_int8_ratio is {settings.min_int8_ratio}"
        return replace(report, status="failed", message=f"no INT8 file: it keeps only {kept}, and {advice}")
    converted.save(path, network)
    return replace(report, speedup=_speedup(float_file, trial, val))


def _candidates(quantized: Quantized, detector: Detector, tuning: Split) -> Iterator[tuple[tuple[str, ...], ov.Model]]:
    """All layers in INT8, then ever more in float, up to half of them."""
    yield (), quantized.network()
    if not len(tuning):
        return
    ranked = rank_quantizers(quantized, detector, tuning.subset(range(min(len(tuning), _RANKING_IMAGES))))
    count, most = 0, len(ranked) // 2
    while count < most:
        count = min(count + count // 2 + 1, most)
        yield tuple(ranked[:count]), quantized.network(ranked[:count])


def _ap(path: Path, split: Split) -> float:
    return average_precision(split, detect_split(open_runtime(path, throughput=True), split)) if len(split) else 0.0


def _speedup(float_file: Path, int8_file: Path, split: Split) -> float:
    """The median ratio of latencies in alternating runs, with each file at this machine's fastest precision."""
    runtimes = [open_runtime(file, precision="auto") for file in (float_file, int8_file)]
    sample = runtimes[0].prepare(load_image(split, 0))
    ratios: list[float] = []
    deadline = time.perf_counter() + _TIMED_SECONDS
    while len(ratios) < 5 or time.perf_counter() < deadline:
        seconds = []
        for runtime in runtimes:
            start = time.perf_counter()
            runtime.run([sample])
            seconds.append(time.perf_counter() - start)
        ratios.append(seconds[0] / seconds[1])
    return statistics.median(ratios)
