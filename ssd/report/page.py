"""`report.html`: one file with no script and nothing to fetch."""

import os
import statistics
from functools import partial
from pathlib import Path

import jinja2

from ssd.benchmark import provenance
from ssd.benchmark.tables import layer_records
from ssd.core.structures import Split
from ssd.evaluation.coco import COCO_LIMIT
from ssd.evaluation.measure import fraction
from ssd.report import charts, verdict
from ssd.report.pictures import picture
from ssd.report.run import Run, read_run
from ssd.system.files import write_bytes


def write_report(run_dir: Path, split: Split | None) -> Path:
    """Build the page from whichever result files exist. `split`, the one that was scored, gives the pictures."""
    run = read_run(run_dir)
    return write_page(
        run_dir / "report.html",
        "report.html",
        **vars(run),
        analysis=run.metrics and run.metrics.analysis,
        fastest=run.benchmark and verdict.fastest_accurate(run.benchmark.rows, _comparable_ap(run)),
        layer_records=layer_records,
        picture=partial(picture, split),
        machine=run.benchmark.machine if run.benchmark else provenance.machine(),
        versions=run.benchmark.versions if run.benchmark else provenance.versions(),
    )


def write_page(path: Path, template: str, /, **values: object) -> Path:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ssd.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "fraction": fraction,
        "percent": _percent,
        "number": _number,
        "duration": _duration,
        "basename": os.path.basename,
        "median": statistics.median,
    }
    templates.globals |= {"charts": charts, "verdict": verdict}
    write_bytes(path, templates.get_template(template).render(values).encode(errors="replace"))
    return path


def _comparable_ap(run: Run) -> float | None:
    """The checkpoint's AP, if it was scored as the benchmark scores: on as many images, at COCO's limit."""
    if run.metrics and run.benchmark and run.metrics.images == run.benchmark.data.images:
        return run.metrics.coco["AP"] if run.metrics.max_detections == COCO_LIMIT else None
    return None


def _percent(value: float | None) -> str:
    """With a decimal near the ends, so that nearly all is not shown as all."""
    if value is None:
        return "n/a"
    return f"{value:.1%}" if 0 < value < 0.01 or 0.99 < value < 1 else f"{value:.0%}"


def _number(value: float | None, decimals: int = 0) -> str:
    return "n/a" if value is None else f"{value:,.{decimals}f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
