"""Parts a view's steps into stages, and runs a compiled one on either device."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.calls import call_kernel, call_paired_kernel
from daliload.pixels.step import KernelStep, PixelStep
from daliload.pixels.steps.enhance import clipped
from daliload.pixels.table import Columns, StepColumns
from daliload.pixels.team import channel, each, flat
from daliload.pixels.views import View

# A program is float64: whether to normalise, each channel's scale and shift for that, and then each step's entries.
NORMALISES, SCALE, SHIFT, STEPS = 0, 1, 4, 7
_KERNEL, _CHOSEN, _END, _SELECTIVE, _ROUND, _NORMALIZED, _PAIRED, _PER_STEP = range(8)


class Stage(NamedTuple):
    """Neighbouring steps that all run as kernels, or all as DALI's operators."""

    steps: list[StepColumns]
    compiled: bool
    normalises: bool  # before its first step that needs it, or else at its end
    whole: bool  # whether it is given whole levels

    @property
    def paired(self) -> bool:
        return bool(self.steps) and self.steps[0].step.paired


def stages_of(columns: Columns, name: str, *, fused: bool) -> list[Stage]:
    """There is at least one. A paired kernel begins a stage, since it has to wait for the whole batch.

    Users' kernels run only in the CPU's `fused` operator, which is then the first stage.
    """

    def is_compiled(step: PixelStep) -> bool:
        return isinstance(step, KernelStep) or (fused and step.kernel is not None)

    steps = columns.steps[name]
    runs: list[tuple[bool, list[StepColumns]]] = [(fused or (bool(steps) and is_compiled(steps[0].step)), [])]
    for own in steps:
        compiled = is_compiled(own.step)
        if compiled != runs[-1][0] or (compiled and own.step.paired):
            runs.append((compiled, []))
        runs[-1][1].append(own)
    early = sum(not own.step.normalized for own in steps)
    stages: list[Stage] = []
    done = 0
    for compiled, run in runs:
        whole = done == 0 or steps[done - 1].step.whole_levels
        done += len(run)
        normalises = done >= early and not any(stage.normalises for stage in stages)
        stages.append(Stage(run, compiled, normalises, whole))
    return stages


def normalisation(view: View) -> tuple[Array, Array]:
    """Each channel's mean and standard deviation, in the stored levels."""
    if view.dtype == "uint8":
        return np.zeros(view.channel_count), np.ones(view.channel_count)
    white = 65535 if view.channels == "depth" else 255
    return np.array(view.mean) * white, np.array(view.std) * white


def program_of(stage: Stage, view: View, number_of: Callable[[PixelStep], int]) -> Array:
    """What `run_steps` takes. `number_of` gives what stands for a step's kernel in `call_kernel`."""
    mean, std = (np.resize(values, 3) for values in normalisation(view))
    program, whole = [stage.normalises, *(1 / std), *(-mean / std)], stage.whole
    for own in stage.steps:
        step = own.step
        rounds, whole = step.whole_levels and not whole, step.whole_levels
        program += [number_of(step), own.chosen, own.all.stop, step.selective, rounds, step.normalized, step.paired]
    return np.array(program, np.float64)


@subkernel
def normalise(planes: Array, program: Array) -> None:
    for c in range(planes.shape[0]):
        plane, scale, shift = channel(planes, c), np.float32(program[SCALE + c]), np.float32(program[SHIFT + c])
        for i in each(len(plane)):
            plane[i] = plane[i] * scale + shift


@subkernel
def run_steps(planes: Array, partner: Array, line: Array, program: Array) -> bool:
    """On one image, with its line of the table. Returns whether the planes are yet to be normalised."""
    pending, levels = program[NORMALISES] != 0, flat(planes)
    for first in range(STEPS, len(program), _PER_STEP):
        step = program[first:]
        if step[_NORMALIZED] and pending:
            normalise(planes, program)
            pending = False
        if step[_ROUND]:
            for i in each(len(levels)):
                levels[i] = np.rint(clipped(levels[i]))
        values = line[int(step[_CHOSEN]) + 1 : int(step[_END])]
        if step[_PAIRED]:
            call_paired_kernel(np.int64(step[_KERNEL]), planes, values, partner)
        elif line[int(step[_CHOSEN])] or not step[_SELECTIVE]:
            call_kernel(np.int64(step[_KERNEL]), planes, values)
    return bool(pending)
