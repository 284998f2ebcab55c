"""Reads a shard once for all measures, and arranges its rows."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array, in_pieces
from daliload.base.identity import digest
from daliload.base.parallel.processes import parallel_map, uncollected
from daliload.base.parallel.properties import cached_property
from daliload.planning.arranging.rows import Measured, arranged
from daliload.planning.arranging.weights import Weighing
from daliload.planning.measuring import tables
from daliload.planning.measuring.key import source_key
from daliload.planning.measuring.measures import (
    AT_ONCE,
    Bucket,
    Class,
    Kept,
    Lengths,
    Measure,
    Spans,
    StoredNumber,
    Stretch,
)
from daliload.planning.measuring.tables import Table, Tally
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.preset import may_start_threads
from daliload.sources import kinds
from daliload.sources.columns import StoredColumns
from daliload.sources.filters import Filter
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.request import Request

_WORTH_A_POOL = 5  # stretches


class Measures(NamedTuple):
    """What is measured of a source, in this order. Each but the first narrows the samples for the next."""

    value: Class | StoredNumber | None = None  # that the weights go by
    kept: Kept | None = None
    bucket: Bucket | None = None
    lengths: Lengths | None = None
    spans: Spans | None = None


def stored_columns_of(dataset: Dataset, wanted: Filter | None) -> StoredColumns | None:
    """Those that the filter and the weights name. One download of a table then serves both its indexes."""
    names = wanted.columns if wanted else []
    if Weighing.of(dataset.source.weights) is Weighing.COLUMN:
        names.append(dataset.source.weights)
    if not names:
        return None
    columns = StoredColumns(dataset, names)
    dataset.while_downloaded = columns.build_index
    return columns


def measures_of(dataset: Dataset, wanted: Filter | None, recipe: Recipe | None, arrangement: Arrangement) -> Measures:
    measures = Measures(_value_of(dataset), Kept(wanted) if wanted else None)
    classes = dataset.labels.classes if reads_classes(dataset) else ()
    if recipe and arrangement.bucket_count:
        measures = measures._replace(bucket=Bucket(recipe, arrangement, classes))
    if recipe and arrangement.packs:
        measures = measures._replace(lengths=Lengths(recipe, arrangement, classes))
    if recipe and arrangement.spans:
        measures = measures._replace(spans=Spans(recipe, arrangement, classes))
    return measures


def reads_classes(dataset: Dataset) -> bool:
    return any(map(dataset.request.reads, (kinds.LABEL, kinds.OBJECTS, kinds.LABEL_MAP)))


def class_field(request: Request) -> str | None:
    """The field that has each sample's one class, if the recipe reads any."""
    labelling = request.labelling
    if labelling.several or labelling.score:
        return None
    return next((name for name, field in request.fields.items() if field.kind == kinds.LABEL), None)


def _value_of(dataset: Dataset) -> Class | StoredNumber | None:
    weighing = Weighing.of(dataset.source.weights)
    if weighing is Weighing.COLUMN:
        return StoredNumber(dataset.source.weights)
    if weighing and weighing.is_by_class and (field := class_field(dataset.request)):
        return Class(field, dataset.labels)
    return None


class Scanned(NamedTuple):
    table: Table
    named_files: list[str]  # that have been read for it


class _OfStretch(NamedTuple):
    measured: Measured
    stored_values: Array | None  # also of the samples that are not wanted
    tally: Tally
    named_files: list[str]


class Scanner:
    def __init__(
        self, dataset: Dataset, columns: StoredColumns | None, measures: Measures, arrangement: Arrangement
    ) -> None:
        self.measures = measures
        self.arrangement = arrangement
        # A mixture may number the classes anew, and a shard must give the same table whenever it is scanned.
        self._dataset = copy.copy(dataset)
        self._columns = columns
        self._of_recipe = measures.bucket or measures.lengths or measures.spans

    @cached_property
    def key(self) -> str:
        """With a shard, it decides that shard's table."""
        measures: list[Measure] = list(filter(None, self.measures))
        return digest(source_key(self._dataset), [measure.key for measure in measures])

    @property
    def may_start_threads(self) -> bool:
        return self._of_recipe is not None and may_start_threads(self._of_recipe.recipe)

    def scan(self, shard: int, workers: int = 1) -> Scanned:
        stored = int(self._dataset.counts[shard])
        tally = Tally()
        tally.add(tables.CUT, stored - self._dataset.extent(shard)[0])
        stretches = list(self._stretches(shard, workers))
        for stretch in stretches:
            tally.merge(stretch.tally)
        columns = zip(*(stretch.measured for stretch in stretches), strict=True)
        measured = Measured._make(map(_joined, columns))
        values = _joined(tuple(stretch.stored_values for stretch in stretches))
        table = Table.of(arranged(measured, self.arrangement), values, stored, self.arrangement, tally)
        return Scanned(table, list(dict.fromkeys(path for stretch in stretches for path in stretch.named_files)))

    def _stretches(self, shard: int, workers: int) -> Iterator[_OfStretch]:
        numbers = np.arange(self._dataset.counts[shard])
        # A filter is quick, and may leave few of a stretch's samples to the recipe.
        size = AT_ONCE if self._of_recipe and not self.measures.kept else 8 * AT_ONCE
        pieces = in_pieces(numbers, size) or [numbers]
        if len(pieces) < _WORTH_A_POOL:
            workers = 1
        results = parallel_map(partial(self._measured, shard), pieces, workers)
        # With few shards, the bar that counts those would stand still for minutes.
        quiet = None if workers > 1 else True
        yield from tqdm(results, "Measuring", len(pieces), leave=False, delay=1, disable=quiet, unit_scale=size)

    @uncollected()
    def _measured(self, shard: int, numbers: Array) -> _OfStretch:
        stretch = Stretch(self._dataset, self._columns, shard, numbers)
        value, kept, bucket, lengths, spans = self.measures
        stored_values = value(stretch, numbers) if value else None
        measured = Measured(numbers, values=stored_values)
        if kept:
            measured = _only(measured, kept(stretch, numbers) > 0)
        is_bad = np.zeros(len(measured.numbers), bool)
        if bucket:
            buckets = bucket(stretch, measured.numbers)
            measured = _only(measured._replace(buckets=buckets), buckets != -1)
            is_bad = np.isnan(buckets[buckets != -1])
        if lengths:
            column = np.full((len(is_bad), len(self.arrangement.limits)), np.nan)
            column[~is_bad] = lengths(stretch, measured.numbers[~is_bad])
            measured = _only(measured._replace(lengths=column), ~lengths.are_too_long(column))
        if spans:
            counts = spans(stretch, measured.numbers)
            stretch.tally.add(tables.WITHOUT_SPANS, np.count_nonzero(counts == 0))
            measured = _only(measured._replace(spans=counts), counts != 0)
        return _OfStretch(measured, stored_values, stretch.tally, stretch.named_files)


def _only(measured: Measured, wanted: Array) -> Measured:
    return Measured._make(None if column is None else column[wanted] for column in measured)


def _joined(pieces: tuple[Array | None, ...]) -> Array | None:
    arrays = [piece for piece in pieces if piece is not None]
    return np.concatenate(arrays) if arrays else None
