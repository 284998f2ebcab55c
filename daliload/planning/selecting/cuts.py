"""A run goes on after a shard has been cut, and no other shard's sample moves.

A state is too small to list each shard's rows. So it has their sums over a few bands of shards. What a band lacks
when the run resumes is what its one cut shard has lost. That shard gets as many rows back, and stand-ins fill them.
"""

from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.identity import digest
from daliload.planning.arranging.rows import ShardRows
from daliload.planning.arranging.weights import Weighing
from daliload.planning.selecting.selection import Selection, WeighedRows
from daliload.planning.selecting.weights import Weights

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_BANDS = 16
_OF_ROWS = 8  # the letters of a selection's digest that are of its rows; those of its weights follow
_ROUNDING = 1e-9  # of a band's mass


class Shares(msgspec.Struct, omit_defaults=True):
    """What each band has of each bucket. Only a selection with buckets or weights needs it."""

    cells: list[list[Count]]
    masses: list[list[float]] = []
    values: list[str] = []  # for each band, a digest of what its weights go by
    setting: str = ""  # a digest of the weights as they were given
    class_sizes: list[tuple[float, Annotated[int, msgspec.Meta(gt=0, lt=2**62)]]] = []  # for "balanced"


class Outline(NamedTuple):
    """What a state records of a selection."""

    digest: str
    bands: list[tuple[int, str]]  # each one's rows, and a digest of their tables
    shares: Shares | None = None


def outline_of(selection: Selection) -> Outline:
    if isinstance(selection, Mended):
        return selection.outline
    if not selection.scan:
        return Outline(selection.digest, [])
    bands = [
        (int(selection.counts[band].sum()), digest([summary.digest for summary in selection.scan.summaries[band]])[:4])
        for band in _bands_of(selection)
    ]
    # A shard whose count is not declared has another once it is cut, which no state outlives.
    can_be_mended = any(shard.samples is not None for shard in selection.dataset.shards)
    return Outline(selection.digest, bands, _shares_of(selection) if can_be_mended and _has_cells(selection) else None)


def mended(selection: Selection, earlier: Outline) -> Selection | None:
    """A selection with the earlier one's order. None unless only shards that have been cut since stand in the way."""
    cut_shards = _cut_shards(selection, earlier)
    if not cut_shards:
        return None
    weights = selection.weights
    if weights and earlier.shares and weights.weighing is Weighing.BALANCED:
        weights = weights.balanced_for(dict(earlier.shares.class_sizes))
    result = Mended(selection, weights, earlier)
    return result if all(result.refill(shard, band) for band, shard in cut_shards.items()) else None


def _cut_shards(selection: Selection, earlier: Outline) -> dict[int, int]:
    """For each band that has changed, its one cut shard. Empty if anything else has changed."""
    now = outline_of(selection)
    if len(now.bands) != len(earlier.bands) or _kind_of(now) != _kind_of(earlier):
        return {}
    cut_shards = {}
    for number, band in enumerate(_bands_of(selection)[: len(now.bands)]):
        if _mark_of(now, number) == _mark_of(earlier, number):
            continue
        cut = [shard for shard in range(len(selection.sizes))[band] if selection.lost_by(shard)]
        if len(cut) != 1:
            return {}
        cut_shards[number] = cut[0]
    return cut_shards


def _kind_of(outline: Outline) -> object:
    """What no cut can change: the weights as they were given, and the number of buckets."""
    shares = outline.shares
    if not shares:
        return len(outline.digest) <= _OF_ROWS  # In a state of release 0.3.0, only a longer digest tells of weights.
    return shares.setting, list(map(len, shares.cells)), list(map(len, shares.masses)), len(shares.values)


def _mark_of(outline: Outline, band: int) -> object:
    values = outline.shares.values[band : band + 1] if outline.shares else []
    return tuple(outline.bands[band]), values


class _Filling(NamedTuple):
    """What a cut shard lacks of each bucket."""

    rows: Array
    masses: Array | None


class Mended(Selection):
    """It passes for the selection that `outline` is of."""

    def __init__(self, selection: Selection, weights: Weights | None, outline: Outline) -> None:
        super().__init__(selection.dataset, selection.scan, weights)
        self.outline = outline
        self.digest = outline.digest
        self._unmended = Selection(selection.dataset, selection.scan, weights)
        self._fillings: dict[int, _Filling] = {}

    def refill(self, shard: int, band: int) -> bool:
        """Give a cut shard what its band lacks. Returns whether it can have had that."""
        shares = self.outline.shares
        others = [other for other in range(len(self.sizes))[_bands_of(self)[band]] if other != shard]
        earlier_sizes = np.array(shares.cells[band] if shares else [self.outline.bands[band][0]])
        earlier_sizes -= self.sizes[others].sum(axis=0)
        left = self._left_of(shard)
        lacking = earlier_sizes - np.bincount(left.rows.buckets, left.rows.counts, len(earlier_sizes)).astype(np.int64)
        most = self.dataset.counts[shard] if left.rows.spans is None else np.inf
        if (lacking < 0).any() or lacking.sum() > most:
            return False
        masses = None
        if shares and shares.masses:
            earlier_masses = np.array(shares.masses[band])
            masses = earlier_masses - self._unmended.totals.masses[others].sum(axis=0)
            masses -= np.bincount(left.rows.buckets, left.weights * left.rows.counts, len(masses))
            masses[np.abs(masses) <= _ROUNDING * earlier_masses] = 0
            if not np.isfinite(masses).all() or (masses < 0).any() or masses[lacking == 0].any():
                return False
        self.sizes[shard] = earlier_sizes
        self._fillings[shard] = _Filling(lacking, masses)
        return True

    def _left_of(self, shard: int) -> WeighedRows:
        """Without the rows of lost samples, whose buckets and weights are no longer known."""
        rows, *columns = self._unmended.rows_of(shard)
        left = np.flatnonzero(rows.firsts < self.dataset.counts[shard] - self.lost_by(shard))
        left_rows = rows.take(left)
        return WeighedRows(left_rows, *(None if column is None else column[left] for column in columns))

    def _loaded(self, shard: int) -> WeighedRows:
        if shard not in self._fillings:
            return super()._loaded(shard)
        left = self._left_of(shard)
        lacking, masses = self._fillings[shard]
        if left.rows.spans is None:
            buckets = np.arange(len(lacking), dtype=np.uint16).repeat(lacking)
            spans = None
        else:
            buckets = np.flatnonzero(lacking).astype(np.uint16)
            spans = np.append(left.rows.spans, lacking[buckets])
        lost = Ragged.of_singles(np.full(len(buckets), self.dataset.counts[shard] - 1))
        rows = ShardRows(Ragged.joined([left.rows.members, lost]), np.append(left.rows.buckets, buckets), spans)
        if masses is None or left.weights is None or left.strata is None:
            return WeighedRows(rows)
        weights = np.append(left.weights, masses[buckets] / lacking[buckets])
        strata = np.append(left.strata, np.full(len(buckets), np.nan))
        return WeighedRows(rows, weights, strata, np.zeros(len(weights), bool))


def _bands_of(selection: Selection) -> list[slice]:
    return [slice(first, None, _BANDS) for first in range(min(_BANDS, len(selection.sizes)))]


def _has_cells(selection: Selection) -> bool:
    return bool(selection.weights or (selection.scan and selection.scan.measures.bucket))


def _shares_of(selection: Selection) -> Shares:
    assert selection.scan
    bands = _bands_of(selection)
    shares = Shares([selection.sizes[band].sum(axis=0).tolist() for band in bands])
    if weights := selection.weights:
        summaries = selection.scan.summaries
        shares.masses = [selection.totals.masses[band].sum(axis=0).tolist() for band in bands]
        shares.values = [digest([summary.values_digest for summary in summaries[band]])[:4] for band in bands]
        shares.setting = weights.setting
        if weights.weighing is Weighing.BALANCED:
            shares.class_sizes = sorted(weights.class_sizes.items())
    return shares
