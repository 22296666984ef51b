from pathlib import Path
from typing import ClassVar

from ssd.core.spec import Fraction, Record


class CompareConfig(Record, frozen=True):
    """Set training runs and benchmark results side by side, or check benchmarks against a baseline.

    python scripts/compare.py outputs/sweep
    python scripts/compare.py before/benchmark.json after/benchmark.json
    python scripts/compare.py after baseline=before      # exits non-zero on a regression
    """

    positional: ClassVar[str] = "results"
    results: list[Path]
    baseline: Path | None
    tolerance: Fraction
    max_ap_drop: Fraction
    output_dir: Path | None

    def __post_init__(self) -> None:
        if not self.results:
            raise ValueError("give runs or benchmark.json files, or folders that hold them")
