"""MLCommons' rules and scripts, from the user's checkout of mlcommons/inference."""

import runpy
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ssd.config.benchmark import Seeds
from ssd.config.submit import Test
from ssd.errors import SsdError

_CONSTANTS = "tools/submission/submission_checker/constants.py"
CHECKER = "tools/submission/submission_checker/main.py"
TRUNCATOR = "tools/submission/truncate_accuracy_log.py"
SCORER = "vision/classification_and_detection/tools/accuracy-coco.py"


@dataclass(frozen=True)
class Rules:
    """What one round asks of one benchmark."""

    seeds: Seeds
    images: int  # in the official data set
    held_images: int  # the fewest that a performance run may draw from
    min_ap: float  # for the closed division
    scenarios: tuple[str, ...]  # that the closed division requires of an edge system
    tests: tuple[str, ...]  # likewise
    system_fields: tuple[str, ...]


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def at(cls, root: Path) -> "Checkout":
        root = root.resolve()
        for script in (_CONSTANTS, CHECKER, TRUNCATOR, SCORER, "compliance/TEST01/run_verification.py"):
            if not (root / script).is_file():
                raise SsdError(f"{root} is not a recent checkout of mlcommons/inference: it has no {script}")
        for path in (str(root), sys.executable):
            if shlex.quote(path) != path and sys.platform != "win32":
                raise SsdError(
                    f"MLCommons' scripts hand {path} to a shell unquoted: move it to a path of plain letters"
                )
        return cls(root)

    def rules(self, version: str, task: str) -> Rules:
        constants = runpy.run_path(str(self.root / _CONSTANTS))
        rounds = constants["MODEL_CONFIG"]
        if version not in rounds:
            raise SsdError(f"{self.root} knows the rounds {', '.join(sorted(rounds))}, and not round={version}")
        own = rounds[version]
        tasks = [name for name in own["models"] if name.startswith(("yolo", "retinanet"))]
        if task not in tasks:
            raise SsdError(f"task={task} is no detection benchmark of {version}: choose from {', '.join(tasks)}")
        return Rules(
            seeds=Seeds(**{name.removesuffix("_rng_seed"): seed for name, seed in own["seeds"].items()}),
            images=own["dataset-size"][task],
            held_images=own["performance-sample-count"][task],
            min_ap=own["accuracy-target"][task][1] / 100,
            scenarios=tuple(own["required-scenarios-edge"][task]),
            tests=tuple(test for test in ("TEST01", "TEST04") if task in own.get(f"models_{test}", ())),
            system_fields=tuple(constants["SYSTEM_DESC_REQUIRED_FIELDS"]),
        )

    def audit_config(self, test: Test, task: str) -> Path:
        """TEST01 has one for each model, and TEST04 one for all."""
        folder = self.root / "compliance" / test
        own = folder / task.partition("-")[0] / "audit.config"
        return own if own.is_file() else folder / "audit.config"

    def run(self, script: str, *arguments: str, cwd: Path) -> tuple[bool, str]:
        """(whether it succeeded, all that it printed)."""
        command = [sys.executable, str(self.root / script), *arguments]
        done = subprocess.run(
            command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
        )
        return done.returncode == 0, done.stdout
