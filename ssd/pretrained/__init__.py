"""The detectors that ship with the package. `README.md` here is their card."""

from pathlib import Path

FOLDER = Path(__file__).parent
DEFAULT = FOLDER / "ssd.safetensors"


def shipped() -> list[Path]:
    return sorted(FOLDER.glob("*.safetensors"))
