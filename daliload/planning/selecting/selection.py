"""From a part's rows to its stored samples. The order sees only each shard's counts, buckets and weights."""

from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.identity import digest
from daliload.base.parallel.properties import cached_property
from daliload.order.cells import Cells
from daliload.planning.arranging.rows import ShardRows
from daliload.planning.arranging.weights import is_sound
from daliload.planning.measuring import tables
from daliload.planning.measuring.scan import Scan
from daliload.planning.selecting.weights import Weights
from daliload.sources.indexing.dataset import Dataset

_HELD = 256  # shards in memory: those of some shuffle windows


class WeighedRows(NamedTuple):
    rows: ShardRows
    weights: Array | None = None  # 0 for a row that has no sound one
    strata: Array | None = None  # as `Cells` takes them
    is_unweighed: Array | None = None  # whether a row's sample is there, and has no sound weight


class Totals(NamedTuple):
    """What the weights of all shards come to."""

    masses: Array  # float64 [shards, buckets]
    uses: float  # of samples in a pass
    unweighed: int  # samples
    first_unweighed: tuple[int, int] | None  # its shard and its number there


class Selection:
    """Without a scan, each stored sample has a row of its own."""

    def __init__(self, dataset: Dataset, scan: Scan | None, weights: Weights | None) -> None:
        self.dataset = dataset
        self.scan = scan
        self.weights = weights
        self._held: dict[int, WeighedRows] = {}
        if scan:
            self.sizes = np.array([summary.cells for summary in scan.summaries], np.int64)  # [shards, buckets]
            self.samples = sum(summary.samples for summary in scan.summaries)
        else:
            self.sizes = dataset.counts[:, None]
            self.samples = int(dataset.counts.sum())

    @property
    def counts(self) -> Array:
        """Each shard's rows."""
        return self.sizes.sum(axis=1)

    @cached_property
    def digest(self) -> str:
        """Of all that decides which samples a pass has, beside the shards. Empty if it has each of theirs once."""
        digests = [summary.digest for summary in self.scan.summaries] if self.scan else []
        of_rows = digest(digests)[:8] if any(digests) else ""
        return of_rows + (self.weights.digest if self.weights else "")

    def lost_by(self, shard: int) -> int:
        """How many of its declared samples a scanned shard no longer has."""
        return self.scan.summaries[shard].counts.get(tables.CUT, 0) if self.scan else 0

    def rows_of(self, shard: int) -> WeighedRows:
        rows = self._held.get(shard)
        if rows is None:
            rows = self._loaded(shard)
            self._held = {**dict(list(self._held.items())[-_HELD:]), shard: rows}
        return rows

    def samples_of(self, shard: int) -> Array:
        """The stored samples that a shard has rows for, which is about to be read."""
        if self.scan:
            self.scan.check_before_reading(shard)
        return self.rows_of(shard).rows.members.values

    def members(self, shards: Array, rows: Array) -> tuple[Ragged, Array | None]:
        """The stored samples of these rows, which are about to be read; and with spans, each row's number there."""
        if not self.scan:
            return Ragged.of_singles(rows), None
        of_shard = {}
        for shard in set(shards.tolist()):
            self.scan.check_before_reading(shard)
            of_shard[shard] = self.rows_of(shard).rows
        if self.scan.measures.spans:
            return _spans_at(of_shard, shards, rows)
        members = []
        for shard, row in zip(shards.tolist(), rows.tolist(), strict=True):
            values, bounds = of_shard[shard].members
            members.append(values[bounds[row] : bounds[row + 1]])
        return Ragged.of_arrays(members), None

    def cells(self) -> Cells:
        if not self.weights:
            return Cells(self.sizes, self._buckets_of)
        return Cells(self.sizes, self._buckets_of, self.totals.masses, self._weights_of)

    @cached_property
    def totals(self) -> Totals:
        """Only with weights."""
        assert self.weights
        if not self.scan:
            return _totals_of_array(self.weights.array, self.dataset.counts)
        masses: Array = np.zeros(self.sizes.shape)
        uses = 0.0
        unweighed = 0
        first_unweighed = None
        for shard in range(len(masses)):
            rows, weights, _, is_unweighed = self.rows_of(shard)
            assert weights is not None and is_unweighed is not None
            masses[shard] = np.bincount(rows.buckets, weights * rows.counts, masses.shape[1])
            uses += float((weights * rows.counts * rows.members.lengths).sum())
            unweighed += int(rows.members.lengths[is_unweighed].sum())
            if unweighed and not first_unweighed:
                first_unweighed = shard, int(rows.firsts[is_unweighed][0])
        return Totals(masses, uses, unweighed, first_unweighed)

    def _loaded(self, shard: int) -> WeighedRows:
        stored = int(self.dataset.counts[shard])
        table = self.scan.table(shard) if self.scan else None
        rows = table.rows if table else ShardRows.of_all(stored)
        if not self.weights:
            return WeighedRows(rows)
        values = self.weights.values_of(shard, table)[rows.firsts]
        weights = self.weights.of(values)
        is_there = rows.firsts < stored - self.lost_by(shard)
        return WeighedRows(rows, np.where(is_sound(weights), weights, 0), values, is_there & ~is_sound(weights))

    def _buckets_of(self, shard: int) -> Array:
        rows = self.rows_of(shard).rows
        return rows.of_each_row(rows.buckets)

    def _weights_of(self, shard: int) -> tuple[Array, Array]:
        rows, weights, strata, _ = self.rows_of(shard)
        assert weights is not None and strata is not None
        return rows.of_each_row(weights), rows.of_each_row(strata)


def _spans_at(of_shard: dict[int, ShardRows], shards: Array, rows: Array) -> tuple[Ragged, Array]:
    samples = np.empty_like(rows)
    spans = np.empty_like(rows)
    for shard, entries in of_shard.items():
        here = shards == shard
        starts = entries.counts.cumsum() - entries.counts
        places = starts.searchsorted(rows[here], "right") - 1
        samples[here] = entries.members.values[places]
        spans[here] = rows[here] - starts[places]
    return Ragged.of_singles(samples), spans


def _totals_of_array(weights: Array, counts: Array) -> Totals:
    """For all shards at once, of which there may be very many."""
    shards = np.arange(len(counts)).repeat(counts)
    are_sound = is_sound(weights)
    masses = np.bincount(shards[are_sound], weights[are_sound], len(counts)).astype(np.float64)
    first_unweighed = None
    if not are_sound.all():
        place = int(are_sound.argmin())
        first_unweighed = int(shards[place]), place - int(shards.searchsorted(shards[place]))
    return Totals(masses[:, None], float(masses.sum()), int((~are_sound).sum()), first_unweighed)
