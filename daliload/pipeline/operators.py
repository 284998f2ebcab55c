"""A view in DALI's own operators: what a GPU runs, and the CPU too with `cpu_resize="dali"`."""

from typing import Any

import numpy as np
from nvidia.dali import fn, math
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pipeline.parameters import Parameters
from daliload.pixels.table import BOX, FLIP, GRAY, HIDDEN, LUMA, MATRIX, MEANS, SIGMA, SOLARIZE
from daliload.pixels.views import View

_FILTERS = {"bilinear": dali.INTERP_LINEAR, "bicubic": dali.INTERP_CUBIC, "nearest": dali.INTERP_NN}
_NO_BLUR = 0.01  # DALI refuses a sigma of 0, and this one leaves all the weight on the centre.


def stored_layout(view: View) -> str:
    return "HWC" if view.channels_last else view.layout


def normalisation(view: View) -> tuple[Array, Array]:
    """Each channel's mean and standard deviation, in the stored levels."""
    if view.dtype == "uint8":
        return np.zeros(view.channel_count), np.ones(view.channel_count)
    white = 65535 if view.channels == "depth" else 255
    return np.array(view.mean) * white, np.array(view.std) * white


def dali_view(image: Any, parameters: Parameters, start: int, origin: int | None, view: View, dtype: Any) -> Any:
    """The result is on the image's device. `origin` is the column of the view's region, if the image is whole."""
    layout = stored_layout(view)
    if view.channels == "index":
        image = image[:, :, view.channel : view.channel + 1]
    if view.lookup:
        image = fn.lookup_table(image, keys=list(range(256)), values=list(map(float, view.lookup)), dtype=dali.UINT8)
    image = fn.slice(image, **parameters.box(start + BOX, origin), out_of_bounds_policy="pad", fill_values=0)
    antialias = view.antialias and view.interpolation != "nearest"
    image = fn.resize(image, size=view.shape, interp_type=_FILTERS[view.interpolation], antialias=antialias)
    if view.color:
        image = _colored(image, parameters, start, view)
    mean, std = normalisation(view)
    image = fn.crop_mirror_normalize(
        image,
        mirror=parameters.columns(start + FLIP, (), np.int32),
        mean=mean.tolist(),
        std=std.tolist(),
        output_layout=layout,
        dtype=dali.FLOAT if view.grid else dtype,
    )
    if not view.grid:
        return image
    cells, shape = slice(start + HIDDEN, start + HIDDEN + view.grid**2), _patches(view, layout, 1, 1)
    shown = parameters.derived(lambda table: 1 - table[:, cells].reshape(-1, *shape), len(shape))
    patches = fn.reshape(image, shape=_patches(view, layout, view.channel_count, -1), layout="")
    whole = [view.channel_count, *view.shape] if layout == "CHW" else [*view.shape, view.channel_count]
    image = fn.reshape(patches * shown, shape=whole, layout=layout)
    return image if dtype == dali.FLOAT else fn.cast(image, dtype=dtype)


def _patches(view: View, layout: str, channels: int, side: int) -> list[int]:
    """A shape with an axis for the grid and one for the patch on each side. A `side` of -1 is the patch's own."""
    grid = view.grid or 1
    height, width = (extent // grid if side < 0 else side for extent in view.shape)
    return [channels, grid, height, grid, width] if layout == "CHW" else [grid, height, grid, width * channels]


def _colored(image: Any, parameters: Parameters, start: int, view: View) -> Any:
    if "jitter" in view.color:
        matrix, means = parameters.columns(start + MATRIX, (3, 4)), parameters.columns(start + MEANS, (3, 3))
        shift = fn.coord_transform(fn.reductions.mean(image, axes=[0, 1], keep_dims=True), M=means)
        image = math.clamp(fn.coord_transform(image, MT=matrix) + shift, 0.0, 255.0)
    if "gray" in view.color:
        matrices = np.array([np.eye(3), [LUMA] * 3], np.float32)
        matrix = parameters.derived(lambda table: matrices[table[:, start + GRAY].astype(int)], 2)
        image = fn.coord_transform(image, M=matrix)
    if "blur" in view.color:
        sigma = parameters.derived(lambda table: np.maximum(table[:, start + SIGMA], _NO_BLUR), 0)
        image = fn.gaussian_blur(image, sigma=sigma, dtype=dali.FLOAT)
    if "solarize" in view.color:
        # Without solarising, the second term is never the smaller.
        white = parameters.derived(lambda table: np.where(table[:, start + SOLARIZE], 255, 510), 0)
        image = math.min(image, white - image)
    return image
