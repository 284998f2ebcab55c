"""A table is read a few megabytes at a time. This is what its readers get and give."""

import mmap
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TextIO

from daliload.base.errors import DamageError, DataError
from daliload.sources.content.values import open_text
from daliload.sources.inventory import LeftOut
from daliload.sources.kinds import KEY_COLUMN
from daliload.sources.request import Request

PIECE_BYTES = 1 << 22
PIECE_ROWS = 1 << 14
HOLE = "\0" * 64  # Zeros in a text, as a lost block or an unfinished download leaves them, stand for any rows.


class Json(bytes):
    """A cell that a reader has already encoded."""


@dataclass
class Reading:
    request: Request
    label: str  # for messages
    cut: bool = False  # whether the file ends in the middle of a row
    damage: list[str] = field(default_factory=list)
    left_out: LeftOut = field(default_factory=LeftOut)

    def wanted(self, columns: list[str]) -> list[str]:
        """The columns to read."""
        names = self.request.names
        if names.whole is not None or self.request.copies:
            return columns
        chosen = {column for number in range(len(names.fields)) for column in names.alternatives(columns, number)}
        return [column for column in columns if column in (KEY_COLUMN, names.split_column(columns), *chosen)]

    def report_hole(self) -> None:
        self.damage[:] = [f"{self.label} is incomplete: it has zeros where rows should be"]

    @contextmanager
    def text(self, path: str) -> Iterator[TextIO]:
        """The file's text; of a file that is `cut`, its whole lines."""
        with ExitStack() as stack:
            file: BinaryIO = stack.enter_context(open(path, "rb"))
            if file.read(len(HOLE)) == HOLE.encode():
                raise DamageError(f"{self.label} has zeros where its first rows should be")
            if self.cut and file.tell():
                file = _whole_lines(file, stack.enter_context(tempfile.TemporaryFile(dir=self.request.storage.cache)))
            file.seek(0)
            try:
                yield open_text(file)
            except UnicodeDecodeError as error:
                near = error.object[max(error.start - 20, 0) : error.end + 20]
                raise DataError(
                    f"{self.label} is not UTF-8, near {near!r}. Save it so ('CSV UTF-8' in Excel)."
                ) from None


def _whole_lines(file: BinaryIO, copy: Any) -> Any:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        copy.write(content)
        end = content.rfind(b"\n") + 1
        if end and content[end : end + 1] == b"\0":  # the second byte of that newline, in UTF-16
            end += 1
        copy.truncate(end)
    return copy


@dataclass
class Piece:
    count: int
    names: list[str]  # of all columns
    columns: dict[str, Any]  # the wanted ones, each a list or an array of Arrow's. None is a missing value.
    faults: dict[int, str] = field(default_factory=dict)  # rows that cannot be read, with the cause
    classes: dict[str, list[str]] = field(default_factory=dict)  # the names of a column's numbers
    padded: bool = False  # whether nested objects have a null for each key that they lack
    keys: Sequence[str] = ()  # the rows' own, unless the recipe names a column for those
    # For a shard that holds the files which its cells name: each one's offset and descriptor, by what the cell has.
    places: Mapping[str | bytes, tuple[int, int]] | None = None

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]], reading: Reading, faults: dict[int, str]) -> "Piece":
        names = list(dict.fromkeys(name for row in rows for name in row))
        return cls(len(rows), names, {name: [row.get(name) for row in rows] for name in reading.wanted(names)}, faults)

    def rows(self) -> list[dict[str, Any]]:
        columns = {name: as_list(column) for name, column in self.columns.items()}
        return [{name: column[row] for name, column in columns.items()} for row in range(self.count)]


def as_list(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def tallied(column: Any) -> list[tuple[Any, int]]:
    """Its values, each with its count. Some may stand twice."""
    if isinstance(column, list):
        return [(value, 1) for value in column]
    return [(entry["values"], entry["counts"]) for entry in column.value_counts().to_pylist()]
