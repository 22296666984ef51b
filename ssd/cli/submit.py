"""`ssd submit`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct

from ssd.benchmark import provenance
from ssd.benchmark.results import Row
from ssd.config.benchmark import BenchmarkSettings, Scenario, official_name
from ssd.config.submit import SubmitConfig
from ssd.core.structures import Split
from ssd.data.for_model import has_known_boxes, open_for, require_real_data, scored_split
from ssd.errors import SsdError
from ssd.evaluation.metrics import overlap_caveat
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime
from ssd.submission import description, division
from ssd.submission.checkout import Checkout, Rules
from ssd.submission.folder import SUBMISSION, Folder
from ssd.submission.runs import Runs
from ssd.submission.scoring import official_score
from ssd.system.files import new_output_dir, plain, read_result, write_result
from ssd.system.tables import render

log = logging.getLogger(__name__)

_MEASURED = "measured.json"  # what the runs in a folder depend on


class Submission(Struct):
    """The contents of `submission.json`."""

    division: str
    not_closed_because: list[str]
    results: list[dict[str, Any]]
    checks_skipped: list[str]
    checker_errors: list[str]
    not_stated: list[str]  # fields of the system description


def run(config: SubmitConfig) -> Submission:
    assert config.weights and config.mlcommons
    checkout = Checkout.at(config.mlcommons)
    rules = checkout.rules(config.round, config.task)
    description.check_system_fields(config, rules)
    runtime = open_runtime(config.weights, adapter=config.adapter, **config.runtime_options())
    split, caveat = _images(config, rules, runtime)
    obstacles = ["division=open was asked for"] if config.division == "open" else []
    obstacles += division.obstacles(config, rules, runtime, split)
    _check_division(config, obstacles)
    adapter = runtime.foreign.settings if runtime.foreign else None
    settings, conf = _settings(config, rules), _base_conf(config, rules)
    measured = {
        "weights": provenance.weights_hash(config.weights),
        "adapter": adapter,
        "data": provenance.describe_data(split),
        "machine": provenance.machine(),
        "versions": provenance.versions(),
        "user_conf": conf,
        **plain(settings),
    }
    del measured["latency_bound_ms"]  # only Server's runs depend on it, and they are made again if it changes
    with _opened(config.output_dir, measured) as root:
        runs = Runs(root / "runs", config.weights, adapter, split, settings, conf)
        scenarios = [name for name in get_args(Scenario) if name in config.scenarios]
        accuracy = {name: runs.accuracy(name) for name in scenarios}  # first, since it is quick and may end the matter
        if not obstacles and (lowest := min(row.AP or 0 for row in accuracy.values())) < rules.min_ap:
            obstacles.append(f"AP is {lowest:.4f}, under the {rules.min_ap:.4f} of {config.task}")
            _check_division(config, obstacles)
        result = _submit(config, checkout, rules, runtime, runs, accuracy, obstacles, caveat)
        write_result(root / "submission.json", result)
    _announce(result, root)
    return result


def _images(config: SubmitConfig, rules: Rules, runtime: Runtime) -> tuple[Split, str]:
    """The images in LoadGen's order, and any reason to doubt the AP on them."""
    assert config.weights
    runtime.require_class_names()
    require_real_data(runtime.spec, config.data)
    scored = scored_split(open_for(runtime.spec, config.data), config.data.split, runtime.spec, config.weights)
    if not has_known_boxes(runtime.spec, scored.split):
        raise SsdError(f"the data has no box of a class that {config.weights} knows, so there is no accuracy to submit")
    if len(scored.split) < rules.held_images:
        raise SsdError(
            f"the rules draw from at least {rules.held_images} images, and the split has {len(scored.split)}"
        )
    caveat = f"The AP is too high: {overlap_caveat(scored.seen, len(scored.split))}." if scored.seen else ""
    return scored.split.as_listed(), caveat


def _check_division(config: SubmitConfig, obstacles: list[str]) -> None:
    if config.division == "closed" and obstacles:
        raise SsdError(f"this is no entry for the closed division: {'; '.join(obstacles)}")


def _settings(config: SubmitConfig, rules: Rules) -> BenchmarkSettings:
    """Each run sets its own scenario and mode."""
    return BenchmarkSettings(
        **config.runtime_options(),
        scenarios=("offline",),
        modes=("performance",),
        profile=config.profile,
        quick_seconds=config.quick_seconds,
        scope="mlperf",
        latency_bound_ms=config.latency_bound_ms,
        seeds=rules.seeds,
        user_conf_model=config.task.partition("-")[0],
    )


def _base_conf(config: SubmitConfig, rules: Rules) -> str:
    own = config.user_conf.read_text("utf-8-sig") + "\n" if config.user_conf else ""
    least = min(rules.images, 24_576) if config.profile == "official" else 1
    return f"*.Offline.min_query_count = {least}\n{own}"


@contextmanager
def _opened(requested: Path | None, measured: dict[str, Any]) -> Iterator[Path]:
    """A new folder, or one whose runs measured the same thing."""
    if requested and (requested / _MEASURED).is_file():
        root, before = requested, read_result(requested / _MEASURED)
        as_stored = msgspec.json.decode(msgspec.json.encode(plain(measured)))
        if changed := [key for key, value in as_stored.items() if before.get(key) != value]:
            raise SsdError(f"the runs in {root} were made with other {', '.join(changed)}: give a new output_dir")
    else:
        root = new_output_dir(requested, "submit")
        write_result(root / _MEASURED, measured)
    log.info("Working in %s; give that as output_dir to carry on after a stop", root)
    try:
        with FileLock(root / ".lock", timeout=0):
            yield root
    except Timeout as error:
        raise SsdError(f"another process is working in {root}") from error


def _submit(
    config: SubmitConfig,
    checkout: Checkout,
    rules: Rules,
    runtime: Runtime,
    runs: Runs,
    accuracy: dict[Scenario, Row],
    obstacles: list[str],
    caveat: str,
) -> Submission:
    assert config.submitter
    root, row = runs.folder.parent, next(iter(accuracy.values()))
    entered = "open" if obstacles else "closed"
    system_name = description.system_name(config, runtime)
    model = (config.model_name or f"own-{description.as_name(runs.weights.stem)}") if obstacles else config.task
    system = description.system(config, rules, entered, system_name, row)
    readme = description.readme(row, len(runs.split), division.is_official_data(runs.split, rules)) + caveat
    measurements = description.measurements(runtime, row, division.is_official_model(config, runtime))
    folder = Folder(root, checkout, entered, config.submitter, system_name, model)
    folder.start(config.task, system, readme)
    results = []
    for scenario in accuracy:
        ap, score = official_score(checkout, runs.split, runs.logs(scenario, "accuracy") / "mlperf_log_accuracy.json")
        performance = runs.performance(scenario).scenarios[scenario]
        folder.add_scenario(runs, scenario, score, measurements, readme)
        for test in config.tests:
            runs.test(scenario, test, checkout.audit_config(test, config.task))
            folder.verify(runs, scenario, test)
        figures = {"metric": performance.metric, "value": performance.value, "AP": ap}
        results.append({"scenario": official_name(scenario), **figures, "passed": " ".join(config.tests) or None})
    (root / "submission.json").unlink(missing_ok=True)
    folder.truncate()
    # That check is of the official data set, and no other size can pass it.
    skipped = ["--skip-dataset-size-check"] if len(runs.split) != rules.images else []
    not_stated = [field for field, value in system.items() if value == description.NOT_STATED]
    return Submission(entered, obstacles, results, skipped, folder.check(config.round, skipped), not_stated)


def _announce(result: Submission, root: Path) -> None:
    remarks = {
        f"It is in the open division, since {'; '.join(result.not_closed_because)}.": result.not_closed_because,
        "The data is not of the benchmark's size, so that check was skipped; MLCommons would not skip it.": (
            result.checks_skipped
        ),
        f"Before you submit, give system.FIELD for: {', '.join(result.not_stated)}.": result.not_stated,
    }
    log.info("\n%s\n\n%s", render(result.results), "\n".join(remark for remark, applies in remarks.items() if applies))
    if result.checker_errors:
        raise SsdError(f"MLCommons' checker rejects it: {result.checker_errors[0]}; see {root / 'checker.txt'}")
    log.info("MLCommons' checker accepts %s", root / SUBMISSION)
