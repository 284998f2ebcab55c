"""Sequence packing: the selection that puts several of a shard's samples in each row."""

import logging
from functools import partial

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError, check_count
from daliload.order.bins import pack_rows
from daliload.planning.scans.measuring import BAD, WARNED, Measuring
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.selection import Selection, Table

_log = logging.getLogger("daliload")
_UNLIMITED = 2**31
_USED, TOO_LONG = "used", "too long"
_WELL_PACKED = 0.95
_FEW_ROWS = 30  # in a shard, whose last one is then a noticeable loss


def packing_of(dataset: Dataset, recipe: Recipe, kept: Selection | None, *, forks: bool) -> Selection:
    """Of the samples that a filter has `kept`. Logs what it costs, and refuses if nothing is left."""
    capacity = _capacity(recipe)
    measuring = Measuring(dataset, recipe, kept, partial(_lengths, recipe), len(capacity))
    selection = measuring.selection(
        "Packing", capacity.tolist(), partial(_packed, dataset, recipe, measuring), forks=forks
    )
    if selection.samples == selection.total(BAD)[0]:
        raise DataError(
            f"No sample of {dataset.label(0)} and the other shards can be packed into a row of {shown_limits(recipe)}. "
            + " ".join(f"One is {kind}: {found}." for kind in (BAD, TOO_LONG) if (found := selection.total(kind)[1]))
        )
    headline, *warnings = packing_report(selection, recipe)
    _log.info("%s", headline)
    for warning in warnings:
        _log.warning("%s", warning)
    return selection


def packing_report(selection: Selection, recipe: Recipe) -> list[str]:
    """A line on the rows and their fill, and then any warnings."""
    capacity, rows = _capacity(recipe), int(selection.counts.sum())
    fill = selection.total(_USED)[0] / (rows * int(capacity[0]))
    lines = [f"Packed {selection.samples:,} samples into {rows:,} rows, which are {fill:.1%} full."]
    for name in sorted({name for own in selection.summaries for name in own.counts if name.startswith(WARNED)}):
        lines.append("{:,} samples are like {}.".format(*selection.total(name)))
    shards = int(np.count_nonzero(selection.counts))
    if fill < _WELL_PACKED and rows < selection.samples and 1 < shards > rows / _FEW_ROWS:
        lines.append(
            f"The rows are only {fill:.0%} full. A row holds samples of one shard, and a shard has only "
            f"{rows / shards:.1f} rows. Write larger shards, as `daliload pack shard_size=` does."
        )
    elif fill < _WELL_PACKED and rows >= _FEW_ROWS and rows < selection.samples:
        lines.append(
            f"The rows are only {fill:.0%} full, with {selection.samples / rows:.1f} samples each. "
            f"Larger limits than {shown_limits(recipe)} would pack better."
        )
    return lines


def shown_limits(recipe: Recipe, amounts: Array | None = None) -> str:
    """A row's limits, or a sample's `amounts` of them. A capacity that is a named tuple lends them its names."""
    capacity = _capacity(recipe)
    amounts, limited = capacity if amounts is None else amounts, np.flatnonzero(capacity < _UNLIMITED)
    if names := getattr(recipe.capacity, "_fields", None):
        return " and ".join(f"{names[limit]}={amounts[limit]}" for limit in limited)
    return str(amounts[limited].tolist())


def _capacity(recipe: Recipe) -> Array:
    limits = list(recipe.capacity) if isinstance(recipe.capacity, list | tuple) else [recipe.capacity]
    for limit in limits or [None]:
        check_count("capacity", limit)
    return np.array(limits, np.int64)


def _packed(dataset: Dataset, recipe: Recipe, measuring: Measuring, shard: int) -> Table:
    found, capacity = measuring.of(shard), _capacity(recipe)
    lengths, fits = found.values, (found.values <= capacity).all(axis=1)
    for first in np.flatnonzero(~fits)[:1]:
        rows = dataset.rows(np.array([shard]), found.numbers[first : first + 1])
        found.tally(TOO_LONG, int((~fits).sum()), rows.bad(0, "*", f"it needs {shown_limits(recipe, lengths[first])}"))
    good = fits & ~found.bad
    found.counts[_USED] = int(lengths[good, 0].sum())
    # A bad sample keeps a small seat, so that every run meets, counts and reports it as it does any other.
    lengths[found.bad] = lengths[good].min(axis=0) if good.any() else capacity
    packed = pack_rows(lengths[fits], capacity)
    stored = Ragged(found.numbers[fits][packed.values], packed.bounds)
    return Table.of(stored, int(dataset.counts[shard]), dict(found.counts), found.examples)


def _lengths(recipe: Recipe, samples: Samples) -> Array:
    lengths, limits = np.asarray(recipe.lengths(samples)), len(_capacity(recipe))
    lengths = lengths[:, None] if lengths.ndim == 1 else lengths
    if lengths.shape != (len(samples), limits) or lengths.dtype.kind not in "iu" or (lengths < 0).any():
        raise ValueError(
            f"{type(recipe).__name__}.lengths must give whole numbers of 0 or more: "
            f"{limits} for each sample, as many as its `capacity` has."
        )
    return lengths
