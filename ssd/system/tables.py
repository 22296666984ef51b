"""Lists of records as text, Markdown and CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

_FORMATS = {
    "AP": ".3f",
    "AP50": ".3f",
    "images/s": ".1f",
    "Server images/s": ".1f",
    "MB": ".1f",
    "ms": ".3f",
    "J/image": ".3g",
}


def render(records: Sequence[dict[str, Any]], style: str = "simple") -> str:
    """A table of the columns that hold anything."""
    columns = [name for name in records[0] if any(record[name] is not None for record in records)]
    text = [index for index, name in enumerate(columns) if any(isinstance(record[name], str) for record in records)]
    return tabulate(
        [[record[name] for name in columns] for record in records],
        columns,
        style,
        floatfmt=[_FORMATS.get(name, ".2f") for name in columns],
        missingval="-",
        disable_numparse=text,
    )


def markdown(tables: Sequence[Sequence[dict[str, Any]]], paragraphs: Sequence[str] = ()) -> str:
    def literal(value: Any) -> Any:
        return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(value.split())) if isinstance(value, str) else value

    escaped = ([{name: literal(value) for name, value in record.items()} for record in table] for table in tables)
    return "\n\n".join([*(render(table, "pipe") for table in escaped), *map(literal, paragraphs)]) + "\n"


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    def literal(value: Any) -> Any:  # a spreadsheet would take these for formulas
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    text = io.StringIO()
    csv.writer(text).writerows([records[0], *(map(literal, record.values()) for record in records)])
    return text.getvalue()
