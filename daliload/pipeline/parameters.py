"""The plan's parameter table, as typed inputs of the graph.

Slicing or casting the table inside the graph takes a CPU operator, which DALI runs for each sample. NumPy does the same
for a whole batch at once, before it is fed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array

_DTYPES = {np.int32: dali.INT32, np.uint32: dali.UINT32, np.float32: dali.FLOAT}


class Parameters:
    """Collects the inputs while a graph is defined, and then gives their values for each table."""

    def __init__(self) -> None:
        self._inputs: dict[str, Callable[[Array], Any]] = {}
        self._table: Any = None

    def table(self) -> Any:
        """An input of whole lines, which all compiled stages share."""
        if self._table is None:
            self._table = self.derived(lambda table: table, 1)
        return self._table

    def derived(self, value: Callable[[Array], Array], ndim: int, dtype: Any = np.float32) -> Any:
        """An input whose batch is `value(table)`, with `ndim` axes for each sample."""
        return self._input(lambda table: np.ascontiguousarray(value(table), dtype), ndim, _DTYPES[dtype])

    def columns(self, start: int, shape: tuple[int, ...], dtype: Any = np.float32) -> Any:
        """An input that is some neighbouring columns, in this shape."""
        end = start + int(np.prod(shape))
        return self.derived(lambda table: table[:, start:end].reshape(len(table), *shape), len(shape), dtype)

    def shapes(self, value: Callable[[Array], Array], ndim: int) -> Any:
        """An input of empty arrays, each of the shape (0, *value(table)[sample])."""
        return self._input(lambda table: [np.empty((0, *own), np.uint8) for own in value(table)], 1 + ndim, dali.UINT8)

    def box(self, boxes: Callable[[Array], Array]) -> dict[str, Any]:
        """The arguments that cut out `boxes(table)`: top, left, height and width."""
        return {
            "start": self.derived(lambda table: boxes(table)[:, :2], 1, np.int32),
            "shape": self.derived(lambda table: boxes(table)[:, 2:], 1, np.int32),
            "axes": [0, 1],
        }

    def values(self, table: Array) -> dict[str, Any]:
        return {name: value(table) for name, value in self._inputs.items()}

    def _input(self, value: Callable[[Array], Any], ndim: int, dtype: Any) -> Any:
        name = f"parameter {len(self._inputs)}"
        self._inputs[name] = value
        # Copied, which is one call for the batch. DALI shares a buffer sample by sample, at five times the cost.
        return fn.external_source(name=name, dtype=dtype, ndim=ndim)
