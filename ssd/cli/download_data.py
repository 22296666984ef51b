"""`scripts/download_data.py`."""

import logging
from pathlib import Path

from ssd.config.download_data import DownloadDataConfig
from ssd.data.download import archives_of, download

log = logging.getLogger(__name__)


def run(config: DownloadDataConfig) -> Path:
    """Returns the folder to give as `data.root`."""
    folder = config.output_dir or Path("data", config.name)
    download(archives_of(config.name), folder, config.mirror)
    log.info("Ready: data.root=%s", folder)
    return folder
