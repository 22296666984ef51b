"""Train on annotations in a format of your own: here, `labels.jsonl` with a line for each image.

python examples/own_reader.py DATA [key=value ...]
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ssd import api


def read_lines(root: Path) -> Iterator[dict[str, Any]]:
    """A reader gives each image's path, its boxes as corners in pixels, their class names, and perhaps a `split`."""
    for line in (root / "labels.jsonl").read_text(encoding="utf-8").splitlines():
        record = json.loads(line)
        yield {
            "image": record["photo"],
            "boxes": [thing["corners"] for thing in record["things"]],
            "names": [thing["kind"] for thing in record["things"]],
        }


if __name__ == "__main__":
    print(api.train(*sys.argv[1:], reader=read_lines))
