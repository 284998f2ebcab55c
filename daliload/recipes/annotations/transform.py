"""The one transform through which annotations follow a view's crop, resize and flip."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.pixels.views import Crops
from daliload.recipes.annotations.runs import Runs


class Transform:
    """From the pixels of a batch's images to those of their view.

    Args:
        crops: What `plan` returns for the view.
        size: The view's, as a side or a height and width. Needless if the crops have their own. 1 gives fractions.
    """

    def __init__(self, crops: Crops, size: Any = None) -> None:
        if size is None and crops.size is None:
            raise ValueError("These crops have no size of their own. Give the view's: Transform(crops, size).")
        self._boxes = np.asarray(crops.box)
        self._flips = np.broadcast_to(np.asarray(crops.flip, bool), len(self._boxes))
        self.sizes = np.broadcast_to(crops.size if size is None else size, (len(self._boxes), 2))  # type: ignore[arg-type]

    def points(self, points: Array, rows: Any) -> Array:
        """float64 [n, 2], from x and y in the images of these `rows`: one number, or one for each point."""
        boxes = self._boxes[rows]
        sizes = self.sizes[rows]
        moved = (points - boxes[..., [1, 0]]) / boxes[..., [3, 2]] * sizes[..., ::-1]
        moved[:, 0] = np.where(self._flips[rows], sizes[..., 1] - moved[:, 0], moved[:, 0])
        return moved

    def boxes(self, corners: Array, rows: Any, *, clip: bool = True) -> Array:
        """float64 [n, 4], from x0, y0, x1, y1. One that is clipped may be left without area."""
        one = self.points(corners[:, :2], rows)
        other = self.points(corners[:, 2:], rows)
        flipped = self._flips[rows]
        lefts = np.where(flipped, other[:, 0], one[:, 0])
        rights = np.where(flipped, one[:, 0], other[:, 0])
        moved = np.column_stack([lefts, one[:, 1], rights, other[:, 1]])
        return moved.clip(0, self.sizes[rows][..., [1, 0, 1, 0]]) if clip else moved

    def label_map(self, labels: Array, row: int, outside: int = 255) -> Array:
        """[height, width]: the label under the centre of each of the view's pixels."""
        return _sampled(labels, *self.sources(row), outside)

    def mask(self, runs: Runs, row: int) -> Array:
        """uint8 [height, width], from one of `Objects.masks`."""
        (top, left), patch = self.mask_patch(runs, row)
        mask = np.zeros(self.sizes[row], np.uint8)
        mask[top : top + len(patch), left : left + patch.shape[1]] = patch
        return mask

    def mask_patch(self, runs: Runs, row: int) -> tuple[tuple[int, int], Array]:
        """The least box of the view that holds a mask: its top and left, and its pixels. It may be empty."""
        stored, (top, left, bottom, right) = runs.decoded()
        down, across = self.sources(row)
        lines = np.flatnonzero((down >= top) & (down < bottom))
        columns = np.flatnonzero((across >= left) & (across < right))
        patch = _sampled(stored, down[lines], across[columns], 0)
        filled_lines = np.flatnonzero(patch.any(axis=1))
        if not len(filled_lines):
            return (0, 0), patch[:0, :0]
        first_line, last_line = filled_lines[[0, -1]]
        first_column, last_column = np.flatnonzero(patch.any(axis=0))[[0, -1]]
        corner = int(lines[first_line]), int(columns[first_column])
        return corner, patch[first_line : last_line + 1, first_column : last_column + 1]

    def sources(self, row: int) -> tuple[Array, Array]:
        """The image's line under each of the view's lines, and its column under each column."""
        top, left, height, width = self._boxes[row].tolist()
        lines, columns = self.sizes[row].tolist()
        down = np.floor(top + (np.arange(lines) + 0.5) * height / lines).astype(np.int64)
        across = np.floor(left + (np.arange(columns) + 0.5) * width / columns).astype(np.int64)
        return down, across[::-1].copy() if self._flips[row] else across


@kernel
def _sampled(stored: Array, down: Array, across: Array, outside: int) -> Array:
    out = np.empty((len(down), len(across)), stored.dtype)
    for y in range(len(down)):
        if y and down[y] == down[y - 1]:
            for x in range(len(across)):
                out[y, x] = out[y - 1, x]
            continue
        within = 0 <= down[y] < stored.shape[0]
        for x in range(len(across)):
            out[y, x] = stored[down[y], across[x]] if within and 0 <= across[x] < stored.shape[1] else outside
    return out
