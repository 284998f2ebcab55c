"""Joins the drafts of a mixture's parts into one batch, which has the keys of all parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Address, Array
from daliload.recipes.base import Recipe

Values = Mapping[Address, Any]


class Template:
    """For each key, one row of what fills the rows of a part that lacks it.

    Args:
        examples: What each part's recipe has made of one row.
        parts_meet: Whether a batch may have several parts. Otherwise their shapes need not agree.
    """

    def __init__(self, examples: Sequence[tuple[Recipe, Values]], *, parts_meet: bool) -> None:
        self._fillers: dict[Address, Any] = {}
        self._parts_meet = parts_meet
        for recipe, values in examples:
            for address, value in values.items():
                if address in self._fillers:
                    self._check_alike(address, value)
                elif all(address in others for _, others in examples):
                    self._fillers[address] = value  # Only its form is needed.
                else:
                    self._fillers[address] = _filler_like(value, "/".join(address), recipe)

    def merged(self, parts: Sequence[tuple[Array, Values]], count: int) -> dict[Address, Any]:
        """A batch of `count` rows. Each part's values come with their rows."""
        merged: dict[Address, Any] = {}
        for address, filler in self._fillers.items():
            columns = [(rows, values.get(address)) for rows, values in parts]
            if isinstance(filler, np.ndarray):
                merged[address] = _merged_array(columns, filler, count)
            elif isinstance(filler, list):
                merged[address] = _merged_list(columns, filler, count)
            else:  # Crops, of which the batch needs only the key.
                merged[address] = filler
        return merged

    def _check_alike(self, address: Address, value: Any) -> None:
        known = self._form_of(self._fillers[address])
        if known != self._form_of(value):
            raise ValueError(
                f"The mixture's recipes differ in {'/'.join(address)!r}: {known} and {self._form_of(value)}. "
                "Give them the same lengths and sizes."
            )

    def _form_of(self, value: Any) -> str:
        if not isinstance(value, np.ndarray):
            return type(value).__name__
        return f"{value.dtype}{list(value.shape[1:])}" if self._parts_meet else str(value.dtype)


def _filler_like(value: Any, key: str, recipe: Recipe) -> Any:
    absent = recipe.absent(key)
    if isinstance(value, list):
        return [absent or ""]
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind in "bu" and np.min(absent) < 0:
        raise ValueError(
            f"Some parts of the mixture lack {key!r}, and its type {value.dtype} cannot hold {absent}. Give "
            f"{type(recipe).__name__} a method `absent(key)` that returns another value."
        )
    return np.full_like(value, absent)


def _merged_array(columns: list[tuple[Array, Array | None]], filler: Array, count: int) -> Array:
    if len(columns) == 1 and columns[0][1] is not None:  # Its shape may be its bucket's.
        return columns[0][1].astype(filler.dtype, copy=False)
    merged = np.empty((count, *filler.shape[1:]), filler.dtype)
    for rows, values in columns:
        merged[rows] = filler if values is None else values
    return merged


def _merged_list(columns: list[tuple[Array, list[Any] | None]], filler: list[Any], count: int) -> list[Any]:
    merged = filler * count
    for rows, values in columns:
        for row, value in zip(rows, values or (), strict=False):
            merged[row] = value
    return merged
