"""Real processes, stopped in every way, must end as an unbroken run does."""

import json
import os
import re
import resource
import shutil
import signal

import psutil
import pytest
import torch

from ssd.config.compose import compose
from ssd.errors import SsdError
from ssd.training.faults import explained
from tests.runs import assert_same_run, finish, start, tiny, train, wait_for
from tests.training.kill_and_resume import RUN, kill_and_resume


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    return train(*tiny(scenes, tmp_path_factory.mktemp("unbroken"), *RUN))


@pytest.fixture
def copy(unbroken, tmp_path):
    """The unbroken run, as if it had died just before noting that training was over."""
    folder = shutil.copytree(unbroken, tmp_path / "copy")
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"finished_stages": []}))
    return folder


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_kills_at_random_moments(scenes, tmp_path):
    assert -signal.SIGKILL in [status for status, _ in kill_and_resume(scenes, tmp_path, 3)]


def test_kill_during_a_save_then_the_same_command_and_a_rival_meanwhile(scenes, tmp_path, unbroken):
    words = tiny(scenes, tmp_path, *RUN)
    process = start(*words)
    saves = tmp_path / "checkpoints"
    wait_for(lambda: (saves / "best.pt").exists() and (saves / ".partial-last.pt").exists(), process)
    process.send_signal(signal.SIGSTOP)
    with pytest.raises(SsdError, match="another run is using"):
        train(*words)
    process.kill()
    assert finish(process)[0] == -signal.SIGKILL
    assert_same_run(train(*words), unbroken)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_signal_to_the_whole_job_saves_and_resume_needs_no_other_argument(scenes, tmp_path, unbroken, number):
    process = start(*tiny(scenes, tmp_path, *RUN[:2], "train.workers=2"))
    wait_for((tmp_path / "checkpoints" / "last.pt").exists, process)
    os.killpg(process.pid, number)
    status, output = finish(process)
    assert status == 1 and "Traceback" not in output
    assert_same_run(train(re.search(r"carry on with (resume=.+)", output)[1], "train.workers=0"), unbroken)


def test_a_dead_worker_is_named_and_the_run_resumes(scenes, tmp_path, unbroken):
    process = start(*tiny(scenes, tmp_path, *RUN, "train.workers=1"))
    wait_for((tmp_path / "checkpoints" / "last.pt").exists, process)
    for worker in psutil.Process(process.pid).children():
        worker.kill()
    status, output = finish(process)
    assert status == 1 and "error: a loader worker died" in output
    assert_same_run(train(f"resume={tmp_path}"), unbroken)


def test_no_room_in_shared_memory_or_on_disk(scenes, tmp_path, unbroken):
    """A limit on file size fails both: batches then go by pipe, and the first save is refused."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # a batch is 294,912 bytes

    status, output = finish(start(*tiny(scenes, tmp_path, *RUN[:2], "train.workers=1"), preexec_fn=limit))
    assert status == 1 and re.search(r"error: cannot write .*best\.pt: File too large", output)
    assert not list((tmp_path / "checkpoints").iterdir())
    assert_same_run(train(f"resume={tmp_path}"), unbroken)


def test_a_truncated_checkpoint_is_named_and_the_previous_one_offered(copy, unbroken):
    last = copy / "checkpoints" / "last.pt"
    last.write_bytes(last.read_bytes()[:100_000])
    with pytest.raises(SsdError, match=r"last\.pt is truncated or damaged; delete it.*previous\.pt"):
        train(f"resume={copy}")
    last.unlink()
    assert_same_run(train(f"resume={copy}"), unbroken)


def test_a_failed_later_stage_keeps_the_training_and_resume_goes_on_from_it(copy):
    (copy / "detections.json").mkdir()
    with pytest.raises(SsdError, match="cannot write"):
        train(f"resume={copy}", "stages=[train,evaluate]")
    (copy / "detections.json").rmdir()
    trained = contents(copy / "checkpoints")
    train(f"resume={copy}", "stages=[train,evaluate]")
    assert "AP" in json.loads((copy / "metrics.json").read_text())["coco"]
    assert contents(copy / "checkpoints") == trained


def test_results_of_half_trained_weights_are_redone_and_changed_settings_are_remembered(copy):
    train(f"resume={copy}", "stages=[evaluate]", "train.workers=0")
    (copy / "metrics.json").write_text("stale")
    train(f"resume={copy}")
    assert json.loads((copy / "metrics.json").read_text())["images"] == 8
    assert compose("train", [f"resume={copy}"]).train.workers == 0


def test_a_stage_never_deletes_files_that_it_did_not_write(copy):
    (copy / "export").mkdir()
    (copy / "export" / "model.xml").write_text("mine")
    with pytest.raises(SsdError, match="not an empty folder"):
        train(f"resume={copy}", "stages=[export]")
    assert (copy / "export" / "model.xml").read_text() == "mine"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.options.width=16", "model.options.width was 32, now 16"),
        ("+experiment=ssdlite320", "name was ssd, now ssdlite320"),
    ],
)
def test_resuming_with_another_model_is_refused_with_the_difference(copy, override, message):
    with pytest.raises(SsdError, match=message):
        train(f"resume={copy}", override)


def test_moved_data_resumes_and_changed_data_is_refused(copy, scenes, tmp_path, unbroken):
    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert_same_run(train(f"resume={copy}", f"data.root={moved}"), unbroken)
    [labels] = [file for file in moved.rglob("*.json") if "train" in str(file.relative_to(moved))]
    document = json.loads(labels.read_text())
    boxes = len(document["annotations"])
    labels.write_text(json.dumps(document | {"annotations": document["annotations"][1:]}))
    with pytest.raises(SsdError, match=f"train.boxes was {boxes}, now {boxes - 1}"):
        train(f"resume={copy}", f"data.root={moved}")


def test_a_used_folder_is_never_overwritten(scenes, unbroken, tmp_path):
    before = contents(unbroken)
    with pytest.raises(SsdError, match=r"holds another run.*seed was 0, now 1"):
        train(*tiny(scenes, unbroken, *RUN, "seed=1"))
    train(*tiny(scenes, unbroken, *RUN))
    assert contents(unbroken) == before
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SsdError, match="not an empty folder"):
        train(*tiny(scenes, tmp_path))


def test_a_refused_run_leaves_its_folder_to_the_corrected_command(scenes, tmp_path):
    with pytest.raises(SsdError, match="no transform named Typo"):
        train(*tiny(scenes, tmp_path, "augment=[{name:Typo}]"))
    assert (train(*tiny(scenes, tmp_path, "train.max_steps=1")) / "checkpoints" / "best.pt").exists()


def test_a_requeued_job_finds_its_own_unfinished_run(scenes, copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs").mkdir()
    own = copy.rename(tmp_path / "outputs" / "train-20270101-000000")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train(*tiny(scenes, "null", *RUN)).resolve() == own


def test_running_out_of_memory_names_the_setting():
    with pytest.raises(SsdError, match=r"out of memory: try train\.micro_batch_size=4"), explained(8):
        torch.empty(2**58, dtype=torch.uint8)
