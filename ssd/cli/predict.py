"""`ssd predict`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from ssd import pretrained
from ssd.config.predict import PredictConfig
from ssd.errors import SsdError
from ssd.prediction.drawn import Result, with_drawing
from ssd.prediction.pictures import pictures_in
from ssd.prediction.predictor import Predictor, load
from ssd.prediction.prelabel import writing_dataset
from ssd.prediction.results import PredictResult, Unreadable, write_predictions
from ssd.prediction.sources import Source, as_text, find_sources
from ssd.system.files import new_output_dir
from ssd.system.progress import progress
from ssd.system.signals import sigterm_as_interrupt

log = logging.getLogger(__name__)

_NAMED = 8  # classes in the closing line


def run(config: PredictConfig) -> PredictResult:
    assert config.source is not None
    sources, options = find_sources(config.source), config.predict_options()
    live = sources[0].kind == "live"
    many = (len(sources) > 1 or sources[0].kind == "video" or config.tile is not None) and not live
    weights = config.weights or pretrained.DEFAULT
    predictor = load(weights, throughput=many, iou=config.iou, adapter=config.adapter, **config.runtime_options())
    selection = predictor.selection(options)
    if not predictor.runtime.spec.trained:
        log.warning("%s holds untrained weights", weights)
    folder = new_output_dir(config.output_dir, "predict")
    totals = PredictResult(folder / "predictions.json")

    def skip(source: Source, error: SsdError) -> None:
        totals.unreadable.append(Unreadable(source.shown, as_text(str(error))))
        log.warning(totals.unreadable[-1].reason)

    with sigterm_as_interrupt(), ExitStack() as stack:
        add_labels = None
        if config.format:
            dataset = writing_dataset(folder / "dataset", config.format, predictor.classes, as_text(weights.name))
            add_labels = stack.enter_context(dataset)
        bit_depth = predictor.runtime.spec.bit_depth
        pictures = pictures_in(sources, bit_depth, skip, config.max_frames, config.reconnect_seconds)
        stack.enter_context(closing(pictures))

        def selected() -> Iterator[Result]:
            total = len(sources) if all(source.kind == "image" for source in sources) else None
            for picture, candidates in progress(predictor.candidates(pictures, options, live), "predicting", total):
                found = selection(candidates)
                if add_labels:
                    add_labels(picture, found, selection.doubt(candidates))
                yield picture, found

        results = selected()
        if config.draw:
            results = stack.enter_context(closing(with_drawing(results, sources, folder / "drawn")))
        write_predictions(_header(weights, predictor, config), results, totals)
    if not totals.images:
        totals.file.unlink()
        raise SsdError(f"nothing in {config.source} could be read")
    log.info(_summary(totals, predictor, config))
    return totals


def _header(weights: Path, predictor: Predictor, config: PredictConfig) -> dict[str, object]:
    runtime = predictor.runtime
    by_class = isinstance(config.min_score, dict)
    return {
        "weights": as_text(weights),
        "trained": runtime.spec.trained,
        "synthetic": runtime.spec.synthetic,
        "runtime": runtime.name,
        "device": runtime.device,
        "precision": runtime.precision,
        "classes": predictor.classes,
        "min_score": predictor.min_score if by_class or config.min_score is None else config.min_score,
        "min_score_by_class": config.min_score if by_class else None,
        "kept_classes": config.classes,
        "iou": None if runtime.has_foreign_nms else runtime.spec.nms.iou,
        "agnostic": config.agnostic,
        "max_detections": config.max_detections or runtime.spec.nms.max_detections,
        "tile": config.tile or runtime.spec.tile,
    }


def _summary(totals: PredictResult, predictor: Predictor, config: PredictConfig) -> str:
    counts = [f"{count:,} {name}" for name, count in totals.detections.most_common(_NAMED)]
    if len(totals.detections) > _NAMED:
        counts.append("...")
    images = "1 image" if totals.images == 1 else f"{totals.images:,} images"
    min_score = predictor.min_score if config.min_score is None else config.min_score
    threshold = "by class" if isinstance(min_score, dict) else f"{min_score:.3f}"
    skipped = f"; unreadable files: {len(totals.unreadable)}" if totals.unreadable else ""
    found = ", ".join(counts) or "nothing"
    return f"found {found} in {images} at min_score {threshold}{skipped}\nwrote {totals.file.parent}"
