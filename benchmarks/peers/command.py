import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from benchmarks.peers import WORKS
from benchmarks.peers.config import ComparePeersConfig
from benchmarks.peers.frame import Context, Outcome, hold
from ssd.benchmark import provenance
from ssd.errors import SsdError
from ssd.system.files import new_output_dir, write_bytes, write_result
from ssd.system.machine import usable_core_ids, usable_cores
from ssd.system.tables import markdown, render

log = logging.getLogger(__name__)

_ONLY_BY_NAME = ("recipe", "equal_time", "cuda")  # they take many minutes, or need a GPU


def run(config: ComparePeersConfig) -> list[Outcome]:
    files = {key: path for key, path in asdict(config).items() if isinstance(path, Path) and key != "output_dir"}
    sizes = {key: count for key, count in asdict(config).items() if key.endswith("_images")}
    works = _choose(config.works, files)
    threads = min(config.threads or usable_cores(), usable_cores())
    folder = new_output_dir(config.output_dir, "peers")
    outcomes: list[Outcome] = []
    with _only_cores(threads):
        described = {"machine": provenance.machine(), "versions": provenance.versions(), "settings": config}
        for name in works:
            module, _, function = WORKS[name][0].partition(":")
            work = getattr(import_module(f"benchmarks.peers.{module}"), function)
            with tempfile.TemporaryDirectory() as scratch:
                context = Context(
                    files, sizes, config.data, config.seconds, threads, Path(scratch), folder, config.device
                )
                for contest in work(context):
                    outcomes.append(hold(contest, config.rounds))
                    log.info(_details(outcomes[-1]))
                    # Written now, since a later work may fail.
                    write_result(folder / "peers.json", described | {"outcomes": outcomes})
                    write_bytes(folder / "peers.md", markdown([list(map(_record, outcomes))]).encode())
    table = list(map(_record, outcomes))
    log.info("%s\n\nMedians and ranges, with %d threads for each side. Results: %s", render(table), threads, folder)
    return outcomes


def _choose(works: tuple[str, ...] | None, files: Mapping[str, Path]) -> list[str]:
    for key, path in files.items():
        if not path.exists():
            raise SsdError(f"{key}={path} does not exist")
    chosen = []
    for name in works or [name for name in WORKS if name not in _ONLY_BY_NAME]:
        if name not in WORKS:
            raise SsdError(f"no work named {name!r}: choose from {', '.join(WORKS)}")
        missing = " and ".join(f"{key}=PATH" for key in WORKS[name][1] if key not in files)
        if not missing:
            chosen.append(name)
        elif works:
            raise SsdError(f"the work {name} needs {missing}")
        else:
            log.info("Leaving out %s, which needs %s", name, missing)
    return chosen


@contextmanager
def _only_cores(count: int) -> Iterator[None]:
    """Threads and processes started in the block inherit the limit, whatever library starts them."""
    if count == usable_cores():
        yield
        return
    if not hasattr(os, "sched_setaffinity"):
        raise SsdError("this system cannot confine a process to some of its cores: leave threads unset")
    before = usable_core_ids()
    os.sched_setaffinity(0, sorted(before)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _details(outcome: Outcome) -> str:
    rows = [
        {"contender": name, outcome.unit: str(figure), "our ratio": str(outcome.ratios.get(name, "-"))}
        for name, figure in outcome.figures.items()
    ]
    facts = [f"{name}: {f'{fact:.4g}' if isinstance(fact, float) else fact}" for name, fact in outcome.facts.items()]
    return "\n".join([outcome.title, render(rows), *facts, ""])


def _record(outcome: Outcome) -> dict[str, Any]:
    peer = outcome.peer
    target = outcome.target and (f"{outcome.target:g}x" if peer else f"{outcome.target:g} {outcome.unit}")
    return {
        "work": outcome.title,
        "unit": outcome.unit,
        "ours": str(outcome.figures[outcome.ours]),
        "best peer": peer or "-",
        "theirs": str(outcome.figures[peer]) if peer else "-",
        "ratio": str(outcome.ratios[peer]) if peer else "-",
        "target": f"{target}, {'met' if outcome.met else 'MISSED'}" if target else "-",
    }
