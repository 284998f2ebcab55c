"""A view in DALI's own operators: what a GPU runs, and the CPU too with `cpu_resize="dali"`."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.arrays import Array
from daliload.plans import BOX, FLIP, GRAY, HIDDEN, LUMA, MATRIX, MEANS, SIGMA, SOLARIZE
from daliload.views import View

_FILTERS = {"bilinear": dali.INTERP_LINEAR, "bicubic": dali.INTERP_CUBIC, "nearest": dali.INTERP_NN}
_NO_BLUR = 0.01  # DALI refuses a sigma of 0, and this one leaves all the weight on the centre.


def normalisation(view: View) -> tuple[Array, Array]:
    """Each channel's mean and standard deviation, in the stored levels."""
    if view.dtype == "uint8":
        return np.zeros(view.channel_count), np.ones(view.channel_count)
    white = 65535 if view.channels == "depth" else 255
    return np.array(view.mean) * white, np.array(view.std) * white


def corner_and_extent(table: Any, start: int) -> dict[str, Any]:
    """The arguments that cut out the box at a column of the table."""
    corner, extent = (fn.cast(table[at : at + 2], dtype=dali.INT32) for at in (start, start + 2))
    return {"start": corner, "shape": extent, "axes": [0, 1]}


def dali_view(image: Any, table: Any, start: int, view: View, layout: str, dtype: Any) -> Any:
    """`table` is on the CPU, since it feeds named arguments. The result is on the image's device."""
    if view.channels == "index":
        image = image[:, :, view.channel : view.channel + 1]
    if view.lookup:
        image = fn.lookup_table(image, keys=list(range(256)), values=list(map(float, view.lookup)), dtype=dali.UINT8)
    image = fn.slice(image, **corner_and_extent(table, start + BOX), out_of_bounds_policy="pad", fill_values=0)
    antialias = view.antialias and view.interpolation != "nearest"
    image = fn.resize(image, size=view.shape, interp_type=_FILTERS[view.interpolation], antialias=antialias)
    if view.color:
        image = _colored(image, table, start, view)
    mean, std = normalisation(view)
    image = fn.crop_mirror_normalize(
        image,
        mirror=fn.cast(table[start + FLIP], dtype=dali.INT32),
        mean=mean.tolist(),
        std=std.tolist(),
        output_layout=layout,
        dtype=dali.FLOAT if view.grid else dtype,
    )
    if not view.grid:
        return image
    shown = fn.reshape(1 - table[start + HIDDEN : start + HIDDEN + view.grid**2], shape=_patches(view, layout, 1, 1))
    patches = fn.reshape(image, shape=_patches(view, layout, view.channel_count, -1), layout="")
    shape = [view.channel_count, *view.shape] if layout == "CHW" else [*view.shape, view.channel_count]
    image = fn.reshape(patches * shown, shape=shape, layout=layout)
    return image if dtype == dali.FLOAT else fn.cast(image, dtype=dtype)


def _patches(view: View, layout: str, channels: int, side: int) -> list[int]:
    """A shape with an axis for the grid and one for the patch on each side. A `side` of -1 is the patch's own."""
    grid = view.grid or 1
    height, width = (extent // grid if side < 0 else side for extent in view.shape)
    return [channels, grid, height, grid, width] if layout == "CHW" else [grid, height, grid, width * channels]


def _colored(image: Any, table: Any, start: int, view: View) -> Any:
    if "jitter" in view.color:
        matrix = fn.reshape(table[start + MATRIX : start + MEANS], shape=[3, 4])
        means = fn.reshape(table[start + MEANS : start + GRAY], shape=[3, 3])
        shift = fn.coord_transform(fn.reductions.mean(image, axes=[0, 1], keep_dims=True), M=means)
        image = math.clamp(fn.coord_transform(image, MT=matrix) + shift, 0.0, 255.0)
    if "gray" in view.color:
        identity = np.eye(3, dtype=np.float32)
        change = dali.Constant(np.array([LUMA] * 3, np.float32) - identity)
        image = fn.coord_transform(image, M=dali.Constant(identity) + change * table[start + GRAY])
    if "blur" in view.color:
        image = fn.gaussian_blur(image, sigma=math.max(table[start + SIGMA], _NO_BLUR), dtype=dali.FLOAT)
    if "solarize" in view.color:
        # Without solarising, the second term is never the smaller.
        image = math.min(image, (510.0 - 255.0 * table[start + SOLARIZE]) - image)
    return image
