"""What one recipe makes of some rows."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daliload.base.arrays import Address, Array, leaves
from daliload.base.draws import Random
from daliload.base.errors import BadSample, RejectedError, listed
from daliload.pixels.views import Crops
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Reading, Samples
from daliload.sources.content.images import Images
from daliload.sources.formats.rows import Rows


@dataclass
class Draft:
    """What a recipe made of some rows."""

    rows: Rows
    values: dict[Address, Any]  # arrays, lists and Crops
    images: dict[str, Images]
    read_seconds: float
    remarks: list[BadSample]
    attempts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    skipped: Array = field(default_factory=lambda: np.empty(0, bool))  # rows that have met a bad sample
    lost: Array = field(default_factory=lambda: np.empty(0, bool))  # those whose own sample a shard has lost
    bad: list[BadSample] = field(default_factory=list)


def draft_rows(rows: Rows, recipe: Recipe, random: Random, refused: Mapping[int, tuple[str, str]]) -> Draft:
    """Raises `RejectedError` if any of the rows is bad."""
    started = time.perf_counter()
    if faults := rows.faults() | {row: rows.bad(row, *reason) for row, reason in refused.items()}:
        raise RejectedError(faults)
    reading = Reading(seconds=time.perf_counter() - started)
    samples = Samples(rows, recipe.views.values(), reading)
    values = dict(leaves(recipe.plan(samples, random)))
    _check_values(values, recipe, len(rows))
    for unread in {view.field: None for view in recipe.views.values() if view.field not in reading.images}:
        samples.sizes(unread)
    for name, view in recipe.views.items():
        _check_crops(values[tuple(name.split("/"))], view.field, rows, samples, reading)
    return Draft(rows, values, reading.images, reading.seconds, reading.remarks)


def _check_crops(crops: Crops, field: str, rows: Rows, samples: Samples, reading: Reading) -> None:
    shown, corner = np.broadcast_to(crops.present, len(rows)).astype(bool), crops.box[:, :2]
    if field in reading.absent and (missing := (reading.absent[field] & shown).nonzero()[0].tolist()):
        raise RejectedError({row: rows.missing(row, field) for row in missing})
    samples.reject(field, shown & (np.abs(crops.box).max(axis=1) > 2**23), "its crop is millions of pixels long")
    outside = ((corner >= reading.images[field].sizes) | (corner + crops.box[:, 2:] <= 0)).any(axis=1)
    cause = "its crop lies wholly outside the image, and is black; was the image resized after the crops were made?"
    samples.warn(field, shown & outside, cause)


def _check_values(values: dict[Address, Any], recipe: Recipe, count: int) -> None:
    owner = f"{type(recipe).__name__}.plan"
    cropped = {"/".join(address) for address, value in values.items() if isinstance(value, Crops)}
    if cropped != set(recipe.views):
        raise ValueError(
            f"{owner} must return a Crops for each view ({listed(recipe.views)}), not [{listed(cropped)}]."
        )
    for address, value in values.items():
        if isinstance(value, Crops):
            value.box = np.asarray(value.box)
            if value.box.shape != (count, 4) or value.box.dtype.kind not in "iu":
                raise ValueError(f"{owner}: the box of {'/'.join(address)!r} must be an integer array [batch, 4].")
            if (np.asarray(value.present, bool) & (value.box[:, 2:].min(axis=1) < 1)).any():
                raise ValueError(f"{owner}: a box of {'/'.join(address)!r} is empty.")
            continue
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim
        if not (numeric or isinstance(value, list)) or len(value) != count:
            raise ValueError(
                f"{owner}: {'/'.join(address)!r} must be a numeric array or a list, with a row for each sample."
            )
