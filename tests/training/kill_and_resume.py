"""Kill runs at seeded random moments; each must resume to the unbroken run's weights, history and best model.

python -m tests.training.kill_and_resume 20
"""

import multiprocessing
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from tests.runs import assert_same_run, tiny, train, write_tiny_scenes

RUN = ["train.epochs=8", "train.eval_every=2", "train.checkpoint_minutes=1e-9"]  # a checkpoint after every step


def on_one_thread(*words):
    torch.set_num_threads(1)
    return train(*words)


def kill_and_resume(data, scratch, kills):
    """Yields the exit status of each run, and the evaluations that it had made by then."""
    context = multiprocessing.get_context("forkserver")  # real processes, without importing torch for each
    context.set_forkserver_preload(["ssd.stages.train", "tests.runs"])

    def begin(folder, workers):
        process = context.Process(target=on_one_thread, args=tiny(data, folder, *RUN, f"train.workers={workers}"))
        process.start()
        while process.is_alive() and not (folder / "config.yaml").exists():
            time.sleep(0.001)
        return process

    process, began = begin(scratch / "unbroken", 0), time.monotonic()
    process.join()
    duration = time.monotonic() - began
    for seed in range(kills):
        chance, folder = random.Random(seed), scratch / str(seed)
        process = begin(folder, chance.randrange(3))
        time.sleep(chance.uniform(0, 0.9) * duration)
        with suppress(psutil.NoSuchProcess):
            for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children()]:
                member.kill()
        process.join()
        history = folder / "history.jsonl"
        evaluations = len(history.read_text().splitlines()) if history.exists() else 0
        on_one_thread(f"resume={folder}", f"train.workers={chance.randrange(3)}")
        assert_same_run(folder, scratch / "unbroken")
        yield process.exitcode, evaluations


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for status, done in kill_and_resume(write_tiny_scenes(Path(name, "data")), Path(name), int(sys.argv[1])):
            print(f"exit status {status} after {done} of 4 evaluations: resumed to the same run")
