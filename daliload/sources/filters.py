"""`where` and `keys`: the selection of the samples that meet them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError, printable, suggestion
from daliload.base.identity import digest
from daliload.sources.conditions import Condition, Where, matches
from daliload.sources.content.members import GZIPPED, Encoding
from daliload.sources.content.values import as_json, as_scalar, gunzip
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.rows import Rows
from daliload.sources.key_lists import KeyList
from daliload.sources.kinds import VALUE, Kind
from daliload.sources.locating import splits
from daliload.sources.opening import split_groups
from daliload.sources.selection import CUT, Selection, Table
from daliload.sources.wanted import SPLIT

_log = logging.getLogger("daliload")
_ROWS = 8192
UNJUDGED = "unjudged"  # among a selection's counts
_JSON, _LISTED, _HAS = "where: json", "listed", "has "
_AS_FILES = "listed as files"
_MOST_NAMES = 60
_JSON_ENDINGS = ("json", "jsn")
_NO_COLUMNS = (
    "It reads a table's columns, or the keys of KEY.json. If those files have a per-modality folder that the recipe "
    "does not read, name it too, as in data/[rgb,metadata]."
)


@dataclass(frozen=True)
class _Column:
    """A `Wanted` that only a filter reads."""

    names: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    required: bool = False
    parts: bool = False
    kind: ClassVar[Kind] = VALUE

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.names + self.extensions


def filter_of(dataset: Dataset) -> Selection | None:
    """None if the source has no filter. Refuses one that names no column, or keeps nothing."""
    source = dataset.source
    where = _with_split(dataset)
    keys = None if source.keys is None else KeyList("keys", source.keys)
    if not where and keys is None:
        return None
    reading = list(dataset.fields.values()), source.modality_name_map, source.companions
    # Saved selections are named by this.
    settings = digest(where, None if keys is None else keys.digest, reading, digest([]) if where else "")
    selection = Selection(dataset, settings, _Filter(dataset, where, keys), "Filtering")
    stored = {name.removeprefix(_HAS) for own in selection.summaries for name in own.counts if name.startswith(_HAS)}
    for column in {condition.column for group in where for condition in group} - stored:
        raise DataError(
            f"where names {column!r}, which no sample of {dataset.label(0)} has. "
            + (suggestion(column, sorted(stored)) if stored else _NO_COLUMNS)
        )
    if not selection.samples:
        raise DataError(
            f"The filter keeps none of the {dataset.counts.sum():,} samples of {dataset.label(0)} and the other "
            f"shards. {selection.total(UNJUDGED)[1]} Check `where` and `keys`; a key there is "
            f"{selection.total(_LISTED)[1]!r}."
        )
    if keys is not None and selection.total(_AS_FILES)[0] < len(keys.file_names):
        raise DataError(
            f"`keys` has names of files, such as {min(keys.file_names)!r}. A key has no extension: one of "
            f"{dataset.layout.source} is {selection.total(_LISTED)[1]!r}. Correct the list."
        )
    if keys is not None and (found := selection.total(_LISTED)[0]) < len(keys):
        _log.warning("Only %d of the %d given keys are in %s.", found, len(keys), printable(dataset.layout.source))
    _log.info("The filter keeps %s of %s samples.", f"{selection.samples:,}", f"{dataset.counts.sum():,}")
    return selection


def column_of(dataset: Dataset, name: str) -> Callable[[int], list[Any]]:
    """Gives a shard's values of a table's column, or of a key of KEY.json."""
    return _Filter(dataset, ((Condition(name, "!=", None),),), None).column


def _with_split(dataset: Dataset) -> Where:
    """A table may tell its splits apart by a column."""
    where = dataset.source.conditions
    groups = split_groups(dataset)
    if not groups or dataset.settled.split == splits.ALL:
        return where
    chosen = splits.choose(groups, dataset.source.split, dataset.layout.source)[1]
    return tuple((*group, Condition(SPLIT, "in", tuple(sorted(chosen)))) for group in where or [()])


class _Filter:
    def __init__(self, dataset: Dataset, where: Where, keys: KeyList | None) -> None:
        self._dataset = dataset
        self._where = where
        self._keys = keys
        self._columns = list(dict.fromkeys(condition.column for group in where for condition in group))
        self._in_json = not dataset.has_columns
        self._described = self._with_columns() if where else dataset

    def __call__(self, shard: int) -> Table:
        kept: list[Array] = [np.empty(0, np.int64)]
        counts: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for numbers, rows in self._pieces(shard):
            chosen: Any = self._meeting(rows, counts, examples) if self._where else range(len(rows))
            if _LISTED not in examples:
                examples[_LISTED] = rows.keys[0]
            if self._keys is not None:
                own = self._dataset.rows(np.full(len(numbers), shard), numbers).keys
                label = partial(self._dataset.label, shard)
                named = {row for row, key in enumerate(own) if self._keys.has(key, label)}
                counts[_LISTED] += len(named)
                if as_files := len(self._keys.file_names.intersection(own)):
                    counts[_AS_FILES] += as_files
                chosen = [row for row in chosen if row in named]
            kept.append(numbers[list(chosen)])
        if self._where and not self._in_json:
            stored = self._described.notes(shard).stored
            found = [
                own for own, name in zip(self._columns, self._described.names.columns(stored), strict=True) if name
            ]
            counts.update(_HAS + name for name in [*stored[:_MOST_NAMES], *found])
        numbers = np.concatenate(kept)
        counts[CUT] = int(self._dataset.counts[shard]) - self._dataset.extent(shard)[0]
        examples = {name: printable(example) for name, example in examples.items()}
        return Table.of(
            Ragged(numbers, np.arange(len(numbers) + 1)), int(self._dataset.counts[shard]), dict(counts), examples
        )

    def _with_columns(self) -> Dataset:
        """The same samples, through an index of the filter's own fields."""
        dataset = self._dataset
        fields: dict[str, Any] = {
            name: _Column((dataset.names.resolve(name), name.lower(), name)) for name in self._columns
        }
        if self._in_json:  # There the recipe's fields decide which files are a sample.
            fields = {**dataset.fields, _JSON: _Column(("metadata", "meta"), _JSON_ENDINGS)}
        return dataset.reopened(dataset.request.through(fields))

    def _pieces(self, shard: int) -> Iterator[tuple[Array, Rows]]:
        count = min(self._described.extent(shard)[0], int(self._dataset.counts[shard]))
        if self._in_json and self._described.extent(shard)[0] != self._dataset.extent(shard)[0]:
            raise DataError(
                f"In {self._dataset.label(shard)}, it is unclear which JSON is whose. Filter it with `keys`."
            )
        for start in range(0, count, _ROWS):
            numbers = np.arange(start, min(start + _ROWS, count))
            yield numbers, self._described.rows(np.full(len(numbers), shard), numbers)

    def column(self, shard: int) -> list[Any]:
        """The values of its one column in a shard. None where a sample has none."""
        return [value for _, rows in self._pieces(shard) for value in self._read(rows, Counter())[0][self._columns[0]]]

    def _read(self, rows: Rows, counts: Counter[str]) -> tuple[dict[str, list[Any]], dict[int, str]]:
        """Each column, and why some rows cannot be read."""
        doubts = {row: fault.cause for row, fault in rows.faults().items()}
        if self._in_json:
            documents = self._values(rows, _JSON, doubts)
            for row in (row for row, document in enumerate(documents) if not isinstance(document, dict)):
                documents[row] = {}
                doubts[row] = doubts.get(row, "it has no JSON object")
            columns = {name: [_look_up(document, name) for document in documents] for name in self._columns}
            found = [name for name, values in columns.items() if any(value is not None for value in values)]
            counts.update(printable(_HAS + name) for name in [*list(documents[0])[:_MOST_NAMES], *found])
        else:
            columns = {name: self._values(rows, name, doubts) for name in self._columns}
        return columns, doubts

    def _meeting(self, rows: Rows, counts: Counter[str], examples: dict[str, str]) -> list[int]:
        columns, doubts = self._read(rows, counts)
        kept, mismatches = matches(self._where, columns, len(rows))
        for row, cause in (mismatches | doubts).items():
            counts[UNJUDGED] += 1
            examples.setdefault(UNJUDGED, f"{rows.keys[row]!r}: {cause}.")
        return [row for row in kept if row not in doubts]

    def _values(self, rows: Rows, field: str, doubts: dict[int, str]) -> list[Any]:
        members = rows.members(field)
        values = list[Any]()
        for row, (content, encoding) in enumerate(zip(members.read().rows(), members.encoding.tolist(), strict=True)):
            try:
                values.append(self._value(content, encoding) if encoding else None)
            except ValueError as error:
                values.append(None)
                doubts.setdefault(row, str(error))
        return values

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
