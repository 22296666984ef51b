"""Fetching public data sets. torchvision's helpers neither resume nor filter what a tar file writes."""

import hashlib
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from filelock import FileLock, Timeout

from ssd.errors import SsdError, first_line
from ssd.system.files import new_output_dir
from ssd.system.progress import progress

log = logging.getLogger(__name__)

_COCO = "http://images.cocodataset.org"  # its certificate is not valid for this name, so there is no HTTPS
_BCCD_COMMIT = "d272fb14cdff6e473fafeeeba32aba5f560e9e43"
_TIMEOUT_S = 60
_CHUNK_BYTES = 2**20
_WORK_FOLDER = ".download"


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str | None = None
    inner: str = ""  # the one folder to keep from it

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def archives_of(name: str) -> list[Archive]:
    """COCO and BCCD publish no checksums. Their zip files carry a CRC per file, which unpacking checks."""
    if name == "voc":
        from torchvision.datasets.voc import DATASET_YEAR_DICT

        parts = [DATASET_YEAR_DICT[year] for year in ("2007", "2007-test", "2012")]
        return [Archive(part["url"], part["md5"]) for part in parts]
    if name == "bccd":
        url = f"https://github.com/Shenggan/BCCD_Dataset/archive/{_BCCD_COMMIT}.zip"
        return [Archive(url, inner=f"BCCD_Dataset-{_BCCD_COMMIT}/BCCD")]
    files = ["annotations/annotations_trainval2017.zip", "zips/val2017.zip", "zips/train2017.zip"]
    return [Archive(f"{_COCO}/{file}") for file in (files if name == "coco" else files[:2])]


def download(archives: Sequence[Archive], folder: Path, mirror: str | None = None) -> None:
    """Unpack each archive into `folder`, carrying on from wherever an earlier call stopped."""
    work = folder / _WORK_FOLDER
    if not work.is_dir():
        new_output_dir(folder, "download")
        work.mkdir(exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            for archive in archives:
                if not (done := work / f"{archive.name}.done").exists():
                    file = work / archive.name
                    _fetch(f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url, file)
                    _unpack(archive, file, folder)
                    done.touch()
                    file.unlink()
    except Timeout as error:
        raise SsdError(f"another process is downloading to {folder}") from error


def _fetch(url: str, file: Path) -> None:
    """Append whatever `file` still lacks."""
    start = file.stat().st_size if file.exists() else 0
    log.info("%s %s", "Resuming" if start else "Fetching", url)
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    try:
        with urlopen(request, timeout=_TIMEOUT_S) as response:
            resumed = response.status == HTTPStatus.PARTIAL_CONTENT  # otherwise it starts from the beginning
            total = response.length and round(response.length / _CHUNK_BYTES)
            with file.open("ab" if resumed else "wb") as output:
                for chunk in progress(iter(lambda: response.read(_CHUNK_BYTES), b""), file.name, total, "MiB"):
                    output.write(chunk)
            if response.length:  # what is left of the length that the server announced
                raise ConnectionError("the connection closed early")
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # all of it is here already
        reason = error if isinstance(error, HTTPError) else getattr(error, "reason", error)
        raise SsdError(f"cannot fetch {url}: {reason}. Run the same command again to resume") from error


def _unpack(archive: Archive, file: Path, folder: Path) -> None:
    """Nothing reaches `folder` until the whole archive has been verified and unpacked beside it."""
    staging = file.with_name("unpacked")
    shutil.rmtree(staging, ignore_errors=True)
    log.info("Unpacking %s", file.name)
    try:
        if archive.md5 and (md5 := _md5(file)) != archive.md5:
            raise ValueError(f"its MD5 is {md5}, not {archive.md5}")
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                zipped.extractall(staging)  # which strips `..` and leading slashes, and makes no links
        else:
            with tarfile.open(file) as tarred:
                tarred.extractall(staging, filter="data")
        if not (staging / archive.inner).is_dir():
            raise ValueError(f"it has no folder {archive.inner}")
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
        file.unlink()
        shutil.rmtree(staging, ignore_errors=True)
        raise SsdError(f"{file.name} is damaged or unsafe, and has been deleted: {first_line(error)}") from error
    _merge(staging / archive.inner, folder)
    shutil.rmtree(staging)


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _merge(source: Path, target: Path) -> None:
    """Move the content of `source` into `target`. VOC's archives share folders."""
    for entry in list(source.iterdir()):
        if entry.is_dir() and (target / entry.name).is_dir():
            _merge(entry, target / entry.name)
        else:
            entry.replace(target / entry.name)
