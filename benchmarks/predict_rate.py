"""`ssd predict draw=false` on two cores, beside decoding alone and the model alone on one core each.

    python benchmarks/predict_rate.py MODEL.xml PHOTOS

The inputs are the JPEG files under PHOTOS, and a 1080p video that pans across some of them. Start-up is not counted.
It needs Linux, to choose the cores.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
from tabulate import tabulate

from ssd.cli import predict
from ssd.config.compose import compose
from ssd.data.images import read_image
from ssd.prediction.video import VideoWriter, frames_of
from ssd.runtimes import open_runtime

IMAGES, FRAMES_PER_PHOTO, ROUNDS = 300, 30, 3


def write_inputs(photos: list[Path], folder: Path) -> None:
    (folder / "photos").mkdir()
    for number, photo in enumerate(islice(cycle(photos), IMAGES)):
        shutil.copyfile(photo, folder / "photos" / f"{number}.jpg")
    writer = VideoWriter(folder / "video.mp4", 30, (1920, 1080))
    for photo in islice(cycle(photos), IMAGES // FRAMES_PER_PHOTO):
        wide = cv2.resize(read_image(photo), (1920 + 4 * FRAMES_PER_PHOTO, 1080))
        for step in range(FRAMES_PER_PHOTO):
            writer.append(wide[:, 4 * step : 4 * step + 1920].copy())
    writer.close()


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decoding_seconds(source: Path) -> float:
    if source.is_dir():
        return seconds_of(lambda: [read_image(file).shape for file in source.iterdir()])
    return seconds_of(lambda: [frame.shape for frame in frames_of(cv2.VideoCapture(str(source)))])


def model_seconds(model: Path, source: Path) -> float:
    """From decoded pixels to detections."""
    if source.is_dir():
        images = [read_image(file) for file in islice(source.iterdir(), 20)]
    else:
        frames = frames_of(cv2.VideoCapture(str(source)))
        images = [frame[..., ::-1] for frame in islice(frames, 0, IMAGES, IMAGES // 20)]
    runtime = open_runtime(model)
    runtime.detect(images[:1])
    return seconds_of(lambda: [runtime.detect([image]) for image in islice(cycle(images), IMAGES)])


def predict_seconds(model: Path, source: Path) -> float:
    def run(**values: object) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            config = compose("predict", values={"weights": model, "draw": False, "output_dir": scratch, **values})
            return seconds_of(partial(predict.run, config))

    one = {"source": str(source / "[01].jpg")} if source.is_dir() else {"source": str(source), "max_frames": 2}
    run(**one)  # the imports
    return run(source=str(source)) - run(**one)


def rate(work: str, model: Path, source: Path, cores: list[int]) -> float:
    """In a process of its own, so that each library counts these cores alone."""
    command = [sys.executable, __file__, model, source, "--work", work]
    pin = partial(os.sched_setaffinity, 0, cores)
    return IMAGES / float(subprocess.run(command, preexec_fn=pin, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", choices=["decoding", "model", "predict"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    model, cores = arguments.model, sorted(os.sched_getaffinity(0))[:2]
    works = {
        "decoding": decoding_seconds,
        "model": partial(model_seconds, model),
        "predict": partial(predict_seconds, model),
    }
    if arguments.work:
        print(works[arguments.work](arguments.photos))
        return
    records = []
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(sorted(arguments.photos.rglob("*.jpg")), Path(scratch))
        for source in (Path(scratch, "photos"), Path(scratch, "video.mp4")):
            rounds = [
                {work: rate(work, model, source, cores if work == "predict" else cores[:1]) for work in works}
                for _ in range(ROUNDS)
            ]
            shares = [each["predict"] / min(each["decoding"], each["model"]) for each in rounds]
            rates = {f"{work}, images/s": statistics.median(each[work] for each in rounds) for work in works}
            records.append({"source": source.name, **rates, "share of the slower": statistics.median(shares)})
    print(tabulate(records, "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
