"""A planned batch: all that the pipeline needs, in a form that travels between processes."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from daliload.arrays import Array, Path
from daliload.errors import BadSample
from daliload.sources.members import Members
from daliload.views import Input, View

# A view's columns of the parameter table. Its box is relative to the decoded region; the patch grid comes last.
BOX, FLIP, MATRIX, MEANS, GRAY, SIGMA, SOLARIZE, HIDDEN = 0, 4, 5, 17, 26, 27, 28, 29
ABSENT = "__absent__"  # with a view's name: the path of the bool array that says where the view is 0
READER_EXTENSION = "image"  # what the index files of DALI's own reader call every member
LUMA = (0.299, 0.587, 0.114)
_ALIGNMENT = 64


def _blank_image() -> bytes:
    Image.new("RGB", (1, 1)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


BLANK_IMAGE = _blank_image()


class Columns:
    """The layout of a batch's one parameter table: each input's decoded region, then each view's parameters."""

    def __init__(self, views: Mapping[str, View]) -> None:
        self.views = dict(views)
        inputs = dict.fromkeys(Input.of(view) for view in views.values())
        self.regions = {wanted: 4 * number for number, wanted in enumerate(inputs)}
        self.starts: dict[str, int] = {}
        self.width = 4 * len(inputs)
        for name, view in views.items():
            self.starts[name] = self.width
            self.width += HIDDEN + (view.grid or 0) ** 2

    def blank(self, rows: int) -> Array:
        """float32 [rows, width]: every view shows its image's first pixel, unchanged."""
        table = np.zeros((rows, self.width), np.float32)
        for start in (*self.regions.values(), *self.starts.values()):
            table[:, start + 2 : start + 4] = 1
        for start in self.starts.values():
            table[:, start + MATRIX : start + MEANS] = np.eye(3, 4).ravel()
        return table


class Slot(NamedTuple):
    """Where an array lies in a plan's packed bytes."""

    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


@cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # slow enough to show in a profile


def pack_arrays(arrays: Mapping[Path, Array], rows: int, room: Array | None = None) -> tuple[Array, dict[Path, Slot]]:
    """All arrays in one uint8 [rows, n], since DALI charges for each sample of each output.

    They lie one after another, across the rows, so that each is a contiguous slice of the flattened result.
    That is the start of `room`, if it fits there.
    """
    slots, end = {}, 0
    for path, array in arrays.items():
        start = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = start + array.nbytes
        slots[path] = Slot(_name(array.dtype), array.shape, start, end)
    size = -(-max(end, 1) // rows) * rows
    packed = room[:size] if room is not None and size <= len(room) else np.empty(size, np.uint8)
    for array, slot in zip(arrays.values(), slots.values(), strict=True):
        packed[slot.start : slot.end].view(slot.dtype).reshape(slot.shape)[...] = array
    return packed.reshape(rows, -1), slots


@dataclass
class Plan:
    size: int
    table: Array  # see Columns
    images: dict[Input, Members]
    packed: Any = None  # see pack_arrays; on its way from a worker through shared memory, its shape
    slots: dict[Path, Slot] = field(default_factory=dict)
    lists: dict[Path, list[Any]] = field(default_factory=dict)
    order: list[Path] = field(default_factory=list)  # the batch's keys, as the recipe gave them
    attempts: list[int] = field(default_factory=list)  # for each row, how many samples were passed over
    bad: list[BadSample] = field(default_factory=list)
    skipped: int = 0
    read_seconds: float = 0.0
    plan_seconds: float = 0.0
