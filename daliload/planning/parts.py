"""One source with its recipe and its order, and the stand-ins for its bad samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import BadSample, DataError, RejectedError, listed
from daliload.order.passes import WINDOW_ATTEMPTS, Passes
from daliload.pixels.views import Input
from daliload.planning.drafts import Draft, draft_rows
from daliload.planning.mixture import Part
from daliload.planning.survey import SourceSurveyor
from daliload.recipes.base import Adaptive, Recipe
from daliload.recipes.fields import CONVENTIONS
from daliload.sources.filters import filter_of
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.rows import Rows
from daliload.sources.key_lists import KeyList
from daliload.sources.opening import examine, open_dataset
from daliload.sources.selection import Selection
from daliload.sources.source import as_source

_MOST_ATTEMPTS = 10 * WINDOW_ATTEMPTS
# Samples that only the decoder found bad: (row, attempt), with the field and the cause.
Banned = Mapping[tuple[int, int], tuple[str, str]]


class Opened(NamedTuple):
    dataset: Dataset
    recipe: Recipe
    selection: Selection | None

    @property
    def counts(self) -> Array:
        """Each shard's rows."""
        return self.selection.counts if self.selection else self.dataset.counts


def open_part(part: Part, recipe: Any, *, strict: bool, scan_all: bool = False, timeout: float | None = None) -> Opened:
    source, recipe = as_source(part.source), part.recipe or recipe
    if timeout and not source.timeout:
        source = replace(source, timeout=timeout)
    if not isinstance(recipe, Recipe):
        hint = f"daliload.preset({recipe!r})" if isinstance(recipe, str) else "daliload.preset(NAME)"
        raise ValueError(f"recipe must be a daliload.Recipe, such as {hint}, not {recipe!r}.")
    if isinstance(recipe, Adaptive):
        recipe = recipe.adapted(SourceSurveyor(source))
    if not recipe.fields:
        raise ValueError(f"{type(recipe).__name__} has no `fields`. Declare what it reads of a sample.")
    inputs = {Input.of(view) for view in recipe.views.values()}
    for wanted in inputs:
        if wanted.field not in recipe.fields:
            raise ValueError(f"A view shows {wanted.field!r}, which is not among the fields {listed(recipe.fields)}.")
        if sum(other.field == wanted.field for other in inputs) > 1:
            raise ValueError(f"The views of {wanted.field!r} differ in channels or exif_transpose. Use two fields.")
    dataset = open_dataset(source, recipe.fields, CONVENTIONS, strict=strict, shown={one.field for one in inputs})
    dataset.count(scan_all=scan_all)
    if dataset.seen_notes() or not dataset.remote:
        examine(dataset)
    return Opened(dataset, recipe, filter_of(dataset))


@dataclass
class OpenPart:
    """A mixture's part, or a plain source, with its data opened and its order."""

    dataset: Dataset
    recipe: Recipe
    selection: Selection | None
    passes: Passes
    excluded: KeyList | None = None

    def rows(self, inner: Array, attempts: Array) -> Rows:
        shards, rows = self.passes.locate(inner, attempts)
        return self.dataset.rows(shards, self.selection.stored(shards, rows)[1].values if self.selection else rows)

    def draft(self, seed: int, positions: Array, inner: Array, banned: Banned, *, skip: bool) -> Draft:
        """Plan the samples at `inner` positions of this part, with stand-ins for bad and excluded ones."""
        attempts, random = np.zeros_like(inner), Random(seed, positions)
        skipped, lost = np.zeros((2, len(inner)), bool)
        bad: list[BadSample] = []
        while True:
            rows = self.rows(inner, attempts)
            refused = {row: reason for (row, attempt), reason in banned.items() if attempts[row] == attempt}
            if unwanted := self._excluded(rows):
                attempts[unwanted] += 1
                if attempts.max() > _MOST_ATTEMPTS:
                    raise DataError("`exclude` leaves almost no sample. To keep a few, use Source(..., keys=...).")
                continue
            try:
                draft = draft_rows(rows, self.recipe, random, refused)
            except RejectedError as error:
                if not skip:
                    raise DataError(
                        f"{error.rows[min(error.rows)]}.\n"
                        'Run `daliload check` to list all such samples, or pass on_error="skip".'
                    ) from None
                bad += error.rows.values()
                for row, sample in error.rows.items():
                    lost[row] |= bool(sample.lost_with_it) and not skipped[row]
                    skipped[row] = True
                    attempts[row] = self._next_attempt(int(inner[row]), int(attempts[row]), sample, bad)
            else:
                draft.attempts, draft.skipped, draft.lost, draft.bad = attempts, skipped, lost, bad
                return draft

    def _excluded(self, rows: Rows) -> list[int]:
        if not self.excluded:
            return []
        return [row for row, key in enumerate(rows.keys) if self.excluded.has(key, partial(rows.shard, row))]

    def _next_attempt(self, position: int, attempt: int, failed: BadSample, bad: list[BadSample]) -> int:
        """Stand-ins come from beyond a position's window only if its shards have lost samples."""
        if attempt == WINDOW_ATTEMPTS - 1 or (failed.lost_with_it and not attempt):
            shards = self.passes.window_at(position)[0]
            stored = sum(self.dataset.extent(shard)[0] for shard in shards)
            if not stored or (attempt and stored < self.dataset.counts[shards].sum()):
                return WINDOW_ATTEMPTS
        if (attempt + 1) % WINDOW_ATTEMPTS == 0:
            raise DataError(f"{WINDOW_ATTEMPTS} samples in a row are bad. {BadSample.summary(bad)}")
        return attempt + 1
