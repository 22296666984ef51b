"""Training runs side by side: the settings in which they differ, with their accuracy and time."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ssd.config.files import flatten, read_settings
from ssd.report.run import read_run

_NOT_SHOWN = ("stages", "model.given", "benchmark.", "export.")
_MOST_SETTINGS, _LONGEST_VALUE = 6, 40


def find_runs(paths: Iterable[Path]) -> list[Path]:
    """The folders of training runs, in or below these."""
    histories = (history for path in paths if path.is_dir() for history in sorted(path.rglob("history.jsonl")))
    return list(dict.fromkeys(each.parent for each in histories if each.with_name("config.yaml").exists()))


def run_records(folders: Sequence[Path]) -> list[dict[str, Any]]:
    settings = [flatten(read_settings(folder / "config.yaml")) for folder in folders]
    keys = dict.fromkeys(key for each in settings for key in each if not key.startswith(_NOT_SHOWN))
    differing = [key for key in keys if len({repr(each.get(key)) for each in settings}) > 1]
    shown = sorted(differing, key=lambda key: key not in ("name", "data.root"))[:_MOST_SETTINGS]
    records = []
    for folder, own in zip(folders, settings, strict=True):
        run = read_run(folder)
        best = max(run.history, key=lambda line: line.AP, default=None)
        scores = run.metrics.coco if run.metrics else {"AP": best and best.AP, "AP50": best and best.AP50}
        last = run.history[-1] if run.history else None
        records.append(
            {
                "run": str(folder),
                **{key: str(own.get(key))[-_LONGEST_VALUE:] for key in shown},
                "AP": scores["AP"],
                "AP50": scores["AP50"],
                "epochs": last and round(last.epoch),
                "minutes": last and last.seconds / 60,
                "training images/s": last and last.images_per_s,
            }
        )
    return records


def run_caveats(folders: Sequence[Path]) -> list[str]:
    checks = {folder: read_run(folder).data for folder in folders}
    by_split = {check.splits["val"].fingerprint: folder for folder, check in checks.items() if check}
    if len(by_split) < 2:
        return []
    first, second, *_ = by_split.values()
    return [f"Not comparable: {first} and {second} were scored on different images."]
