"""Checks a recipe's `Crops`, and writes them into the parameter table."""

import math
from collections.abc import Mapping

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.table import BOX, FLIP, LENGTH, LINEAR, SIZE, SKIP, WINDOW, Columns
from daliload.pixels.views import FILTER_RADII, Crops, View

_SLACK = 1e-4  # pixels by which rounding may take a box over its image's edge


def check_crops(crops: Crops, view: View, images: int, *, several: bool) -> None:
    """Also makes arrays of its geometry. `several`: whether the field's `images` are any number for each sample."""
    if not view.pieces and (several or crops.image is not None or (crops.size is not None and not view.varies)):
        raise ValueError("only a view with `pieces` can show several images of a sample, or take `image` and `size`")
    count = _check_images(crops, view, images)
    _check_boxes(crops, count)
    _check_steps(crops, view, count)
    if view.frames or crops.frames is not None:
        _check_frames(crops, view, count)
    if view.varies:
        _check_sizes(crops, view, count)


def _check_images(crops: Crops, view: View, images: int) -> int:
    """Returns how many crops there must be."""
    if view.clips > 1:
        crops.image = np.arange(images).repeat(view.clips)
    if crops.image is None:
        return images
    crops.image = np.asarray(crops.image)
    are_whole_numbers = crops.image.ndim == 1 and crops.image.dtype.kind in "iu"
    if not are_whole_numbers or not np.isin(crops.image, range(images)).all():
        raise ValueError(f"`image` must be an integer array [crops], of numbers below the field's {images} images")
    return len(crops.image)


def _check_boxes(crops: Crops, count: int) -> None:
    crops.box = np.asarray(crops.box)
    if crops.box.shape != (count, 4) or crops.box.dtype.kind not in "iuf" or not np.isfinite(crops.box).all():
        raise ValueError(f"the box must be an array of numbers [{count}, 4], not {list(crops.box.shape)}")
    are_empty = crops.box[:, 2:].min(axis=1) < _SLACK
    if (are_empty & _shown(crops)).any():
        raise ValueError("a box is empty")


def _check_steps(crops: Crops, view: View, count: int) -> None:
    if isinstance(crops.steps, Mapping) or not all(isinstance(values, Mapping | None) for values in crops.steps):
        raise ValueError("`steps` must be a list, with a dict of parameters for each of the view's steps")
    if len(crops.steps) > len(view.steps):
        raise ValueError(f"`steps` has {len(crops.steps)} entries, and the view has {len(view.steps)} steps")
    if crops.hidden is not None and np.shape(crops.hidden) != (count, view.grid, view.grid):
        raise ValueError(f"`hidden` must be [batch, grid, grid], and the view's grid is {view.grid}")


def _check_frames(crops: Crops, view: View, count: int) -> None:
    shape = (count, view.frames) if view.frames else (count,)
    frames = np.asarray(crops.frames)
    if frames.shape != shape or frames.dtype.kind not in "iu":
        raise ValueError(f"`frames` must be an integer array {list(shape)}")
    crops.frames = frames.astype(np.int64).reshape(count, view.frames or 1)


def _check_sizes(crops: Crops, view: View, count: int) -> None:
    sizes = np.asarray(view.size if crops.size is None else crops.size)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((2,), (count, 2)):
        raise ValueError(f"`size` must be an integer array [{count}, 2]")
    unit = view.pieces.side * view.pieces.merge if view.pieces else 1
    crops.size = np.where(_shown(crops)[:, None], sizes, unit)
    if view.padded and view.size and (crops.size > view.size).any():
        raise ValueError(f"`size` must be within the view's {view.size}")
    if (crops.size % unit).any() or (crops.size < 1).any():
        raise ValueError(f"each side of `size` must be a multiple of {unit}, the side of the view's pieces x merge")


def _shown(crops: Crops) -> Array:
    """bool [crops]"""
    return np.broadcast_to(np.asarray(crops.present, bool), len(crops.box))


def window_of(crops: Crops, view: View, sizes: Array) -> Array:
    """int [crops, 4]: the pixels that resizing may read, of images of these sizes and of the padding around them."""
    if crops.box.dtype.kind != "f":
        return crops.box.astype(np.int64, copy=False)
    start = crops.box[:, :2]
    extent = crops.box[:, 2:]
    reach = FILTER_RADII[view.interpolation] * np.maximum(
        extent / (view.shape if crops.size is None else crops.size), 1
    )
    low = np.minimum(np.floor(start + _SLACK), np.floor(start - reach).clip(0))
    high = np.maximum(np.ceil(start + extent - _SLACK), np.minimum(np.ceil(start + extent + reach), sizes))
    return np.concatenate([low, np.maximum(high - low, 1)], axis=1).astype(np.int64)


def write_crops(table: Array, columns: Columns, name: str, crops: Crops, window: Array, corner: Array) -> None:
    """Into blank lines, one for each crop. `corner` is that of each decoded region."""
    view = columns.views[name]
    own = table[:, columns.starts[name] :]
    for start, box in ((WINDOW, window), (BOX, crops.box)):
        own[:, start : start + 2] = box[:, :2] - corner
        own[:, start + 2 : start + 4] = box[:, 2:]
        if not np.all(crops.present):
            own[~_shown(crops), start : start + 4] = 0, 0, 1, 1
    own[:, FLIP] = np.asarray(crops.flip, bool)
    own[:, LINEAR] = crops.linear
    if crops.size is not None:
        own[:, SIZE : SIZE + 2] = crops.size
    if view.pieces and crops.size is not None:
        own[:, SKIP] = 0
        own[:, LENGTH] = (crops.size // view.pieces.side).prod(axis=1)
    chosen = [*crops.steps, *[None] * (len(view.steps) - len(crops.steps))]
    if crops.hidden is not None:
        chosen.append({"hidden": np.asarray(crops.hidden, bool)})
    for step, values in zip(columns.steps[name], chosen, strict=False):
        if values:
            step.write(table, values)
        if step.step.paired:  # The partner is so many rows away, and each frame is a line.
            table[:, step.spans["partner"]] *= math.prod(view.time_axes)
