"""Which files are images and videos, for training and prediction alike. It follows the installed decoders."""

import importlib.util
from functools import cache

# Pillow's name for each format that it may open, and the suffixes that the format goes by.
# Its other plugins never see a file, since some of them run other programs.
_IMAGE_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jfif", ".jpe", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "BMP": (".bmp", ".dib"),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2", ".j2k", ".jpx", ".jpf"),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "TGA": (".tga",),
    "HEIF": (".heic", ".heif"),
}
_OPTIONAL_FEATURES = {"WEBP": "webp", "AVIF": "avif", "JPEG2000": "jpg_2000"}
_NEVER_READ = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".dcm", ".exr", ".jxl", ".psd")

# Of every image, whether or not it can be read here.
IMAGE_SUFFIXES = (*(suffix for suffixes in _IMAGE_FORMATS.values() for suffix in suffixes), *_NEVER_READ)
# The containers of OpenCV's FFmpeg.
VIDEO_SUFFIXES = (
    *(".3g2", ".3gp", ".asf", ".avi", ".dav", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".264", ".265"),
    *(".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"),
    *(".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)


@cache
def image_formats() -> tuple[str, ...]:
    """Pillow's names for the formats that can be read here."""
    from PIL import features

    absent = {name for name, feature in _OPTIONAL_FEATURES.items() if feature not in features.get_supported()}
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    else:
        absent.add("HEIF")
    return tuple(name for name in _IMAGE_FORMATS if name not in absent)


def why_unreadable(name: str) -> str | None:
    """Why an image with this file name cannot be decoded here, if its type is the reason."""
    suffix = "." + name.rpartition(".")[2].lower()
    if any(suffix in _IMAGE_FORMATS[format] for format in image_formats()):
        return None
    if suffix in _IMAGE_FORMATS["HEIF"]:
        return "HEIC images need a decoder: pip install pillow-heif"
    return f"there is no decoder for {suffix} files: convert it to JPEG or PNG"
