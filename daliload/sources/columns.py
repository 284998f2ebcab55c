"""Values that `where` and `weights` name, beside a recipe's fields: a table's columns, or the keys of KEY.json."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.content.values import as_json, as_scalar, gunzip
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.rows import Rows
from daliload.sources.wanted import Unasked

_JSON = "where: json"
_MOST_NAMES = 60


class Column(NamedTuple):
    values: list[Any]  # None where a sample has none
    faults: dict[int, str]  # why some cannot be read


class Cells(NamedTuple):
    """The columns of some samples."""

    rows: Rows
    columns: dict[str, Column]
    stored_names: list[str]  # those of the columns that any of them has, and some others for a message


class StoredColumns:
    """Reads a data set's samples through a second index, which has these columns."""

    def __init__(self, dataset: Dataset, names: Sequence[str]) -> None:
        self._dataset = dataset
        self._names = list(dict.fromkeys(names))
        fields: dict[str, Any]
        if dataset.has_columns:
            fields = {name: Unasked((dataset.names.resolve(name), name.lower(), name)) for name in self._names}
        else:  # The recipe's fields decide which files are a sample.
            fields = {**dataset.fields, _JSON: Unasked(("metadata", "meta"), ("json", "jsn"))}
        self._reopened = dataset.reopened(dataset.request.through(fields))

    def build_index(self, shard: int) -> None:
        self._reopened.notes_of([shard])

    def read(self, shard: int, numbers: Array) -> Cells:
        rows = self._reopened.rows_of(shard, numbers)
        count = self._reopened.extent(shard)[0]
        if self._dataset.has_columns:
            return self._of_table(shard, rows)
        if count != self._dataset.extent(shard)[0]:
            raise DataError(
                f"In {self._dataset.label(shard)}, it is unclear which JSON is whose. Filter it with `keys`."
            )
        return self._of_json(rows)

    def _of_table(self, shard: int, rows: Rows) -> Cells:
        stored = self._reopened.seen[shard].stored
        chosen = self._reopened.names.columns(stored)
        present = [name for name, column in zip(self._names, chosen, strict=True) if column]
        return Cells(rows, {name: self._column(rows, name) for name in self._names}, stored[:_MOST_NAMES] + present)

    def _of_json(self, rows: Rows) -> Cells:
        documents, faults = self._column(rows, _JSON)
        for row, document in enumerate(documents):
            if not isinstance(document, dict):
                documents[row] = {}
                faults.setdefault(row, "it has no JSON object")
        columns = {name: Column([_look_up(document, name) for document in documents], faults) for name in self._names}
        present = [name for name, column in columns.items() if any(value is not None for value in column.values)]
        return Cells(rows, columns, list(documents[0])[:_MOST_NAMES] + present)

    def _column(self, rows: Rows, field: str) -> Column:
        members = rows.members(field)
        column = Column([], {row: fault.cause for row, fault in rows.faults().items()})
        for row, (content, encoding) in enumerate(zip(members.read().rows(), members.encoding.tolist(), strict=True)):
            try:
                column.values.append(self._value(content, encoding) if encoding else None)
            except ValueError as error:
                column.values.append(None)
                column.faults.setdefault(row, str(error))
        return column

    def _value(self, content: Array, encoding: int) -> Any:
        if encoding & GZIPPED:
            content = np.frombuffer(gunzip(content.tobytes(), self._dataset.source.max_member_bytes), np.uint8)
        if encoding & ~GZIPPED == Encoding.JSON:
            return as_json(content.tobytes())
        with suppress(ValueError):
            return as_scalar(content, encoding & ~GZIPPED)
        return content.tobytes()  # which is there, and equals nothing


def _look_up(document: Any, name: str) -> Any:
    """By its very name, else in any case, else as a path with dots."""
    if not isinstance(document, dict):
        return None
    if name in document:
        return document[name]
    if key := next((key for key in document if key.lower() == name.lower()), None):
        return document[key]
    first, dot, rest = name.partition(".")
    return _look_up(_look_up(document, first), rest) if dot else None
