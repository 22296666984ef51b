"""The images that the stored run and exports were made with. They depend on no library's version."""

import numpy as np
import PIL.Image

COLOURS = {"red": (230, 40, 40), "green": (40, 230, 40)}


def photo(number):
    """(pixels, class, box). Numbers 2n and 2n + 1 are one photo, which version 0.1 put on both sides."""
    scene = number // 2
    left, top, side = 4 + 7 * scene % 40, 3 + 11 * scene % 24, 20 + 5 * scene % 16
    pixels = np.full((64, 80, 3), 30 + 9 * scene % 90, np.uint8)
    pixels[top : top + side, left : left + side] = list(COLOURS.values())[scene % 2]
    return pixels, scene % 2, (left, top, left + side, top + side)


def write_photos(folder):
    """A flat YOLO folder with no validation split, in which a third of the images have no label file."""
    folder.mkdir()
    for number in range(36):
        pixels, label, (left, top, right, bottom) = photo(number)
        PIL.Image.fromarray(pixels if number < 24 else np.full_like(pixels, number)).save(folder / f"{number}.png")
        if number < 24:
            row = label, (left + right) / 160, (top + bottom) / 128, (right - left) / 80, (bottom - top) / 64
            (folder / f"{number}.txt").write_text(" ".join(map(str, row)))
    (folder / "classes.txt").write_text("\n".join(COLOURS))
    return folder
