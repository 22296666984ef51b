import json
import shutil

import pytest

from ssd.config.compose import compose
from ssd.errors import SsdError
from ssd.stages import evaluate
from ssd.system.files import sha256
from tests.evaluation.cases import as_stats, coco_document, coco_results, plain_pycocotools, random_case
from tests.runs import finish, start, torchrun


def run(*words):
    return evaluate.run(compose("evaluate", words))


def read(path):
    return json.loads(path.read_bytes())


def edited_copy(scenes, folder, edit):
    """The scenes with `edit` applied to the validation annotations."""
    path = shutil.copytree(scenes, folder) / "annotations" / "instances_val.json"
    edit(document := read(path))
    path.write_text(json.dumps(document))
    return path


@pytest.fixture(scope="module")
def scored(tmp_path_factory, scenes, tiny_checkpoint):
    folder, before = tmp_path_factory.mktemp("evaluate"), sha256(tiny_checkpoint)
    run(f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={folder}")
    assert sha256(tiny_checkpoint) == before
    return folder


def test_plain_pycocotools_gives_our_numbers_from_our_file(scored, scenes):
    metrics = read(scored / "metrics.json")
    expected = plain_pycocotools(read(scenes / "annotations/instances_val.json"), read(scored / "detections.json"))
    assert metrics["coco"]["AP50"] > 0.1
    assert as_stats(metrics["coco"]) == pytest.approx(expected.stats, abs=1e-12)
    assert 0 < metrics["analysis"]["threshold"] < 1
    assert "data:image/jpeg" in (scored / "report.html").read_text(encoding="utf-8")


def test_scoring_the_written_file_repeats_the_analysis(scored, scenes, tmp_path):
    detections = scored / "detections.json"
    run(f"detections={detections}", f"data.root={scenes}", "evaluation.analysis=true", f"output_dir={tmp_path}")
    of_the_model = {"source": None, "next_steps": None, "problems": None}
    assert read(tmp_path / "metrics.json") | of_the_model == read(scored / "metrics.json") | of_the_model


def test_classes_match_by_name_and_ids_come_back_unchanged(scored, scenes, tiny_checkpoint, tmp_path):
    def renumber(document):
        for category in document["categories"]:
            category["id"] = 90 - 13 * category["id"]
        for image in document["images"]:
            image["id"] = f"photo {image['id']}"
        for box in document["annotations"]:
            box |= {"id": 0, "category_id": 90 - 13 * box["category_id"], "image_id": f"photo {box['image_id']}"}

    edited_copy(scenes, tmp_path / "data", renumber)
    metrics = run(f"weights={tiny_checkpoint}", f"data.root={tmp_path / 'data'}", f"output_dir={tmp_path / 'out'}")
    assert metrics.coco == read(scored / "metrics.json")["coco"]
    assert read(tmp_path / "out" / "detections.json") == [
        found | {"category_id": 90 - 13 * found["category_id"], "image_id": f"photo {found['image_id']}"}
        for found in read(scored / "detections.json")
    ]


def test_a_class_that_the_model_lacks_scores_zero(scenes, tiny_checkpoint, tmp_path):
    edited_copy(scenes, tmp_path / "data", lambda document: document["categories"][0].update(name="new"))
    metrics = run(f"weights={tiny_checkpoint}", f"data.root={tmp_path / 'data'}", f"output_dir={tmp_path / 'out'}")
    assert (metrics.per_class["new"].AP, metrics.per_class["new"].detections) == (0, 0)


def test_an_unreadable_image_stops_the_scoring(scenes, tiny_checkpoint, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    (data / "val" / "val_00003.jpg").write_bytes(b"")
    with pytest.raises(SsdError, match=r"val_00003\.jpg"):
        run(f"weights={tiny_checkpoint}", f"data.root={data}", f"output_dir={tmp_path / 'out'}")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_file_is_scored_without_images_or_heavy_imports(tmp_path):
    split, found = random_case(0)
    document, results = coco_document(split), coco_results(split, found)
    (tmp_path / "truth.json").write_text(json.dumps(document))
    (tmp_path / "found.json").write_text(json.dumps(results))
    words = ["detections=found.json", "annotations=truth.json", "output_dir=out"]
    status, output = finish(start(*words, script="evaluate.py", launcher=["-X", "importtime"], cwd=tmp_path))
    assert status == 0, output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "hotcoco" in imported and not imported & {"torch", "cv2", "jinja2", "pycocotools"}
    metrics = read(tmp_path / "out" / "metrics.json")
    assert as_stats(metrics["coco"]) == pytest.approx(plain_pycocotools(document, results).stats, abs=1e-12)
    assert metrics["analysis"] is None


@pytest.mark.parametrize(
    "words",
    [[], ["weights=a", "detections=b"], ["detections=b"], ["weights=a", "annotations=b"]],
)
def test_what_to_score_must_be_clear(words):
    with pytest.raises(SsdError, match="detections="):
        compose("evaluate", words)


@pytest.mark.parametrize(
    ("ranks", "images"), [(2, 5), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(3, 5), (2, 1)])]
)
def test_any_number_of_ranks_scores_each_image_once(scenes, tiny_checkpoint, tmp_path, ranks, images):
    def shorten(document):
        del document["images"][images:]
        document["annotations"] = [box for box in document["annotations"] if box["image_id"] <= images]

    edited_copy(scenes, tmp_path / "data", shorten)
    words = [f"weights={tiny_checkpoint}", f"data.root={tmp_path / 'data'}", "threads=1"]
    alone = run(*words, f"output_dir={tmp_path / 'alone'}")
    status, output = finish(start(*words, script="evaluate.py", launcher=torchrun(ranks), cwd=tmp_path))
    assert status == 0, output
    assert output.count("AP50") == 1
    [folder] = (tmp_path / "outputs").iterdir()
    assert read(folder / "metrics.json")["coco"] == pytest.approx(alone.coco, abs=1e-9)
    assert len(read(folder / "detections.json")) == len(read(tmp_path / "alone" / "detections.json"))
