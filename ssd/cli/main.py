"""The `ssd` command, and what every script shares: help, config, sweeps and one-line errors."""

import inspect
import logging
import os
import sys
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import get_type_hints

import yaml

from ssd.config.commands import COMMANDS, CONFIG_DIR, group_options
from ssd.config.compose import compose, lookup, read_settings, schema_of, sweep
from ssd.errors import SsdError, is_out_of_memory
from ssd.system import distributed

_FLAGS = """\
Flags:
  --config FILE   read settings from a YAML file; key=value arguments win over it
  --multirun      run once for each combination of key=a,b values"""


def main(argv: Sequence[str] | None = None) -> int:
    first, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    command = first.replace("-", "_")
    if command in COMMANDS:
        return run_command(command, words)
    if first in ("--help", "-h"):
        print(_overview())
        return 0
    print(f"error: unknown command {first!r}; `ssd --help` lists them", file=sys.stderr)
    return 2


def run_command(command: str, argv: Sequence[str] | None = None) -> int:
    """Run a command with these arguments, or else the process's, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if {"--help", "-h"} & set(words):
        print(_help(command))
        return 0
    _show_only_our_messages()
    # Read when torch is imported. Its idle threads otherwise spin so long that one busy core stalls a step for seconds.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        # A run that fails does not cost the rest of a sweep.
        return max([_run(command, config) for config in configs_for(command, words)])
    except SsdError as error:
        return _fail(error)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _run(command: str, config: object) -> int:
    try:
        lookup(command).work().run(config)
    except (SsdError, OSError) as error:
        return _fail(error)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return _fail("out of memory: try a smaller batch_size" if hasattr(config, "batch_size") else "out of memory")
    return 0


def _fail(error: Exception | str) -> int:
    print(f"error: {error}", file=sys.stderr)
    return 1


def configs_for(command: str, words: list[str]) -> list[object]:
    """Every run's config, so that a mistake in the last is found before the first starts."""
    values = {}
    if "--config" in words:
        at = words.index("--config")
        if at + 1 == len(words):
            raise SsdError("--config needs a file")
        values = read_settings(Path(words[at + 1]))
        del words[at : at + 2]
    overrides = [word for word in words if word not in ("--multirun", "-m")]
    sweeps = len(overrides) < len(words)
    if key := getattr(schema_of(command), "positional", None):
        bare = [word for word in overrides if "=" not in word or Path(word).exists()]
        overrides = [word for word in overrides if word not in bare]
        if bare:
            values[key] = bare if len(bare) > 1 or get_type_hints(schema_of(command))[key] == list[Path] else bare[0]
    if not sweeps:
        return [compose(command, overrides, values)]
    runs = sweep(command, overrides)
    if folder := getattr(compose(command, runs[0], values), "output_dir", None):
        runs = [[*run, f"output_dir={folder / str(number)}"] for number, run in enumerate(runs)]
    return [compose(command, run, values) for run in runs]


def _show_only_our_messages() -> None:
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    logger = logging.getLogger("ssd")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.INFO if distributed.rank() == 0 else logging.WARNING)
    logger.propagate = False


def _overview() -> str:
    rows = (f"  {name.replace('_', '-'):<19}{schema_of(name).__doc__.splitlines()[0]}" for name in COMMANDS)
    return "\n".join(["usage: ssd COMMAND [key=value ...]", "", *rows, "", "`ssd COMMAND --help` gives its settings."])


def _help(command: str) -> str:
    root = (lookup(command).config_dir / f"{lookup(command).name}.yaml").read_text(encoding="utf-8")
    sections = [inspect.cleandoc(schema_of(command).__doc__), _FLAGS, "Settings, with their defaults:"]
    for entry in yaml.safe_load(root).get("defaults", []):
        if isinstance(entry, dict):
            sections += [_group_help(*choice) for choice in entry.items()]
    own = [block for block in root.rstrip().split("\n\n") if not block.startswith("defaults:")]
    return "\n\n".join(sections + own)


def _group_help(entry: str, choice: str | None) -> str:
    group, at_top_level, _ = entry.partition("@_global_")
    text = (CONFIG_DIR / group / f"{choice}.yaml").read_text(encoding="utf-8").rstrip() if choice else ""
    if at_top_level:
        return text
    options = group_options(group)
    choices = f"  # {group}={'|'.join(options)}" if len(options) > 1 else ""
    return f"{group}:{choices}\n{textwrap.indent(text, '  ')}".rstrip()
