"""An object's mask as COCO's run-length code: runs go down the columns, and the first is of zeros."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.errors import require

_LONGEST_OUTLINE = 5_000_000  # pixels, of all polygons of an image. Drawing takes time and memory for each.
_LEAST_OUTLINE = 50  # as which a smaller polygon counts
_MERGED_AT_ONCE = 32  # Merging one polygon after another would take quadratic time.


class Runs(NamedTuple):
    lengths: Array
    height: int
    width: int

    @classmethod
    def of(cls, code: Any, height: int, width: int) -> "Runs":
        """Raises ValueError for a bad one."""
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


def runs_of(segmentations: list[Any], height: int, width: int, scale: Any = 1) -> list[Runs]:
    """Of one image. Each is a code, or polygons whose x and y are multiplied by `scale`. Raises ValueError."""
    outline = 0.0
    drawn: dict[int, list[Array]] = {}
    for number, segmentation in enumerate(segmentations):
        if not isinstance(segmentation, list):
            continue
        drawn[number] = []
        for points in _polygons(segmentation, scale):
            drawn[number].append(points)
            outline += max(np.abs(np.diff(points, axis=0, append=points[:1])).sum(), _LEAST_OUTLINE)
            if outline > _LONGEST_OUTLINE or np.abs(points[0]).max() > _LONGEST_OUTLINE:
                raise ValueError(f"its polygons reach far beyond it, or over {_LONGEST_OUTLINE:,} pixels in all")
    codes = (
        _code(drawn[number], height, width) if number in drawn else code for number, code in enumerate(segmentations)
    )
    return [Runs.of(code, height, width) for code in codes]


def _polygons(segmentation: list[Any], scale: Any) -> Iterator[Array]:
    """Each is [points, 2]. One of fewer than three points has no area, and is left out."""
    is_bare = bool(segmentation) and not isinstance(segmentation[0], list)
    for polygon in [segmentation] if is_bare else segmentation:
        numbers = np.array(polygon, np.float64)
        if numbers.size % 2 or not np.isfinite(numbers).all():
            raise ValueError("a polygon is no list of x and y")
        if numbers.size >= 6:
            yield numbers.reshape(-1, 2) * scale


def _code(polygons: list[Array], height: int, width: int) -> dict[str, Any]:
    if not polygons:
        return {"size": [height, width], "counts": [height * width]}
    library = require("pycocotools.mask", "masks", "Drawing polygons")
    codes = library.frPyObjects([points.ravel().tolist() for points in polygons], height, width)
    while len(codes) > 1:
        starts = range(0, len(codes), _MERGED_AT_ONCE)
        codes = [library.merge(codes[start : start + _MERGED_AT_ONCE]) for start in starts]
    return dict(codes[0])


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
