"""On the CPU, one compiled operator does all of an RGB view's work after decoding, and calls its steps' kernels.

DALI's CPU resize alone takes several times as long.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from nvidia.dali import types as dali

from daliload.base.arrays import Array, address_of, subkernel
from daliload.pipeline.cpu.kernels import address_of_step, kernel_of, pointer
from daliload.pipeline.cpu.resample import put_line, resample
from daliload.pipeline.internals import compiled_operator
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.setup import Setup
from daliload.pipeline.stages import NORMALISES, SCALE, Stage, normalise, program_of, run_steps, stages_of
from daliload.pipeline.steps import Inputs
from daliload.pixels.table import LENGTH, LINEAR, SIZE, SKIP, Columns
from daliload.pixels.views import FILTER_RADII

# An operator's constant settings, as float64. Its stage's program follows.
_START, _RADIUS, _ANTIALIAS, _INTERLEAVED, _SIDE, _MERGE, _FRAMES, _PROGRAM = range(8)
# The inputs. The last is an empty array whose shape ends in the output's, since DALI's setup sees only shapes.
_IMAGE, _TABLE, _SETTINGS, _PARTNER = range(4)
_ADDRESS, _COUNT = types.uint64, types.int32
# DALI's callbacks. Each is compiled when a view first needs it.
_RUN = types.void(*[_ADDRESS, _ADDRESS, _ADDRESS, _COUNT] * 2)
_SETUP = types.void(*[_ADDRESS, _ADDRESS, _COUNT] * 2, _COUNT)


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
def _form(settings: Array, out_shapes: int) -> Any:
    """As `put_line` takes it."""
    side, interleaved, shape = int(settings[_SIDE]), int(settings[_INTERLEAVED]), _words(_words(out_shapes, 1)[0], 3)
    tall, wide = side or shape[1 - interleaved], side or shape[2 - interleaved]
    return tall, wide, int(settings[_MERGE]), int(settings[_FRAMES]), interleaved


@subkernel
def _affine(settings: Array, wanted: bool) -> Array:
    affine = np.empty(6, np.float32)
    for k in range(6):
        affine[k] = settings[_PROGRAM + SCALE + k] if wanted else k < 3
    return affine


@subkernel
def _planes(settings: Array, channels: int, height: int, width: int, out: Array) -> Array:
    """Where the steps work: in the output itself, if that has their layout."""
    if settings[_INTERLEAVED] or settings[_SIDE] or len(out) != channels * height * width:
        return np.empty((channels, height, width), np.float32)
    return out.reshape(channels, height, width)


@subkernel
def _is_blank(own: Array, settings: Array, form: Any, out: Array) -> bool:
    """Whether a line only pads a row of pieces. Also fills that padding, or that of an image."""
    height, width, (tall, wide, _, _, interleaved) = int(own[SIZE]), int(own[SIZE + 1]), form
    if not settings[_SIDE] and (height < tall or width < wide):
        values = 3 if interleaved else 1
        for line in range(len(out) // (wide * values)):
            first = line * wide + (width if line % tall < height else 0)
            out[first * values : (line + 1) * wide * values] = 0
    if settings[_SIDE]:
        out[0 if own[SKIP] else 3 * int(settings[_FRAMES]) * int(own[SIZE]) * int(own[SIZE + 1]) :] = 0
    return bool(settings[_SIDE] and own[SKIP])


@subkernel
def _complete(planes: Array, partner: Array, line: Array, settings: Array, form: Any, out: Array) -> None:
    pending, height, width = run_steps(planes, partner, line, settings[_PROGRAM:]), planes.shape[1], planes.shape[2]
    if settings[_INTERLEAVED] or settings[_SIDE] or len(out) != planes.size:
        affine = _affine(settings, pending)
        for y in range(height):
            put_line(planes, y, affine, y, width, form, out)
    elif pending:
        normalise(planes, settings[_PROGRAM:])


@subkernel
def _resize(ins: int, in_shapes: int, own: Array, settings: Array, affine: Array, form: Any, out: Array) -> None:
    """The decoded image, as a view's columns `own` say."""
    size = _words(_words(in_shapes, 1)[_IMAGE], 3)
    pixels = numba.carray(pointer(_words(ins, 1)[_IMAGE]), size[0] * size[1] * 3, np.uint8)
    radius = 1 if own[LINEAR] else int(settings[_RADIUS])
    resample(pixels, size[0], size[1], own, radius, settings[_ANTIALIAS] > 0, affine, form, out)


def _without_steps(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    """From a decoded image straight into the output."""
    line, settings, out = _arguments(outs, out_shapes, ins, in_shapes)
    own, stored = line[int(settings[_START]) :], _form(settings, out_shapes)
    if not _is_blank(own, settings, stored, out):
        _resize(ins, in_shapes, own, settings, _affine(settings, settings[_PROGRAM + NORMALISES] != 0), stored, out)


def _from_decoded(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    line, settings, out = _arguments(outs, out_shapes, ins, in_shapes)
    own, stored = line[int(settings[_START]) :], _form(settings, out_shapes)
    if _is_blank(own, settings, stored, out):
        return
    height, width = int(own[SIZE]), int(own[SIZE + 1])
    planes = _planes(settings, 3, height, width, out)
    as_planes = (height, width, 1, 1, 0)
    _resize(ins, in_shapes, own, settings, _affine(settings, False), as_planes, planes.reshape(planes.size))
    _complete(planes, planes, line, settings, stored, out)


def _from_planes(outs: int, out_shapes: int, _a: int, _b: int, ins: int, in_shapes: int, _c: int, _d: int) -> None:
    line, settings, out = _arguments(outs, out_shapes, ins, in_shapes)
    stored = _form(settings, out_shapes)
    if _is_blank(line[int(settings[_START]) :], settings, stored, out):
        return
    size = _words(_words(in_shapes, 1)[_IMAGE], 3)
    planes = _planes(settings, size[0], size[1], size[2], out)
    flat, source = planes.reshape(planes.size), numba.carray(pointer(_words(ins, 1)[_IMAGE]), planes.size, np.float32)
    for i in range(len(flat)):
        flat[i] = source[i]
    partner = numba.carray(pointer(_words(ins, 4)[_PARTNER]), planes.shape, np.float32)
    _complete(planes, partner, line, settings, stored, out)


def _setup(out_shapes: int, _a: int, _b: int, in_shapes: int, _c: int, inputs: int, samples: int) -> None:
    outputs, last = _words(out_shapes, samples), _words(in_shapes, inputs * samples)[(inputs - 1) * samples :]
    for sample in range(samples):
        for axis in range(3):
            _words(outputs[sample], 3)[axis] = _words(last[sample], 4)[1 + axis]


def _callback(stage: Stage, *, decoded: bool) -> Any:
    if not decoded:
        return _from_planes
    return _from_decoded if stage.steps else _without_steps


def functions_for(setup: Setup) -> list[tuple[Any, Any]]:
    """All that a graph on the CPU will ask `address_of` for."""
    functions = []
    for name, view in setup.columns.views.items():
        fused = setup.fuses(view)
        for number, stage in enumerate(stages_of(setup.columns, name, fused=fused)):
            if stage.compiled:
                functions += [(_callback(stage, decoded=fused and number == 0), _RUN), (_setup, _SETUP)]
                functions += [kernel_of(own.step) for own in stage.steps]
    return list(dict.fromkeys(functions))


def compiled_stage(
    image: Any,
    parameters: Parameters,
    columns: Columns,
    name: str,
    stage: Stage,
    *,
    decoded: bool,
    layout: str,
    cut: bool,
) -> Any:
    """float32 in this `layout`, and `cut` into the view's pieces or padded. Only RGB can be interleaved or `cut`.

    `image` is float32 planes, or the `decoded` region, which is resized as DALI's operators would, within rounding.
    """
    view = columns.views[name]
    pieces = view.pieces if cut else None
    settings = [columns.starts[name], FILTER_RADII[view.interpolation], view.antialias, layout == "HWC"]
    settings += [pieces.side, pieces.merge, pieces.frames] if pieces else [0, 1, 1]
    constants = np.concatenate([settings, program_of(stage, view, address_of_step)], dtype=np.float64)
    inputs = [image, parameters.table(), dali.Constant(constants.view(np.uint8))]
    shape = _output_shape(parameters, columns, name, layout=layout, cut=cut)
    run, setup = address_of(_callback(stage, decoded=decoded), _RUN), address_of(_setup, _SETUP)
    if decoded:
        types = [dali.UINT8, dali.FLOAT, dali.UINT8, dali.UINT8]
        operator = compiled_operator(run, setup, [dali.FLOAT], types, [3], [3, 1, 1, 4])
        return operator(*inputs, shape)
    partner = Inputs(parameters, columns, name, stage.steps[0]).partner(image) if stage.paired else image
    types = [dali.FLOAT, dali.FLOAT, dali.UINT8, dali.FLOAT, dali.UINT8]
    operator = compiled_operator(run, setup, [dali.FLOAT], types, [3], [3, 1, 1, 3, 4])
    return operator(*inputs, partner, shape)


def _output_shape(parameters: Parameters, columns: Columns, name: str, *, layout: str, cut: bool) -> Any:
    view, start = columns.views[name], columns.starts[name]
    place = layout.index("C")
    if not view.varies:
        return dali.Constant(np.empty((0, *np.insert(view.shape, place, view.channel_count)), np.uint8))
    values = 3 * view.pieces.frames * view.pieces.side**2 if view.pieces else 0

    def shapes(table: Array) -> Array:
        own = table[:, start:].astype(int)
        if cut and view.pieces:
            return np.column_stack([own[:, LENGTH], np.tile([values, 1], (len(own), 1))])
        if cut and view.padded:
            own[:, SIZE : SIZE + 2] = view.size or own[:, SIZE : SIZE + 2].max(axis=0)
        return np.insert(own[:, SIZE : SIZE + 2], place, view.channel_count, axis=1)

    return parameters.shapes(shapes, 3)
