"""`ssd export`, and the same work as a stage of `ssd train`."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from tabulate import tabulate

from ssd.checkpoint import load_detector
from ssd.config.export import ExportConfig, ExportSettings, ExportType
from ssd.config.runtime import NmsChanges
from ssd.core.detections import Image
from ssd.core.steps import parse_steps
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.dataset import Dataset
from ssd.data.for_model import Scored, calibration_split, open_for, scored_split, with_overlap
from ssd.data.images import read_image
from ssd.data.synthetic import write_scenes
from ssd.data.tiles import busiest_view
from ssd.errors import SsdError
from ssd.evaluation.measure import fraction
from ssd.evaluation.metrics import overlap_caveat
from ssd.export.exporter import MAX_AP_CHANGE, Exporter
from ssd.export.results import ExportResult, ScoredData
from ssd.models.detector import Detector
from ssd.models.own_backbone import providing
from ssd.preprocess.graph import Preprocess
from ssd.runtimes.torch_runtime import TorchRuntime
from ssd.system.files import new_output_dir, write_result

_COMPARED_IMAGES = 6

log = logging.getLogger(__name__)


def run(config: ExportConfig) -> ExportResult:
    assert config.weights is not None
    with providing(config.backbone):
        return _run(config.weights, config)


def _run(weights: Path, config: ExportConfig) -> ExportResult:
    detector = _load(weights, config.export)
    nms = NmsChanges(iou=config.iou, max_detections=config.max_detections, agnostic=config.agnostic)
    detector.spec = nms.applied_to(detector.spec)
    dataset, scored = None, None
    if config.data.root or detector.spec.synthetic:  # the generated scenes serve only a model that was trained on them
        dataset = open_for(detector.spec, config.data)
        scored = scored_split(dataset, config.data.split, detector.spec, weights)
    folder = new_output_dir(config.output_dir, "export")
    result = _export(detector, weights, dataset, scored, config.export, folder)
    log.info("Files: %s", folder)
    if result.int8 and result.int8.status == "failed":
        raise SsdError(f"INT8 failed; the float files in {folder} are sound, and export.int8=false skips it")
    return result


def export_stage(
    weights: Path, dataset: Dataset, scored: Scored, settings: ExportSettings, folder: Path
) -> ExportResult:
    """A float file that fails its checks is an error. INT8 that cannot keep its accuracy is only reported."""
    return _export(_load(weights, settings), weights, dataset, scored, settings, folder)


def _load(weights: Path, settings: ExportSettings) -> Detector:
    if weights.suffix in (target.suffix for target in ExportType):
        raise SsdError(f"{weights} is already an export: give the checkpoint that it came from")
    detector = load_detector(weights)
    if settings.preprocess is not None:
        detector.spec = replace(detector.spec, preprocess=parse_steps(settings.preprocess))
    Preprocess(detector.spec)  # refuses bad steps before any work
    return detector


def _export(
    detector: Detector,
    weights: Path,
    dataset: Dataset | None,
    scored: Scored | None,
    settings: ExportSettings,
    folder: Path,
) -> ExportResult:
    train, val, data = None, None, None
    if dataset and scored:
        spread = np.linspace(0, len(scored.split) - 1, min(len(scored.split), settings.score_images)).round()
        val = align(scored.split.subset(spread), detector.spec.classes)
        train = calibration_split(dataset, detector.spec, scored.split) if settings.int8 else None
        seen = with_overlap(dataset, val, detector.spec).seen if scored.seen else scored.seen
        data = ScoredData(val.name, len(val), val.synthetic, seen)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        images = _compared_images(val, detector.spec.tile, Path(name))
        exporter = Exporter(detector, settings, images, val, Path(name), folder)
        for target in dict.fromkeys(settings.targets):
            exporter.export(target, train)
    checkpoint_ap, preprocessed_ap = exporter.reference_ap, None
    if settings.preprocess is not None:
        checkpoint_ap, preprocessed_ap = exporter.score(TorchRuntime(load_detector(weights), "cpu")), checkpoint_ap
    wrong = [file for file in exporter.files if file.problems and not file.int8]
    result = ExportResult(
        weights=str(weights),
        trained=detector.spec.trained,
        settings=settings,
        data=data,
        checkpoint_AP=checkpoint_ap,
        preprocessed_AP=preprocessed_ap,
        files=exporter.files,
        int8=exporter.int8,
        passed=not wrong,
    )
    write_result(folder / "export.json", result)
    log.info("%s", _summary(result))
    if tile := detector.spec.tile:
        log.info(f"It needs tiles of {tile} pixels. ssd.load makes them; any other program must cut and merge its own")
    if wrong:
        reasons = ". ".join(f"{file.file} was deleted: {'; '.join(file.problems)}" for file in wrong)
        raise SsdError(f"{reasons}. The figures are in {folder / 'export.json'}")
    return result


def _compared_images(val: Split | None, tile: int | None, scratch: Path) -> list[Image]:
    if val:
        return [busiest_view(val, index, tile) for index in range(min(len(val), _COMPARED_IMAGES))]
    write_scenes(scratch / "scenes", {"val": _COMPARED_IMAGES})
    return [read_image(file) for file in sorted(scratch.glob("scenes/val/*.jpg"))]


def _summary(result: ExportResult) -> str:
    name, own, other = Path(result.weights).name, result.checkpoint_AP, result.preprocessed_AP
    rows = [(name, fraction(own), "", "")]
    if other is not None:
        rows.append((f"{name} with export.preprocess", fraction(other), "", ""))
    rows += [
        (file.file, fraction(file.AP), f"{file.size_bytes / 1e6:.1f}", "FAILED" if file.problems else "passed")
        for file in result.files
    ]
    lines = [tabulate(rows, ["File", "AP", "MB", "Against PyTorch"], disable_numparse=True)]
    if data := result.data:
        lines.append(f"AP is on {data.images} {'generated ' if data.synthetic else ''}{data.split} images")
        if data.trained_on:
            lines[-1] += f", and {overlap_caveat(data.trained_on, data.images)}"
    else:
        lines.append("Compared on generated scenes and not scored: data.root=DIR gives real images")
    if own is not None and other is not None and own - other > MAX_AP_CHANGE:
        lines.append(f"export.preprocess lowers AP from {own:.3f} to {other:.3f}: it is not what the model learned on")
    if not result.trained:
        lines.append("The weights are untrained")
    if int8 := result.int8:
        lines.append(int8.message)
        if int8.speedup is not None and int8.speedup < 1.05:
            lines.append(f"INT8 is not clearly faster on this machine: {int8.speedup:.2f} times the float speed")
    return "\n".join(lines)
