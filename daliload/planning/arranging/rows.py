"""A filter drops samples, buckets mark them, packing puts several in a row, and spans give one many rows."""

from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.order.bins import pack_rows
from daliload.recipes.contract.arrangement import Arrangement


class Measured(NamedTuple):
    """The columns of a shard's wanted samples. NaN stands for what could not be read, and None for no such column."""

    numbers: Array  # of those stored samples, ascending
    buckets: Array | None = None
    lengths: Array | None = None  # [samples, limits]
    values: Array | None = None  # the classes or the numbers that their weights go by
    spans: Array | None = None  # how many rows each gives


class ShardRows(NamedTuple):
    """An entry is one row; or with `spans`, all the rows of one sample."""

    members: Ragged  # each entry's stored samples
    buckets: Array  # each entry's; 0 without buckets
    spans: Array | None = None  # how many rows each entry has

    @classmethod
    def of_all(cls, count: int) -> "ShardRows":
        """Each stored sample in a row of its own."""
        return cls(Ragged.of_singles(np.arange(count)), np.zeros(count, np.uint16))

    @property
    def firsts(self) -> Array:
        """Each entry's first stored sample, which is its lowest."""
        return self.members.values[self.members.bounds[:-1]]

    @property
    def counts(self) -> Array:
        """Each entry's rows."""
        return np.ones(len(self.buckets), np.int64) if self.spans is None else self.spans

    def of_each_row(self, of_entries: Array) -> Array:
        return of_entries if self.spans is None else of_entries.repeat(self.spans)

    def take(self, entries: Array) -> "ShardRows":
        spans = None if self.spans is None else self.spans[entries]
        return ShardRows(self.members.take(entries), self.buckets[entries], spans)


def arranged(measured: Measured, arrangement: Arrangement) -> ShardRows:
    """A bad sample keeps a place, so that every run meets, counts and reports it as it does any other."""
    buckets = _buckets_of(measured)
    if measured.spans is not None:
        return ShardRows(Ragged.of_singles(measured.numbers), buckets, _with_usual_counts(measured.spans))
    if measured.lengths is None:
        return ShardRows(Ragged.of_singles(measured.numbers), buckets)
    lengths = _with_small_seats(measured.lengths, arrangement.limits)
    packed = _packed_apart(lengths, arrangement.limits, _kinds_of(buckets, measured.values))
    firsts = packed.values[packed.bounds[:-1]]
    return ShardRows(Ragged(measured.numbers[packed.values], packed.bounds), buckets[firsts])


def _buckets_of(measured: Measured) -> Array:
    """A bad sample has the shard's most common one."""
    if measured.buckets is None:
        return np.zeros(len(measured.numbers), np.uint16)
    is_bad = np.isnan(measured.buckets)
    most_common = np.bincount(measured.buckets[~is_bad].astype(np.int64), minlength=1).argmax()
    return np.where(is_bad, most_common, measured.buckets).astype(np.uint16)


def _with_usual_counts(spans: Array) -> Array:
    """A sample that cannot even be measured counts as long as the others are on average."""
    is_bad = np.isnan(spans)
    usual = 1 if is_bad.all() else np.ceil(spans[~is_bad].mean())
    return np.where(is_bad, usual, spans).astype(np.int64)


def _with_small_seats(lengths: Array, limits: Array) -> Array:
    """A bad sample counts as short as any good one."""
    is_bad = np.isnan(lengths[:, 0])
    seat = limits if is_bad.all() else lengths[~is_bad].min(axis=0)
    return np.where(is_bad[:, None], seat, lengths).astype(np.int64)


def _kinds_of(buckets: Array, classes: Array | None) -> Array:
    """A row has one bucket and one weight, so only samples of one kind can share it."""
    if classes is None:
        return buckets
    class_numbers = np.unique(classes, return_inverse=True)[1]
    return class_numbers << 16 | buckets


def _packed_apart(lengths: Array, limits: Array, kinds: Array) -> Ragged:
    by_kind = kinds.argsort(kind="stable")
    ends = np.flatnonzero(np.diff(kinds[by_kind])) + 1
    of_each_kind = []
    for samples in np.split(by_kind, ends):
        rows = pack_rows(lengths[samples], limits)
        of_each_kind.append(Ragged(samples[rows.values], rows.bounds))
    return Ragged.joined(of_each_kind)
