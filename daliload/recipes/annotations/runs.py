"""An object's mask as COCO's run-length code: runs go down the columns, and the first is of zeros."""

from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.errors import require

_LONGEST_OUTLINE = 10**7  # pixels; drawing takes memory for each


class Runs(NamedTuple):
    lengths: Array
    height: int
    width: int

    @classmethod
    def of(cls, segmentation: Any, height: int, width: int, scale: Any = 1) -> "Runs":
        """From polygons, whose x and y are multiplied by `scale`, or a code. Raises ValueError for a bad one."""
        code = _drawn(segmentation, height, width, scale) if isinstance(segmentation, list) else segmentation
        if not isinstance(code, dict) or not isinstance(counts := code.get("counts"), str | bytes | list):
            raise ValueError("a segmentation is neither a list of polygons nor a run-length code")
        if code.get("size") != [height, width]:
            raise ValueError(f"a mask has the size {code.get('size')!r:.40}, and the image {[height, width]}")
        text = counts.encode() if isinstance(counts, str) else counts
        lengths = np.array(text, np.int64) if isinstance(text, list) else _unpacked(np.frombuffer(text, np.uint8))
        if lengths.ndim != 1 or ((lengths < 0) | (lengths > height * width)).any() or lengths.sum() != height * width:
            raise ValueError("the runs of a mask do not add up to its size")
        return cls(lengths, height, width)

    def decoded(self) -> tuple[Array, tuple[int, int, int, int]]:
        """uint8 [height, width]; and the top, left, bottom and right of a box that holds its ones."""
        flat, bounds = _painted(self.lengths, self.height, self.width)
        return flat.reshape(self.width, self.height).T, bounds


def _drawn(polygons: list[Any], height: int, width: int, scale: Any) -> dict[str, Any]:
    """A polygon of fewer than three points has no area."""
    arrays = [
        np.array(own, np.float64)
        for own in ([polygons] if polygons and not isinstance(polygons[0], list) else polygons)
    ]
    if any(own.size % 2 or not np.isfinite(own).all() for own in arrays):
        raise ValueError("a polygon is no list of x and y")
    if not (kept := [own.reshape(-1, 2) * scale for own in arrays if own.size >= 6]):
        return {"size": [height, width], "counts": [height * width]}
    if max(np.abs(np.diff(own, axis=0, prepend=0)).sum() for own in kept) > _LONGEST_OUTLINE:
        raise ValueError("a polygon reaches far beyond the image")
    codes = require("pycocotools.mask", "masks", "Drawing polygons")
    return dict(codes.merge(codes.frPyObjects([own.ravel().tolist() for own in kept], height, width)))


@kernel
def _unpacked(text: Array) -> Array:
    """A number has five bits in each character. From the fourth on, it is the difference from the last but one."""
    lengths = np.empty(len(text), np.int64)
    count = value = shift = 0
    for letter in text:
        bits = int(np.int64(letter)) - 48
        value |= (bits & 31) << shift
        shift = min(shift + 5, 55)
        if bits & 32:  # More characters follow.
            continue
        if bits & 16:  # the sign
            value -= 1 << shift
        lengths[count] = value + lengths[count - 2] if count > 2 else value
        count += 1
        value = shift = 0
    return lengths[:count]


@kernel
def _painted(lengths: Array, height: int, width: int) -> tuple[Array, tuple[int, int, int, int]]:
    flat = np.zeros(height * width, np.uint8)
    top, left, bottom, right = height, width, 0, 0
    start = 0
    for number in range(len(lengths)):
        end = start + lengths[number]
        if number % 2 and end > start:
            flat[start:end] = 1
            first_column = start // height
            last_column = (end - 1) // height
            left = min(left, first_column)
            right = last_column + 1
            if first_column == last_column:
                top = min(top, start % height)
                bottom = max(bottom, (end - 1) % height + 1)
            else:
                top = 0
                bottom = height
        start = end
    return flat, (top, left, bottom, right)
