"""What this process may use, found without torch."""

import os


def usable_core_ids() -> set[int]:
    """Windows and macOS have no `sched_getaffinity`."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(usable_core_ids())
