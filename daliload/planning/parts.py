"""One source with its recipe and its order, and the stand-ins for its bad samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random, fold_pairs
from daliload.base.errors import BadSample, DataError, RejectedError, check_count, listed, spelt
from daliload.order.buckets import BucketPasses
from daliload.order.passes import WINDOW_ATTEMPTS, Passes
from daliload.pixels.views import Input
from daliload.planning.drafts import Draft, Seats, draft_rows
from daliload.planning.losses import Losses
from daliload.planning.mixture import Part
from daliload.planning.scans.buckets import buckets_of
from daliload.planning.scans.packing import packing_of
from daliload.planning.scans.survey import survey
from daliload.planning.scans.weights import Weights
from daliload.recipes.base import Adaptive, Labelled, Recipe
from daliload.recipes.fields import CONVENTIONS
from daliload.sources.classes.sharing import share_classes
from daliload.sources.filters import filter_of
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.rows import Rows
from daliload.sources.key_lists import KeyList
from daliload.sources.opening import counted, examine
from daliload.sources.request import Request
from daliload.sources.selection import Selection
from daliload.sources.source import as_source
from daliload.sources.wanted import Labelling

_MOST_ATTEMPTS = 10 * WINDOW_ATTEMPTS
# Samples that only the decoder found bad: (row, attempt, slot), with the field and the cause.
Banned = Mapping[tuple[int, int, int], tuple[str, str]]


class Opened(NamedTuple):
    dataset: Dataset
    recipe: Recipe
    selection: Selection | None
    losses: Losses
    weights: Weights | None

    @property
    def counts(self) -> Array:
        """Each shard's rows."""
        return self.selection.counts if self.selection else self.dataset.counts


def open_part(
    part: Part,
    recipe: Any,
    *,
    strict: bool,
    scan_all: bool = False,
    timeout: float | None = None,
    forks: bool = True,
    earlier_classes: tuple[str, ...] = (),
) -> Opened:
    source, recipe = as_source(part.source), part.recipe or recipe
    if timeout and not source.timeout:
        source = replace(source, timeout=timeout)
    if isinstance(recipe, type) and issubclass(recipe, Recipe):
        raise ValueError(f"recipe must be an instance, and this is a class. Pass {recipe.__name__}().")
    if not isinstance(recipe, Recipe):
        hint = f"daliload.preset({recipe!r})" if isinstance(recipe, str) else "daliload.preset(NAME)"
        raise ValueError(f"recipe must be a daliload.Recipe, such as {hint}, not {recipe!r}.")
    if adaptive := isinstance(recipe, Adaptive):
        recipe = recipe.adapted(partial(survey, source))
    _check_recipe(recipe)
    shown = {view.field for view in recipe.views.values()}
    labelling = recipe.labelling() if isinstance(recipe, Labelled) else Labelling()
    labelling = replace(labelling, earlier=earlier_classes)
    request = Request(source, recipe.fields, CONVENTIONS, strict=strict, shown=shown, labelling=labelling)
    dataset = counted(request, scan_all=scan_all)
    if dataset.seen or not dataset.remote or adaptive:
        examine(dataset)
    kept = filter_of(dataset)
    packed = None if recipe.capacity is None else packing_of(dataset, recipe, kept, forks=forks)
    selection = packed or (kept if recipe.buckets is None else buckets_of(dataset, recipe, kept, forks=forks))
    opened = Opened(dataset, recipe, selection, Losses.of(dataset, recipe, kept, packed), None)
    if source.weights is not None:
        examine(dataset)
    settle_labels([opened])
    if source.weights is not None:
        weights = Weights(dataset, recipe, selection)
        opened = opened._replace(weights=weights, losses=opened.losses.with_unweighed(weights.bad, weights.example))
    dataset.storage.sweep()
    return opened


def settle_labels(parts: Sequence["Opened | OpenPart"]) -> None:
    """As far as their data has been examined, the parts get one list of classes, and their recipes are told."""
    share_classes([part.dataset for part in parts])
    for part in parts:
        if isinstance(part.recipe, Labelled) and part.dataset.examined:
            part.recipe.take_labels(part.dataset.labels)


def _check_recipe(recipe: Recipe) -> None:
    if not recipe.fields:
        raise ValueError(f"{type(recipe).__name__} has no `fields`. Declare what it reads of a sample.")
    check_count("group_size", recipe.group_size)
    if recipe.buckets is not None and recipe.capacity is not None:
        raise ValueError(f"{type(recipe).__name__} has both `buckets` and a `capacity`. A row can have only one.")
    for name, view in recipe.views.items():
        if view.field not in recipe.fields:
            raise ValueError(f"A view shows {view.field!r}, which is not among the fields {listed(recipe.fields)}.")
        alike = [other for other in recipe.views.values() if other.field == view.field]
        if len(set(map(Input.of, alike))) > 1:
            raise ValueError(
                f"The views of {view.field!r} differ in channels, exif_transpose or on_white. Use two fields."
            )
        if len({other.time_axes for other in alike}) > 1:
            raise ValueError(f"The views of {view.field!r} differ in frames or clips. Use two fields.")
        if bool(view.frames) != recipe.fields[view.field].kind.in_frames and not view.pieces:
            raise ValueError(f"The view {name!r} needs both `frames` and a Field.video(), or neither.")
        if view.pieces and len(alike) > 1:
            raise ValueError(f"The view {name!r} has pieces, so no other can show {view.field!r}. Use two fields.")
        if recipe.capacity is not None and not view.pieces:
            raise ValueError(f"A packed row has the images of several samples, so the view {name!r} needs `pieces`.")
        if (recipe.group_size == 1 or recipe.buckets) and any(step.paired for step in view.steps):
            raise ValueError(f"The view {name!r} has a paired step, so the recipe needs a `group_size` and no buckets.")


class Spots(NamedTuple):
    """Where some rows of one part stand."""

    positions: Array  # in the stream
    inner: Array  # in the part's own passes
    groups: Array  # as `Random` takes them


@dataclass
class OpenPart:
    """A mixture's part, or a plain source, with its data opened and its order."""

    dataset: Dataset
    recipe: Recipe
    selection: Selection | None
    losses: Losses
    weights: Weights | None
    passes: Passes
    excluded: KeyList | None = None

    @property
    def selected(self) -> str:
        """A digest of all that decides which samples a pass has, beside the shards."""
        return (self.selection.digest if self.selection else "") + (self.weights.digest if self.weights else "")

    @property
    def group(self) -> int:
        """How many positions share a bucket; 0 without buckets."""
        return self.passes.group if isinstance(self.passes, BucketPasses) else 0

    def repeated(self, inner: Array) -> Array:
        return self.passes.repeated(inner) if isinstance(self.passes, BucketPasses) else np.zeros(len(inner), bool)

    def samples(self, inner: Array, attempts: Array, dropped: Collection[tuple[int, int]] = ()) -> tuple[Rows, Seats]:
        """Those of the rows at `inner` positions, without the `dropped` pairs of row and slot."""
        shards, numbers = self.passes.locate(inner, attempts)
        if not self.selection:
            return self.dataset.rows(shards, numbers), Seats.alone(len(inner))
        shards, stored = self.selection.stored(shards, numbers)
        rows, kept = stored.owners, np.ones(len(shards), bool)
        kept[[stored.bounds[row] + slot for row, slot in dropped]] = False
        slots = np.arange(len(rows)) - stored.bounds[rows]
        return self.dataset.rows(shards[kept], stored.values[kept]), Seats(rows[kept], slots[kept])

    def draft(self, seed: int, spots: Spots, banned: Banned, *, skip: bool) -> Draft:
        """Bad and excluded samples are dropped from their rows, and a row that has none left gets a stand-in."""
        attempts, (skipped, lost) = np.zeros_like(spots.inner), np.zeros((2, len(spots.inner)), np.int64)
        dropped: set[tuple[int, int]] = set()
        tallied: set[tuple[int, int]] = set()
        bad: list[BadSample] = []
        buckets = self.passes.buckets(spots.inner) if isinstance(self.passes, BucketPasses) else None
        while True:
            samples, seats = self.samples(spots.inner, attempts, dropped)
            random = self._random(seed, spots, seats)
            samples.draw_from(partial(random.keys, "item"))
            unwanted: Mapping[int, BadSample | None] = dict.fromkeys(self._excluded(samples))
            if not unwanted:
                try:
                    refused = _refused(banned, seats, attempts)
                    draft = draft_rows(samples, self.recipe, random, refused, seats, buckets)
                except RejectedError as error:
                    if not skip:
                        raise DataError(
                            f"{error.rows[min(error.rows)]}.\n"
                            f"Run `daliload check` to list all such samples, or pass {spelt('on_error', 'skip')}."
                        ) from None
                    unwanted = error.rows
                    bad += error.rows.values()
                else:
                    draft.attempts, draft.skipped, draft.lost, draft.bad = attempts, skipped, lost, bad
                    return draft
            left = np.bincount(seats.rows)
            for number, sample in unwanted.items():
                seat = row, _ = int(seats.rows[number]), int(seats.slots[number])
                if sample and seat not in tallied:
                    tallied.add(seat)
                    skipped[row] += 1
                    lost[row] += bool(sample.lost_with_it)
                dropped.add(seat)
                left[row] -= 1
                if not left[row]:
                    dropped = {other for other in dropped if other[0] != row}
                    attempts[row] = self._next_attempt(int(spots.inner[row]), int(attempts[row]), sample, bad)

    def _random(self, seed: int, spots: Spots, seats: Seats) -> Random:
        if self.recipe.capacity is None:
            return Random(seed, spots.positions, spots.groups)
        return Random(seed, fold_pairs(spots.positions[seats.rows], seats.slots), spots.groups[seats.rows])

    def _excluded(self, rows: Rows) -> list[int]:
        if not self.excluded:
            return []
        return [row for row, key in enumerate(rows.keys) if self.excluded.has(key, partial(rows.shard, row))]

    def _next_attempt(self, position: int, attempt: int, failed: BadSample | None, bad: list[BadSample]) -> int:
        """After a bad sample, stand-ins come from beyond a position's window only if its shards have lost samples."""
        if failed is None:
            if attempt >= _MOST_ATTEMPTS:
                raise DataError(f"`exclude` leaves almost no sample. To keep a few, use {spelt('storage.keys', ...)}.")
            return attempt + 1
        if attempt == WINDOW_ATTEMPTS - 1 or (failed.lost_with_it and not attempt):
            shards = self.passes.window_at(position)[0]
            stored = sum(self.dataset.extent(shard)[0] for shard in shards)
            if not stored or (attempt and stored < self.dataset.counts[shards].sum()):
                return WINDOW_ATTEMPTS
        if (attempt + 1) % WINDOW_ATTEMPTS == 0:
            raise DataError(f"{WINDOW_ATTEMPTS} samples in a row are bad. {BadSample.summary(bad)}")
        return attempt + 1


def _refused(banned: Banned, seats: Seats, attempts: Array) -> dict[int, tuple[str, str]]:
    if not banned:
        return {}
    seated = zip(seats.rows.tolist(), attempts[seats.rows].tolist(), seats.slots.tolist(), strict=True)
    return {number: banned[seat] for number, seat in enumerate(seated) if seat in banned}
