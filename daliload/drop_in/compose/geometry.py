"""The rules for the transforms that crop, resize and flip."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.drop_in.compose.arguments import fill_levels, filter_name, sides
from daliload.drop_in.compose.forms import PILLOW, type_name
from daliload.drop_in.compose.placement import HORIZONTAL, VERTICAL, Placement
from daliload.drop_in.compose.program import ImmovableError, Program
from daliload.pixels.steps.warp import Pad
from daliload.recipes import crops


def horizontal_flip(step: Any, program: Program) -> None:
    program.flip(HORIZONTAL, step.p)


def vertical_flip(step: Any, program: Program) -> None:
    program.flip(VERTICAL, step.p)


def random_resized_crop(step: Any, program: Program) -> None:
    def box_of(placement: Placement, random: Random) -> tuple[Array, Array]:
        boxes = crops.random_resized_crop(placement.size, random, step.scale, step.ratio)
        return boxes[:, :2], boxes[:, 2:]

    if step.ratio[0] > step.ratio[1]:
        raise ImmovableError("has its ratios the wrong way round")
    program.crop(box_of)
    _resize_to(step, program)


def resize(step: Any, program: Program) -> None:
    if np.size(step.size) == 2:
        _resize_to(step, program)
        return
    max_size = getattr(step, "max_size", None)
    shorter_side = None if step.size is None else sides(step.size)[0]

    def size_of(sizes: Array) -> Array:
        short, long = sizes.min(axis=1, keepdims=True), sizes.max(axis=1, keepdims=True)
        if shorter_side is None:
            return np.maximum(max_size * sizes // long, 1)
        new = shorter_side * sizes // short
        if max_size is None:
            return np.asarray(new)
        new_long = new.max(axis=1, keepdims=True)
        return np.where(new_long > max_size, np.maximum(max_size * new // new_long, 1), new)

    _resize(step, program, size_of)
    program.promise_size(1 if max_size else shorter_side, exact=False)


def resize_keeping_ratio(step: Any, program: Program) -> None:
    """timm's, which `longest` takes from covering the size (0) to fitting into it (1)."""
    if step.random_scale_prob or step.random_aspect_prob:
        raise ImmovableError("draws its scale or aspect")

    def size_of(sizes: Array) -> Array:
        ratios = sizes / step.size
        ratio = ratios.max(axis=1) * step.longest + ratios.min(axis=1) * (1 - step.longest)
        return np.maximum(np.rint(sizes / ratio[:, None]).astype(np.int64), 1)

    _resize(step, program, size_of)
    program.promise_size(1 if step.longest else step.size, exact=False)


def center_crop(step: Any, program: Program) -> None:
    size = np.array(sides(step.size))

    def box_of(placement: Placement, _: Random) -> tuple[Array, Array]:
        spare = placement.size - size
        return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64)), size

    mode = getattr(step, "padding_mode", "constant")
    program.crop(box_of, _pad(step, program, mode) if (program.least_size < size).any() else None)
    program.promise_size(size)


def random_crop(step: Any, program: Program) -> None:
    size = np.array(sides(step.size))
    before, after = _padding(step)
    padding = max(*before, *after)
    if min(*before, *after) < 0:
        raise ImmovableError("has a negative padding")
    # `Pad` sees only the crop, and pads once.
    if step.padding_mode != "constant" and padding and (step.pad_if_needed or padding >= size.min()):
        raise ImmovableError("mirrors more than it shows")

    def box_of(placement: Placement, random: Random) -> tuple[Array, Array]:
        padded = placement.size + before + after
        lacking = np.maximum(size - padded, 0)  # `pad_if_needed` adds that on both sides.
        if not step.pad_if_needed:
            placement.refuse(lacking.any(axis=1), f"it is smaller than the crop of {size[1]}x{size[0]} pixels")
        starts = random.integers("place", padded + 2 * lacking - size + 1, (2,))
        return starts - before - lacking, size

    pads = padding or (step.pad_if_needed and (program.least_size < size).any())
    program.crop(box_of, _pad(step, program, step.padding_mode) if pads else None)
    program.promise_size(size)


def _padding(step: Any) -> tuple[Array, Array]:
    """Of a `RandomCrop`: at the top and left, and at the bottom and right."""
    if not step.padding:
        return np.zeros(2, np.int64), np.zeros(2, np.int64)
    if ".v2." in type_name(step):
        left, right, top, bottom = step.padding
    else:
        left, top, right, bottom = np.resize(step.padding, 4)
    return np.array([top, left]), np.array([bottom, right])


def _pad(step: Any, program: Program, mode: str) -> Pad:
    return Pad(mode, fill_levels(getattr(step, "fill", 0), program).tolist())


def _resize_to(step: Any, program: Program) -> None:
    _resize(step, program, lambda _: sides(step.size))
    program.promise_size(sides(step.size))


def _resize(step: Any, program: Program, size_of: Callable[[Array], Any]) -> None:
    name = filter_name(step.interpolation)
    known: tuple[str, ...]
    if program.form.kind == PILLOW:
        antialias = True
        known = ("nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "random")
    else:  # torch's "nearest" is half a pixel off, and its bicubic filter without antialiasing is a sharper one.
        antialias = bool(getattr(step, "antialias", True))
        known = ("nearest-exact", "bilinear", *(("bicubic", "random") if antialias else ()))
    if name not in known:
        raise ImmovableError(f"resizes {program.form.kind} with the filter {name}")
    program.resize(size_of, name.removesuffix("-exact"), antialias=antialias)
