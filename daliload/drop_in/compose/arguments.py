"""Reads the arguments that several transforms have, in each library's spellings."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.drop_in.compose.program import ImmovableError, Program
from daliload.pixels.views import FILTERS_OF_PILLOW


def filter_name(interpolation: Any) -> str:
    """Of an `InterpolationMode`, a text or one of Pillow's numbers; or "random" for timm's pair of them."""
    if isinstance(interpolation, list | tuple):
        if sorted(map(filter_name, interpolation)) != ["bicubic", "bilinear"]:
            raise ImmovableError("draws from other filters than bilinear and bicubic")
        return "random"
    name = getattr(interpolation, "value", interpolation)
    return str(FILTERS_OF_PILLOW.get(name, name))


def per_channel(value: Any) -> Array:
    """float64 [3], of one number or of one for each channel."""
    numbers = np.asarray(value.tolist() if hasattr(value, "tolist") else value, float)
    return np.broadcast_to(numbers.ravel(), 3)


def fill_levels(fill: Any, program: Program) -> Array:
    if isinstance(fill, dict | str):
        raise ImmovableError("has a fill that is no number or colour")
    levels = program.levels_of(per_channel(0 if fill is None else fill)).round(4)
    if program.form.dtype == "uint8":
        levels = np.floor(levels)
    if not ((levels >= 0) & (levels <= 255)).all():
        raise ImmovableError("has a fill beyond black and white")
    return levels


def sides(size: Any) -> tuple[int, int]:
    height, width = np.broadcast_to(size, 2).tolist()
    return height, width


def need_levels(program: Program) -> None:
    """Our colour steps round as Pillow's do, and torchvision's do not round floats."""
    if program.form.dtype != "uint8":
        raise ImmovableError("changes the colours of floats")
