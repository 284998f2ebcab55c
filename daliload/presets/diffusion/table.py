"""The table of buckets, and how an image is fitted to one."""

import math
from collections.abc import Sequence

import numpy as np

from daliload.base.arrays import Array


def bucket_table(area: int, step: int, least: int, greatest: int) -> list[tuple[int, int]]:
    """Widths and heights: for each side the longest other that keeps within `area`, both ways; and a square."""
    square = math.isqrt(area) // step * step
    found = {(square, square)}
    for width in range(least, greatest + 1, step):
        if (height := min(greatest, area // width // step * step)) >= least:
            found |= {(width, height), (height, width)}
    return sorted(found)


def covering(sizes: Array, targets: Array) -> Array:
    """int64 [batch, 2]: the least size of each image's shape that covers its target."""
    return np.floor(sizes * (targets / sizes).max(axis=1, keepdims=True) + 0.5).astype(np.int64)


def changed_tags(caption: str, keep: int, draws: Sequence[Array], shuffle: bool, dropout: float) -> str:
    """`draws` are uniform: one for each tag's place, and one for its being dropped."""
    tags = [tag for part in caption.split(",") if (tag := part.strip())]
    rest = tags[keep:]
    order = draws[0][: len(rest)].argsort(kind="stable") if shuffle else range(len(rest))
    return ", ".join([*tags[:keep], *(rest[place] for place in order if draws[1][place] >= dropout)])
