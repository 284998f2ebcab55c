"""The table of a batch's pixel parameters, which planning fills and the pipeline is fed."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.pixels.views import Input, View

# A view's columns of the parameter table. Its box is relative to the decoded region; the patch grid comes last.
BOX, FLIP, MATRIX, MEANS, GRAY, SIGMA, SOLARIZE, HIDDEN = 0, 4, 5, 17, 26, 27, 28, 29
LUMA = (0.299, 0.587, 0.114)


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
