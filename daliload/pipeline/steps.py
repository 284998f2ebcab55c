"""Runs users' steps in DALI's operators."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali
from nvidia.dali.data_node import DataNode

from daliload.base.arrays import Array
from daliload.pipeline.internals import merge, random_operators, reshaped, split
from daliload.pipeline.parameters import Parameters
from daliload.pixels.step import Values
from daliload.pixels.table import SIZE, Columns, StepColumns

_SHAPE_CHECK = "the shape after "


class Inputs:
    """The `StepInputs` of one step of one view."""

    def __init__(self, parameters: Parameters, columns: Columns, name: str, own: StepColumns) -> None:
        self._parameters, self._own = parameters, own
        self._size, self._blank = columns.starts[name] + SIZE, columns.blank(1)
        self.chosen = parameters.columns(own.chosen, (), np.int32) if own.step.selective else None

    def __getitem__(self, name: str) -> Any:
        return self.derived(lambda values: values[name])

    def derived(self, function: Callable[[Values], Array]) -> Any:
        def value(table: Array) -> Array:
            return function(self._own.read(table) | {"size": table[:, self._size : self._size + 2].astype(np.int32)})

        example = np.asarray(value(self._blank))
        dtype = np.float32 if example.dtype.kind == "f" else np.uint32 if example.dtype == np.uint32 else np.int32
        node = self._parameters.derived(value, example.ndim - 1, dtype)
        return node if self.chosen is None else split(node, self.chosen)[0]

    def partner(self, image: Any) -> Any:
        rows = self.derived(lambda values: np.arange(len(values["partner"])) + values["partner"])
        return fn.permute_batch(image, indices=rows)


def apply_steps(
    image: Any, dtype: Any, parameters: Parameters, columns: Columns, name: str, steps: Sequence[StepColumns]
) -> tuple[Any, Any]:
    """`image` is [height, width, channels] of `dtype`. Returns the changed one, and its type."""
    for own in steps:
        wanted = dali.UINT8 if own.step.whole_levels else dali.FLOAT
        image, dtype = image if dtype == wanted else fn.cast(image, dtype=wanted), wanted
        inputs = Inputs(parameters, columns, name, own)
        given, untouched = (image, None) if inputs.chosen is None else split(image, inputs.chosen)
        changed = own.step.operators(given, inputs)
        if not isinstance(changed, DataNode):
            raise ValueError(f"{type(own.step).__name__}.operators must return the changed image, not {changed!r:.80}.")
        if drawing := random_operators(changed, given):
            raise ValueError(
                f"The step {type(own.step).__name__} uses DALI's {drawing[0]}, whose draws a resumed run could not "
                "repeat. Draw in the recipe's `plan`, and pass the values as the step's parameters."
            )
        changed = _of_the_same_shape(changed, given, type(own.step).__name__)
        image = changed if inputs.chosen is None else merge(changed, untouched, inputs.chosen)
    return image, dtype


def _of_the_same_shape(changed: Any, given: Any, step: str) -> Any:
    """The graph has no assertion, so a side that differs becomes 0, on which reshaping fails."""
    shape = given.shape(dtype=dali.INT32)
    checked = shape * (changed.shape(dtype=dali.INT32) == shape)
    return reshaped(changed, checked, _SHAPE_CHECK + step)


def raise_if_a_step_is_to_blame(error: RuntimeError) -> None:
    if match := re.search(_SHAPE_CHECK + r"(\w+)", str(error)):
        raise ValueError(
            f"The step {match[1]} has changed an image's size or channels. Its operators must keep them, as "
            "fn.rotate does with keep_size=True."
        ) from None
