"""What one recipe makes of some rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Address, Array, leaves
from daliload.base.draws import Random
from daliload.base.errors import BadSample, RejectedError
from daliload.pixels.cropping import check_crops
from daliload.pixels.views import Crops, View
from daliload.recipes.base import Recipe
from daliload.recipes.clips import Frames, chosen_frames
from daliload.recipes.contract.checks import check_planned
from daliload.recipes.samples import Samples
from daliload.recipes.values import Reading
from daliload.sources.indexing.rows import Rows


class Seats(NamedTuple):
    """Where some samples sit in a batch."""

    rows: Array  # ascending; only under packing does a row have several
    slots: Array  # each one's number within its row, which stays when another is dropped
    spans: Array | None = None  # if a sample gives several rows: which of them each is

    @classmethod
    def alone(cls, count: int) -> "Seats":
        return cls(np.arange(count), np.zeros(count, np.int64))


@dataclass
class Choices:
    """What was chosen for some samples, and what was learnt of their images."""

    seats: Seats
    values: dict[Address, Any]  # arrays, lists and Crops
    reading: Reading
    decoded: dict[str, Frames]  # by field, where the recipe has decoded its images and kept only a part of each

    @property
    def crops(self) -> dict[str, Crops]:
        """By the name of their view."""
        return _crops_among(self.values)

    def owners(self, crops: Crops, field: str) -> Array:
        """The sample that each crop shows."""
        return _owners(crops, field, self.reading)


@dataclass
class Draft(Choices):
    """What a recipe made of some rows."""

    samples: Rows
    # For each row:
    attempts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    skipped: Array = field(default_factory=lambda: np.empty(0, np.int64))  # its slots that have met a bad sample
    lost: Array = field(default_factory=lambda: np.empty(0, np.int64))  # those whose own sample a shard has lost
    bad: list[BadSample] = field(default_factory=list)

    @property
    def tried(self) -> int:
        """How many samples its rows should have had. A stand-in counts as the row that it replaces."""
        kept = np.bincount(self.seats.rows)
        return int(np.where(self.attempts, np.maximum(kept, self.skipped), kept + self.skipped).sum())


def draft_rows(
    rows: Rows,
    recipe: Recipe,
    random: Random,
    refused: Mapping[int, tuple[str, str]],
    seats: Seats | None = None,
    buckets: Array | None = None,
) -> Draft:
    """Raises `RejectedError` if any of the samples is bad."""
    started = time.perf_counter()
    seats = seats or Seats.alone(len(rows))
    if faults := rows.faults() | {row: rows.bad(row, *reason) for row, reason in refused.items()}:
        raise RejectedError(faults)
    reading = Reading(buckets=buckets, spans=seats.spans, seconds=time.perf_counter() - started)
    samples = Samples(rows, recipe.views.values(), reading, seats.rows)
    values = dict(leaves(recipe.plan(samples, random)))
    check_planned(values, recipe, int(seats.rows[-1]) + 1)
    crops = _crops_among(values)
    for name, view in recipe.views.items():
        _inspect_images(samples, recipe, view, reading)
        try:
            check_crops(crops[name], view, len(reading.images[view.field].sizes), several=view.field in reading.owners)
        except ValueError as error:
            raise ValueError(f"{type(recipe).__name__}.plan, in the crops of {name!r}: {error}.") from None
        if view.interpolation == "random":
            crops[name].linear = random.chance(f"{name} filter", 0.5)[_owners(crops[name], view.field, reading)]
        _check_against_images(crops[name], view.field, rows, samples, reading)
    return Draft(seats, values, reading, chosen_frames(crops, recipe.views, reading, rows), rows)


def _crops_among(values: dict[Address, Any]) -> dict[str, Crops]:
    return {"/".join(address): value for address, value in values.items() if isinstance(value, Crops)}


def _inspect_images(samples: Samples, recipe: Recipe, view: View, reading: Reading) -> None:
    """Unless the recipe has asked for their sizes itself."""
    if view.field in reading.images:
        return
    if recipe.fields[view.field].parts == "all":
        samples.all_sizes(view.field)
    else:
        samples.sizes(view.field)


def _owners(crops: Crops, field: str, reading: Reading) -> Array:
    images = np.arange(len(crops.box)) if crops.image is None else crops.image
    return reading.owners[field][images] if field in reading.owners else images


def _check_against_images(crops: Crops, field: str, rows: Rows, samples: Samples, reading: Reading) -> None:
    shown = np.asarray(crops.present, bool)
    owners = _owners(crops, field, reading)

    def samples_with(flags: Array) -> Array:
        """bool [samples]: which have a flagged crop that is shown."""
        return np.bincount(owners[flags & shown], minlength=len(rows)) > 0

    if field in reading.absent:
        missing = np.flatnonzero(samples_with(reading.absent[field][owners])).tolist()
        if missing:
            raise RejectedError({row: rows.missing(row, field) for row in missing})
    are_huge = np.abs(crops.box).max(axis=1) > 2**23
    samples.reject(field, samples_with(are_huge), "its crop is millions of pixels long")
