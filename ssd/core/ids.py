"""Finding a data set's own image and category ids, which files write in several ways."""

from collections.abc import Sequence

Id = int | str


class IdIndex(dict[Id | None, int]):
    """From an id to its position in a list, or to -1. Failing an exact match, 7, "7" and "007" are one id."""

    def __init__(self, ids: Sequence[Id]) -> None:
        super().__init__({own: position for position, own in enumerate(ids)})
        self._ids = ids
        self._loosely: dict[str, int] = {}

    def __missing__(self, key: Id | None) -> int:
        if not self._loosely:
            for position, own in enumerate(self._ids):
                self._loosely[_loose(own)] = -1 if _loose(own) in self._loosely else position
            self._loosely |= {str(own): position for position, own in enumerate(self._ids)}
        self[key] = self._loosely.get(str(key), self._loosely.get(_loose(key), -1))
        return self[key]

    def first_unknown(self) -> Id | None:
        return next(key for key, position in self.items() if position < 0)


def _loose(key: Id | None) -> str:
    text = str(key)
    return text.lstrip("0") or "0" if text.isdecimal() else text
