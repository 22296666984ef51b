import io
import os
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from PIL import ImageOps

from ssd.data.images import from_pil, image_size, read_image
from ssd.errors import SsdError

NOISE = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 40, 3), dtype=np.uint8))
ORANGE = (255, 102, 0)


def saved(image, format, orientation=None, **options):
    if orientation:
        options["exif"] = PIL.Image.Exif()
        options["exif"][PIL.ExifTags.Base.Orientation] = orientation
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def pillow(content):
    return PIL.Image.open(io.BytesIO(content))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(format, orientation):
    content = saved(NOISE, format, orientation)
    expected = ImageOps.exif_transpose(pillow(content))
    np.testing.assert_array_equal(read_image(content), expected)
    np.testing.assert_array_equal(from_pil(pillow(content)), expected)
    assert image_size(content) == expected.size


@pytest.mark.parametrize(
    ("annotated", "turns"), [((20, 40), -1), ((40, 20), 0), ((80, 40), 0), ((7, 7), -1), (None, -1)]
)
def test_the_annotated_size_decides_whether_to_rotate(annotated, turns):
    content = saved(NOISE, "JPEG", orientation=6)
    np.testing.assert_array_equal(read_image(content, annotated), np.rot90(pillow(content), turns))


def test_a_square_image_is_turned_upright():
    content = saved(NOISE.crop((0, 0, 20, 20)), "JPEG", orientation=6)
    np.testing.assert_array_equal(read_image(content, (20, 20)), np.rot90(pillow(content), -1))


@pytest.mark.parametrize(
    ("mode", "format", "colour"),
    [
        ("1", "PNG", (255, 255, 255)),
        ("L", "JPEG", (90, 90, 90)),
        ("LA", "PNG", (90, 90, 90)),
        ("P", "PNG", ORANGE),
        ("RGBA", "PNG", ORANGE),
        ("CMYK", "JPEG", ORANGE),
        ("CMYK", "TIFF", ORANGE),
        *[("RGB", format, ORANGE) for format in ("JPEG", "PNG", "WEBP", "BMP", "TIFF")],
    ],
)
def test_modes_and_formats_give_rgb(mode, format, colour):
    pixels = read_image(saved(PIL.Image.new("RGB", (6, 4), colour).convert(mode), format))
    assert (pixels.dtype, pixels.shape, pixels.flags.writeable) == (np.uint8, (4, 6, 3), True)
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (4, 6, 3)), atol=3)


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_is_read_quietly():
    content = saved(PIL.Image.new("RGBA", (2, 2), (*ORANGE, 128)).quantize(), "PNG")
    assert tuple(read_image(content)[0, 0]) == ORANGE


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_to_eight(format):
    content = saved(PIL.Image.fromarray(np.array([[0, 256, 32768, 65535]], dtype=np.uint16)), format)
    assert read_image(content).tolist() == [[[value] * 3 for value in (0, 1, 128, 255)]]


@pytest.mark.parametrize(
    ("orientation", "min_size", "shape"),
    [
        (1, (100, 50), (50, 100)),
        (1, (101, 50), (100, 200)),
        (1, (1, 1), (25, 50)),
        (1, (1, 300), (200, 400)),
        (6, (50, 100), (100, 50)),
    ],
)
def test_a_jpeg_shrinks_to_no_less_than_min_size(orientation, min_size, shape):
    content = saved(PIL.Image.new("RGB", (400, 200), ORANGE), "JPEG", orientation)
    np.testing.assert_allclose(read_image(content, min_size=min_size), np.broadcast_to(ORANGE, (*shape, 3)), atol=3)


@pytest.mark.parametrize("min_size", [None, (1, 1)])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.95])
@pytest.mark.parametrize(
    ("format", "options"),
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {}), ("BMP", {}), ("TIFF", {})],
)
def test_a_truncated_file_is_named(format, options, kept, min_size, tmp_path, capfd):
    content = saved(NOISE.resize((160, 80)), format, **options)
    (tmp_path / "cut.jpg").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(SsdError, match=r"cannot read image .*cut.jpg"):
        read_image(tmp_path / "cut.jpg", min_size=min_size)
    assert capfd.readouterr().err == ""


def test_only_regular_files_in_the_listed_formats_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "script.jpg").write_bytes(saved(NOISE, "EPS"))
    for name, reason in {"absent": "No such file", "pipe": "not a regular file", "script": "not one of JPEG"}.items():
        with pytest.raises(SsdError, match=f"{name}.jpg: .*{reason}"):
            read_image(tmp_path / f"{name}.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    content = bytearray(saved(NOISE, "PNG"))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(SsdError, match=r"huge.png: it is over the limit of 150,000,000 pixels"):
        read_image(tmp_path / "huge.png")
