"""The table of a batch's pixel parameters, which planning fills and the pipeline is fed."""

import io
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.base.errors import suggestion
from daliload.pixels.hiding import Hide
from daliload.pixels.orientation import is_sideways, stored_boxes
from daliload.pixels.step import PixelStep
from daliload.pixels.views import Input, View

# An input's columns of the table: the region that its views show of the upright image, that image's size, and EXIF's
# number for the turn that makes it upright.
REGION, WHOLE, ORIENTATION, PER_INPUT = 0, 4, 6, 7
# A view's columns of the table. The box is resized, from the pixels within the window alone; both are relative to the
# decoded region. Of a crop's pieces, LENGTH are kept from number SKIP on, with zeros beyond their end.
# LINEAR takes the bilinear filter in place of the view's.
WINDOW, BOX, FLIP, SIZE, SKIP, LENGTH, LINEAR, _STEPS = 0, 4, 8, 9, 11, 12, 13, 14


def _blank_image() -> bytes:
    Image.new("RGB", (1, 1)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


BLANK_IMAGE = _blank_image()


class StepColumns:
    """One column says whether any of a step's parameters differs from its default, and the parameters follow."""

    def __init__(self, step: PixelStep, start: int) -> None:
        self.step, self.chosen = step, start
        self.defaults = {name: np.asarray(value) for name, value in step.parameters.items()}
        bounds = np.cumsum([start + 1, *(value.size for value in self.defaults.values())]).tolist()
        self.spans = {name: slice(*span) for name, span in zip(self.defaults, pairwise(bounds), strict=True)}
        self.all = slice(start + 1, bounds[-1])
        self.blank = np.array([number for value in self.defaults.values() for number in value.flat], np.float32)

    def read(self, table: Array) -> dict[str, Array]:
        """Each parameter, as float32 or int32 [rows, ...]."""
        values = {}
        for name, default in self.defaults.items():
            dtype = np.float32 if default.dtype.kind == "f" else np.int32
            values[name] = table[:, self.spans[name]].reshape(len(table), *default.shape).astype(dtype)
        return values

    def write(self, table: Array, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            owner = type(self.step).__name__
            if (default := self.defaults.get(name)) is None:
                raise ValueError(f"The step {owner} has no parameter {name!r}. {suggestion(name, self.defaults)}")
            given = np.asarray(value)
            if given.shape not in ((), default.shape, (len(table), *default.shape)):
                raise ValueError(
                    f"{owner}'s {name!r} must have the shape {list(default.shape)}, or that for each of {len(table)} "
                    f"crops, not {list(given.shape)}."
                )
            stored = given.astype(np.float32)
            if not np.isfinite(stored).all():
                raise ValueError(f"{owner}'s {name!r} must be finite.")
            if default.dtype.kind != "f" and (np.rint(stored) != given).any():
                raise ValueError(f"{owner}'s {name!r} takes whole numbers up to 2**24, since its default is whole.")
            table[:, self.spans[name]] = stored.reshape(-1, default.size) if given.ndim else stored
        table[:, self.chosen] = (table[:, self.all] != self.blank).any(axis=1)


class Columns:
    """The layout of a batch's one parameter table: each input's decoded region, then each view's parameters.

    The table has a line for each of DALI's samples. That is a row of the batch, or for a view with pieces a crop.
    """

    def __init__(self, views: Mapping[str, View]) -> None:
        self.views = dict(views)
        inputs = dict.fromkeys(Input.of(view) for view in views.values())
        self.regions = {wanted: PER_INPUT * number for number, wanted in enumerate(inputs)}
        self.starts: dict[str, int] = {}
        self.spans: dict[str, slice] = {}
        self.steps: dict[str, list[StepColumns]] = {}
        self.width = PER_INPUT * len(inputs)
        for name, view in views.items():
            self.starts[name], self.steps[name] = self.width, []
            self.width += _STEPS
            for step in [*view.steps, Hide(view.grid)] if view.grid else view.steps:
                self.steps[name].append(StepColumns(step, self.width))
                self.width = self.steps[name][-1].all.stop
            self.spans[name] = slice(self.starts[name], self.width)
        self._blank = self._blank_line()

    def of(self, wanted: Input) -> dict[str, View]:
        return {name: view for name, view in self.views.items() if Input.of(view) == wanted}

    def blank(self, lines: int) -> Array:
        """float32 [lines, width]: every view shows its image's first pixel, or one piece of zeros."""
        return np.tile(self._blank, (lines, 1))

    def write_regions(self, table: Array, wanted: Input, regions: Array, sizes: Array, orientations: Array) -> None:
        """`regions` and `sizes` are those of the upright images."""
        start = self.regions[wanted]
        table[:, start : start + PER_INPUT] = np.column_stack([regions, sizes, orientations])

    def stored_regions(self, table: Array, wanted: Input) -> Array:
        """[lines, 4]: the regions in the pixels as they are stored."""
        own = table[:, self.regions[wanted] :]
        return stored_boxes(own[:, REGION:WHOLE], own[:, WHOLE:ORIENTATION], own[:, ORIENTATION])

    def stored_sizes(self, table: Array, wanted: Input) -> Array:
        """int [lines, 2]: each whole image's height and width, as it is stored."""
        own = table[:, self.regions[wanted] :].astype(int)
        upright = own[:, WHOLE:ORIENTATION]
        return np.where(is_sideways(own[:, ORIENTATION])[:, None], upright[:, ::-1], upright)

    def narrow_to_regions(self, table: Array, wanted: Input, lines: list[int]) -> None:
        """For lines whose image has been replaced by its region."""
        own = table[:, self.regions[wanted] :]
        own[lines, WHOLE:ORIENTATION] = own[lines, REGION + 2 : WHOLE]
        own[lines, REGION : REGION + 2] = 0

    def turns(self, table: Array) -> bool:
        """Whether any of a table's images is not stored upright."""
        return any((table[:, start + ORIENTATION] > 1).any() for start in self.regions.values())

    def _blank_line(self) -> Array:
        line = np.zeros(self.width, np.float32)
        for start in self.regions.values():
            line[start : start + PER_INPUT] = 0, 0, 1, 1, 1, 1, 1
        for name, view in self.views.items():
            own = line[self.starts[name] :]
            own[WINDOW + 2 : WINDOW + 4] = own[BOX + 2 : BOX + 4] = 1
            own[SIZE : SIZE + 2] = view.pieces.side * view.pieces.merge if view.pieces else view.shape
            if view.pieces:
                own[SKIP], own[LENGTH] = view.pieces.merge**2, 1
            for columns in self.steps[name]:
                line[columns.all] = columns.blank
        return line
