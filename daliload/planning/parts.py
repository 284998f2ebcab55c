"""One source with its recipe, and the draft of a batch's rows from it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daliload.base.arrays import Address, Array, leaves
from daliload.base.draws import Random
from daliload.base.errors import BadSample, DataError, RejectedError, listed
from daliload.order.passes import WINDOW_ATTEMPTS, Passes
from daliload.pixels.views import Crops, Input
from daliload.planning.mixture import Part
from daliload.planning.survey import SourceSurveyor
from daliload.recipes.base import Adaptive, Recipe
from daliload.recipes.fields import CONVENTIONS
from daliload.recipes.samples import Reading, Samples
from daliload.sources.content.images import Images
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.rows import Rows
from daliload.sources.opening import examine, open_dataset
from daliload.sources.source import as_source

# Samples that only the decoder found bad: (row, attempt), with the field and the cause.
Banned = Mapping[tuple[int, int], tuple[str, str]]


@dataclass
class Draft:
    """What a recipe made of some rows."""

    rows: Rows
    values: dict[Address, Any]  # arrays, lists and Crops
    images: dict[str, Images]
    read_seconds: float
    remarks: list[BadSample]
    attempts: Array = field(default_factory=lambda: np.empty(0, np.int64))
    lost: Array = field(default_factory=lambda: np.empty(0, bool))  # rows whose own sample a shard has lost
    bad: list[BadSample] = field(default_factory=list)


def open_part(
    part: Part, recipe: Any, *, strict: bool, scan_all: bool = False, timeout: float | None = None
) -> tuple[Dataset, Recipe]:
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
    if dataset.seen_notes():
        examine(dataset)
    return dataset, recipe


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


@dataclass
class OpenPart:
    """A mixture's part, or a plain source, with its data opened and its order."""

    dataset: Dataset
    recipe: Recipe
    passes: Passes

    def draft(self, seed: int, positions: Array, inner: Array, banned: Banned, *, skip: bool) -> Draft:
        """Plan the samples at `inner` positions of this part, with stand-ins for bad ones."""
        attempts, random = np.zeros_like(inner), Random(seed, positions)
        lost = np.zeros(len(inner), bool)
        bad: list[BadSample] = []
        while True:
            rows = self.dataset.rows(*self.passes.locate(inner, attempts))
            refused = {row: reason for (row, attempt), reason in banned.items() if attempts[row] == attempt}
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
                    lost[row] |= bool(sample.lost_with_it) and not attempts[row]
                    attempts[row] = self._next_attempt(int(inner[row]), int(attempts[row]), sample, bad)
            else:
                draft.attempts, draft.lost, draft.bad = attempts, lost, bad
                return draft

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
