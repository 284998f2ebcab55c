"""A view's geometry in DALI's own operators: what a GPU runs, and the CPU too with `cpu_resize="dali"`."""

import math
from functools import partial
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pipeline.internals import merge, split
from daliload.pipeline.parameters import Parameters
from daliload.pixels.orientation import matrices
from daliload.pixels.table import BOX, FLIP, LENGTH, LINEAR, ORIENTATION, REGION, SIZE, SKIP, WHOLE, WINDOW, Columns
from daliload.pixels.views import Input, View

_FILTERS = {
    "nearest": dali.INTERP_NN,
    "bilinear": dali.INTERP_LINEAR,
    "bicubic": dali.INTERP_CUBIC,
    "lanczos": dali.INTERP_LANCZOS3,
}
# A GPU resizes a batch in rounds. Each takes two launches, and memory for its half-resized images.
_LEAST_TOGETHER, _MOST_ROUNDS = 32, 4


def stored_layout(view: View) -> str:
    return "HWC" if view.channels_last else view.layout


def resized(image: Any, parameters: Parameters, columns: Columns, name: str, *, whole: bool) -> tuple[Any, Any]:
    """Cropped, resized and flipped on the image's device, and its type. It is `whole`, or else its decoded region."""
    view, start = columns.views[name], columns.starts[name]
    if view.channels == "index":
        image = image[:, :, view.channel : view.channel + 1]
    if view.lookup:
        image = fn.lookup_table(image, keys=list(range(256)), values=list(map(float, view.lookup)), dtype=dali.UINT8)

    def windows(table: Array) -> Array:
        own, region = table[:, start + WINDOW : start + WINDOW + 4].copy(), columns.regions[Input.of(view)]
        if whole:
            own[:, :2] += table[:, region : region + 2]
        return own

    image = fn.slice(image, **parameters.box(windows), out_of_bounds_policy="pad", fill_values=view.padding)
    # A nearest neighbour can lie on the border of two pixels, and mirroring the box would pick the other one.
    nearest = view.interpolation == "nearest"

    def corner(table: Array, far: bool) -> Array:
        own = table[:, start:]
        beyond = np.column_stack([np.full(len(own), far), (own[:, FLIP] > 0) & (not nearest) != far])
        return own[:, BOX : BOX + 2] - own[:, WINDOW : WINDOW + 2] + beyond * own[:, BOX + 2 : BOX + 4]

    def filters(table: Array) -> Array:
        return np.where(table[:, start + LINEAR], dali.INTERP_LINEAR.value, dali.INTERP_CUBIC.value)

    kind = _FILTERS.get(view.interpolation)
    if kind is None:
        kind = fn.reinterpret(parameters.derived(filters, 0, np.int32), dtype=dali.INTERP_TYPE)
    image = fn.resize(
        image,
        size=parameters.columns(start + SIZE, (2,)) if view.varies else view.shape,
        roi_start=parameters.derived(partial(corner, far=False), 1),
        roi_end=parameters.derived(partial(corner, far=True), 1),
        interp_type=kind,
        antialias=view.antialias and not nearest,
        minibatch_size=max(_LEAST_TOGETHER, math.ceil(Pipeline.current().max_batch_size / _MOST_ROUNDS)),
    )
    deep = view.channels == "depth"
    if not nearest:
        return image, dali.UINT16 if deep else dali.UINT8
    flips, dtype = parameters.columns(start + FLIP, (), np.int32), dali.FLOAT if deep else dali.UINT8
    return fn.crop_mirror_normalize(image, mirror=flips, output_layout="HWC", dtype=dtype), dtype


def turned(image: Any, parameters: Parameters, columns: Columns, wanted: Input, *, whole: bool) -> Any:
    """Upright. It is `whole`, or else its region. Unlike DALI's flip, its warp takes one launch for all images."""
    start = columns.regions[wanted]
    orientation, size = start + ORIENTATION, start + (WHOLE if whole else REGION + 2)
    chosen = parameters.derived(lambda table: table[:, orientation] > 1, 0, np.int32)
    matrix = parameters.derived(lambda table: matrices(table[:, size : size + 2], table[:, orientation]), 2)
    arguments = {"matrix": split(matrix, chosen)[0], "size": split(parameters.columns(size, (2,)), chosen)[0]}
    stored, others = split(image, chosen)
    deep = wanted.channels == "depth"  # The warp takes 16 bits only with a sign.
    stored = fn.reinterpret(stored, dtype=dali.INT16, layout="HWC") if deep else stored
    upright = fn.warp_affine(stored, **arguments, interp_type=dali.INTERP_NN)
    return merge(fn.reinterpret(upright, dtype=dali.UINT16, layout="HWC") if deep else upright, others, chosen)


def cut_into_pieces(image: Any, parameters: Parameters, columns: Columns, name: str) -> Any:
    """From [height, width, channels] to [pieces, the values of one]."""
    view, start = columns.views[name], columns.starts[name]
    pieces = view.pieces
    assert pieces
    side, block, channels = pieces.side, pieces.merge, view.channel_count

    def axes(table: Array) -> Array:
        shape = np.tile([0, block, side, 0, block, side, channels], (len(table), 1))
        shape[:, [0, 3]] = table[:, start + SIZE : start + SIZE + 2] // (side * block)
        return shape

    image = fn.reshape(image, shape=parameters.derived(axes, 1, np.int32), layout="")
    image = fn.transpose(image, perm=[0, 3, 1, 4, *([2, 5, 6] if view.layout == "HWC" else [6, 2, 5])])
    if pieces.frames > 1:
        image = fn.cat(*[fn.reshape(image, shape=[-1, side * side])] * pieces.frames, axis=1)
    image = fn.reshape(image, shape=[-1, channels * pieces.frames * side * side])
    kept = {"start": parameters.columns(start + SKIP, (1,), np.int32), "axes": [0]}
    return fn.slice(image, **kept, shape=parameters.columns(start + LENGTH, (1,), np.int32), out_of_bounds_policy="pad")
