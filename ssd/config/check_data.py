from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.spec import Count, Record


class CheckDataConfig(Record, frozen=True):
    """Count what a data set holds, list its bad records, and draw what training would see.

    python scripts/check_data.py data.root=DIR
    python scripts/check_data.py data.root=DIR 'recipe=["+experiment=mlperf_ssd300"]'
    python scripts/check_data.py data.root=DIR 'recipe=["model.input_size=[384,640]"]'
    """

    data: DataSettings
    recipe: tuple[str, ...]
    samples: Count
    output_dir: Path | None
