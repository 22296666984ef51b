"""A run's folder: one owner at a time, a record of finished stages, and no way to mix two runs."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ssd.config.compose import flatten, read_settings
from ssd.config.train import SPEED_SETTINGS
from ssd.errors import SsdError
from ssd.system.files import new_output_dir, read_result, write_bytes, write_result

# These decide where, how fast and how far a run goes, not what it learns. Data is compared by its content.
_MAY_CHANGE_ON_RESUME = (
    *("stages", "device", "precision", "data.root", "model.backbone_file", "evaluation", "export", "benchmark"),
    *SPEED_SETTINGS,
)
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.best = self.checkpoints / "best.pt"
        self.history = path / "history.jsonl"
        self._config, self._record = path / "config.yaml", path / "run.json"

    @classmethod
    def choose(cls, requested: Path | None, settings: Mapping[str, Any]) -> "RunFolder":
        """A launcher that restarts a job repeats its command, so there an unfinished twin is carried on."""
        if requested:
            return cls(requested)
        if "TORCHELASTIC_RUN_ID" in os.environ or int(os.environ.get("SLURM_RESTART_COUNT", 0)):
            for config in sorted(Path("outputs").glob("train-*/config.yaml"), reverse=True):
                run = cls(config.parent)
                if not run.differences(settings) and run.remaining(settings["stages"]) and not run._in_use():
                    return run
        return cls(new_output_dir(None, "train"))

    @contextmanager
    def claim(self, settings: Mapping[str, Any], resuming: bool) -> Iterator[None]:
        """Own the folder for the block. A used one accepts only `resume` or the very same settings."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._record.exists() and any(not each.name.startswith(".") for each in self.path.iterdir()):
            raise SsdError(f"output_dir {self.path} is not an empty folder, and nothing is overwritten")
        lock = FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except Timeout as error:
            raise SsdError(f"another run is using {self.path}") from error
        try:
            if changes := self.differences(settings, _MAY_CHANGE_ON_RESUME if resuming else ()):
                refusal = (
                    "cannot resume with other settings" if resuming else "holds another run, and nothing is overwritten"
                )
                raise SsdError(f"{self.path} {refusal}: {'; '.join(changes[:5])}")
            if is_new := not self._config.exists():
                write_result(self._record, {})
                self._write_config(settings)
            try:
                yield
            except SsdError:
                # A run that was refused before it began leaves the folder to the corrected command.
                if is_new and not (self.history.exists() or self.finished()):
                    self._config.unlink()
                raise
        finally:
            lock.release()

    def differences(self, settings: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> list[str]:
        return _differences(read_settings(self._config), settings, ignored) if self._config.exists() else []

    def latest_checkpoint(self) -> Path | None:
        return next((path for name in ("last.pt", "previous.pt") if (path := self.checkpoints / name).exists()), None)

    def bind(self, data: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """Refuse other data than the run began with. Otherwise keep, for the next resume, what this one changed."""
        if changes := _differences(self._read_record().get("data", data), data):
            raise SsdError(f"{self.path} was begun on other data: {'; '.join(changes)}")
        self._update_record(data=data)
        stages = dict.fromkeys([*read_settings(self._config)["stages"], *settings["stages"]])
        if self.differences(settings := {**settings, "stages": list(stages)}):
            self._write_config(settings)

    def finished(self) -> list[str]:
        return self._read_record().get("finished_stages", [])

    def remaining(self, stages: tuple[str, ...]) -> list[str]:
        """What follows training is redone after it, and the report after any stage, since they show its results."""
        todo = [stage for stage in stages if stage not in self.finished()]
        return [stage for stage in stages if stage in todo or "train" in todo or (todo and stage == "report")]

    def empty_folder_for(self, stage: str) -> Path:
        """What an earlier attempt at the stage left is removed. Anyone else's files are not."""
        folder, made = self.path / stage, self._read_record().get("folders", [])
        if stage in made:
            shutil.rmtree(folder, ignore_errors=True)
        new_output_dir(folder, stage)
        self._update_record(folders=sorted({*made, stage}))
        return folder

    def finish(self, stage: str) -> None:
        still_true = [] if stage == "train" else self.finished()
        self._update_record(finished_stages=list(dict.fromkeys([*still_true, stage])))

    def _write_config(self, settings: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True, default_flow_style=None)
        write_bytes(self._config, text.encode())

    def _read_record(self) -> Mapping[str, Any]:
        return read_result(self._record) if self._record.exists() else {}

    def _update_record(self, **changes: Any) -> None:
        if (record := {**self._read_record(), **changes}) != self._read_record():
            write_result(self._record, record)

    def _in_use(self) -> bool:
        try:
            with FileLock(self.path / _LOCK, timeout=0):
                return False
        except Timeout:
            return True


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> list[str]:
    # Through JSON, so that both sides have lists where a config has tuples.
    old, new = (flatten(json.loads(json.dumps(side, default=str))) for side in (old, new))
    prefixes = tuple(f"{key}." for key in ignored)
    keys = [key for key in old | new if old.get(key) != new.get(key) and not f"{key}.".startswith(prefixes)]
    return [f"{key} was {old.get(key)}, now {new.get(key)}" for key in keys]
