"""Real gloo ranks under torchrun, on loopback."""

import json
import os
import shutil
import signal
import socket

import psutil
import pytest
import torch

from ssd.config.compose import compose
from ssd.data.synthetic import write_scenes
from ssd.stages import evaluate
from ssd.training.learner import _data_parallel
from tests.runs import finish, history, start, tiny, torchrun, train, wait_for, weights

# SGD, since Adam turns rounding noise in a gradient near zero into a whole step.
COMPARABLE = ["train.norm=frozen", "optimizer.name=sgd", "optimizer.lr=0.01", "train.batch_size=7"]


def assert_close_run(folder, expected):
    torch.testing.assert_close(weights(folder), weights(expected), rtol=1e-3, atol=1e-5)
    assert [line["loss"] for line in history(folder)] == pytest.approx(
        [line["loss"] for line in history(expected)], rel=1e-4
    )


def test_two_ranks_match_one_process_and_one_carries_on_from_two(scenes, tmp_path):
    words = [*COMPARABLE, "train.epochs=4", "train.eval_every=1"]
    alone = train(*tiny(scenes, tmp_path / "one", *words))
    status, output = finish(
        start(*tiny(scenes, tmp_path / "two", *words, "train.micro_batch_size=3"), launcher=torchrun(2))
    )
    assert status == 0, output
    assert output.count("epoch   4") == 1
    assert_close_run(tmp_path / "two", alone)

    (tmp_path / "two" / "checkpoints" / "last.pt").unlink()  # back to the save before it
    (tmp_path / "two" / "run.json").write_text('{"format_version": 1}')
    assert_close_run(train(f"resume={tmp_path / 'two'}"), alone)


@pytest.mark.parametrize(
    ("images", "ranks"),
    [(5, 3), pytest.param(5, 2, marks=pytest.mark.slow), pytest.param(1, 2, marks=pytest.mark.slow)],
)
def test_any_number_of_ranks_gives_the_same_numbers(tiny_checkpoint, tmp_path, images, ranks):
    write_scenes(tmp_path / "data", {"train": 1, "val": images}, size=(160, 120))
    words = [f"weights={tiny_checkpoint}", f"data.root={tmp_path / 'data'}"]
    alone = evaluate.run(compose("evaluate", [*words, f"output_dir={tmp_path / 'one'}"]))
    status, output = finish(
        start(*words, f"output_dir={tmp_path / 'many'}", script="evaluate.py", launcher=torchrun(ranks))
    )
    assert status == 0, output
    assert alone.coco["AP"] > 0
    assert json.loads((tmp_path / "many" / "metrics.json").read_text())["coco"] == pytest.approx(alone.coco, abs=1e-9)


def test_the_group_is_gone_before_the_interpreter_exits(tmp_path):
    """Or gloo's threads live on into the exit, and on a busy machine they abort it."""
    (tmp_path / "ranks.py").write_text("""
import gc, weakref
import torch.distributed
from ssd.system import distributed
with distributed.session():
    import torchvision
    group = weakref.ref(torch.distributed.group.WORLD)
gc.collect()
assert group() is None
""")
    status, output = finish(start(script=tmp_path / "ranks.py", launcher=torchrun(2)))
    assert status == 0, output


@pytest.mark.slow
def test_bad_images_on_one_rank_end_all_ranks(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    # They go bad once training has begun, since the check of the data would refuse them before.
    (tmp_path / "ranks.py").write_text(f"""
from pathlib import Path
from ssd.cli.main import run_command
class Truncate:
    def started(self, *_):
        for image in sorted(Path({str(data)!r}).glob("train/*.jpg"))[:10]:
            image.write_bytes(image.read_bytes()[:900])
raise SystemExit(run_command("train"))
""")
    words = tiny(data, tmp_path / "run", "train.cache_mb=0", "callbacks=[{_target_:__main__.Truncate}]")
    status, output = finish(start(*words, script=tmp_path / "ranks.py", launcher=torchrun(2)))
    assert status != 0 and "too many training images are unreadable" in output, output


@pytest.mark.slow
def test_two_nodes_lose_one_and_carry_on_after_its_restart(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    words = [*COMPARABLE, "train.epochs=12", "train.eval_every=2"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def node(is_host):
        launcher = [
            *("-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3"),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}", "--rdzv-id=job", "--local-addr=127.0.0.1"),
            f"--rdzv-conf=is_host={is_host},keep_alive_interval=1,last_call_timeout=1",
        ]
        return start(*tiny(scenes, "null", *words), launcher=launcher, cwd=tmp_path)

    host, guest = node(1), node(0)
    wait_for(lambda: any(tmp_path.glob("outputs/*/checkpoints/last.pt")), host)
    for process in [psutil.Process(guest.pid), *psutil.Process(guest.pid).children(recursive=True)]:
        os.kill(process.pid, signal.SIGKILL)
    guest.wait()
    (guest_status, guest_output), (status, output) = finish(node(0)), finish(host)
    assert (guest_status, status) == (0, 0), guest_output + output
    assert ", from step " in guest_output + output
    [folder] = (tmp_path / "outputs").iterdir()
    assert_close_run(folder, train(*tiny(scenes, tmp_path / "alone", *words)))


def test_ranks_share_one_cache_and_wait_for_the_first(scenes, tmp_path):
    (tmp_path / "ranks.py").write_text(f"""
import pathlib, time
from ssd.system import distributed
from ssd.config.compose import compose
from ssd.data.dataset import open_dataset
from ssd.data.image_cache import ImageCache
split = open_dataset(compose("train", ["data.root={scenes}"]).data).split("val")
done = pathlib.Path("{tmp_path}/done")
with distributed.session():
    cache = ImageCache.for_this_machine(split, split.sizes.astype("int64"))
    with distributed.others_waiting():
        if distributed.rank() == 0:
            time.sleep(0.5)
            cache.get(0)[:] = 7
            done.touch()
    assert done.exists() and (cache.get(0) == 7).all() and cache.get(1).std() > 0
    distributed.on_every_rank(int)  # the first rank holds the cache until the other has looked
""")
    status, output = finish(start(script=tmp_path / "ranks.py", launcher=torchrun(2)))
    assert status == 0, output


@pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")
def test_ranks_are_joined_with_no_deprecated_option(request):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    request.addfinalizer(torch.distributed.destroy_process_group)
    assert not _data_parallel(torch.nn.BatchNorm1d(2)).will_sync_module_buffers()
