"""Progress bars that stay out of logs and pipes."""

import os
from collections.abc import Iterable

from tqdm.auto import tqdm


def progress[Item](
    items: Iterable[Item] | None, label: str, total: int | None = None, unit: str = "image"
) -> "tqdm[Item]":
    """A bar that shows on a terminal only, and under torchrun on the first rank only."""
    disable = None if os.environ.get("RANK", "0") == "0" else True
    return tqdm(items, desc=label, total=total, unit=unit, disable=disable, leave=False)  # type: ignore[return-value]
