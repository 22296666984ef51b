"""The `ssd` command, and what every script shares: help, Hydra and one-line errors."""

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from ssd.cli.help import command_help, overview
from ssd.cli.terminal import discard_output, show, show_error, show_only_our_messages
from ssd.config.commands import COMMANDS, Command
from ssd.errors import SsdError, is_out_of_memory, missing_library


def main(argv: Sequence[str] | None = None) -> int:
    first, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    name = first.replace("-", "_")
    if name in COMMANDS:
        return run_command(name, words)
    if first in ("--help", "-h"):
        show(overview())
        return 0
    show_error(f"unknown command {first!r}; `ssd --help` lists them")
    return 2


def run_command(command: str | Command, argv: Sequence[str] | None = None) -> int:
    """Run a command with these arguments, or else the process's, and return its exit status."""
    command = COMMANDS[command] if isinstance(command, str) else command
    words = list(sys.argv[1:] if argv is None else argv)
    if {"--help", "-h"} & set(words):
        show(command_help(command))
        return 0

    from ssd.cli.sweep import report_sweep
    from ssd.config import launch

    show_only_our_messages()
    # Read when torch is imported. Its idle threads otherwise spin so long that one busy core stalls a step for seconds.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        prepared = launch.prepare(command, words)
        if prepared.sweeps:
            show_only_our_messages(of=["hydra", "hydra_plugins"])  # its launchers and sweepers
            launch.run_sweep(prepared, execute, report_sweep)
        else:
            launch.run(prepared, execute)
        sys.stdout.flush()
    except launch.JobFailed:
        return 1
    except BrokenPipeError:  # in what Hydra prints
        discard_output()
    except (SsdError, OSError) as error:
        show_error(error)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def execute(command: Command, make_config: Callable[[], Any]) -> float | None:
    """Run one job, perhaps in a launcher's process, and return its objective."""
    from ssd.config.launch import JobFailed

    show_only_our_messages()
    config = None
    try:
        config = make_config()
        work = command.work()
        result = work.run(config)
        return work.objective(result) if hasattr(work, "objective") else None
    except Exception as error:
        if isinstance(error, SsdError | OSError):
            show_error(error)
        elif advice := missing_library(error):
            show_error(advice)
        elif is_out_of_memory(error):
            show_error("out of memory: try a smaller batch_size" if hasattr(config, "batch_size") else "out of memory")
        else:
            traceback.print_exc()
        raise JobFailed(str(error)) from error
