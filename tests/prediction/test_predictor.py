import itertools

import PIL.Image
import pytest

from ssd.errors import SsdError
from ssd.prediction.predictor import Predictor
from tests.prediction.blobs import BlobRuntime, patches

IMAGE = patches(400, 200, (1, 40, 20, 120, 100, 255), (0, 200, 100, 280, 180, 102))  # scores 1 and 0.4


def test_every_form_of_an_image_gives_the_same_detections(tmp_path):
    path, photo = tmp_path / "a.png", PIL.Image.fromarray(IMAGE)
    photo.save(path)
    forms = [IMAGE, photo, photo.convert("RGBA"), path, str(path), path.read_bytes()]
    predictor = Predictor(BlobRuntime())
    results = [*map(predictor.predict, forms), *predictor.predict(forms), *predictor.predict(iter(forms))]
    assert [(found.boxes.tolist(), found.labels.tolist()) for found in results] == [([[40, 20, 120, 100]], [1])] * 18
    assert predictor.predict([]) == []


@pytest.mark.parametrize(
    ("stored", "given", "count"), [(None, None, 1), (0.3, None, 2), (0.0, None, 2), (0.3, 0.9, 1), (0.9, 0, 2)]
)
def test_min_score_defaults_to_the_stored_threshold(stored, given, count):
    assert len(Predictor(BlobRuntime(stored)).predict(IMAGE, min_score=given)) == count


def test_a_stream_reads_only_a_batch_ahead():
    counter = itertools.count()
    results = Predictor(BlobRuntime(batch_size=3)).stream(IMAGE for _ in counter)
    assert len(list(itertools.islice(results, 4))) == 4
    assert next(counter) == 6


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (IMAGE / 255, {}, "uint8 RGB"),
        (IMAGE.transpose(2, 0, 1), {}, "H x W x 3"),
        (IMAGE[None], {}, r"list\(array\)"),
        (IMAGE[:0], {}, "H x W x 3"),
        (None, {}, "not NoneType"),
        ("absent.jpg", {}, "absent.jpg"),
        (IMAGE, {"min_score": 50}, "min_score"),
        (IMAGE, {"tile": 0}, "tile"),
        (IMAGE, {"tile": 64, "tile_overlap": 1}, "tile_overlap"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(SsdError, match=message):
        Predictor(BlobRuntime()).predict(source, **options)
