"""The user's own code in a config. A stored config keeps only its name, so reading one imports nothing."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ssd.errors import SsdError

STORED_KEY = "own_code"


class Code:
    """A transform, loss, backbone, reader or callback: given as an object, named by `_target_`, or only remembered."""

    def __init__(self, name: str, arguments: Mapping[str, Any], load: Callable[[bool], Any] | None = None) -> None:
        """`load(called)` gives the object, or with `called` false, a callable that is yet to get its arguments."""
        self.name, self.arguments, self._load = name, dict(arguments), load

    @classmethod
    def of(cls, given: Any) -> "Code":
        named = given.func if isinstance(given, partial) else given
        if not hasattr(named, "__qualname__"):
            named = type(named)
        return cls(f"{named.__module__}.{named.__qualname__}", {}, partial(_as_given, given))

    def instance(self) -> Any:
        return self._loaded(called=True)

    def factory(self) -> Any:
        return self._loaded(called=False)

    def as_plain(self) -> dict[str, Any]:
        return {STORED_KEY: self.name, **self.arguments}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.as_plain() == other.as_plain()

    def _loaded(self, called: bool) -> Any:
        if self._load is None:
            raise SsdError(f"this run used your own {self.name}, and stored settings import nothing: give it again")
        return self._load(called)


def search_current_folder() -> None:
    """Let a `_target_` name a module in the current folder, as `python -m` would."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _as_given(given: Any, called: bool) -> Any:
    return given() if called and isinstance(given, type) else given
