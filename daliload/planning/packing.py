"""Sequence packing: the selection that puts several of a shard's samples in each row."""

import logging
from collections import Counter
from collections.abc import Sized
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, DataError, RejectedError, check_count
from daliload.base.identity import digest, identity
from daliload.base.processes import in_a_fork, parallel_map, uncollected, usable_cores
from daliload.order.bins import pack_rows
from daliload.recipes.base import Recipe
from daliload.recipes.preset import may_start_threads
from daliload.recipes.samples import Reading, Samples
from daliload.sources.formats.dataset import Dataset
from daliload.sources.locating.walk import files_version
from daliload.sources.selection import CUT, Selection, Table

_log = logging.getLogger("daliload")
_CHUNK = 1024
_UNLIMITED = 2**31
_USED, _BAD, TOO_LONG, _WARNED = "used", "bad", "too long", "warned: "
_WELL_PACKED = 0.95
_FEW_ROWS = 30  # in a shard, whose last one is then a noticeable loss


def packing_of(dataset: Dataset, recipe: Recipe, kept: Selection | None, *, forks: bool) -> Selection:
    """Of the samples that a filter has `kept`. Logs what it costs, and refuses if nothing is left."""
    capacity = _capacity(recipe)
    source, fields = dataset.source, list(dataset.fields.values())
    reading: tuple[object, ...] = (
        source.modality_name_map,
        source.companions,
        source.max_pixels,
        source.max_member_bytes,
    )
    roots = [path for root in dataset.layout.roots for path in root.paths]
    if roots:
        reading += (files_version(dataset.storage, roots, images=True),)
    settings = digest("packing", capacity.tolist(), _lengths_key(recipe), fields, reading, kept and kept.settings)
    # Few shards cannot keep all cores busy, so each is then measured in parallel.
    few = len(dataset.shards) < usable_cores()
    packer = _Packer(dataset, recipe, kept, capacity, usable_cores() if few else 1)
    make = (lambda shard: in_a_fork(partial(packer, shard))) if forks and may_start_threads(recipe) else packer
    selection = Selection(dataset, settings, make, "Packing", within=kept, in_parallel=not few)
    if selection.samples == selection.total(_BAD)[0]:
        raise DataError(
            f"No sample of {dataset.label(0)} and the other shards can be packed into a row of {shown_limits(recipe)}. "
            + " ".join(f"One is {kind}: {found}." for kind in (_BAD, TOO_LONG) if (found := selection.total(kind)[1]))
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
    for name in sorted({name for own in selection.summaries for name in own.counts if name.startswith(_WARNED)}):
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


def _lengths_key(recipe: Recipe) -> object:
    if (key := recipe.lengths_key()) is not None:
        return type(recipe).__name__, key
    return identity(recipe)


class _Measured(NamedTuple):
    lengths: Array  # -1 for a bad sample
    counts: Counter[str]
    examples: dict[str, str]


class _Packer:
    def __init__(self, dataset: Dataset, recipe: Recipe, kept: Selection | None, capacity: Array, workers: int) -> None:
        self._dataset, self._recipe, self._kept = dataset, recipe, kept
        self._capacity, self._workers = capacity, workers

    def __call__(self, shard: int) -> Table:
        stored = int(self._dataset.counts[shard])
        numbers = self._kept.table(shard).values if self._kept else np.arange(stored)
        chunks = [numbers[start : start + _CHUNK] for start in range(0, len(numbers), _CHUNK)]
        pieces, counts, examples = [np.empty((0, len(self._capacity)), np.int64)], Counter[str](), dict[str, str]()
        measured = parallel_map(partial(self._measure, shard), chunks, self._workers if len(chunks) > 4 else 1)
        # With few shards, the selection's own bar would stand still for minutes.
        quiet = None if self._workers > 1 else True
        for found in tqdm(measured, "Measuring", len(chunks), False, delay=1, disable=quiet, unit_scale=_CHUNK):
            pieces.append(found.lengths)
            counts += found.counts
            examples = found.examples | examples
        lengths = np.concatenate(pieces)
        bad, fits = lengths[:, 0] < 0, (lengths <= self._capacity).all(axis=1)
        counts[CUT] = stored - self._dataset.extent(shard)[0]
        counts[_USED] = int(lengths[fits & ~bad, 0].sum())
        # A bad sample keeps a small seat, so that every run meets, counts and reports it as it does any other.
        lengths[bad] = lengths[fits & ~bad].min(axis=0) if (fits & ~bad).any() else self._capacity
        rows = pack_rows(lengths[fits], self._capacity)
        return Table.of(Ragged(numbers[fits][rows.values], rows.bounds), stored, dict(counts), examples)

    @uncollected()
    def _measure(self, shard: int, numbers: Array) -> _Measured:
        found = _Measured(np.full((len(numbers), len(self._capacity)), -1), Counter(), {})
        sound = np.arange(len(numbers))
        while len(sound):
            rows, reading = self._dataset.rows(np.full(len(sound), shard), numbers[sound]), Reading(measuring=True)
            try:
                if faults := rows.faults():
                    raise RejectedError(faults)
                lengths = self._checked(self._recipe.lengths(Samples(rows, self._recipe.views.values(), reading)), rows)
            except RejectedError as error:
                _tally(found, _BAD, len(error.rows), next(iter(error.rows.values())))
                sound = np.delete(sound, list(error.rows))
                continue
            found.lengths[sound] = lengths
            if len(long := np.flatnonzero((lengths > self._capacity).any(axis=1))):
                cause = f"it needs {shown_limits(self._recipe, lengths[long[0]])}"
                _tally(found, TOO_LONG, len(long), rows.bad(int(long[0]), "*", cause))
            for remark in {remark.cause: remark for remark in reading.remarks}.values():
                _tally(found, _WARNED + remark.cause, reading.doubts[remark.cause], remark)
            break
        return found

    def _checked(self, given: object, rows: Sized) -> Array:
        lengths, count = np.asarray(given), len(rows)
        lengths = lengths[:, None] if lengths.ndim == 1 else lengths
        if lengths.shape != (count, len(self._capacity)) or lengths.dtype.kind not in "iu" or (lengths < 0).any():
            raise ValueError(
                f"{type(self._recipe).__name__}.lengths must give whole numbers of 0 or more: "
                f"{len(self._capacity)} for each sample, as many as its `capacity` has."
            )
        return lengths


def _tally(found: _Measured, name: str, count: int, example: BadSample) -> None:
    found.counts[name] += count
    found.examples.setdefault(name, str(example))
