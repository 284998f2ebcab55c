"""On the CPU, one compiled operator does all of an RGB view's work after decoding.

DALI's CPU resize alone takes several times as long.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array, cached, subkernel
from daliload.pipeline.color import blur, gray, jitter, solarize
from daliload.pipeline.internals import compiled_operator
from daliload.pipeline.operators import normalisation, stored_layout
from daliload.pipeline.resample import resample
from daliload.pixels.table import BOX, GRAY, HIDDEN, MATRIX, MEANS, SIGMA, SOLARIZE
from daliload.pixels.views import View

# A view's constant settings. Six numbers follow them: each channel's scale, then its shift.
_START, _CUBIC, _ANTIALIAS, _INTERLEAVED, _JITTER, _COLOR, _GRID, _AFFINE = range(8)
_ADDRESS, _COUNT = types.uint64, types.int32


def _callback(*arguments: Any) -> Any:
    return partial(cached, partial(numba.cfunc, types.void(*arguments)))


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    return types.voidptr(address), lambda context, builder, signature, arguments: builder.inttoptr(
        arguments[0], context.get_value_type(types.voidptr)
    )


@subkernel
def _words(address: int, count: int) -> Array:
    return numba.carray(_pointer(address), count, np.int64)


@subkernel
def _store(planes: Array, affine: Array, interleaved: bool, out: Array) -> None:
    count = planes.shape[1] * planes.shape[2]
    flat = planes.reshape(3, count)
    red, green, blue = flat[0], flat[1], flat[2]
    a, b, c, d, e, f = affine[0], affine[1], affine[2], affine[3], affine[4], affine[5]
    if interleaved:
        for i in range(count):
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = red[i] * a + d, green[i] * b + e, blue[i] * c + f
    else:
        for k in range(3):
            plane, scale, shift = flat[k], affine[k], affine[3 + k]
            for i in range(count):
                plane[i] = plane[i] * scale + shift


@subkernel
def _hide(out: Array, hidden: Array, grid: int, height: int, width: int, interleaved: bool) -> None:
    planes, run = (1, 3 * width // grid) if interleaved else (3, width // grid)
    for line in range(planes * height):
        for column in range(grid):
            if hidden[line % height * grid // height * grid + column]:
                out[(line * grid + column) * run : (line * grid + column + 1) * run] = 0


@_callback(*[_ADDRESS, _ADDRESS, _ADDRESS, _COUNT] * 2)
def _run(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    """One sample. The inputs are the image, its row of the parameter table, the settings, and the output's shape."""
    inputs, shapes, out_shape = _words(ins, 4), _words(in_shapes, 4), _words(_words(out_shapes, 1)[0], 3)
    size = _words(shapes[0], 3)
    pixels = numba.carray(_pointer(inputs[0]), size[0] * size[1] * 3, np.uint8)
    settings = numba.carray(_pointer(inputs[2]), _AFFINE + 6, np.float32)
    row = numba.carray(_pointer(inputs[1]), _words(shapes[1], 1)[0], np.float32)[int(settings[_START]) :]
    interleaved, affine = settings[_INTERLEAVED] > 0, settings[_AFFINE:]
    height, width = (out_shape[0], out_shape[1]) if interleaved else (out_shape[1], out_shape[2])
    out = numba.carray(_pointer(_words(outs, 1)[0]), 3 * height * width, np.float32)
    planes = np.empty((3, height, width), np.float32) if interleaved else out.reshape(3, height, width)
    direct, levels = not interleaved and not settings[_COLOR], np.zeros(6, np.float32)
    levels[:3] = 1
    cubic, antialias = settings[_CUBIC] > 0, settings[_ANTIALIAS] > 0
    resample(pixels, size[0], size[1], row[BOX:], cubic, antialias, affine if direct else levels, planes)
    if not direct:
        if settings[_JITTER]:
            jitter(planes, row[MATRIX:], row[MEANS:])
        if row[GRAY]:
            gray(planes)
        if row[SIGMA]:
            blur(planes, row[SIGMA])
        if row[SOLARIZE]:
            solarize(planes)
        _store(planes, affine, interleaved, out)
    if settings[_GRID]:
        _hide(out, row[HIDDEN:], int(settings[_GRID]), height, width, interleaved)


@_callback(*[_ADDRESS, _ADDRESS, _COUNT] * 2, _COUNT)
def _setup(out_shapes: int, _a: int, _b: int, in_shapes: int, _c: int, _d: int, samples: int) -> None:
    """This step sees only shapes, so the last input is an empty array whose shape ends in the output's."""
    outputs, inputs = _words(out_shapes, samples), _words(in_shapes, 4 * samples)
    for sample in range(samples):
        for axis in range(3):
            _words(outputs[sample], 3)[axis] = _words(inputs[3 * samples + sample], 4)[1 + axis]


def fused_view(image: Any, table: Any, start: int, view: View, dtype: Any) -> Any:
    """The same pixels as `operators.dali_view` gives, within rounding."""
    (mean, std), layout = normalisation(view), stored_layout(view)
    switches = [
        view.interpolation == "bicubic",
        view.antialias,
        layout == "HWC",
        "jitter" in view.color,
        bool(view.color),
    ]
    settings = np.array([start, *switches, view.grid or 0, *(1 / std), *(-mean / std)], np.float32)
    shape = np.empty((0, *view.shape, 3) if layout == "HWC" else (0, 3, *view.shape), np.uint8)
    operator = compiled_operator(
        _run.address, _setup.address, [dali.FLOAT], [dali.UINT8, dali.FLOAT, dali.FLOAT, dali.UINT8], [3], [3, 1, 1, 4]
    )
    pixels = operator(image, table, dali.Constant(settings), dali.Constant(shape))
    return pixels if dtype == dali.FLOAT else fn.cast(pixels, dtype=dtype)
