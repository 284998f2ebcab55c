"""On the CPU, one compiled operator does all of an RGB view's work after decoding, and calls its steps' kernels.

DALI's CPU resize alone takes several times as long.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import numba
import numpy as np
from numba import types
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array, cached, subkernel
from daliload.pipeline.internals import compiled_operator
from daliload.pipeline.kernels import address_of, call_kernel, call_paired_kernel, pointer
from daliload.pipeline.operators import finished, normalisation, stored_layout
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.resample import put_line, resample
from daliload.pipeline.steps import Inputs
from daliload.pixels.table import LENGTH, SIZE, SKIP, Columns, StepColumns
from daliload.pixels.views import FILTER_RADII

# An operator's constant settings, as float64. _AFFINE is each channel's scale, then its shift. The steps follow.
_START, _RADIUS, _ANTIALIAS, _INTERLEAVED, _SIDE, _MERGE, _FRAMES, _AFFINE = range(8)
_STEPS = _AFFINE + 6
# Each step's settings
_KERNEL, _CHOSEN, _END, _SELECTIVE, _ROUND, _NORMALIZED, _PAIRED, _PER_STEP = range(8)
# The inputs. The last is an empty array whose shape ends in the output's, since DALI's setup sees only shapes.
_IMAGE, _TABLE, _SETTINGS, _PARTNER = range(4)
_ADDRESS, _COUNT = types.uint64, types.int32


def _callback(*arguments: Any) -> Any:
    return partial(cached, partial(numba.cfunc, types.void(*arguments)))


@subkernel
def _words(address: int, count: int) -> Array:
    return numba.carray(pointer(address), count, np.int64)


@subkernel
def _arguments(outs: int, out_shapes: int, ins: int, in_shapes: int) -> tuple[Array, Array, Array]:
    """A sample's line of the table, the settings, and the flat output."""
    inputs, shapes, shape = _words(ins, 3), _words(in_shapes, 3), _words(_words(out_shapes, 1)[0], 3)
    return (
        numba.carray(pointer(inputs[_TABLE]), _words(shapes[_TABLE], 1)[0], np.float32),
        numba.carray(pointer(inputs[_SETTINGS]), _words(shapes[_SETTINGS], 1)[0] // 8, np.float64),
        numba.carray(pointer(_words(outs, 1)[0]), shape[0] * shape[1] * shape[2], np.float32),
    )


@subkernel
def _form(settings: Array, height: int, width: int) -> Any:
    """As `put_line` takes it."""
    side = int(settings[_SIDE])
    return side or height, side or width, int(settings[_MERGE]), int(settings[_FRAMES]), int(settings[_INTERLEAVED])


@subkernel
def _affine(settings: Array, wanted: bool) -> Array:
    affine = np.empty(6, np.float32)
    for k in range(6):
        affine[k] = settings[_AFFINE + k] if wanted else k < 3
    return affine


@subkernel
def _planes(settings: Array, height: int, width: int, out: Array) -> Array:
    """Where the steps work: in the output itself, if that has their layout."""
    if settings[_INTERLEAVED] or settings[_SIDE]:
        return np.empty((3, height, width), np.float32)
    return out.reshape(3, height, width)


@subkernel
def _normalise(planes: Array, affine: Array) -> None:
    flat = planes.reshape(3, planes.shape[1] * planes.shape[2])
    for c in range(3):
        plane, scale, shift = flat[c], affine[c], affine[3 + c]
        for i in range(len(plane)):
            plane[i] = plane[i] * scale + shift


@subkernel
def _run_steps(planes: Array, partner: Array, line: Array, settings: Array, out: Array) -> None:
    pending, flat = True, planes.reshape(planes.size)  # whether the planes are yet to be normalised
    for first in range(_STEPS, len(settings), _PER_STEP):
        step = settings[first:]
        if step[_NORMALIZED] and pending and not step[_PAIRED]:
            _normalise(planes, _affine(settings, True))
            pending = False
        if step[_ROUND]:
            for i in range(len(flat)):
                flat[i] = np.rint(min(max(flat[i], np.float32(0)), np.float32(255)))
        values = line[int(step[_CHOSEN]) + 1 : int(step[_END])]
        if step[_PAIRED]:
            call_paired_kernel(int(step[_KERNEL]), planes, values, partner)
        elif line[int(step[_CHOSEN])] or not step[_SELECTIVE]:
            call_kernel(int(step[_KERNEL]), planes, values)
    height, width, affine = planes.shape[1], planes.shape[2], _affine(settings, pending)
    if settings[_INTERLEAVED] or settings[_SIDE]:
        for y in range(height):
            put_line(planes, y, affine, y, width, _form(settings, height, width), out)
    elif pending:
        _normalise(planes, affine)


@_callback(*[_ADDRESS, _ADDRESS, _ADDRESS, _COUNT] * 2)
def _from_decoded(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    line, settings, out = _arguments(outs, out_shapes, ins, in_shapes)
    own, size = line[int(settings[_START]) :], _words(_words(in_shapes, 1)[_IMAGE], 3)
    height, width = int(own[SIZE]), int(own[SIZE + 1])
    out[0 if own[SKIP] else 3 * int(settings[_FRAMES]) * height * width :] = 0
    if own[SKIP]:
        return
    pixels = numba.carray(pointer(_words(ins, 1)[_IMAGE]), size[0] * size[1] * 3, np.uint8)
    radius, antialias, direct = int(settings[_RADIUS]), settings[_ANTIALIAS] > 0, len(settings) == _STEPS
    planes = out[:0].reshape(0, 0, 0) if direct else _planes(settings, height, width, out)
    form = _form(settings, height, width) if direct else (height, width, 1, 1, 0)
    target = out if direct else planes.reshape(planes.size)
    resample(pixels, size[0], size[1], own, radius, antialias, _affine(settings, direct), form, target)
    if not direct:
        _run_steps(planes, planes, line, settings, out)


@_callback(*[_ADDRESS, _ADDRESS, _ADDRESS, _COUNT] * 2)
def _from_pair(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    """Goes on from a paired step, which has to wait for the whole batch."""
    line, settings, out = _arguments(outs, out_shapes, ins, in_shapes)
    size = _words(_words(in_shapes, 1)[_IMAGE], 3)
    planes = _planes(settings, size[1], size[2], out)
    flat, source = planes.reshape(planes.size), numba.carray(pointer(_words(ins, 1)[_IMAGE]), planes.size, np.float32)
    for i in range(len(flat)):
        flat[i] = source[i]
    partner = numba.carray(pointer(_words(ins, 4)[_PARTNER]), planes.shape, np.float32)
    _run_steps(planes, partner, line, settings, out)


@_callback(*[_ADDRESS, _ADDRESS, _COUNT] * 2, _COUNT)
def _setup(out_shapes: int, _a: int, _b: int, in_shapes: int, _c: int, inputs: int, samples: int) -> None:
    outputs, last = _words(out_shapes, samples), _words(in_shapes, inputs * samples)[(inputs - 1) * samples :]
    for sample in range(samples):
        for axis in range(3):
            _words(outputs[sample], 3)[axis] = _words(last[sample], 4)[1 + axis]


def fused_view(image: Any, table: Any, parameters: Parameters, columns: Columns, name: str, dtype: Any) -> Any:
    """The same pixels as DALI's operators give, within rounding. Those take over at a step without a kernel."""
    view, steps = columns.views[name], columns.steps[name]
    complete = all(own.step.kernel for own in steps)
    if not complete:
        steps = list(takewhile(lambda own: own.step.kernel and not own.step.normalized, steps))
    (mean, std), levels = normalisation(view), [1, 1, 1, 0, 0, 0]
    bounds = [0, *(number for number, own in enumerate(steps) if own.step.paired), len(steps)]
    normalised = False
    for stage, (first, end) in enumerate(pairwise(bounds)):
        last = stage == len(bounds) - 2
        normalises = not normalised and (complete if last else steps[end].step.normalized)
        normalised |= normalises
        pieces = view.pieces if last and complete else None
        interleaved = last and (not complete or stored_layout(view) == "HWC")
        settings: list[float] = [columns.starts[name], FILTER_RADII[view.interpolation], view.antialias, interleaved]
        settings += [pieces.side, pieces.merge, pieces.frames] if pieces else [0, 1, 1]
        settings += [*(1 / std), *(-mean / std)] if normalises else levels
        settings += _step_settings(steps)[first * _PER_STEP : end * _PER_STEP]
        inputs = [image, table, dali.Constant(np.array(settings, np.float64).view(np.uint8))]
        shape = _output_shape(parameters, columns, name, cut=bool(pieces), interleaved=interleaved)
        if stage:
            partner = Inputs(parameters, columns, name, steps[first]).partner(image)
            types = [dali.FLOAT, dali.FLOAT, dali.UINT8, dali.FLOAT, dali.UINT8]
            operator = compiled_operator(_from_pair.address, _setup.address, [dali.FLOAT], types, [3], [3, 1, 1, 3, 4])
            image = operator(*inputs, partner, shape)
        else:
            types = [dali.UINT8, dali.FLOAT, dali.UINT8, dali.UINT8]
            operator = compiled_operator(_from_decoded.address, _setup.address, [dali.FLOAT], types, [3], [3, 1, 1, 4])
            image = operator(*inputs, shape)
    if not complete:
        return finished(fn.reshape(image, layout="HWC"), dali.FLOAT, parameters, columns, name, dtype, len(steps))
    return image if dtype == dali.FLOAT else fn.cast(image, dtype=dtype)


def _step_settings(steps: Sequence[StepColumns]) -> list[float]:
    settings: list[float] = []
    whole = True
    for own in steps:
        step = own.step
        rounds, whole = step.whole_levels and not whole, step.whole_levels
        settings += [address_of(step), own.chosen, own.all.stop, step.selective, rounds, step.normalized, step.paired]
    return settings


def _output_shape(parameters: Parameters, columns: Columns, name: str, *, cut: bool, interleaved: bool) -> Any:
    view, start = columns.views[name], columns.starts[name]
    if not view.pieces:
        return dali.Constant(np.empty((0, *view.shape, 3) if interleaved else (0, 3, *view.shape), np.uint8))
    values = 3 * view.pieces.frames * view.pieces.side**2

    def shapes(table: Array) -> Array:
        own = table[:, start:].astype(int)
        if cut:
            return np.column_stack([own[:, LENGTH], np.tile([values, 1], (len(own), 1))])
        return np.column_stack([own[:, SIZE : SIZE + 2], np.full(len(own), 3)])

    return parameters.shapes(shapes, 3)
