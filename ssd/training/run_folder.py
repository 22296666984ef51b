"""A run's folder: one owner at a time, a record of finished stages, and no way to mix two runs."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ssd.config.files import flatten, read_settings
from ssd.config.train import SPEED_SETTINGS
from ssd.errors import SsdError
from ssd.system.files import is_unused, new_output_dir, read_result, write_bytes, write_result

# These decide where, how fast and how far a run goes, not what it learns. Data is compared by its content.
_MAY_CHANGE_ON_RESUME = (
    *("stages", "device", "precision", "data.root", "model.backbone_file", "model.given"),
    *("evaluation", "export", "benchmark"),
    *SPEED_SETTINGS,
)
_LOCK = ".lock"
_SETTINGS_OF = {"evaluate": "evaluation", "export": "export", "benchmark": "benchmark"}
_FILES_OF = {"evaluate": ("metrics.json", "detections.json"), "report": ("report.html",)}
# The stages that show or use each stage's results.
_DEPENDENTS = {
    "train": ("evaluate", "export", "benchmark", "report"),
    "evaluate": ("report",),
    "export": ("benchmark", "report"),
    "benchmark": ("report",),
    "report": (),
}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.best = self.checkpoints / "best.pt"
        self.history = path / "history.jsonl"
        self.tiles = path / ".tiles"  # cut from large photos, and kept only until training ends
        self.split_file = path / "split.json"
        self._config, self._record = path / "config.yaml", path / "run.json"

    @classmethod
    def choose(cls, requested: Path | None, settings: Mapping[str, Any]) -> "RunFolder":
        """The folder that was asked for, or else a new one.

        torchrun and Slurm restart a job by repeating its command. Under them, the newest unfinished run with these
        settings is resumed.
        """
        if requested:
            return cls(requested)
        if "TORCHELASTIC_RUN_ID" in os.environ or int(os.environ.get("SLURM_RESTART_COUNT", 0)):
            for config in sorted(Path("outputs").glob("train-*/config.yaml"), reverse=True):
                run = cls(config.parent)
                unfinished = set(settings["stages"]) - set(run.finished())
                if unfinished and not run.differences(settings) and not run._in_use():
                    return run
        return cls(new_output_dir(None, "train"))

    @contextmanager
    def claim(self, settings: Mapping[str, Any], resuming: bool) -> Iterator[None]:
        """Own the folder for the block. A used one accepts only `resume` or the very same settings."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._record.exists() and not is_unused(self.path):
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
            is_new = not self._config.exists()
            if is_new:
                write_result(self._record, {})
                self._write_config(settings)
            try:
                yield
            except SsdError:
                # A run that was refused before it began leaves the folder to the corrected command.
                if is_new and not (self.history.exists() or self.finished()):
                    self._config.unlink()
                    self.split_file.unlink(missing_ok=True)
                raise
        finally:
            lock.release()

    def differences(self, settings: Mapping[str, Any], ignored: tuple[str, ...] = ()) -> list[str]:
        return _differences(read_settings(self._config), settings, ignored) if self._config.exists() else []

    def latest_checkpoint(self) -> Path | None:
        return next((path for name in ("last.pt", "previous.pt") if (path := self.checkpoints / name).exists()), None)

    def has_other_data(self, data: Mapping[str, Any]) -> list[str]:
        """How `data` differs from what the run began with."""
        return _differences(self._read_record().get("data", data), data)

    def plan(self, data: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
        """The stages to do now: those asked for and unfinished, and finished ones that they or the settings outdate.

        Their old results go first, and then the settings are stored, so the files agree wherever the run is killed.
        """
        if changes := self.has_other_data(data):
            raise SsdError(f"{self.path} was begun on other data: {'; '.join(changes)}")
        self._update_record(data=data)
        stored = read_settings(self._config)
        finished = self.finished()
        changed = [stage for stage, key in _SETTINGS_OF.items() if _differences(stored[key], settings[key])]
        unfinished = [stage for stage in settings["stages"] if stage not in finished]
        stages = self.reopen([*unfinished, *(stage for stage in changed if stage in finished)])
        merged = {**settings, "stages": list(dict.fromkeys([*stored["stages"], *settings["stages"]]))}
        if self.differences(merged):
            self._write_config(merged)
        return stages

    def finished(self) -> list[str]:
        return self._read_record().get("finished_stages", [])

    def reopen(self, stages: Sequence[str]) -> list[str]:
        """Mark these stages, and the finished ones that depend on them, as not done, and remove their results."""
        finished = self.finished()
        outdated = {dependent for stage in stages for dependent in _DEPENDENTS[stage]}
        reopened = [stage for stage in _DEPENDENTS if stage in stages or (stage in outdated and stage in finished)]
        if reopened:
            self._update_record(finished_stages=[stage for stage in finished if stage not in reopened])
        for stage in {*reopened, *outdated}:
            for file in (self.path / name for name in _FILES_OF.get(stage, ())):
                if file.is_file():
                    file.unlink()
            if stage in self._read_record().get("folders", []):  # a folder that someone else made is theirs
                shutil.rmtree(self.path / stage, ignore_errors=True)
        return reopened

    def empty_folder_for(self, stage: str) -> Path:
        folder, made = self.path / stage, self._read_record().get("folders", [])
        new_output_dir(folder, stage)
        self._update_record(folders=sorted({*made, stage}))
        return folder

    def finish(self, stage: str) -> None:
        self._update_record(finished_stages=list(dict.fromkeys([*self.finished(), stage])))

    def _write_config(self, settings: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True, default_flow_style=None)
        write_bytes(self._config, text.encode())

    def _read_record(self) -> Mapping[str, Any]:
        return read_result(self._record) if self._record.exists() else {}

    def _update_record(self, **changes: Any) -> None:
        record = {**self._read_record(), **changes}
        if record != self._read_record():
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
