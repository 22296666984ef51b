"""The one image decoder, for training, scoring, calibration and prediction."""

import io
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from PIL.ExifTags import Base as ExifTag

from ssd.core.structures import Image, Split
from ssd.errors import SsdError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_PIXELS = 150_000_000

Size = tuple[int, int]  # (width, height)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")  # no other Pillow plugin ever sees a file
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_UPSIDE_DOWN = (3, 4, 7, 8)  # and, after that swap, those that reverse the rows
_MIRRORED = (2, 3, 6, 7)  # and the columns


def read_image(source: Path | bytes, annotated_size: Size | None = None, min_size: Size | None = None) -> Image:
    """A file's pixels as uint8 RGB.

    They are turned upright as EXIF says, unless `annotated_size` shows that the boxes were drawn on the
    stored pixels. With `min_size`, a JPEG may come at 1/2, 1/4 or 1/8 scale, but no smaller than that.
    """
    with _opened(source) as image:
        orientation = _orientation(image, annotated_size)
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            width, height = _turned(image.size, orientation)
            spare = min(width / min_size[0], height / min_size[1]) if min_size else 1
            pixels = _decode_jpeg(source if isinstance(source, bytes) else source.read_bytes(), spare)
        else:
            pixels = _to_rgb(image)
    return _upright(pixels, orientation)


def from_pil(image: PIL.Image.Image) -> Image:
    """What `read_image` would give for the file that `image` was opened from."""
    orientation = _orientation(image, None)
    return _upright(_to_rgb(image), orientation)


def load_image(split: Split, index: int, min_size: Size | None = None) -> Image:
    """One image of a split. Its boxes refer to `split.sizes[index]`, whatever size the pixels have."""
    path = split.path(index)
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise SsdError(f"cannot read image {path}: its name does not end in {', '.join(IMAGE_SUFFIXES)}")
    return read_image(path, tuple(split.sizes[index].tolist()), min_size)


def image_size(source: Path | bytes, annotated_size: Size | None = None) -> Size:
    """The size that `read_image` would give, from the header alone."""
    with _opened(source) as image:
        return _turned(image.size, _orientation(image, annotated_size))


@contextmanager
def _opened(source: Path | bytes) -> Iterator[PIL.Image.Image]:
    """The image with only its header read. Any failure in the block is put down to the file."""
    refusal = f"cannot read image {source}" if isinstance(source, Path) else "cannot read the image data"
    too_large = f"{refusal}: it is over the limit of {MAX_PIXELS:,} pixels"
    try:
        if isinstance(source, Path) and not stat.S_ISREG(source.stat().st_mode):
            raise OSError("not a regular file")  # a pipe would block for ever
        with PIL.Image.open(source if isinstance(source, Path) else io.BytesIO(source), "r", _FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise SsdError(too_large)
            yield image
    except PIL.Image.DecompressionBombError as error:
        raise SsdError(too_large) from error
    except PIL.UnidentifiedImageError as error:
        raise SsdError(f"{refusal}: it is empty, or not one of {', '.join(_FORMATS)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise SsdError(f"{refusal}: {getattr(error, 'strerror', None) or error}") from error


def _orientation(image: PIL.Image.Image, annotated_size: Size | None) -> int:
    if "exif" not in image.info:  # asking a PNG for EXIF that it lacks would decode all of it
        return 1
    orientation = image.getexif().get(ExifTag.Orientation, 1)
    if orientation in _SIDEWAYS and annotated_size:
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
        grey = (np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    if image.mode == "F":
        raise OSError("floating-point pixels have no known range; save it with 8 or 16 bits")
    if "transparency" in image.info:  # Pillow warns when it goes from there straight to RGB
        image = image.convert("RGBA")
    return np.array(image.convert("RGB"))
