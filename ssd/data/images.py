"""The one image decoder, for training, scoring, calibration and prediction."""

import io
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as ExifTag

from ssd.core.detections import Image
from ssd.core.media import IMAGE_SUFFIXES, image_formats, why_unreadable
from ssd.core.structures import Decoding, Split
from ssd.errors import SsdError

MAX_PIXELS = 150_000_000

Size = tuple[int, int]  # (width, height)

_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_UPSIDE_DOWN = (3, 4, 7, 8)  # and, after that swap, those that reverse the rows
_MIRRORED = (2, 3, 6, 7)  # and the columns
_DEFAULT = Decoding()
_LIGHT_INK = 200  # a transparent image whose visible pixels are lighter than this goes on black


class Details(NamedTuple):
    """What a file holds besides its pixels."""

    orientation: int  # EXIF's
    pages: int
    bits: int  # that its largest value takes, in a 16-bit file; 0 in any other


def read_image(
    source: Path | bytes,
    annotated_size: Size | None = None,
    min_size: Size | None = None,
    decoding: Decoding = _DEFAULT,
) -> Image:
    """A file's pixels as uint8 RGB.

    They are turned upright as EXIF says, unless `annotated_size` shows that the boxes were drawn on the
    stored pixels. With `min_size`, a JPEG may come at 1/2, 1/4 or 1/8 scale, but no smaller than that.
    """
    with _opened(source) as image:
        orientation = _orientation(image, annotated_size, decoding.exif)
        pixels = _decode(image, source, min_size, orientation)
    return _upright(_to_eight_bits(pixels, decoding.bit_depth), orientation)


def read_with_details(content: bytes, min_size: Size) -> tuple[Image, Details]:
    with _opened(content) as image:
        orientation = _orientation(image, None, "upright")
        pixels = _decode(image, content, min_size, orientation)
        pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a phone's second frame is a preview
    bits = 0 if pixels.dtype == np.uint8 else _bits_used(pixels)
    return _upright(_to_eight_bits(pixels, None), orientation), Details(orientation, pages, bits)


def from_pil(image: PIL.Image.Image, bit_depth: int | None = None) -> Image:
    """What `read_image` would give for the file that `image` was opened from."""
    orientation = _orientation(image, None, "upright")
    return _upright(_to_eight_bits(_to_rgb(image), bit_depth), orientation)


def load_image(split: Split, index: int, min_size: Size | None = None) -> Image:
    """One image of a split. Its boxes refer to `split.sizes[index]`, whatever size the pixels have."""
    path = split.path(index)
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise SsdError(f"cannot read image {path}: its name does not end like an image's")
    return read_image(path, tuple(split.sizes[index].tolist()), min_size, split.decoding)


def image_size(source: Path | bytes, annotated_size: Size | None = None, exif: str = "auto") -> Size:
    """The size that `read_image` would give, from the header alone."""
    with _opened(source) as image:
        return _turned(image.size, _orientation(image, annotated_size, exif))


@contextmanager
def _opened(source: Path | bytes) -> Iterator[PIL.Image.Image]:
    """The image with only its header read. Any failure in the block is put down to the file."""
    refusal = f"cannot read image {source}" if isinstance(source, Path) else "cannot read the image data"
    too_large = f"{refusal}: it is over the limit of {MAX_PIXELS:,} pixels"
    formats = image_formats()
    try:
        if isinstance(source, Path) and not stat.S_ISREG(source.stat().st_mode):
            raise OSError("not a regular file")  # a pipe would block for ever
        with PIL.Image.open(source if isinstance(source, Path) else io.BytesIO(source), "r", formats) as image:
            if image.width * image.height > MAX_PIXELS:
                raise SsdError(too_large)
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise SsdError(too_large) from error
    except PIL.UnidentifiedImageError as error:
        by_type = why_unreadable(source.name) if isinstance(source, Path) else None
        raise SsdError(f"{refusal}: {by_type or 'it is empty, or not one of ' + ', '.join(formats)}") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise SsdError(f"{refusal}: {getattr(error, 'strerror', None) or error}") from error


def _orientation(image: PIL.Image.Image, annotated_size: Size | None, exif: str) -> int:
    if exif == "stored" or "exif" not in image.info:  # asking a PNG for EXIF that it lacks would decode all of it
        return 1
    orientation = image.getexif().get(ExifTag.Orientation, 1)
    if orientation in _SIDEWAYS and annotated_size and exif == "auto":
        # Landscape as stored and as annotated, or portrait in both: the boxes are on the stored pixels.
        drawn_as_stored = (image.width - image.height) * (annotated_size[0] - annotated_size[1]) > 0
        return 1 if drawn_as_stored else orientation
    return orientation


def _turned(size: Size, orientation: int) -> Size:
    return (size[1], size[0]) if orientation in _SIDEWAYS else size


def _upright(pixels: np.ndarray, orientation: int) -> Image:
    if orientation in _SIDEWAYS:
        pixels = pixels.swapaxes(0, 1)
    row_step, column_step = (-1 if orientation in flipped else 1 for flipped in (_UPSIDE_DOWN, _MIRRORED))
    return np.ascontiguousarray(pixels[::row_step, ::column_step])


def _decode(image: PIL.Image.Image, source: Path | bytes, min_size: Size | None, orientation: int) -> np.ndarray:
    """H x W x 3 as stored, in uint8 or uint16."""
    is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")
    if not (is_jpeg or _has_deep_colour(image)):
        return _to_rgb(image)
    content = source if isinstance(source, bytes) else source.read_bytes()
    if not is_jpeg:
        return _decode_deep_colour(content)
    width, height = _turned(image.size, orientation)
    return _decode_jpeg(content, min(width / min_size[0], height / min_size[1]) if min_size else 1)


def _has_deep_colour(image: PIL.Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour."""
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[:1])  # type: ignore[attr-defined]


def _decode_deep_colour(content: bytes) -> np.ndarray:
    import cv2

    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise OSError("the image data is truncated or damaged")
    return pixels[..., ::-1]


def _decode_jpeg(content: bytes, spare: float) -> np.ndarray:
    """OpenCV gives Pillow's pixels without its two extra copies. `spare` is the most it may shrink by."""
    import cv2  # slow to import, and scoring a detections file reads no image

    # Despite their names, these flags hold only the scale.
    reductions = {
        8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
        4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
        2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    }
    reduction = next((flag for factor, flag in reductions.items() if factor <= spare), 0)
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION | reduction
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise OSError("the JPEG data is truncated or damaged")
    return pixels


def _to_rgb(image: PIL.Image.Image) -> np.ndarray:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion clips to white
        grey = np.asarray(image).clip(0, 65535).astype(np.uint16)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "F":
        raise OSError("floating-point pixels have no known range; save it with 8 or 16 bits")
    if not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    return _on_backdrop(image.convert("RGBA"))


def _on_backdrop(image: PIL.Image.Image) -> np.ndarray:
    """Lay a transparent image on white, or on black if its ink is light. An even alpha says nothing, and is dropped."""
    alpha = image.getchannel("A")
    if len(set(alpha.getextrema())) == 1:
        return np.array(image.convert("RGB"))
    ink = np.average(np.asarray(image.convert("L")), weights=np.asarray(alpha))
    backdrop = PIL.Image.new("RGB", image.size, "black" if ink > _LIGHT_INK else "white")
    backdrop.paste(image, mask=alpha)
    return np.array(backdrop)


def _bits_used(pixels: np.ndarray) -> int:
    """Sensors have an even number."""
    bits = int(pixels.max()).bit_length()
    return max(bits + bits % 2, 8)


def _to_eight_bits(pixels: np.ndarray, bit_depth: int | None) -> Image:
    if pixels.dtype == np.uint8:
        return pixels
    shift = (bit_depth or _bits_used(pixels)) - 8
    return (pixels >> shift).clip(0, 255).astype(np.uint8)
