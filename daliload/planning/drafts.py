"""What one recipe makes of some rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Address, Array, leaves
from daliload.base.draws import Random
from daliload.base.errors import BadSample, RejectedError, listed
from daliload.pixels.cropping import check_crops
from daliload.pixels.views import Crops
from daliload.planning.clips import Frames, decode_frames
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.recipes.values import Reading
from daliload.sources.indexing.rows import Rows


class Seats(NamedTuple):
    """Where some samples sit in a batch."""

    rows: Array  # ascending; only under packing does a row have several
    slots: Array  # each one's number within its row, which stays when another is dropped

    @classmethod
    def alone(cls, count: int) -> "Seats":
        return cls(np.arange(count), np.zeros(count, np.int64))


@dataclass
class Choices:
    """What was chosen for some samples, and what was learnt of their images."""

    seats: Seats
    values: dict[Address, Any]  # arrays, lists and Crops
    reading: Reading
    frames: dict[str, Frames]  # by field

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
    started, seats = time.perf_counter(), seats or Seats.alone(len(rows))
    if faults := rows.faults() | {row: rows.bad(row, *reason) for row, reason in refused.items()}:
        raise RejectedError(faults)
    reading = Reading(buckets=buckets, seconds=time.perf_counter() - started)
    samples = Samples(rows, recipe.views.values(), reading, seats.rows)
    values = dict(leaves(recipe.plan(samples, random)))
    _check_values(values, recipe, int(seats.rows[-1]) + 1)
    for name, view in recipe.views.items():
        if view.field not in reading.images:
            (samples.all_sizes if recipe.fields[view.field].parts == "all" else samples.sizes)(view.field)
        crops = values[tuple(name.split("/"))]
        try:
            check_crops(crops, view, len(reading.images[view.field].sizes), several=view.field in reading.owners)
        except ValueError as error:
            raise ValueError(f"{type(recipe).__name__}.plan, in the crops of {name!r}: {error}.") from None
        if view.interpolation == "random":
            crops.linear = random.chance(f"{name} filter", 0.5)[_owners(crops, view.field, reading)]
        _check_against_images(crops, view.field, rows, samples, reading)
    frames = {}
    for name, videos in reading.videos.items():
        shown = [(values[tuple(key.split("/"))], view) for key, view in recipe.views.items() if view.field == name]
        if shown and (videos or shown[0][1].frames):
            frames[name] = decode_frames(shown, reading.images[name], videos)
            owners = reading.owners.get(name, range(len(rows)))
            if faults := {
                int(owners[n]): rows.bad(int(owners[n]), name, why) for n, why in frames[name].faults.items()
            }:
                raise RejectedError(faults)
    return Draft(seats, values, reading, frames, rows)


def _owners(crops: Crops, field: str, reading: Reading) -> Array:
    images = np.arange(len(crops.box)) if crops.image is None else crops.image
    return reading.owners[field][images] if field in reading.owners else images


def _check_against_images(crops: Crops, field: str, rows: Rows, samples: Samples, reading: Reading) -> None:
    def of_samples(flags: Any) -> Array:
        return np.bincount(owners[flags & shown], minlength=len(rows)) > 0

    shown, owners = np.asarray(crops.present, bool), _owners(crops, field, reading)
    if field in reading.absent and (missing := of_samples(reading.absent[field][owners]).nonzero()[0].tolist()):
        raise RejectedError({row: rows.missing(row, field) for row in missing})
    samples.reject(field, of_samples(np.abs(crops.box).max(axis=1) > 2**23), "its crop is millions of pixels long")


def _check_values(values: dict[Address, Any], recipe: Recipe, count: int) -> None:
    owner = f"{type(recipe).__name__}.plan"
    cropped = {"/".join(address) for address, value in values.items() if isinstance(value, Crops)}
    if cropped != set(recipe.views):
        raise ValueError(
            f"{owner} must return a Crops for each view ({listed(recipe.views)}), not [{listed(cropped)}]."
        )
    for address, value in values.items():
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim
        if not isinstance(value, Crops) and (not (numeric or isinstance(value, list)) or len(value) != count):
            raise ValueError(
                f"{owner}: {'/'.join(address)!r} must be a numeric array or a list, with a row for each sample."
            )
