import json
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from ssd.config.compose import compose
from ssd.data.checks.summary import Finding, check
from ssd.data.dataset import open_dataset
from ssd.errors import SsdError
from ssd.evaluation.measure import measure
from ssd.evaluation.metrics import Source
from ssd.evaluation.table import DetectionTable
from ssd.report.page import write_report
from ssd.system.files import write_result
from tests.evaluation.cases import make_detections, make_split
from tests.report.runs import benchmark, export, row

MARKUP = """<img src=x onerror="document.title='ran'"></style><script>document.title='ran'</script>{{ 7 * 7 }}"""
CONFIG = compose("evaluate", ["weights=best.pt", "evaluation.analysis=true", "evaluation.resamples=10"])


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture
def page(browser):
    """A page that must load nothing but its own file, and log no error."""
    context, events = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("request", lambda request: events.append(request.url.rpartition("/")[2]))
    page.on("console", lambda message: events.append(message.text))
    yield page
    context.close()
    assert events == ["report.html"]


@pytest.fixture(scope="module")
def dataset(scenes):
    return open_dataset(compose("evaluate", ["weights=best.pt", f"data.root={scenes}"]).data)


def write_metrics(folder, split, found, trained=True):
    source = Source("best.pt", "torch", "cpu", "fp32", trained)
    metrics = measure(split, DetectionTable.stack(make_detections(found)), source, CONFIG.evaluation)
    write_result(folder / "metrics.json", metrics)
    return metrics


def write_run(folder, dataset, classes):
    """Every result file. Image 0 has one object, which is missed; image 1 has one of each class."""
    boxes = [(label, 2 * label, 10, 2 * label + 1, 20) for label in range(len(classes))]
    split = make_split([[(0, 100, 200, 300, 300)], boxes, boxes[:1]], classes)
    split = replace(split, paths=dataset.split("val").paths[:3], synthetic=True)
    found = [[(0, 0, 0, 50, 50, 0.95)], [(*box, 0.8) for box in boxes], [(*boxes[0], 0.8), (2, 0, 50, 9, 59, 0.4)]]
    metrics = write_metrics(folder, split, found)

    lines = [{"epoch": n, "seconds": 9 * n, "images_per_s": 5, "loss": 2 / n, "AP": 0.1, "AP50": 0.2} for n in (1, 2)]
    (folder / "history.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (folder / "config.yaml").write_text(f"name: {classes[0]}\n", encoding="utf-8")
    data = check(dataset, thorough=False)
    data.problems.extend([Finding("train", "empty_box", f"{classes[0]}.jpg", classes[0])] * 25)
    write_result(folder / "data_check.json", data)
    ap = metrics.coco["AP"]
    rows = [row("torch", "fp32", ap, 20), row("openvino", "fp32", ap, 7.5), row("openvino", "int8", ap / 2, 2)]
    write_result(folder / "benchmark" / "benchmark.json", benchmark(rows))
    write_result(folder / "export" / "export.json", export(ap, problem=classes[0]))
    return write_report(folder, split), metrics


@pytest.mark.parametrize("class_count", [3, 80])
def test_the_verdict_comes_first_and_the_page_fits_any_width(page, tmp_path, dataset, class_count):
    classes = ["a_very_long_name_" * 6, *(f"class {label}" for label in range(1, class_count))]
    path, metrics = write_run(tmp_path, dataset, classes)
    page.goto(path.as_uri())
    assert page.locator("#verdict .figure").all_inner_texts() == [f"{metrics.coco['AP']:.3f}", "0.600", "7.5 ms, p50"]
    assert page.locator("#verdict .lede .tag").all_inner_texts() == ["synthetic data"]
    assert "failed model.onnx" in page.locator("#verdict").inner_text()
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()
    assert sorted(page.locator(".classes th[scope=row]").all_text_contents()) == sorted(classes)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [400] * 3  # enlarged
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        image, missed = (page.locator(selector).first.bounding_box() for selector in (".photo img", ".box.missed"))
        assert (missed["x"] - image["x"]) / image["width"] == pytest.approx(0.25, abs=0.01)
        assert (missed["y"] - image["y"]) / image["height"] == pytest.approx(0.5, abs=0.01)


def test_names_stay_text(page, tmp_path, dataset):
    path, _ = write_run(tmp_path, dataset, [MARKUP, "猫", "items"])
    page.goto(path.as_uri())
    assert page.locator("script, img:not(.photo img)").count() == 0
    for section in ("verdict", "accuracy", "errors", "images", "data", "export", "setup"):
        assert MARKUP in page.locator(f"#{section}").text_content()
    assert page.locator(".box.missed").get_attribute("title") == f"{MARKUP}: missed"


def test_a_run_with_no_results_still_has_a_page(tmp_path):
    text = write_report(tmp_path, None).read_text(encoding="utf-8")
    assert "has not been evaluated" in text
    assert text.count("<section") == 1


@pytest.mark.parametrize("truth", [[], [(0, 0, 0, 9, 9)]])
def test_an_untrained_model_that_finds_nothing_and_images_that_are_gone(tmp_path, truth):
    write_metrics(tmp_path, split := make_split([truth]), [[]], trained=False)
    text = write_report(tmp_path, split).read_text(encoding="utf-8")
    assert "untrained weights" in text and "No detection is correct" in text
    assert "<img" not in text and "None" not in text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("metrics.json", '{"format_version": 99}', "format version 99"),
        ("metrics.json", '{"format_version": 1}', "metrics.json"),
        ("history.jsonl", '{"epoch": 1', "history.jsonl"),
    ],
)
def test_a_damaged_result_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SsdError, match=message):
        write_report(tmp_path, None)
