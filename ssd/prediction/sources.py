"""From what the user typed as `source` to the images and videos that it stands for."""

import glob
import os
from pathlib import Path
from typing import NamedTuple

from ssd.data.images import IMAGE_SUFFIXES
from ssd.errors import SsdError

VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}


class Source(NamedTuple):
    path: Path
    name: Path  # relative to the folder that holds all the sources, so no two are alike

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(source: Path) -> list[Source]:
    """A file, the media in a folder and below it, or those that match a glob. Hidden files are skipped."""
    if source.is_file():
        return [Source(source, Path(source.name))]
    pattern = f"{glob.escape(str(source))}/**/*" if source.is_dir() else str(source)
    matches = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    suffixes = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
    paths = sorted({path for path in matches if path.suffix.lower() in suffixes and not path.is_dir()})
    if not paths:
        if not source.exists() and glob.escape(str(source)) == str(source):
            raise SsdError(f"source {source} does not exist")
        raise SsdError(f"source {source} holds no image or video ({' '.join(sorted(suffixes))})")
    absolute = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([path.parent for path in absolute])
    return [Source(path, full.relative_to(root)) for path, full in zip(paths, absolute, strict=True)]
