"""Tying an IR's .xml to its .bin. OpenVINO pairs any two of the right size, and would answer with wrong weights.

The checksum is in a comment, which OpenVINO drops if it saves the model again, and so the weights may change.
"""

import re
from pathlib import Path

from ssd.errors import SsdError
from ssd.system.files import sha256

_SEAL = re.compile(rb"<!-- sha256 of the weights: (\w+) -->\s*$")


def seal(path: Path) -> None:
    with path.open("ab") as file:
        file.write(f"<!-- sha256 of the weights: {sha256(path.with_suffix('.bin'))} -->\n".encode())


def check_seal(path: Path) -> None:
    """Files of version 0.1 have none."""
    weights = path.with_suffix(".bin")
    found = _SEAL.search(path.read_bytes()[-256:])
    if found and found[1].decode() != sha256(weights):
        raise SsdError(f"{weights} is damaged, or is from another export than {path.name}: copy the two together")
