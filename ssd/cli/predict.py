"""`ssd predict`."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ssd import pretrained
from ssd.config.predict import PredictConfig
from ssd.errors import SsdError
from ssd.prediction.files import FilePredictor, Prediction, Unreadable, as_text
from ssd.prediction.predictor import load
from ssd.prediction.sources import find_sources
from ssd.system.files import FORMAT_VERSION, new_output_dir, replacing

log = logging.getLogger(__name__)

_NAMED = 8  # classes in the closing line


class PredictResult(msgspec.Struct):
    """Totals. The detections themselves go to `file` as they are made, so that memory stays flat."""

    file: Path
    images: int = 0  # video frames included
    detections: Counter[str] = msgspec.field(default_factory=Counter)
    unreadable: list[Unreadable] = []


def run(config: PredictConfig) -> PredictResult:
    sources = find_sources(config.source)
    many = len(sources) > 1 or sources[0].is_video or config.tile is not None
    weights = config.weights or pretrained.DEFAULT
    predictor = load(weights, throughput=many, **config.runtime_options())
    runtime = predictor.runtime
    min_score = predictor.min_score if config.min_score is None else config.min_score
    if not runtime.spec.trained:
        log.warning("%s holds untrained weights", weights)
    folder = new_output_dir(config.output_dir, "predict")
    result = PredictResult(folder / "predictions.json")

    def skip(problem: Unreadable) -> None:
        log.warning(problem.reason)
        result.unreadable.append(problem)

    detect = partial(predictor.stream, min_score=min_score, tile=config.tile, tile_overlap=config.tile_overlap)
    predict = FilePredictor(detect, predictor.classes, folder / "drawn" if config.draw else None, skip)
    header = {
        "weights": as_text(weights),
        "trained": runtime.spec.trained,
        "synthetic": runtime.spec.synthetic,
        "runtime": runtime.name,
        "device": runtime.device,
        "precision": runtime.precision,
        "classes": predictor.classes,
        "min_score": min_score,
        "tile": config.tile,
    }
    _stream_to_file(header, predict(sources), result)
    if not result.images:
        result.file.unlink()
        raise SsdError(f"nothing in {config.source} could be read")
    log.info(_summary(result, min_score))
    return result


def _stream_to_file(header: dict[str, Any], predictions: Iterable[Prediction], result: PredictResult) -> None:
    """One image a line. A run that is stopped part-way still leaves valid JSON, marked as incomplete."""
    encode = msgspec.json.encode
    stopped: BaseException | None = None
    with replacing(result.file) as scratch, scratch.open("wb") as file:
        file.write(encode({"format_version": FORMAT_VERSION, **header})[:-1] + b',"images":[')
        try:
            for prediction in predictions:
                file.write((b",\n" if result.images else b"\n") + encode(prediction))
                result.images += 1
                result.detections.update(found.name for found in prediction.detections)
        except (KeyboardInterrupt, SsdError, OSError) as error:
            stopped = error
        file.write(b"\n]," + encode({"unreadable": result.unreadable, "complete": not stopped})[1:] + b"\n")
    if stopped:
        raise stopped


def _summary(result: PredictResult, min_score: float) -> str:
    counts = [f"{count:,} {name}" for name, count in result.detections.most_common(_NAMED)]
    found = ", ".join(counts + ["..."] * (len(result.detections) > _NAMED)) or "nothing"
    images = "1 image" if result.images == 1 else f"{result.images:,} images"
    skipped = f"; unreadable files: {len(result.unreadable)}" if result.unreadable else ""
    return f"found {found} in {images} at min_score {min_score:.2f}{skipped}\nwrote {result.file.parent}"
