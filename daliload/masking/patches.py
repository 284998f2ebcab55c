"""Masks over the patches of an image."""

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.draws import below, choose, uniform

_FAILURES = 10


@kernel
def split_patches(length: int, inputs: Array, targets: Array, keys: Array) -> tuple[Array, Array, Array]:
    """Deal random patches to the input and, of the others, to the target. A target budget of -1 takes all those.

    Returns the input mask and the target mask (bool [batch, length]; False is used), and the decoder's attention
    mask (int32), which holds the number of targets at the first of them.
    """
    count = len(keys)
    input_mask, target_mask = np.ones((count, length), np.bool_), np.ones((count, length), np.bool_)
    attention, order = np.zeros((count, length), np.int32), np.empty(length, np.int64)
    for row in range(count):
        seen = min(inputs[row], length)
        end = length if targets[row] < 0 else min(seen + targets[row], length)
        for i in range(length):
            order[i] = i
        choose(order, end, keys[row])
        first = length
        for i in range(seen):
            input_mask[row, order[i]] = False
        for i in range(seen, end):
            target_mask[row, order[i]] = False
            first = min(first, order[i])
        if end > seen:
            attention[row, first] = end - seen
    return input_mask, target_mask, attention


@kernel
def hide_blocks(grid: int, most: int, smallest: int, aspect: float, keys: Array) -> Array:
    """Hide random rectangles of a patch grid, as BEiT does. Returns bool [batch, grid, grid]; True is hidden.

    A rectangle's aspect lies between `aspect` and its inverse. The count can fall a little short of `most`.
    """
    hidden = np.zeros((len(keys), grid, grid), np.bool_)
    for row in range(len(keys)):
        left, failures, counter, key = most, 0, 0, keys[row]
        while left > 0 and failures < _FAILURES:
            counter += 4
            failures += 1
            area = smallest + (left - smallest) * uniform(key, counter)
            ratio = aspect ** (1 - 2 * uniform(key, counter + 1))
            height, width = int(np.rint(np.sqrt(area * ratio))), int(np.rint(np.sqrt(area / ratio)))
            if height >= grid or width >= grid:
                continue
            top, start = below(key, counter + 2, grid - height + 1), below(key, counter + 3, grid - width + 1)
            added = 0
            for y in range(top, top + height):
                for x in range(start, start + width):
                    if not hidden[row, y, x]:
                        added += 1
            if 0 < added <= left:
                hidden[row, top : top + height, start : start + width] = True
                left, failures = left - added, 0
    return hidden
