"""A table is read a few megabytes at a time. This is what its readers get and give."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TextIO

from daliload.base.errors import DataError
from daliload.sources.inventory import LeftOut
from daliload.sources.request import Request
from daliload.sources.wanted import KEY

PIECE_BYTES = 1 << 22
PIECE_ROWS = 1 << 14
HOLE = "\0" * 64  # Zeros in a text, as a lost block or an unfinished download leaves them, stand for any rows.


@dataclass
class Reading:
    request: Request
    label: str  # for messages
    cut: bool = False  # whether the file ends in the middle of a row
    damage: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)

    def wanted(self, names: list[str]) -> list[str]:
        """The columns to read."""
        own = self.request.names
        if own.whole is not None:
            return names
        chosen = {name for number in range(len(own.fields)) for name in own.alternatives(names, number)}
        return [name for name in names if name in (KEY, own.split_column(names)) or name in chosen]

    def report_hole(self) -> None:
        self.damage[:] = [f"{self.label} is incomplete: it has zeros where rows should be"]

    @contextmanager
    def text(self, path: str) -> Iterator[TextIO]:
        with open(path, "rb") as file:
            encoding = json.detect_encoding(file.read(4)).replace("32-be", "8")  # which is what zeros look like
        with open(path, encoding=encoding, errors="ignore" if self.cut else "strict") as text:
            try:
                yield text
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 20, 0) : error.end + 20]
                raise DataError(
                    f"{self.label} is not UTF-8, near {near!r}. Save it so ('CSV UTF-8' in Excel)."
                ) from None


@dataclass
class Piece:
    count: int
    names: list[str]  # of all columns
    columns: dict[str, Any]  # the wanted ones, each a list or an array of Arrow's. None is a missing value.
    faults: dict[int, str] = field(default_factory=dict)  # rows that cannot be read, with the cause
    classes: dict[str, list[str]] = field(default_factory=dict)  # the names of a column's numbers
    padded: bool = False  # whether nested objects have a null for each key that they lack


def as_list(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def tallied(column: Any) -> list[tuple[Any, int]]:
    """Its values, each with its count. Some may stand twice."""
    if isinstance(column, list):
        return [(value, 1) for value in column]
    return [(own["values"], own["counts"]) for own in column.value_counts().to_pylist()]
