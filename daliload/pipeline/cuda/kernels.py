"""The built-in steps on a GPU: one launch for each stage of a view, whatever its steps and its batch."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from nvidia.dali import fn

from daliload.pipeline.cuda.streams import load_cupy
from daliload.pipeline.cuda.translation import Translation
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.stages import Stage, normalise, program_of, run_steps
from daliload.pixels.step import PixelStep
from daliload.pixels.table import SIZE, Columns

# Products and sums are never fused, as on the CPU.
OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--fmad=false")
_TEAM = (32, 32)


def kinds_of(steps: Iterable[PixelStep]) -> tuple[type[PixelStep], ...]:
    return tuple(sorted({type(step) for step in steps}, key=repr))


def source_of(kinds: Sequence[type[PixelStep]]) -> str:
    """The CUDA of `run_stage`, for programs in which a kernel's number is its place among `kinds`."""
    translation, here = Translation(), files(__package__)
    cases = [
        f"    if (number == {number}) {translation.add(kind.kernel)}(planes, values{', partner' * kind.paired});"
        for number, kind in enumerate(kinds)
    ]
    names = [f"#define RUN_STEPS {translation.add(run_steps)}", f"#define NORMALISE {translation.add(normalise)}"]
    switch = "void team::call_paired_kernel(long long number, Planes planes, Row<float> values, Planes partner) {"
    parts = [*translation.definitions, switch, "    clear_room();", *cases, "}", *names]
    return "\n".join([(here / "team.cuh").read_text(), *parts, (here / "stage.cuh").read_text()])


def spare_room(longest_side: int) -> int:
    """The words that a step may take with `np.empty`, beyond those of one more image."""
    return 8 * longest_side + 1024


@cache
def _kernel(kinds: tuple[type[PixelStep], ...]) -> Any:
    return load_cupy().RawKernel(source_of(kinds), "run_stage", OPTIONS)


class Launcher:
    """Runs stages on CuPy's current stream. They share their room, so one launcher serves one stream."""

    def __init__(self, columns: Columns, stages: Iterable[Stage]) -> None:
        self._cupy, self._columns = load_cupy(), columns
        self._kinds = kinds_of(own.step for stage in stages for own in stage.steps)
        self._memory = self._cupy.cuda.MemoryPool()  # Unlike CuPy's own, it goes with this object.
        self._programs: dict[tuple[str, int], Any] = {}

    def run(self, name: str, stage: Stage, source: Any, out: Any, table: Any, longest_side: int) -> None:
        """`source` is uint8 images or float32 planes, and `out` as many planes. All are contiguous CuPy arrays."""
        view, key = self._columns.views[name], (name, stage.steps[0].chosen if stage.steps else -1)
        if key not in self._programs:
            self._programs[key] = self._cupy.asarray(program_of(stage, view, lambda own: self._kinds.index(type(own))))
        program, spare, whole = self._programs[key], spare_room(longest_side), np.int32
        arguments = (
            *(source, whole(source.dtype == np.uint8), out, whole(view.channel_count)),
            *(table, whole(table.shape[1]), whole(self._columns.starts[name] + SIZE)),
            *(whole(stage.steps[0].spans["partner"].start if stage.paired else -1), program, whole(len(program))),
            *(self._memory.malloc(4 * (out.size + spare * len(table))), whole(spare)),
        )
        _kernel(self._kinds)((len(table),), _TEAM, arguments)


def stage_in_graph(planes: Any, parameters: Parameters, columns: Columns, name: str, stage: Stage) -> Any:
    """For a stage that DALI's operators follow. DALI hands over each image singly, which costs the host far more."""
    cupy, launcher = load_cupy(), Launcher(columns, [stage])

    def run(images: list[Any], lines: list[Any]) -> list[Any]:
        source = cupy.concatenate([image.ravel() for image in images])
        out, longest_side = cupy.empty_like(source), max(max(image.shape) for image in images)
        launcher.run(name, stage, source, out, cupy.stack(lines), longest_side)
        ends = np.cumsum([image.size for image in images]).tolist()
        return [out[end - image.size : end].reshape(image.shape) for image, end in zip(images, ends, strict=True)]

    return fn.python_function(planes, parameters.table().gpu(), function=run, batch_processing=True, device="gpu")
