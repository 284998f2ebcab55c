"""A view in DALI's own operators: what a GPU runs, and the CPU too with `cpu_resize="dali"`."""

from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.steps import apply_steps
from daliload.pixels.table import BOX, FLIP, LENGTH, SIZE, SKIP, WINDOW, Columns
from daliload.pixels.views import Input, Pieces, View

_FILTERS = {
    "nearest": dali.INTERP_NN,
    "bilinear": dali.INTERP_LINEAR,
    "bicubic": dali.INTERP_CUBIC,
    "lanczos": dali.INTERP_LANCZOS3,
}


def stored_layout(view: View) -> str:
    return "HWC" if view.channels_last else view.layout


def normalisation(view: View) -> tuple[Array, Array]:
    """Each channel's mean and standard deviation, in the stored levels."""
    if view.dtype == "uint8":
        return np.zeros(view.channel_count), np.ones(view.channel_count)
    white = 65535 if view.channels == "depth" else 255
    return np.array(view.mean) * white, np.array(view.std) * white


def resized(image: Any, parameters: Parameters, columns: Columns, name: str, *, whole: bool) -> Any:
    """Cropped, resized and flipped, on the image's device. It is `whole`, or else the view's decoded region."""
    view, start = columns.views[name], columns.starts[name]
    if view.channels == "index":
        image = image[:, :, view.channel : view.channel + 1]
    if view.lookup:
        image = fn.lookup_table(image, keys=list(range(256)), values=list(map(float, view.lookup)), dtype=dali.UINT8)
    window = parameters.box(start + WINDOW, columns.regions[Input.of(view)] if whole else None)
    image = fn.slice(image, **window, out_of_bounds_policy="pad", fill_values=view.padding)
    # A nearest neighbour can lie on the border of two pixels, and mirroring the box would pick the other one.
    nearest = view.interpolation == "nearest"

    def corner(table: Array, far: bool) -> Array:
        own = table[:, start:]
        beyond = np.column_stack([np.full(len(own), far), (own[:, FLIP] > 0) & (not nearest) != far])
        return own[:, BOX : BOX + 2] - own[:, WINDOW : WINDOW + 2] + beyond * own[:, BOX + 2 : BOX + 4]

    image = fn.resize(
        image,
        size=parameters.columns(start + SIZE, (2,)) if view.pieces else view.shape,
        roi_start=parameters.derived(partial(corner, far=False), 1),
        roi_end=parameters.derived(partial(corner, far=True), 1),
        interp_type=_FILTERS[view.interpolation],
        antialias=view.antialias and not nearest,
    )
    return fn.flip(image, horizontal=parameters.columns(start + FLIP, (), np.int32)) if nearest else image


def finished(
    image: Any, given: Any, parameters: Parameters, columns: Columns, name: str, dtype: Any, done: int = 0
) -> Any:
    """From a resized image of the type `given`, on which `done` of the steps have run, to the view's output."""
    view, steps = columns.views[name], columns.steps[name][done:]
    (mean, std), late = normalisation(view), [own for own in steps if own.step.normalized]
    image = apply_steps(image, given, parameters, columns, name, steps[: len(steps) - len(late)])
    scaling = {"mean": mean.tolist(), "std": std.tolist()}
    if late:
        image = fn.crop_mirror_normalize(image, **scaling, output_layout="HWC", dtype=dali.FLOAT)
        image, scaling = apply_steps(image, dali.FLOAT, parameters, columns, name, late), {}
    layout = "HWC" if view.pieces else stored_layout(view)
    image = fn.crop_mirror_normalize(image, **scaling, output_layout=layout, dtype=dtype)
    return _cut(image, parameters, columns.starts[name], view, view.pieces) if view.pieces else image


def _cut(image: Any, parameters: Parameters, start: int, view: View, pieces: Pieces) -> Any:
    """[pieces, the values of one]"""
    side, merge, channels = pieces.side, pieces.merge, view.channel_count

    def axes(table: Array) -> Array:
        shape = np.tile([0, merge, side, 0, merge, side, channels], (len(table), 1))
        shape[:, [0, 3]] = table[:, start + SIZE : start + SIZE + 2] // (side * merge)
        return shape

    image = fn.reshape(image, shape=parameters.derived(axes, 1, np.int32), layout="")
    image = fn.transpose(image, perm=[0, 3, 1, 4, *([2, 5, 6] if view.layout == "HWC" else [6, 2, 5])])
    if pieces.frames > 1:
        image = fn.cat(*[fn.reshape(image, shape=[-1, side * side])] * pieces.frames, axis=1)
    image = fn.reshape(image, shape=[-1, channels * pieces.frames * side * side])
    kept = {"start": parameters.columns(start + SKIP, (1,), np.int32), "axes": [0]}
    return fn.slice(image, **kept, shape=parameters.columns(start + LENGTH, (1,), np.int32), out_of_bounds_policy="pad")
