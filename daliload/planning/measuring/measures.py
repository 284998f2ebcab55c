"""Each measure gives one column: a number for each sample, from its text and its images' headers alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from daliload.base.arrays import Array, in_pieces
from daliload.base.errors import BadSample, RejectedError
from daliload.base.parallel.properties import cached_property
from daliload.planning.measuring import tables
from daliload.planning.measuring.key import code_key
from daliload.planning.measuring.tables import Tally
from daliload.recipes.abilities import Spanning
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.samples import Samples
from daliload.recipes.values import Reading
from daliload.sources.columns import Cells, StoredColumns
from daliload.sources.conditions import matches
from daliload.sources.content.values import as_number
from daliload.sources.filters import Filter
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.rows import Rows
from daliload.sources.labels import Labels

AT_ONCE = 1024  # the samples that a recipe is given


class Stretch:
    """Neighbouring samples of one shard, which all measures read together."""

    def __init__(self, dataset: Dataset, columns: StoredColumns | None, shard: int, numbers: Array) -> None:
        self.dataset = dataset
        self.shard = shard
        self.numbers = numbers
        self.whole = numbers[numbers < dataset.extent(shard)[0]]  # A cut shard has lost the others.
        self.tally = Tally()
        self._columns = columns
        self._read: list[Rows] = []

    def rows(self, numbers: Array) -> Rows:
        self._read.append(self.dataset.rows_of(self.shard, numbers))
        return self._read[-1]

    @cached_property
    def cells(self) -> Cells:
        """The stored columns of the `whole` samples."""
        assert self._columns
        cells = self._columns.read(self.shard, self.whole)
        self._read.append(cells.rows)
        return cells

    @property
    def named_files(self) -> list[str]:
        """The files outside the shard that have been read."""
        return [path for rows in self._read for path in rows.named_files]


class Measure(Protocol):
    @property
    def key(self) -> object:
        """All that its column depends on, beside the data and the source's settings."""

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        """float64 [samples, ...], for these of the stretch's samples."""


@dataclass(frozen=True)
class Kept:
    """1 for a sample that the filter keeps. It is given the whole stretch."""

    filter: Filter

    @property
    def key(self) -> object:
        return "kept", self.filter.where, self.filter.keys_digest

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        kept = np.zeros(len(numbers))
        if count := len(stretch.whole):
            stretch.tally.add(tables.LISTED, 0, stretch.rows(stretch.whole[:1]).keys[0])
            kept[:count] = self._meet_conditions(stretch) & self._are_listed(stretch)
        return kept

    def _meet_conditions(self, stretch: Stretch) -> Array:
        if not self.filter.where:
            return np.ones(len(stretch.whole), bool)
        rows, columns, stored_names = stretch.cells
        for name in stored_names:
            stretch.tally.add(tables.HAS + name)
        values = {name: columns[name].values for name in self.filter.columns}
        faults = {row: cause for name in values for row, cause in columns[name].faults.items()}
        meeting, mismatches = matches(self.filter.where, values, len(rows))
        if unjudged := mismatches | faults:
            first = min(unjudged)
            stretch.tally.add(tables.UNJUDGED, len(unjudged), f"{rows.keys[first]!r}: {unjudged[first]}.")
        meets = np.zeros(len(rows), bool)
        meets[list(meeting)] = True
        meets[list(faults)] = False
        return meets

    def _are_listed(self, stretch: Stretch) -> Array:
        wanted = self.filter.keys
        if wanted is None:
            return np.ones(len(stretch.whole), bool)
        keys = stretch.rows(stretch.whole).keys
        shard_name = partial(stretch.dataset.label, stretch.shard)
        are_listed = np.array([wanted.has(key, shard_name) for key in keys], bool)
        stretch.tally.add(tables.LISTED, np.count_nonzero(are_listed))
        stretch.tally.add(tables.LISTED_AS_FILES, len(wanted.file_names.intersection(keys)))
        return are_listed


@dataclass(frozen=True)
class StoredNumber:
    """A table's column, or a key of KEY.json; NaN where that is no number. It is given the whole stretch."""

    name: str

    @property
    def key(self) -> object:
        return "column", self.name

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        values = np.full(len(numbers), np.nan)
        if count := len(stretch.whole):
            values[:count] = list(map(_number_or_nan, stretch.cells.columns[self.name].values))
        return values


def _number_or_nan(value: Any) -> float:
    try:
        return float(as_number(value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


@dataclass(frozen=True)
class Class:
    """NaN for a label that cannot be read."""

    field: str
    labels: Labels

    @property
    def key(self) -> object:
        return "class", self.field, self.labels.classes, self.labels.offset

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        classes = np.full(len(numbers), np.nan)
        _fill(classes, stretch, numbers, lambda rows, _: Samples(rows, ()).integers(self.field), Tally())
        return classes


@dataclass(frozen=True)
class _OfRecipe:
    recipe: Recipe
    arrangement: Arrangement
    classes: tuple[str, ...]  # as the recipe sees them

    def _samples(self, rows: Rows, reading: Reading) -> Samples:
        return Samples(rows, self.recipe.views.values(), reading)


class Bucket(_OfRecipe):
    """-1 for a sample that the recipe leaves out, and NaN for a bad one."""

    @property
    def key(self) -> object:
        return "bucket", np.array(self.arrangement.buckets).tolist(), code_key(self.recipe), self.classes

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        buckets = np.full(len(numbers), np.nan)
        _fill(buckets, stretch, numbers, self._checked, stretch.tally)
        stretch.tally.add(tables.LEFT_OUT, np.count_nonzero(buckets < 0))
        return buckets

    def _checked(self, rows: Rows, reading: Reading) -> Array:
        buckets = np.asarray(self.recipe.bucket_of(self._samples(rows, reading)))
        if buckets.shape != (len(rows),) or not np.isin(buckets, range(-1, self.arrangement.bucket_count)).all():
            name = type(self.recipe).__name__
            raise ValueError(f"{name}.bucket_of must give each sample the number of a bucket, or -1.")
        return buckets


class Lengths(_OfRecipe):
    """[samples, limits], with NaN for a bad sample."""

    @property
    def key(self) -> object:
        return "lengths", self.arrangement.limits.tolist(), code_key(self.recipe), self.classes

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        lengths = np.full((len(numbers), len(self.arrangement.limits)), np.nan)
        _fill(lengths, stretch, numbers, self._checked, stretch.tally)
        too_long = self.are_too_long(lengths)
        if too_long.any():
            needs = self.arrangement.shown(lengths[too_long][0].astype(np.int64))
            example = stretch.rows(numbers[too_long][:1]).bad(0, "*", f"it needs {needs}")
            stretch.tally.add(tables.TOO_LONG, np.count_nonzero(too_long), example)
        stretch.tally.add(tables.USED, np.nansum(lengths[~too_long, 0]))
        return lengths

    def are_too_long(self, lengths: Array) -> Array:
        return np.any(lengths > self.arrangement.limits, axis=1)

    def _checked(self, rows: Rows, reading: Reading) -> Array:
        lengths = np.asarray(self.recipe.lengths(self._samples(rows, reading)))
        if lengths.ndim == 1:
            lengths = lengths[:, None]
        limit_count = len(self.arrangement.limits)
        if lengths.shape != (len(rows), limit_count) or lengths.dtype.kind not in "iu" or (lengths < 0).any():
            raise ValueError(
                f"{type(self.recipe).__name__}.lengths must give whole numbers of 0 or more: "
                f"{limit_count} for each sample, as many as its `capacity` has."
            )
        return lengths


class Spans(_OfRecipe):
    """How many rows each sample gives; NaN for a bad one."""

    @property
    def key(self) -> object:
        return "spans", code_key(self.recipe), self.classes

    def __call__(self, stretch: Stretch, numbers: Array) -> Array:
        counts = np.zeros(len(numbers))  # Nothing says how many a cut shard has lost with a sample.
        whole = np.isin(numbers, stretch.whole)
        measured = np.full(np.count_nonzero(whole), np.nan)
        _fill(measured, stretch, numbers[whole], self._checked, stretch.tally)
        counts[whole] = measured
        return counts

    def _checked(self, rows: Rows, reading: Reading) -> Array:
        assert isinstance(self.recipe, Spanning)
        counts = np.asarray(self.recipe.span_counts(self._samples(rows, reading)))
        if (
            counts.shape != (len(rows),)
            or counts.dtype.kind not in "iu"
            or not ((counts >= 0) & (counts < 2**32)).all()
        ):
            name = type(self.recipe).__name__
            raise ValueError(f"{name}.span_counts must give each sample a whole number of rows, of 0 or more.")
        return counts


def _fill(column: Array, stretch: Stretch, numbers: Array, ask: Callable[[Rows, Reading], Array], tally: Tally) -> None:
    """Enters what `ask` says of each of these samples. The bad ones stay as they are, and are counted."""

    def answer(asked: Array) -> tuple[Array, Reading]:
        rows = stretch.rows(asked)
        if faults := rows.faults():
            raise RejectedError(faults)
        reading = Reading(measuring=True)
        return ask(rows, reading), reading

    for piece in in_pieces(numbers, AT_ONCE):
        result, bad = without_bad(answer, piece)
        for sample in bad.values():
            tally.add(tables.BAD, 1, sample)
        if result is None:
            continue
        values, reading = result
        column[numbers.searchsorted(np.setdiff1d(piece, list(bad), assume_unique=True))] = values
        if reading.shortened is not None:
            tally.add(tables.SHORTENED, np.count_nonzero(reading.shortened), reading.remarks[-1])
        for remark in {remark.cause: remark for remark in reading.remarks}.values():
            tally.add(tables.WARNED + remark.cause, reading.doubts[remark.cause], remark)


def without_bad(task: Callable[[Array], Any], numbers: Array) -> tuple[Any, dict[int, BadSample]]:
    """Runs a task on samples, and again without those that it rejects. Its result is None if it rejects them all."""
    bad: dict[int, BadSample] = {}
    while len(numbers):
        try:
            return task(numbers), bad
        except RejectedError as error:
            bad |= {int(numbers[row]): sample for row, sample in error.rows.items()}
            numbers = np.delete(numbers, list(error.rows))
    return None, bad
