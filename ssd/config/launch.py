"""Running a command as a Hydra application, with Hydra's flags, launchers and sweepers."""

import argparse
import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import hydra
import msgspec
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from ssd.config.commands import Command
from ssd.config.compose import VALUES_GROUP, Request, with_file
from ssd.config.overrides import literal, quoted, split_override, swept_values
from ssd.config.schema import field_types, is_sequence
from ssd.errors import SsdError
from ssd.system import distributed
from ssd.system.files import new_output_dir, write_bytes

# Runs one job from a function that gives its config. It returns the objective, or reports why not and raises JobFailed.
Execute = Callable[[Command, Callable[[], Any]], float | None]

_UNCHOSEN = "."  # the default of hydra.run.dir and hydra.sweep.dir


class JobFailed(Exception):
    """A job has ended with an error, which has been shown already."""


class Job(msgspec.Struct):
    """How one job of a sweep ended."""

    number: int
    overrides: dict[str, str]
    folder: str
    seconds: float
    objective: float | None = None
    failed: bool = False


@dataclass(frozen=True)
class Launch:
    """A command line that has been checked."""

    request: Request
    words: list[str]  # the overrides, as Hydra must get them
    flags: list[str]  # Hydra's, to pass on
    configs: list[Any]  # those of the run, or for a sweep, one for each swept value
    sweeps: bool = False
    sweep_dir: Path | None = None  # where the user has chosen one


def prepare(command: Command, argv: Sequence[str]) -> Launch:
    """Parse and compose, so that a mistake is found before any folder is made or any job is submitted."""
    arguments = _Parser().parse_intermixed_args(argv)
    for folder in filter(None, (arguments.config_dir, arguments.config_path)):
        if not folder.is_dir():
            raise SsdError(f"{folder} is not a folder of configs")
    overrides, values = _take_positional(command, arguments.overrides)
    places = {name: getattr(arguments, name) for name in ("config_name", "config_path", "config_dir")}
    request = Request.of(command, values, **places)
    if arguments.config:
        request = with_file(request, arguments.config)
    with request.explained(overrides):
        words = request.hydra_overrides(overrides, arguments.multirun or "hydra.mode=MULTIRUN" in overrides)
        if "output_dir" in field_types(command.schema) and _types_only_hydras_folder(overrides):
            words.append("output_dir=null")  # the command line wins over an experiment's
        flags = _passed_on(arguments)
        if arguments.cfg or arguments.info or arguments.hydra_help:
            return Launch(request, words, flags, [])
        samples = _samples(words)
        composed = [request.compose(sample) for sample in samples]
        own = composed[0].hydra
        sweeps = arguments.multirun or own.mode == RunMode.MULTIRUN
        if not sweeps:
            if samples != [words]:
                request.compose(words)  # which explains a sweep that lacks its flag
            _require_basic_plugins(own)
        configs = _check_all(request, composed, samples)
        if not sweeps:
            return Launch(request, words, flags, configs)
        if _minimises_ap(own, words):
            words.append("hydra.sweeper.direction=maximize")
        return Launch(request, words, flags, configs, True, _sweep_folder(own, configs))


def run(launch: Launch, execute: Execute) -> None:
    """Run one job, or show what a flag asks for."""
    failures = []

    def execute_quietly(command: Command, config: Callable[[], Any]) -> float | None:
        try:
            return execute(command, config)
        except JobFailed as failure:  # Hydra would print every override after our one line
            failures.append(failure)
            return None

    _hydra_main(launch, _Task(launch.request, execute_quietly), launch.words)
    if failures:
        raise failures[0]


def run_sweep(launch: Launch, execute: Execute, report: Callable[[Path, list[Job]], None]) -> None:
    """Run every job, and then `report` on those that ended, even if some failed."""
    with distributed.session():
        folder = launch.sweep_dir or distributed.on_first_rank(
            lambda: new_output_dir(None, f"{launch.request.command.name}-sweep")
        )
        records = folder.absolute() / f".jobs-{uuid.uuid4().hex}"  # jobs on other machines answer through files
        try:
            words = [*launch.words, f"hydra.sweep.dir={quoted(literal(str(folder)))}"]
            _hydra_main(launch, _Task(launch.request, execute, records), words)
        finally:
            jobs = [msgspec.json.decode(file.read_bytes(), type=Job) for file in records.glob("[0-9]*.json")]
            shutil.rmtree(records, ignore_errors=True)
            if jobs:
                report(folder, sorted(jobs, key=lambda job: job.number))


@dataclass(frozen=True)
class _Task:
    """Hydra's task function. Launchers pickle it."""

    request: Request
    execute: Execute
    records: Path | None = None  # in a sweep

    def __call__(self, composed: DictConfig) -> float | None:
        own, start = HydraConfig.get(), time.monotonic()
        words = list(own.overrides.task)
        folder = self._folder(composed)

        def config() -> Any:
            with self.request.explained(words):
                if folder and "output_dir" in composed:
                    composed.output_dir = literal(folder)
                return self.request.finish(composed, [*words, f"hydra.searchpath={_quoted_list(own.searchpath)}"])

        given = dict(split_override(word) for word in words if not word.startswith(f"+{VALUES_GROUP}="))
        job = Job(own.job.num if self.records else 0, given, folder or "", 0, failed=True)
        try:
            job.objective = self.execute(self.request.command, config)
            job.failed = False
        finally:
            job.seconds = time.monotonic() - start
            if self.records and distributed.rank() == 0:
                write_bytes(self.records / f"{job.number}.json", msgspec.json.encode(job))
        return job.objective

    def _folder(self, composed: DictConfig) -> str | None:
        """The folder that Hydra's settings choose, if they do. In a sweep each job has one below `output_dir`."""
        own, requested = HydraConfig.get(), composed.get("output_dir")
        if self.records and own.job.chdir:
            return own.runtime.output_dir
        if self.records:
            return str(Path(requested or own.sweep.dir, str(own.sweep.subdir)))
        if requested or own.run.dir == _UNCHOSEN:
            return None
        return own.runtime.output_dir if own.job.chdir else own.run.dir


def _hydra_main(launch: Launch, task: _Task, words: list[str]) -> None:
    request = launch.request
    application = hydra.main(str(request.search_path()[0]), request.config_name or request.command.name, "1.3")

    def function(composed: DictConfig) -> float | None:  # Hydra wants a function, whose file names the application
        return task(composed)

    is_named = any(word.startswith("hydra.job.name=") for word in words)
    name = [] if is_named else [f"hydra.job.name={request.command.name}"]
    with _process_arguments([*words, *name, *launch.flags]), _unchecked_help(), request.explained(launch.words):
        try:
            application(function)()
        except SystemExit as stop:
            if stop.code:
                raise
        except (RuntimeError, ValueError, ImportError) as error:  # jobs report their own, so these are a plugin's
            raise SsdError(f"Hydra cannot run this: {' '.join(str(error).split()[:60])}") from error


@contextmanager
def _process_arguments(argv: list[str]) -> Iterator[None]:
    """`hydra.main` reads `sys.argv`, and prints tracebacks unless it is told to raise."""
    before = sys.argv
    sys.argv = [before[0], *argv]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = before


@contextmanager
def _unchecked_help() -> Iterator[None]:
    """argparse refuses a help text that is not a string, and Hydra 1.3's parser has one."""
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del argparse.ArgumentParser._check_help  # type: ignore[attr-defined]


class _Parser(argparse.ArgumentParser):
    """Hydra's flags and `--config`."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("overrides", nargs="*")
        self.add_argument("--config", type=Path)
        self.add_argument("--config-name", "-cn")
        self.add_argument("--config-dir", "-cd", type=lambda text: Path(text).absolute())
        self.add_argument("--config-path", "-cp", type=lambda text: Path(text).absolute())
        self.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
        self.add_argument("--package", "-p")
        self.add_argument("--info", "-i", nargs="?", const="all")
        self.add_argument("--multirun", "-m", action="store_true")
        for name in ("--resolve", "--run", "--hydra-help"):
            self.add_argument(name, action="store_true")

    def error(self, message: str) -> NoReturn:
        raise SsdError(message)


def _passed_on(arguments: argparse.Namespace) -> list[str]:
    flags = []
    for name in ("cfg", "package", "info", "multirun", "resolve", "run", "hydra_help"):
        value, flag = getattr(arguments, name), f"--{name.replace('_', '-')}"
        if value:
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def _take_positional(command: Command, words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """(overrides, values). Some commands take their main argument bare, as in `ssd inspect FILE`."""
    key = getattr(command.schema, "positional", None)
    bare = [word for word in words if "=" not in word or os.path.lexists(word)] if key else []
    if not (key and bare):
        return words, {}
    many = len(bare) > 1 or is_sequence(field_types(command.schema)[key])
    return [word for word in words if word not in bare], {key: bare if many else bare[0]}


def _types_only_hydras_folder(overrides: list[str]) -> bool:
    typed = dict(map(split_override, overrides))
    folders = (typed.get(key, _UNCHOSEN) for key in ("hydra.run.dir", "hydra.sweep.dir"))
    return "output_dir" not in typed and any(folder != _UNCHOSEN for folder in folders)


def _sweep_folder(own: DictConfig, configs: list[Any]) -> Path | None:
    """The folder above all the jobs', if the user has chosen theirs."""
    requested = {config.output_dir for config in configs if getattr(config, "output_dir", None)}
    if len(requested) > 1:
        return Path(os.path.commonpath([folder.absolute() for folder in requested]))
    if requested:
        return requested.pop()
    return None if own.sweep.dir == _UNCHOSEN else Path(own.sweep.dir)


def _samples(words: list[str]) -> list[list[str]]:
    """Lists of overrides that between them hold every swept value."""
    choices = [[word] if (values := swept_values(word)) is None else values for word in words]
    choices = [values for values in choices if values]
    count = max(map(len, choices), default=1)
    return [[values[min(index, len(values) - 1)] for values in choices] for index in range(count)]


def _check_all(request: Request, composed: list[DictConfig], samples: list[list[str]]) -> list[Any]:
    configs = []
    for config, words in zip(composed, samples, strict=True):
        try:
            configs.append(request.finish(config, words))
        except InterpolationResolutionError as error:
            if "HydraConfig" not in str(error):  # `${hydra:...}` has a value only once a job runs
                raise
    return configs


def _require_basic_plugins(own: DictConfig) -> None:
    """Hydra ignores a launcher in a single run, which on a cluster would train on the login node."""
    for kind in ("launcher", "sweeper"):
        if (choice := own.runtime.choices[f"hydra/{kind}"]) != "basic":
            raise SsdError(f"hydra/{kind}={choice} takes effect only with --multirun: add -m")


def _minimises_ap(own: DictConfig, words: list[str]) -> bool:
    """Optuna minimises unless it is told otherwise."""
    told = any(word.startswith("hydra.sweeper.direction=") for word in words)
    return not told and str(OmegaConf.select(own, "sweeper.direction")).endswith("minimize")


def _quoted_list(items: Sequence[str]) -> str:
    return f"[{','.join(map(quoted, items))}]"
