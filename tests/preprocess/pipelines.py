"""Random torchvision evaluation pipelines, and images for them."""

import numpy as np
import torch
from hypothesis import strategies as st
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

MODES = [Mode.NEAREST, Mode.NEAREST_EXACT, Mode.BILINEAR, Mode.BICUBIC]
sides = st.integers(32, 70)
image_sizes = st.tuples(st.integers(24, 200), st.integers(24, 200))


@st.composite
def pipelines(draw):
    """Each has at most one resize, ends at a fixed size, and gives one grey level the value 1 / 255."""
    library = draw(st.sampled_from([v1, v2]))
    size, max_size = draw(
        st.tuples(st.tuples(sides, sides), st.none())
        | st.tuples(sides, st.none() | st.integers(71, 90))
        | st.just((None, None))
    )
    margins = st.integers(0, 9)
    geometry = [
        library.Pad(
            draw(margins | st.tuples(margins, margins) | st.tuples(margins, margins, margins, margins)),
            fill=draw(st.sampled_from([0, 1])),
            padding_mode=draw(st.sampled_from(["constant", "edge", "reflect", "symmetric"])),
        )
        for _ in range(draw(st.integers(0, 2)))
    ]
    if size:
        resize = library.Resize(size, draw(st.sampled_from(MODES)), max_size, draw(st.booleans()))
        geometry.insert(draw(st.integers(0, min(len(geometry), 1) if isinstance(size, tuple) else 0)), resize)
        if max_size:  # it can leave an edge too short to reflect
            geometry = geometry[:1]
    if not isinstance(size, tuple) or draw(st.booleans()):
        geometry.append(library.CenterCrop(draw(sides | st.tuples(sides, sides))))
    colour = [library.Grayscale(channels) for channels in draw(st.lists(st.sampled_from([1, 3]), max_size=1))]
    to_float = v2.ToDtype(torch.float32, scale=True) if library is v2 else v1.ConvertImageDtype(torch.float32)
    first, second = (geometry, [to_float]) if draw(st.booleans()) else ([to_float], geometry)
    nest = draw(st.sampled_from([library.Compose, lambda parts: nn.Sequential(*parts)]))
    return library.Compose([*colour, nest(first), *second, library.Normalize([0.4], [1.0])])


def noise(size, count=2):
    return np.random.default_rng(size).integers(0, 256, (count, *size, 3), dtype=np.uint8)


def grey_levels_off(pixels, pipeline, images):
    expected = pipeline(torch.from_numpy(images).permute(0, 3, 1, 2))
    assert pixels.shape == (len(images), 3, *expected.shape[2:])
    return float((torch.as_tensor(pixels) - expected).abs().max()) * 255 - 0.02  # less float32's own error


def bound(steps):
    return 2 if any(step.get("interpolation") == "bicubic" for step in steps) else 1
