import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.ops import box_iou, masks_to_boxes
from torchvision.transforms import v2

from ssd.data import transforms as T
from ssd.data.transforms.colour import adjust_colour
from ssd.data.transforms.plan import Plan


def noise(height=30, width=40):
    return torch.randint(0, 256, (3, height, width), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def as_kind(tensor, kind):
    return v2.functional.to_pil_image(tensor) if kind == "pil" else tensor


def pixels(image):
    return v2.functional.pil_to_tensor(image) if isinstance(image, PIL.Image.Image) else image


KINDS = pytest.mark.parametrize("kind", ["pil", "tensor"])


@KINDS
def test_image_size_is_width_then_height(kind):
    assert T.get_image_size(as_kind(noise(30, 40), kind)) == [40, 30]


@KINDS
def test_flip_mirrors_image_boxes_and_masks_and_leaves_the_target_alone(kind):
    masks = noise()[:2] > 128
    target = {
        "boxes": torch.tensor([[1.0, 2, 11, 12], [0, 0, 40, 30]]),
        "masks": masks.clone(),
        "image_id": 7,
    }
    image, flipped = T.RandomHorizontalFlip(1.0)(as_kind(noise(), kind), target)
    assert isinstance(image, PIL.Image.Image) == (kind == "pil")
    assert torch.equal(pixels(image), noise().flip(-1))
    assert flipped["boxes"].tolist() == [[29, 2, 39, 12], [0, 0, 40, 30]]
    assert torch.equal(flipped["masks"], masks.flip(-1))
    assert flipped["image_id"] == 7
    assert target["boxes"].tolist() == [[1, 2, 11, 12], [0, 0, 40, 30]]
    assert torch.equal(target["masks"], masks)


@pytest.mark.parametrize("target", [None, {}, {"boxes": torch.zeros(0, 4), "masks": torch.zeros(0, 30, 40)}])
def test_flip_accepts_no_target_and_no_boxes(target):
    image, flipped = T.RandomHorizontalFlip(1.0)(noise(), target)
    assert torch.equal(image, noise().flip(-1))
    assert (
        flipped is None
        if target is None
        else {k: v.shape for k, v in flipped.items()} == {k: v.shape for k, v in target.items()}
    )


def test_flip_with_probability_zero_changes_nothing():
    image, target = T.RandomHorizontalFlip(0.0)(noise(), {"boxes": torch.tensor([[1, 2, 3, 4]])})
    assert torch.equal(image, noise())
    assert torch.equal(target["boxes"], torch.tensor([[1, 2, 3, 4]]))


@KINDS
def test_resize_to_tensor_and_normalize_equal_torchvision(kind):
    boxes = torch.tensor([[4.0, 3, 20, 27]])
    mean, std = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
    ours = T.Compose([T.Resize((16, 24)), T.ToTensor(), T.Normalize(mean, std)])
    theirs = v2.Compose(
        [v2.Resize((16, 24)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)]
    )
    image, target = ours(as_kind(noise(), kind), {"boxes": boxes})
    expected, expected_boxes = theirs(
        as_kind(noise(), kind), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(30, 40))
    )
    torch.testing.assert_close(image, expected.as_subclass(torch.Tensor))
    torch.testing.assert_close(target["boxes"], expected_boxes.as_subclass(torch.Tensor))


GEOMETRY = [
    T.RandomZoomOut((0, 0, 0), (1, 2), 1),
    T.RandomIoUCrop(),
    T.RandomIoUCrop(rule="all", trials=1),
    T.RandomHorizontalFlip(1),
    T.RandomZoom(fill=(0, 0, 0)),
]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.sampled_from(GEOMETRY), max_size=3), st.integers(0, 999), st.sampled_from(["pil", "tensor"]))
def test_boxes_and_masks_follow_their_pixels_through_any_geometry(steps, seed, kind):
    boxes = torch.tensor([[20.0, 30, 130, 120], [150, 10, 280, 100], [90, 130, 260, 230]])
    masks = torch.zeros(3, 240, 300, dtype=torch.uint8)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.int(), strict=True):
        mask[y1:y2, x1:x2] = 255
    torch.manual_seed(seed)
    target = {"boxes": boxes, "masks": masks, "labels": torch.arange(3)}
    image, target = T.Compose([*steps, T.Resize((64, 80))])(as_kind(masks, kind), target)
    for box, mask, label in zip(target["boxes"], target["masks"], target["labels"], strict=True):
        if (box[2:] - box[:2]).min() > 2:
            for seen in (pixels(image)[label] > 127, mask > 0):
                extent = masks_to_boxes(seen[None])[0] + torch.tensor([0, 0, 1, 1])
                assert (extent - box).abs().max() <= 1


def test_iou_crop_draws_the_same_sizes_as_torchvision():
    boxes = torch.tensor([[10.0, 10, 60, 50], [50, 30, 90, 75]])
    wrapped = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(80, 100))
    torch.manual_seed(0)
    ours = [T.get_image_size(T.RandomIoUCrop()(noise(80, 100), {"boxes": boxes})[0]) for _ in range(300)]
    theirs = [T.get_image_size(v2.RandomIoUCrop()(noise(80, 100), wrapped)[0]) for _ in range(300)]
    np.testing.assert_allclose(np.mean(ours, axis=0), np.mean(theirs, axis=0), rtol=0.07)


def test_the_all_rule_makes_every_box_overlap_the_crop():
    boxes = np.array([[10.0, 10, 70, 60], [30, 20, 90, 75]])
    for seed in range(30):
        plan = Plan.start((100, 80), boxes)
        T.RandomIoUCrop(options=[0.5], rule="all").plan(plan, np.random.default_rng(seed))
        assert plan.size != (100, 80)
        assert box_iou(torch.tensor(boxes), torch.tensor(plan.source)[None]).min() >= 0.5


@pytest.mark.parametrize(
    ("adjustment", "levels"),
    [
        (("brightness", 1.2), 1),
        (("contrast", 0.6), 1),
        (("contrast", 1.4), 1),
        (("saturation", 1.4), 1),
        (("channels", [2, 0, 1]), 0),
        (("hue", 0.05), 6),
        (("hue", -0.05), 6),
    ],
)
def test_fast_colour_equals_torchvision(adjustment, levels):
    expected = adjust_colour(noise().float() / 255, [adjustment]) * 255  # floats go to torchvision's kernels
    assert (adjust_colour(noise(), [adjustment]) - expected.round()).abs().max() <= levels
    assert (noise() - expected).abs().max() > 20


def test_any_torchvision_transform_can_join():
    target = {"boxes": torch.tensor([[12.0, 12, 20, 18], [0, 0, 3, 3]]), "labels": torch.tensor([4, 5])}
    image, target = T.Compose([T.Torchvision(v2.CenterCrop((10, 20)))])(noise(), target)
    assert image.shape == (3, 10, 20)
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[2, 2, 10, 8]], [4])
