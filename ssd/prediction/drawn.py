"""`drawn/`: each image and video, with its detections."""

import io
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image

from ssd.core.detections import Detections, Image
from ssd.prediction.pictures import THREADS, Picture
from ssd.prediction.sources import Source
from ssd.system.files import write_bytes
from ssd.system.prefetch import map_ahead

if TYPE_CHECKING:
    from ssd.prediction.video import VideoWriter

Result = tuple[Picture, Detections]


def with_drawing(results: Iterable[Result], sources: Sequence[Source], folder: Path) -> Generator[Result, None, None]:
    """Pass `results` on, each once it is drawn. A video that is cut short keeps the frames that it has."""
    paths = {source.location: folder / name for source, name in zip(sources, drawn_names(sources), strict=True)}

    def draw(result: Result) -> tuple[Result, Image | None]:
        picture, found = result
        assert picture.source
        if picture.frame is not None:
            return result, np.asarray(found.draw())
        _save(found.draw(picture.pixels), paths[picture.source.location])
        return result, None

    ahead = 0 if sources[0].kind == "live" else THREADS
    writer: VideoWriter | None = None
    writing = None
    try:
        for result, frame in map_ahead(draw, results, ahead, THREADS):
            source = result[0].source
            if source and frame is not None:
                if source is not writing:
                    finished, writer, writing = writer, None, source
                    if finished:
                        finished.close()
                    writer = _new_video(paths[source.location], source, frame)
                assert writer
                writer.append(frame)
            yield result
    finally:
        if writer:
            writer.close()


def drawn_names(sources: Sequence[Source]) -> list[Path]:
    """A source's name, with .jpg or .mp4 added where it has another suffix, and a number where two would meet."""
    suffixes = [".jpg" if source.kind == "image" else ".mp4" for source in sources]
    names: dict[int, Path] = {}
    taken = set()
    # Those that need no new suffix go first, and so keep their names.
    for index in sorted(range(len(sources)), key=lambda index: sources[index].name.suffix.lower() != suffixes[index]):
        name, suffix = sources[index].name, suffixes[index]
        candidate, number = name if name.suffix.lower() == suffix else Path(f"{name}{suffix}"), 1
        while str(candidate).casefold() in taken:
            number += 1
            candidate = Path(f"{name}-{number}{suffix}")
        taken.add(str(candidate).casefold())
        names[index] = candidate
    return [names[index] for index in range(len(sources))]


def _new_video(path: Path, source: Source, first: Image) -> "VideoWriter":
    from ssd.prediction.video import VideoWriter  # OpenCV is slow to import

    return VideoWriter(path, source.fps, (first.shape[1], first.shape[0]))


def _save(picture: PIL.Image.Image, path: Path) -> None:
    """Through memory, since Pillow's own writes can stop short without a word."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=90)
    write_bytes(path, encoded.getbuffer(), durable=False)
