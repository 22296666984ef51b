"""A font for each class name, in whatever script it is."""

from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

# Files that Pillow finds among the system's fonts: on Linux, then Windows, then macOS.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "DroidSansFallbackFull.ttf", "FreeSerif.ttf"),
    *("segoeui.ttf", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf"),
    *("Arial Unicode.ttf", "PingFang.ttc"),
)
_NO_CHARACTER = "\U0010ffff"  # which draws as a font's mark for a glyph that it lacks


@cache
def legible(name: str, label: int, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """`name` and a font that has all its letters. Failing that, its label and its sound in Latin letters."""
    name = " ".join(name.split())
    for font in filter(None, (_font(file, size) for file in _font_files())):
        if all(_shape(font, letter) != _shape(font, _NO_CHARACTER) for letter in name.replace(" ", "")):
            return name, font
    from anyascii import anyascii

    return legible(f"{label}: {anyascii(name)}", label, size)


@cache
def _font_files() -> tuple[str | None, ...]:
    """Matplotlib's DejaVu Sans, found without the slow import; Pillow's own, as None; and the system's."""
    matplotlib = find_spec("matplotlib")
    if matplotlib and matplotlib.origin:
        return str(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"), None, *_SYSTEM_FONTS
    return None, *_SYSTEM_FONTS


@cache
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont | None:
    with suppress(OSError):
        font = ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
        return font if isinstance(font, ImageFont.FreeTypeFont) else None
    return None


def _shape(font: ImageFont.FreeTypeFont, letter: str) -> bytes:
    return bytes(font.getmask(letter))
