"""CVAT, LabelMe, Label Studio, KITTI and CSV. Where globox writes a format, its files are the test."""

import globox
import PIL.Image
import pytest

from ssd.config.compose import compose
from ssd.data.checks.summary import check
from ssd.data.dataset import open_dataset
from ssd.errors import SsdError
from tests.data.folders import (
    SIZE,
    TRAIN,
    VAL,
    coco_document,
    kinds,
    labels_of,
    opened,
    write,
    write_images,
    write_json,
)

LABELS = {"a": TRAIN["a"], "b": TRAIN["b"], "d": VAL["d"]}
WIDTH, HEIGHT = SIZE


def everything(root, **values):
    found = labels_of(opened(root, **values).split("all"))
    return {stem: [(name, *(round(side, 3) for side in box)) for name, *box in boxes] for stem, boxes in found.items()}


def problems(root):
    return [problem for problem in check(opened(root), thorough=True).problems if "class" not in problem.kind]


@pytest.fixture
def root(tmp_path):
    write_images(tmp_path / "images", LABELS)
    return tmp_path


@pytest.fixture
def by_globox():
    return globox.AnnotationSet(
        globox.Annotation(
            f"{stem}.jpg",
            SIZE,
            [globox.BoundingBox(label=name, xmin=x1, ymin=y1, xmax=x2, ymax=y2) for name, x1, y1, x2, y2 in boxes],
        )
        for stem, boxes in LABELS.items()
    )


@pytest.mark.parametrize(
    ("layout", "save"),
    [
        ("cvat", lambda labels, root: labels.save_cvat(root / "annotations.xml")),
        ("labelme", lambda labels, root: labels.save_labelme(root / "images")),
        ("labelme", lambda labels, root: labels.save_labelme(root / "json")),
        ("csv", lambda labels, root: labels.save_openimage(root / "boxes.csv")),
    ],
)
def test_another_librarys_files_give_its_boxes(layout, save, by_globox, root):
    save(by_globox, root)
    assert (opened(root).layout, everything(root), problems(root)) == (layout, LABELS, [])


def test_a_format_that_is_not_read_is_named_with_the_way_on(by_globox, root):
    by_globox.save_via_json(root / "via.json", image_folder=root / "images")
    with pytest.raises(SsdError, match=r"via.json: it is VGG Image Annotator's, which is not read: export COCO"):
        opened(root)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("train.tfrecord", "x", "TFRecord"),
        ("a.json", '[{"image": "a.jpg", "annotations": [{"label": "cat", "coordinates": {"x": 1}}]}]', "CreateML"),
        ("annotations.xml", '<annotations><track id="0" label="cat"/></annotations>', "export 'CVAT for images'"),
        ("export.zip", "x", "unpack it"),
    ],
)
def test_other_formats_are_recognised(name, text, message, root):
    write(root / name, text)
    with pytest.raises(SsdError, match=message):
        opened(root).split("train")


def test_cvat_subsets_and_shapes(tmp_path):
    shapes = """<box label="cat" xtl="12" ytl="12" xbr="32" ybr="20" rotation="90"/>
        <polygon label="dog" points="1,2;9,3;4,8"/><ellipse label="dog" cx="20" cy="10" rx="5" ry="3"/>
        <mask label="cat" rle="1" left="2" top="3" width="4" height="5"/><tag label="day"/><box label="cat" xtl="1"/>"""
    image = '<image name="a.jpg" subset="{}" width="64" height="32">{}</image>'
    write(
        tmp_path / "annotations.xml",
        f"<annotations>{image.format('Train', shapes)}{image.format('Validation', '')}</annotations>",
    )
    for subset in ("Train", "Validation"):
        write_images(tmp_path / "images" / subset, "a")
    train, val = (opened(tmp_path).split(name) for name in ("train", "val"))
    assert labels_of(train)["a"] == [
        ("cat", 18, 6, 26, 26),
        ("dog", 1, 2, 9, 8),
        ("dog", 15, 7, 25, 13),
        ("cat", 2, 3, 6, 8),
    ]
    assert (train.path(0).parent.name, val.path(0).parent.name) == ("Train", "Validation")
    assert [problem.detail for problem in train.problems] == ["<box> 6 of a.jpg is left out: it has no 'ytl'"]


def test_a_turned_box_in_cvats_coco_gives_the_box_around_it(root):
    document = coco_document({"a": [("cat", 12, 12, 32, 20)], "b": [("cat", 12, 12, 32, 20)]})
    document["annotations"][0]["attributes"] = {"occluded": False, "rotation": 90.0}
    write_json(root / "instances_default.json", document)
    assert everything(root) == {"a": [("cat", 18, 6, 26, 26)], "b": [("cat", 12, 12, 32, 20)]}


def test_labelme_shapes_stale_names_and_broken_files(root):
    shapes = [
        {"label": "cat", "points": [[24, 12], [8, 4]], "shape_type": "rectangle"},
        {"label": "dog", "points": [[20, 10], [23, 14]], "shape_type": "circle"},
        {"label": "nose", "points": [[1, 1]], "shape_type": "point"},
    ]
    write_json(root / "images/a.json", {"shapes": shapes, "imagePath": "..\\old\\IMG_1.jpg"})
    write_json(root / "images/b.json", {"shapes": [], "imagePath": "b.jpg"})
    write(root / "images/d.json", '{"shapes": [{"lab')
    assert everything(root) == {"a": [("cat", 8, 4, 24, 12), ("dog", 15, 5, 25, 15)], "b": []}
    assert kinds(opened(root).split("all").problems) == [("unreadable_annotation", "d.json")]


def region(name, x1, y1, x2, y2, rotation=0):
    place = {
        "x": 100 * x1 / WIDTH,
        "y": 100 * y1 / HEIGHT,
        "width": 100 * (x2 - x1) / WIDTH,
        "height": 100 * (y2 - y1) / HEIGHT,
    }
    return place | {"rotation": rotation, "rectanglelabels": [name]}


FRAME = {"original_width": WIDTH, "original_height": HEIGHT}


def task(image, *annotations):
    def result(box):
        return FRAME | {"type": "rectanglelabels", "from_name": "label", "value": region(*box)}

    return {
        "id": 1,
        "data": {"image": image},
        "annotations": [{"result": list(map(result, boxes))} for boxes in annotations],
    }


def test_label_studio_tasks_done_cancelled_and_not_begun(root):
    write_images(root / "images", "efg")
    tasks = [
        task("/data/upload/1/1f2e3d40-a.jpg", [], LABELS["a"]),
        task("/data/local-files/?d=photos%2Fb.jpg", [("dog", 30, 4, 50, 12, 90)]),  # it turns about its first corner
        task("https://bucket/d.jpg?Expires=1", []),
        task("e.jpg"),
        task("f.jpg") | {"annotations": [{"result": [], "was_cancelled": True}]},
    ]
    write_json(root / "project-1.json", tasks)
    assert everything(root) == {"a": LABELS["a"], "b": [("dog", 22, 4, 30, 24)], "d": []}
    assert kinds(problems(root)) == [("unlabelled_image", f"{stem}.jpg") for stem in "efg"]


def test_label_studios_json_min(root):
    rows = [
        {"image": f"{stem}.jpg", "annotation_id": 1, "label": [FRAME | region(*b) for b in boxes]}
        for stem, boxes in LABELS.items()
    ]
    write_json(root / "min.json", rows)
    assert everything(root) == LABELS


def test_kitti(tmp_path):
    for camera in ("image_2", "image_3"):
        write_images(tmp_path / "training" / camera, TRAIN, ".png")
    for stem, boxes in TRAIN.items():
        rows = [
            f"{name} 0.00 0 -1.58 {' '.join(map(str, box))} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59"
            for name, *box in boxes
        ]
        dont_care = ["DontCare -1 -1 -10 1 1 5 5 -1 -1 -1 -1000 -1000 -1000 -10"] * bool(rows)
        write(tmp_path / f"training/label_2/{stem}.txt", "\n".join(rows + dont_care))
        write(tmp_path / f"training/calib/{stem}.txt", "P0: " + " ".join(["7.07e+02"] * 12))
    assert (opened(tmp_path).layout, everything(tmp_path)) == ("kitti", TRAIN)
    assert opened(tmp_path).split("all").path(0).parent.name == "image_2"


@pytest.mark.parametrize(
    ("headings", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{stem}.jpg,64,32,{name},{x1},{y1},{x2},{y2}"),
        ("image_id,width,height,bbox,label", '{stem},64,32,"[{x1}, {y1}, {w}, {h}]",{name}'),
        ("Image Name;Class Name;X_min;Y_min;X_max;Y_max", "{stem}.jpg;{name};{x1},0;{y1},0;{x2},0;{y2},0"),
        ("Boxes, by day\n\nimage,label,x,y,width,height", "{stem}.jpg, {name}, {x1}, {y1}, {w}, {h}\n,,,,,"),
        (None, "images/{stem}.jpg,{x1},{y1},{x2},{y2},{name}"),
    ],
)
def test_csv_columns(headings, row, root):
    lines = [
        row.format(stem=stem, name=name, x1=x1, y1=y1, x2=x2, y2=y2, w=x2 - x1, h=y2 - y1)
        for stem, boxes in LABELS.items()
        for name, x1, y1, x2, y2 in boxes
    ]
    write(root / "boxes.csv", "\ufeff" + "\r\n".join(filter(None, [headings, *lines])))
    write(root / "sample_submission.csv", "image_id,PredictionString\na,1.0 0 0 50 50")
    assert (everything(root), problems(root)) == (LABELS, [])


def test_open_images_fractions_groups_and_names(root):
    rows = "a,xclick,/m/01,1,0.125,0.375,0.125,0.375,0\nb,xclick,/m/02,1,0,1,0,1,1"
    write(
        root / "train-annotations-bbox.csv",
        f"ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n{rows}",
    )
    write(root / "class-descriptions-boxable.csv", "/m/01,Cat\n/m/02,Dog")
    assert everything(root) == {"a": [("Cat", 8, 4, 24, 12)], "b": [("Dog", 0, 0, 64, 32)]}
    assert opened(root).split("all").crowd.tolist() == [False, True]


def test_a_table_with_no_class_column_has_one_class_and_rowless_images_need_a_decision(root):
    write(root / "boxes.csv", "image,xmin,ymin,xmax,ymax\na.jpg,1,2,3,4\nb.jpg,,,,")
    assert everything(root) == {"a": [("object", 1, 2, 3, 4)], "b": []}
    assert kinds(problems(root)) == [("unlabelled_image", "d.jpg")]
    assert everything(root, unlabelled="background")["d"] == []


def test_two_tables_of_the_same_images_need_a_choice(root):
    for name in ("v1.csv", "v2.csv"):
        write(root / name, f"image,xmin,ymin,xmax,ymax\na.jpg,1,2,3,{name[1]}4\nb.jpg,1,2,3,4")
    with pytest.raises(SsdError, match=r"v1.csv and .*v2.csv both label .*data.train.annotations"):
        everything(root)
    assert everything(root, train__annotations="v2.csv")["a"] == [("object", 1, 2, 3, 24)]


def test_a_table_whose_class_column_has_another_name_is_not_read_as_one_class(tmp_path):
    for name in "ab":
        PIL.Image.new("RGB", (40, 30)).save(tmp_path / f"{name}.png")
    (tmp_path / "boxes.csv").write_text("filename,species,xmin,ymin,xmax,ymax\na.png,cod,2,2,9,9\nb.png,eel,2,2,9,9\n")
    with pytest.raises(SsdError, match="If `species` holds the classes, rename it"):
        open_dataset(compose("check_data", values={"data.root": tmp_path}).data).given("train")
