"""`--help`, straight from the schemas' docstrings and the YAML files, so that it needs no Hydra."""

import inspect
import textwrap

import yaml

from ssd.config.commands import COMMANDS, CONFIG_DIR, Command, group_options

_FLAGS = """\
Flags:
  --config FILE          read settings from a YAML file; key=value arguments win over it
  --multirun, -m         run once for each combination of key=a,b values
  --cfg job [--resolve]  print the settings, and run nothing
  --config-dir DIR       also look there for experiments and other configs; --hydra-help has the rest"""


def overview() -> str:
    rows = (f"  {name.replace('_', '-'):<19}{each.schema.__doc__.splitlines()[0]}" for name, each in COMMANDS.items())
    return "\n".join(["usage: ssd COMMAND [key=value ...]", "", *rows, "", "`ssd COMMAND --help` gives its settings."])


def command_help(command: Command) -> str:
    root = (command.config_dir / f"{command.name}.yaml").read_text(encoding="utf-8")
    sections = [inspect.cleandoc(command.schema.__doc__), _FLAGS, "Settings, with their defaults:"]
    for entry in yaml.safe_load(root).get("defaults", []):
        if isinstance(entry, dict):
            sections += [_group_help(*choice) for choice in entry.items()]
    own = [block for block in root.rstrip().split("\n\n") if not block.startswith("defaults:")]
    return "\n\n".join(sections + own)


def _group_help(group: str, choice: str | None) -> str:
    text = (CONFIG_DIR / group / f"{choice}.yaml").read_text(encoding="utf-8").rstrip() if choice else ""
    options = group_options(group)
    choices = f"  # {group}={'|'.join(options)}" if len(options) > 1 else ""
    if group == "adapter":
        text = "# for another tool's ONNX or OpenVINO file; or a YAML file of your own. Unset, the one that fits"
    return f"{group}:{choices}\n{textwrap.indent(text, '  ')}".rstrip()
