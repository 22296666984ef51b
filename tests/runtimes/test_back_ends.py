"""Real runtimes on real files, and the commands that use them. Exports are slow to make, so they share this module."""

import gc
import shutil
import subprocess
import sys
import weakref

import numpy as np
import openvino as ov
import pytest
import torch
import yaml

from ssd.benchmark.results import read_results
from ssd.checkpoint import load_detector
from ssd.cli.main import main
from ssd.config.compose import compose
from ssd.config.runtime import Loading, RuntimeSettings
from ssd.data.dataset import open_dataset
from ssd.data.for_model import Scored
from ssd.data.images import read_image
from ssd.errors import SsdError
from ssd.export.convert import write_model
from ssd.models.inference import InferenceModel
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core
from ssd.runtimes.openvino_file import read_model
from ssd.runtimes.openvino_runtime import SplitRuntime, settings_for
from ssd.runtimes.openvino_split import network_of
from ssd.runtimes.torch_runtime import TorchRuntime, configure_torch
from ssd.stages.benchmark import benchmark_stage
from ssd.stages.evaluate import run as evaluate
from ssd.system.files import read_result
from tests.benchmark.fake import settings


@pytest.fixture(scope="module")
def files(tiny_checkpoint, tmp_path_factory):
    folder, detector = tmp_path_factory.mktemp("exports"), load_detector(tiny_checkpoint)
    paths = {suffix: folder / f"model.{suffix}" for suffix in ("xml", "onnx", "pt2")}
    for path in paths.values():
        write_model(detector, path)
    return paths | {"pt": tiny_checkpoint}


@pytest.fixture(scope="module")
def images(scenes):
    first, second, third = (read_image(path) for path in sorted(scenes.rglob("*.jpg"))[:3])
    return [first, second[:101, :133], np.full((50, 70, 3), 128, np.uint8), third]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("pt", {}),
        ("pt2", {}),
        ("xml", {}),
        ("xml", {"streams": 2, "batch_size": 3}),
        ("xml", {"device": "AUTO"}),
        ("onnx", {"throughput": True, "batch_size": 3}),
    ],
)
def test_detections_equal_the_inference_models(files, images, suffix, options):
    runtime, model = open_runtime(files[suffix], **options), InferenceModel(load_detector(files["pt"]))
    assert (runtime.precision, runtime.spec) == ("fp32", model.spec)
    confident = 0
    for image, found in zip(images, runtime.detect(images), strict=True):
        with torch.inference_mode():
            boxes, scores, labels, _ = (output[0].numpy() for output in model(torch.tensor(image)[None]))
        for row in np.flatnonzero(scores > 0.4):  # the host's resize may differ by a grey level
            twin = np.abs(found.boxes - boxes[row]).max(1).argmin()
            np.testing.assert_allclose(found.boxes[twin], boxes[row], atol=0.5)
            assert (found.labels[twin], found.scores[twin]) == (labels[row], pytest.approx(scores[row], abs=0.03))
            confident += 1
    assert confident >= 3
    outputs = runtime.infer(np.stack([images[0], images[3]]))
    for output in runtime.outputs:
        output.check(outputs[output.name])


def test_fp32_is_really_fp32_and_auto_says_what_it_is(files, images):
    batch = np.ascontiguousarray(images[0][None, :96, :128])
    expected = open_runtime(files["pt"]).infer(batch)["scores"][0, :3]
    for precision in ("fp32", "auto"):
        runtime = open_runtime(files["xml"], precision=precision)
        exact = np.abs(runtime.detect(batch)[0].scores[:3] - expected).max() < 1e-5
        assert exact == (runtime.precision == "fp32")


def test_a_detector_in_training_is_left_as_it_is(tiny_checkpoint, images):
    detector = load_detector(tiny_checkpoint).train()
    before = {name: tensor.clone() for name, tensor in detector.state_dict().items()}
    assert len(TorchRuntime(detector, "cpu", "bf16").detect(images)[0])
    assert detector.training
    torch.testing.assert_close(dict(detector.state_dict()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("pt", {"device": "cuda:63"}, "present: cpu"),
        ("xml", {"device": "GPU.63"}, "present: CPU"),
        ("xml", {"device": "AUTO:GPU.63,CPU"}, "present: CPU"),
        ("onnx", {"device": "azure"}, "present: .*cpu"),
        ("xml", {"precision": "int8"}, "not quantised"),
        ("onnx", {"precision": "bf16"}, "not bf16"),
        ("pt2", {"precision": "bf16"}, "give its checkpoint"),
        ("pt", {"streams": 2}, "one batch at a time"),
        ("xml", {"runtime": "torch"}, "runs on openvino"),
        ("xml", {"batch_size": 0}, "batch_size"),
    ],
)
def test_what_cannot_be_done_is_refused(files, suffix, options, message):
    with pytest.raises(SsdError, match=message):
        open_runtime(files[suffix], **options)


@pytest.mark.parametrize("name", ["model.xml", "model.bin", "model.onnx", "model.pt2"])
def test_a_truncated_file_is_named(files, tmp_path, name):
    path = shutil.copytree(files["xml"].parent, tmp_path / "copy") / name
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(SsdError, match=name):
        open_runtime(path.with_suffix(".xml") if name == "model.bin" else path)


def test_a_model_that_takes_no_image_is_refused(tmp_path):
    image = ov.opset13.parameter([1, 3], ov.Type.f32)
    ov.save_model(ov.Model([ov.opset13.relu(image)], [image]), tmp_path / "other.xml")
    with pytest.raises(SsdError, match="none of its inputs is an image"):
        open_runtime(tmp_path / "other.xml")


def test_compiled_models_are_cached(files, images, tmp_path):
    first, second = (open_runtime(files["xml"], cache_dir=tmp_path).detect(images)[0] for _ in range(2))
    assert len(list(tmp_path.glob("*.blob"))) == 1
    np.testing.assert_array_equal(first.boxes, second.boxes)


def test_inspect(files, capsys):
    assert main(["inspect", str(files["onnx"])]) == 0
    output = capsys.readouterr().out
    assert "image: uint8 [?, ?, ?, 3] NHWC" in output and "counts: int64 [?] N" in output
    assert yaml.safe_load(output.partition("\n\n")[2])["classes"] == list(load_detector(files["pt"]).spec.classes)


def test_an_export_is_benchmarked_without_torch_and_scores_as_in_evaluate(files, scenes, tmp_path):
    program = "import sys; from ssd.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    words = [f"weights={files['xml']}", f"data.root={scenes}", "precision=fp32", "threads=1"]
    more = ["scenarios=[single_stream,offline]", "quick_seconds=0.2", f"output_dir={tmp_path / 'out'}"]
    process = subprocess.run([sys.executable, "-c", program, "benchmark", *words, *more], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert b"shorter than MLPerf's rules" in process.stdout
    (row,) = read_results(tmp_path / "out" / "benchmark.json").rows
    metrics = evaluate(compose("evaluate", [*words, "evaluation.analysis=false", f"output_dir={tmp_path / 'scored'}"]))
    assert row.AP > 0.3 and row.accuracy["offline"] == pytest.approx(metrics.coco, abs=1e-6)
    assert list(row.stages_ms) == ["decode", "resize", "network", "postprocess"]
    assert row.size_bytes == files["xml"].stat().st_size + files["xml"].with_suffix(".bin").stat().st_size
    for scenario in ("single_stream", "offline"):
        assert "Result is : VALID" in (tmp_path / "out" / scenario / "mlperf_log_summary.txt").read_text()


def test_the_stage_gives_a_row_for_each_file(files, scenes, tmp_path):
    scored = Scored(open_dataset(compose("train", [f"data.root={scenes}"]).data).split("val"))
    wanted = settings(scenarios=("single_stream", "offline"), modes=("performance", "accuracy"), threads=1)
    rows = benchmark_stage([files["pt"], files["onnx"]], scored, wanted, tmp_path)
    assert [row.runtime for row in rows] == ["torch", "onnxruntime"]
    assert all(result.valid for row in rows for result in row.scenarios.values())
    assert pytest.approx(rows[1].AP, abs=1e-3) == rows[0].AP
    assert read_results(tmp_path / "benchmark.json").rows == rows


def test_the_stage_runs_only_checkpoints_on_the_gpu_that_trained(files, scenes, tmp_path):
    scored = Scored(open_dataset(compose("train", [f"data.root={scenes}"]).data).split("val"))
    wanted = settings(scenarios=("single_stream",), modes=("performance",), threads=1)
    assert benchmark_stage([files["xml"]], scored, wanted, tmp_path, "cuda:99")[0].device == "CPU"
    with pytest.raises(SsdError, match="torch has no device 'cuda:99'"):
        benchmark_stage([files["pt"]], scored, wanted, tmp_path, "cuda:99")


def test_an_invalid_run_is_recorded_and_exits_non_zero(files, scenes, tmp_path, capsys):
    words = [f"weights={files['onnx']}", f"data.root={scenes}", "scenarios=[server]", "latency_bound_ms=0.001"]
    assert main(["benchmark", *words, "quick_seconds=0.2", f"output_dir={tmp_path}"]) == 1
    assert "INVALID" in capsys.readouterr().err
    assert not read_results(tmp_path / "benchmark.json").rows[0].scenarios["server"].valid


def test_untrained_weights_run_in_a_sweep_and_say_so(scenes, tmp_path, capsys):
    model = ["model=ssd", "model.options.backbone=test_resnet", "model.input_size=[64,64]", "untrained_classes=2"]
    words = [f"data.root={scenes}", "scenarios=[offline]", "quick_seconds=0.1", "batch_size=1,2"]
    assert main(["benchmark", "--multirun", *model, *words, f"output_dir={tmp_path}"]) == 0
    assert "The weights are untrained" in capsys.readouterr().out
    rows = [read_results(tmp_path / run / "benchmark.json").rows[0] for run in "01"]
    assert [(row.trained, row.AP, row.scenarios["offline"].batch_size) for row in rows] == [
        (False, None, 1),
        (False, None, 2),
    ]


def test_benchmark_and_predict_accept_what_tune_writes(files, scenes, tmp_path):
    words = [f"weights={files['xml']}", f"data.root={scenes}", "threads=1", "trial_seconds=0.05"]
    assert main(["tune", *words, "goal=latency", f"output_dir={tmp_path / 'tuned'}"]) == 0
    best, config = (
        read_result(tmp_path / "tuned" / "tune.json")["best"],
        ["--config", str(tmp_path / "tuned/tuned.yaml")],
    )
    quick = [f"data.root={scenes}", "scenarios=[offline]", "quick_seconds=0.1"]
    assert main(["benchmark", *config, *quick, f"output_dir={tmp_path / 'timed'}"]) == 0
    (row,) = read_results(tmp_path / "timed" / "benchmark.json").rows
    assert (row.file, row.scenarios["offline"].threads) == (best["weights"], 1)
    assert main(["predict", *config, f"source={next(scenes.rglob('*.jpg'))}", f"output_dir={tmp_path / 'seen'}"]) == 0


@pytest.mark.slow
def test_a_checkpoint_is_converted_to_int8_and_valid_in_all_four_scenarios(tiny_checkpoint, scenes, tmp_path):
    words = [f"weights={tiny_checkpoint}", f"data.root={scenes}", "precision=int8", "latency_bound_ms=5000"]
    assert main(["benchmark", *words, "quick_seconds=0.5", f"output_dir={tmp_path}"]) == 0
    (row,) = read_results(tmp_path / "benchmark.json").rows
    assert (row.runtime, row.precision[:4], len(row.scenarios)) == ("openvino", "int8", 4)
    assert row.AP > 0.3


def test_a_thread_limit_ends_with_its_run_and_the_programs_own_is_kept(request):
    def threads_with(limit):
        configure_torch(RuntimeSettings(threads=limit), throughput=False)
        return torch.get_num_threads()

    before = threads_with(None)
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(3)
    assert [threads_with(limit) for limit in (1, 2, None, 1)] == [1, 2, 3, 1]
    torch.set_num_threads(4)
    assert threads_with(None) == 4


@pytest.mark.parametrize("options", [{}, {"streams": 2, "batch_size": 3}])
def test_a_file_cut_for_an_accelerator_gives_the_whole_files_results(files, images, options):
    whole = open_runtime(files["xml"])
    cut = SplitRuntime(files["xml"], read_model(files["xml"]), Loading(RuntimeSettings(**options)))
    for found, expected in zip(cut.detect(images), whole.detect(images), strict=True):
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=1e-2)
        np.testing.assert_array_equal(found.labels, expected.labels)
    odd = np.stack([images[1], images[1][::-1]])  # which the file itself resizes
    for name, expected in whole.infer(odd).items():
        np.testing.assert_allclose(cut.infer(odd)[name], expected, atol=1e-2)


def test_an_accelerator_gets_only_static_shapes_and_no_nms(files):
    network = network_of(core().read_model(files["xml"]), 2)
    assert not network.is_dynamic() and list(network.input().shape) == [2, 3, 96, 128]
    assert not {"NonMaxSuppression", "If", "TopK"} & {node.get_type_name() for node in network.get_ops()}


@pytest.mark.parametrize(("target", "precision"), [("NPU", "auto"), ("GPU.0", "fp32"), ("CPU", "fp32")])
def test_only_the_npu_is_spared_the_default_precision(target, precision):
    assert settings_for(target, RuntimeSettings()).precision == precision


@pytest.mark.parametrize("suffix", ["pt", "xml", "onnx"])
def test_a_dropped_runtime_is_freed_at_once(files, images, suffix, request):
    """Or its device memory and its mapped file would last until the next collection."""
    gc.disable()
    request.addfinalizer(gc.enable)
    runtime = open_runtime(files[suffix], throughput=True)
    runtime.detect(images)
    dropped = weakref.ref(runtime)
    del runtime
    assert dropped() is None


def test_export_refuses_an_openvino_that_would_run_nms_in_half_precision(tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(ov, "__version__", "2027.0.0-1")
    with pytest.raises(SsdError, match="openvino<2027"):
        write_model(load_detector(tiny_checkpoint), tmp_path / "model.xml")


def test_cudas_libraries_are_loaded_before_an_onnx_session_needs_them(files, monkeypatch):
    calls = []

    def no_device(*_, **__):
        calls.append("session")
        raise RuntimeError("no device")

    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: calls.append("preload"))
    monkeypatch.setattr("onnxruntime.InferenceSession", no_device)
    with pytest.raises(SsdError, match="no device"):
        open_runtime(files["onnx"])
    assert calls == ["preload", "session"]
