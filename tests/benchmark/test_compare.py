import csv

import PIL.Image
import pytest
from msgspec.structs import replace

from ssd.benchmark import provenance
from ssd.benchmark.results import Data, Performance, Results, Row
from ssd.cli.main import main
from ssd.system.files import read_result, write_result
from tests.benchmark.fake import SPEC


def performance(value, noise, valid=True):
    latencies = {"p50_ms": value, "p90_ms": value, "p99_ms": value}
    shape = {"samples": 100, "threads": 2, "streams": 1, "batch_size": 1, "peak_memory_mb": 1, "attempts": []}
    return Performance(valid=valid, reason=None, metric="", value=value, noise=noise, **latencies, **shape)


def result(folder, rate=100.0, latency=10.0, ap=0.5, noise=0.0, valid=True, model="m", cores=2, scope="mlperf", **more):
    row = Row(
        model=model,
        file="model.xml",
        sha256="",
        size_bytes=more.pop("size_bytes", 1),
        trained=True,
        classes=3,
        input_size=SPEC.input_size,
        nms=SPEC.nms,
        runtime="openvino",
        device="CPU",
        precision="fp32",
        device_name=None,
        load_seconds=1,
        first_call_ms=1,
        stages_ms={},
        AP=ap,
        p90_ms=latency,
        images_per_s=rate,
        scenarios={"single_stream": performance(latency, noise), "offline": performance(rate, noise, valid)},
        **more,
    )
    machine = {"cpu": "a CPU", "cores": cores}
    write_result(folder / "benchmark.json", Results("quick", scope, [], machine, {}, Data("val", 1, "", False), [row]))
    return str(folder)


def test_writes_each_format_and_keeps_text_as_text(tmp_path, capsys):
    result(tmp_path / "sweep" / "0", model="=SUM(A1)|<b>$^$")
    result(tmp_path / "sweep" / "1", rate=250.0)
    assert main(["compare", str(tmp_path / "sweep"), f"output_dir={tmp_path / 'out'}"]) == 0
    assert "250.0" in capsys.readouterr().out
    first, second = csv.DictReader((tmp_path / "out" / "comparison.csv").read_text().splitlines())
    assert (first["model"], second["images/s"]) == ("'=SUM(A1)|<b>$^$", "250.0")
    assert r"=SUM(A1)\|\<b\>" in (tmp_path / "out" / "comparison.md").read_text()
    with PIL.Image.open(tmp_path / "out" / "accuracy_latency.png") as plot:
        assert plot.width > 500
    assert read_result(tmp_path / "out" / "comparison.json")["warnings"] == []


@pytest.mark.parametrize(("change", "word"), [({"cores": 8}, "hardware"), ({"scope": "end_to_end"}, "scope")])
def test_warns_of_what_is_not_comparable(tmp_path, capsys, change, word):
    files = result(tmp_path / "a", ap=None), result(tmp_path / "b", ap=None, **change)
    assert main(["compare", *files, f"output_dir={tmp_path / 'out'}"]) == 0
    assert f"differ in {word}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([{}], {"rate": 96.0}, 0),
        ([{}], {"rate": 300.0, "latency": 2.0, "ap": 0.6}, 0),
        ([{}], {"rate": 90.0}, 1),
        ([{}], {"latency": 11.0}, 1),
        ([{}], {"ap": 0.49}, 1),
        ([{}], {"ap": None}, 1),
        ([{}], {"valid": False}, 1),
        ([{}], {"model": "another"}, 1),
        ([{}], {"rate": 90.0, "noise": 0.05}, 0),
        ([{}], {"rate": 50.0, "noise": 5.0}, 1),
        ([{"rate": 90.0}, {}, {"rate": 110.0}], {"rate": 85.0}, 0),
    ],
)
def test_the_gate_allows_for_noise_and_nothing_else(tmp_path, monkeypatch, before, after, status):
    monkeypatch.setattr("ssd.cli.compare.accuracy_latency_png", lambda _: None)
    for number, changes in enumerate(before):
        result(tmp_path / "before" / str(number), **changes)
    words = [result(tmp_path / "after", **after), f"baseline={tmp_path / 'before'}", f"output_dir={tmp_path / 'out'}"]
    assert main(["compare", *words]) == status
    checks = read_result(tmp_path / "out" / "comparison.json")["checks"]
    assert any(check["verdict"] == "REGRESSION" for check in checks) == bool(status)


@pytest.mark.parametrize("setting", ["requested_threads", "requested_streams"])
def test_a_sweep_is_not_noise(tmp_path, monkeypatch, setting):
    monkeypatch.setattr("ssd.cli.compare.accuracy_latency_png", lambda _: None)
    for side, rates in {"before": (50.0, 100.0, 100.0), "after": (50.0, 85.0, 100.0)}.items():
        for count, rate in zip((1, 2, None), rates, strict=True):
            result(tmp_path / side / str(count), rate=rate, **{setting: count})
    words = [str(tmp_path / "after"), f"baseline={tmp_path / 'before'}", f"output_dir={tmp_path / 'out'}"]
    assert main(["compare", *words]) == 1
    checks = read_result(tmp_path / "out" / "comparison.json")["checks"]
    (failed,) = (check for check in checks if check["verdict"] == "REGRESSION")
    assert f"{setting.removeprefix('requested_')} 2" in failed["configuration"]


def test_another_kind_of_file_is_refused(tmp_path, capsys):
    write_result(tmp_path / "metrics.json", {"coco": {}})
    assert main(["compare", str(tmp_path / "metrics.json")]) == 1
    assert "is not a benchmark result" in capsys.readouterr().err


@pytest.mark.parametrize("wide", [{"structure": "width 128"}, {"size_bytes": 2}], ids=["now", "version 0.1"])
def test_models_that_differ_only_in_width_are_not_pooled(wide, tmp_path, capsys):
    narrow = {"structure": "width 64"} if "structure" in wide else {}
    for folder, wide_rate in (("before", 50.0), ("same", 50.0), ("slower", 40.0)):
        result(tmp_path / folder / "narrow", rate=100.0, **narrow)
        result(tmp_path / folder / "wide", rate=wide_rate, **wide)
    gate = [f"baseline={tmp_path / 'before'}"]
    assert main(["compare", str(tmp_path / "same"), *gate, f"output_dir={tmp_path / 'a'}"]) == 0
    assert main(["compare", str(tmp_path / "slower"), *gate, f"output_dir={tmp_path / 'b'}"]) == 1
    assert capsys.readouterr().err.count("offline of") == 1


def test_a_structure_follows_the_layers_and_not_the_default_boxes():
    def structure(**options):
        return provenance.structure(replace(SPEC, options={"width": 64, "depth": 2, "anchor_shapes": [1]} | options))

    assert structure() == structure(anchor_shapes=[2])
    assert len({structure(), structure(width=96), structure(depth=3)}) == 3
