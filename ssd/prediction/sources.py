"""From what the user typed as `source` to the images, videos, camera or stream that it stands for."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ssd.core.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ssd.data.tree import Tree, head_of
from ssd.errors import SsdError

_URL = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|rtp|srt)://", re.IGNORECASE)
_CAMERA = re.compile(r"(?:/dev/video)?(\d{1,2})")


@dataclass
class Source:
    location: str  # a file's path, a URL or a camera's number
    name: Path  # for what is written of it. No two are alike, and none climbs out of its folder
    kind: Literal["image", "video", "live"]
    fps: float = 25.0  # once it is open, a video's own

    @property
    def shown(self) -> str:
        """For results and messages: without a URL's password or query, and with bytes that are not UTF-8 escaped."""
        if _URL.match(self.location):
            return re.sub(r"(?<=://).*@|\?.*", "", self.location)
        return as_text(self.location)


def as_text(name: Path | str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def is_live(given: str | int | os.PathLike[str]) -> bool:
    """Whether this is a URL, or a camera's number or device."""
    text = str(given)
    return bool(_URL.match(text) or (_CAMERA.fullmatch(text) and not (Path(text).is_file() or Path(text).is_dir())))


def find_sources(given: str | int | os.PathLike[str]) -> list[Source]:
    """A camera, a URL, a file, the media in a folder and below it, or those that match a glob.

    Hidden files are passed over, and so are the pictures that an earlier prediction drew.
    """
    if is_live(given):
        camera = _CAMERA.fullmatch(str(given))
        return [Source(camera[1] if camera else str(given), Path("camera" if camera else "stream"), "live")]
    source = Path(str(given) if isinstance(given, int) else given).expanduser()
    if source.is_file():
        return [Source(str(source), Path(source.name), _kind(source))]
    paths = sorted(filter(_is_media, _visible_files(source)))
    if not paths:
        if not source.exists() and glob.escape(str(source)) == str(source):
            raise SsdError(f"source {source} does not exist")
        raise SsdError(f"source {source} holds no image or video")
    absolute = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([path.parent for path in absolute])
    return [Source(str(path), full.relative_to(root), _kind(path)) for path, full in zip(paths, absolute, strict=True)]


def _visible_files(source: Path) -> list[Path]:
    if source.is_dir():
        return list(Tree(source).files(source, (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)))
    top = next(folder for folder in source.parents if glob.escape(str(folder)) == str(folder) or folder.is_dir())
    pattern = os.path.join(glob.escape(str(top)), source.relative_to(top))  # noqa: PTH118 (a pattern, not a path)
    matches = [Path(match) for match in glob.iglob(pattern, recursive=True)]  # noqa: PTH207 (it may be absolute)
    tree = Tree(top)
    return [path for path in matches if not path.is_dir() and tree.shows(path)]


def _is_media(path: Path) -> bool:
    """`.ts` is also TypeScript's suffix. A transport stream starts with the byte G."""
    suffix = path.suffix.lower()
    return suffix in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) and (suffix != ".ts" or head_of(path, 1) == b"G")


def _kind(path: Path) -> Literal["image", "video"]:
    return "video" if path.suffix.lower() in VIDEO_SUFFIXES else "image"
