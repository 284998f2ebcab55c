"""Asks a recipe for some numbers of each of a shard's samples, from their text and their images' headers alone."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.errors import BadSample, RejectedError
from daliload.base.identity import digest, identity
from daliload.base.processes import in_a_fork, parallel_map, uncollected, usable_cores
from daliload.recipes.base import Recipe
from daliload.recipes.preset import may_start_threads
from daliload.recipes.samples import Samples
from daliload.recipes.values import Reading
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.locating.walk import files_version
from daliload.sources.selection import CUT, Selection, Table

BAD, WARNED = "bad", "warned: "  # among a selection's counts
_CHUNK = 1024


class Measured(NamedTuple):
    numbers: Array  # of the stored samples
    values: Array  # int64 [samples, width]
    bad: Array  # bool [samples]
    counts: Counter[str]
    examples: dict[str, str]

    def tally(self, name: str, count: int, example: BadSample) -> None:
        self.counts[name] += count
        self.examples.setdefault(name, str(example))


class Measuring:
    """`measure` gives whole numbers [samples, width] for the samples that a filter has `kept`."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, kept: Selection | None, measure: Callable[[Samples], Array], width: int
    ) -> None:
        self._dataset, self._recipe, self._kept, self._measure, self._width = dataset, recipe, kept, measure, width
        # Few shards cannot keep all cores busy, so each is then measured in parallel.
        self._workers = usable_cores() if len(dataset.shards) < usable_cores() else 1

    def selection(self, title: str, settings: object, make: Callable[[int], Table], *, forks: bool) -> Selection:
        """`make` depends on nothing but the data, the recipe's `lengths_key` and `settings`."""
        dataset, recipe, source = self._dataset, self._recipe, self._dataset.source
        reading: tuple[object, ...] = (
            source.modality_name_map,
            source.companions,
            source.max_pixels,
            source.max_member_bytes,
        )
        if roots := [path for root in dataset.layout.roots for path in root.paths]:
            reading += (files_version(dataset.storage, roots, images=True),)
        reading += (source.frame_rate,) if source.frame_rate else ()
        code = identity(recipe) if (key := recipe.lengths_key()) is None else (type(recipe).__name__, key)
        name = digest(
            title.lower(), settings, code, list(dataset.fields.values()), reading, self._kept and self._kept.settings
        )
        apart = partial(_in_a_fork, make) if forks and may_start_threads(recipe) else make
        return Selection(dataset, name, apart, title, within=self._kept, in_parallel=self._workers == 1)

    def of(self, shard: int) -> Measured:
        stored = int(self._dataset.counts[shard])
        numbers = self._kept.table(shard).values if self._kept else np.arange(stored)
        found, starts = self._blank(numbers), range(0, len(numbers), _CHUNK)
        chunks = [numbers[start : start + _CHUNK] for start in starts]
        measured = parallel_map(partial(self._chunk, shard), chunks, self._workers if len(chunks) > 4 else 1)
        # With few shards, the selection's own bar would stand still for minutes.
        quiet = None if self._workers > 1 else True
        for start, own in zip(
            starts,
            tqdm(measured, "Measuring", len(chunks), False, delay=1, disable=quiet, unit_scale=_CHUNK),
            strict=True,
        ):
            found.values[start : start + _CHUNK], found.bad[start : start + _CHUNK] = own.values, own.bad
            found.counts.update(own.counts)
            found.examples.update(own.examples | found.examples)
        found.counts[CUT] = stored - self._dataset.extent(shard)[0]
        return found

    def _blank(self, numbers: Array) -> Measured:
        return Measured(numbers, np.full((len(numbers), self._width), -1), np.ones(len(numbers), bool), Counter(), {})

    @uncollected()
    def _chunk(self, shard: int, numbers: Array) -> Measured:
        found, sound = self._blank(numbers), np.arange(len(numbers))
        while len(sound):
            rows, reading = self._dataset.rows(np.full(len(sound), shard), numbers[sound]), Reading(measuring=True)
            try:
                if faults := rows.faults():
                    raise RejectedError(faults)
                values = self._measure(Samples(rows, self._recipe.views.values(), reading))
            except RejectedError as error:
                found.tally(BAD, len(error.rows), next(iter(error.rows.values())))
                sound = np.delete(sound, list(error.rows))
                continue
            found.values[sound], found.bad[sound] = values, False
            for remark in {remark.cause: remark for remark in reading.remarks}.values():
                found.tally(WARNED + remark.cause, reading.doubts[remark.cause], remark)
            break
        return found


def _in_a_fork(make: Callable[[int], Table], shard: int) -> Table:
    return in_a_fork(partial(make, shard))
