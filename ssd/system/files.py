"""Writing results so that nothing is half-written or overwritten, and reading them back."""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ssd.errors import SsdError

FORMAT_VERSION = 1  # of checkpoints, exports and result files


def check_format_version(version: object, source: Path | str) -> None:
    if not isinstance(version, int):
        raise SsdError(f"{source} has no format version, so ssd-suite did not write it")
    if version > FORMAT_VERSION:
        raise SsdError(
            f"{source} has format version {version}, and this ssd-suite reads up to {FORMAT_VERSION}: upgrade it"
        )


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step, and only if the block succeeds.

    With `durable` it is on the disk first, which takes too long for thousands of pictures.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        if durable:
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise SsdError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable) as scratch:
        scratch.write_bytes(content)


def plain(value: Any) -> Any:
    """`value` as dicts, lists, numbers and text: structs, dataclasses, paths and NumPy values included."""
    return msgspec.to_builtins(value, enc_hook=_plain_leaf)


def _plain_leaf(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    return value.as_plain() if hasattr(value, "as_plain") else value.tolist()


def write_result(path: Path, result: Any) -> None:
    """Write a mapping, struct or dataclass as JSON with the format version. NaN becomes null."""
    document = {"format_version": FORMAT_VERSION, **plain(result)}
    write_bytes(path, msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")


def read_result(path: Path) -> Mapping[str, Any]:
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (OSError, msgspec.DecodeError) as error:
        raise SsdError(f"cannot read {path}: {error}") from error
    check_format_version(document.get("format_version"), path)
    return document


def read_history(run: Path) -> list[dict[str, Any]]:
    """A line for each evaluation of a run."""
    return msgspec.json.Decoder().decode_lines((run / "history.jsonl").read_bytes())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_unused(folder: Path) -> bool:
    """Whether a folder holds nothing but hidden files, and the log that Hydra may have opened for this job."""
    return folder.is_dir() and all(each.name.startswith(".") or each.suffix == ".log" for each in folder.iterdir())


def new_output_dir(requested: Path | None, command: str) -> Path:
    """The folder for a command's results: `requested` if it is empty, or a new one under `outputs/`."""
    if requested is not None:
        if requested.exists() and not is_unused(requested):
            raise SsdError(f"output_dir {requested} is not an empty folder, and nothing is overwritten")
        requested.mkdir(parents=True, exist_ok=True)
        return requested
    stem = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    while True:
        folder = Path("outputs", stem + next(suffixes))
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
