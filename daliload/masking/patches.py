"""Masks over the patches of an image."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, kernel, subkernel
from daliload.base.draws import below, choose, uniform

_FAILURES = 10
_CONTEXT_TRIES = 20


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


def hide_blocks(grid: int, most: Any, smallest: int, aspect: float, keys: Array, largest: float = np.inf) -> Array:
    """Hide random rectangles of a patch grid, as BEiT does. Returns bool [batch, grid, grid]; True is hidden.

    A rectangle's aspect lies between `aspect` and its inverse, and it adds at most `largest` patches. The count can
    fall a little short of `most`, which may differ between the rows.
    """
    return _hide_blocks(grid, np.full(len(keys), most, np.int64), smallest, float(largest), aspect, keys)


@kernel
def _hide_blocks(grid: int, most: Array, smallest: int, largest: float, aspect: float, keys: Array) -> Array:
    hidden = np.zeros((len(keys), grid, grid), np.bool_)
    for row in range(len(keys)):
        left, failures, counter, key = most[row], 0, 0, keys[row]
        while left > 0 and failures < _FAILURES:
            counter += 4
            failures += 1
            room = min(left, largest)
            area = smallest + (room - smallest) * uniform(key, counter)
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
            if 0 < added <= room:
                hidden[row, top : top + height, start : start + width] = True
                left, failures = left - added, 0
    return hidden


@kernel
def context_and_targets(
    grid: int, context_sides: Array, target_sides: Array, count: int, least: int, keys: Array
) -> tuple[Array, Array]:
    """I-JEPA's blocks, of the given heights and widths. Returns bool [batch, patches] and [batch, count, patches].

    The context is its block without the targets, and has more than `least` patches, as its whole block must. After
    every 20 tries that leave too few, one more target may overlap it.
    """
    context = np.zeros((len(keys), grid, grid), np.bool_)
    targets = np.zeros((len(keys), count, grid, grid), np.bool_)
    for row in range(len(keys)):
        for number in range(count):
            _place(targets[row, number], target_sides[row], keys[row], number)
        for attempt in range((count + 1) * _CONTEXT_TRIES):
            _place(context[row], context_sides[row], keys[row], count + attempt)
            kept = 0
            for y in range(grid):
                for x in range(grid):
                    for number in range(count - attempt // _CONTEXT_TRIES):
                        context[row, y, x] &= not targets[row, number, y, x]
                    kept += context[row, y, x]
            if kept > least:
                break
    return context.reshape(len(keys), grid * grid), targets.reshape(len(keys), count, grid * grid)


@subkernel
def _place(mask: Array, sides: Array, key: int, number: int) -> None:
    """As in I-JEPA, a block never reaches the last row or column."""
    top, left = below(key, 2 * number, len(mask) - sides[0]), below(key, 2 * number + 1, len(mask) - sides[1])
    mask[:] = False
    mask[top : top + sides[0], left : left + sides[1]] = True
