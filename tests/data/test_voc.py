import pytest

from ssd.data.checks.summary import check
from ssd.errors import SsdError
from tests.data.folders import (
    SIZE,
    TRAIN,
    kinds,
    labels_of,
    opened,
    pascal_voc,
    voc_document,
    voc_object,
    write,
    write_images,
)


@pytest.fixture
def train_with(tmp_path):
    """The training split, with this as the annotation of image b."""

    def read(text):
        write(pascal_voc(tmp_path) / "Annotations/b.xml", text)
        return opened(tmp_path).split("train")

    return read


def test_fractions_zeros_parts_and_difficult_objects(train_with):
    part = voc_object("head", 1, 1, 2, 2).replace("object", "part")
    objects = voc_object("dog", 0, 2.5, 45.7, 30, extra=part) + voc_object(
        " ant\n", 1, 2, 3, 4, extra="<difficult>1</difficult>"
    )
    split = train_with(voc_document("b.jpg", objects))
    assert labels_of(split)["b"] == [("dog", 0, 2.5, 45.7, 30), ("ant", 1, 2, 3, 4)]
    assert (split.classes, split.difficult.tolist()) == (("ant", "cat", "dog"), [False, False, False, True])


@pytest.mark.parametrize("file_name", ["b.png", "b", "", "a.jpg", "C:\\old\\name.jpg"])
def test_a_wrong_filename_does_not_matter(file_name, train_with, tmp_path):
    split = train_with(voc_document(file_name, voc_object(*TRAIN["b"][0])))
    assert (labels_of(split), split.path(1), split.problems) == (TRAIN, tmp_path / "JPEGImages/b.jpg", ())


def test_filename_finds_an_image_that_is_not_named_like_its_annotation(tmp_path):
    (pascal_voc(tmp_path) / "JPEGImages/b.jpg").rename(tmp_path / "JPEGImages/photo.jpg")
    write(tmp_path / "Annotations/b.xml", voc_document("photo.jpg", voc_object(*TRAIN["b"][0])))
    assert labels_of(opened(tmp_path).split("train"))["photo"] == TRAIN["b"]


def test_a_zero_size_is_read_from_the_image(train_with):
    assert train_with(voc_document("b.jpg", "", size=(0, 0))).sizes[1].tolist() == list(SIZE)


def test_a_bad_object_is_left_out_and_named(train_with):
    objects = voc_object("dog", 1, "2,5", 3, 4) + voc_object("", 1, 2, 3, 4) + voc_object(*TRAIN["b"][0])
    split = train_with(voc_document("b.jpg", objects))
    assert labels_of(split) == TRAIN
    assert [problem.detail for problem in split.problems] == [
        "object 1 of b.xml is left out: <ymin> is not a number",
        "object 2 of b.xml is left out: it has no <name>",
    ]


@pytest.mark.parametrize("entity", ['"dog"', 'SYSTEM "note.txt"'])
def test_entities_are_never_expanded(entity, train_with, tmp_path):
    write(tmp_path / "Annotations/note.txt", "dog")
    text = f"<!DOCTYPE annotation [<!ENTITY e {entity}>]>" + voc_document("b.jpg", voc_object("&e;", 1, 2, 3, 4))
    split = train_with(text)
    assert "b" not in labels_of(split)
    assert [problem.detail for problem in split.problems] == ["its image is left out: it declares XML entities"]


@pytest.mark.parametrize("text", ["", "<annotation><object>", "<html/>"])
def test_a_broken_file_costs_its_image_but_never_silently(text, train_with, caplog):
    split = train_with(text)
    assert (list(labels_of(split)), kinds(split.problems)) == (["a", "c"], [("unreadable_annotation", "b.xml")])
    assert "b.xml" in caplog.text


def test_a_listed_id_without_annotation_is_named(tmp_path):
    (pascal_voc(tmp_path) / "Annotations/d.xml").unlink()
    with pytest.raises(SsdError, match=r"val split .* has no images: .*val.txt: d is left out"):
        opened(tmp_path).split("val")


def test_an_image_without_annotation_is_not_taken_for_background(tmp_path):
    for listing in (pascal_voc(tmp_path) / "ImageSets/Main").iterdir():
        listing.unlink()
    write_images(tmp_path / "JPEGImages", ["not yet labelled"])
    assert len(opened(tmp_path).split("all")) == 4
    assert ("unlabelled_image", "not yet labelled.jpg") in kinds(check(opened(tmp_path), thorough=True).problems)
    assert labels_of(opened(tmp_path, unlabelled="background").split("all"))["not yet labelled"] == []
