"""The table that ends a sweep."""

import itertools
import logging
from pathlib import Path

from ssd.config.launch import Job
from ssd.system.files import write_bytes
from ssd.system.tables import render, to_csv

log = logging.getLogger(__name__)


def report_sweep(folder: Path, jobs: list[Job]) -> None:
    keys = dict.fromkeys(key for job in jobs for key in job.overrides)
    swept = [key for key in keys if len({job.overrides.get(key) for job in jobs}) > 1]
    records = [
        {
            "job": job.number,
            **{key: job.overrides.get(key, "").strip("'") for key in swept},
            "AP": job.objective,
            "seconds": round(job.seconds),
            "result": "FAILED" if job.failed else job.folder,
        }
        for job in jobs
    ]
    names = (f"sweep-{number}.csv" if number > 1 else "sweep.csv" for number in itertools.count(1))
    file = next(folder / name for name in names if not (folder / name).exists())  # an earlier sweep's table stays
    write_bytes(file, to_csv(records).encode(errors="backslashreplace"))
    log.info("\n%s\n\nSweep: %s", render(records), folder)
