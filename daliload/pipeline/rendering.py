"""From a decoded image to a view's output: resizing, the stages of its steps, and the form that it is stored in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.pipeline.cpu.fused import compiled_stage
from daliload.pipeline.cuda.kernels import stage_in_graph
from daliload.pipeline.cuda.tail import tail_of
from daliload.pipeline.operators import cut_into_pieces, resized, stored_layout
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.stages import Stage, normalisation, stages_of
from daliload.pipeline.steps import apply_steps
from daliload.pixels.table import Columns

_DTYPES = {"float32": dali.FLOAT, "float16": dali.FLOAT16, "bfloat16": dali.FLOAT, "uint8": dali.UINT8}


class _Pixels(NamedTuple):
    node: Any
    dtype: Any
    layout: str
    scaling: Mapping[str, Any] = {}  # a normalising that is due, and is left to the next conversion

    def to(self, layout: str, dtype: Any = dali.FLOAT) -> "_Pixels":
        if (layout, dtype) == (self.layout, self.dtype) and not self.scaling:
            return self
        converted = fn.crop_mirror_normalize(self.node, **self.scaling, output_layout=layout, dtype=dtype)
        return _Pixels(converted, dtype, layout)


class Rendering:
    """One view's part of the graph. The CPU's `fused` operator takes the place of DALI's resizing."""

    def __init__(self, parameters: Parameters, columns: Columns, name: str, *, gpu: bool, fused: bool) -> None:
        self._place, self._view = (parameters, columns, name), columns.views[name]
        self._gpu, self._fused = gpu, fused
        self._stages = stages_of(columns, name, fused=fused)
        self.tail = tail_of(columns, name) if gpu else []

    def output(self, image: Any, *, whole: bool) -> Any:
        """`image` is `whole`, or else the view's decoded region. With a `tail`, the output is what that takes."""
        view, stages = self._view, self._stages[: len(self._stages) - len(self.tail)]
        dtype = _DTYPES[view.dtype] if not view.finish or view.dtype == "uint8" else dali.FLOAT
        image, given = (image, dali.UINT8) if self._fused else resized(image, *self._place, whole=whole)
        pixels = _Pixels(image, given, "HWC")
        rgb = view.channels == "rgb"
        for number, stage in enumerate(stages):
            if not stage.compiled:
                pixels = self._by_operators(pixels, stage)
            elif self._gpu:
                planes = stage_in_graph(pixels.to("CHW").node, *self._place, stage)
                pixels = _Pixels(fn.reshape(planes, layout="CHW"), dali.FLOAT, "CHW")
            elif rgb and number == len(stages) - 1:
                done = self._on_cpu(pixels, number, stored_layout(view), cut=True)
                return done if dtype == dali.FLOAT else fn.cast(done, dtype=dtype)
            else:
                layout = "HWC" if rgb and not stages[number + 1].compiled else "CHW"
                node = fn.reshape(self._on_cpu(pixels, number, layout, cut=False), layout=layout)
                pixels = _Pixels(node, dali.FLOAT, layout)
        if self.tail:
            given = (pixels if not stages and pixels.dtype == dali.UINT8 else pixels.to("CHW")).node
            return fn.reshape(given, shape=[-1]) if view.padded else given
        if view.pieces:
            return cut_into_pieces(pixels.to("HWC", dtype).node, *self._place)
        stored = pixels.to(stored_layout(view), dtype)
        if not view.padded:
            return stored.node
        axes, fill = [stored.layout.index(axis) for axis in "HW"], view.padding * (view.channels == "index")
        return fn.pad(stored.node, axes=axes, shape=view.size or (-1, -1), fill_value=fill)

    def _on_cpu(self, pixels: _Pixels, number: int, layout: str, *, cut: bool) -> Any:
        decoded = self._fused and number == 0
        image = pixels.node if decoded else pixels.to("CHW").node
        return compiled_stage(image, *self._place, self._stages[number], decoded=decoded, layout=layout, cut=cut)

    def _by_operators(self, pixels: _Pixels, stage: Stage) -> _Pixels:
        early = [own for own in stage.steps if not own.step.normalized]
        pixels = pixels if pixels.layout == "HWC" else pixels.to("HWC")
        pixels = _Pixels(*apply_steps(pixels.node, pixels.dtype, *self._place, early), "HWC")
        if stage.normalises:
            mean, std = normalisation(self._view)
            pixels = pixels._replace(scaling={"mean": mean.tolist(), "std": std.tolist()})
        if late := stage.steps[len(early) :]:
            pixels = _Pixels(*apply_steps(pixels.to("HWC").node, dali.FLOAT, *self._place, late), "HWC")
        return pixels
