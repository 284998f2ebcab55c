"""Span masking with sentinels, as T5 and 4M have it."""

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel, subkernel
from daliload.base.draws import below, fold, uniform

_BACK_OFF = 0.9


@subkernel
def _choose_kept(starts: Array, length: int, keep: float, budget: int, key: int, kept: Array) -> None:
    """Keep each chunk with a probability that falls until the input, with its sentinels, fits the budget."""
    kept[:length] = False
    attempt, size = 0, budget + 1 if budget else 0
    while size > budget:
        draw, size = fold(key, attempt), 0
        for i in range(length):
            kept[i] = uniform(draw, i) < keep if i == 0 or starts[i] else kept[i - 1]
            size += kept[i] or i == 0 or kept[i - 1]
            if size > budget:
                break
        attempt, keep = attempt + 1, keep * _BACK_OFF


@subkernel
def _target_start(marks: Array, count: int, size: int, budget: int, key: int) -> int:
    """Where a target that is over its budget is taken from. `marks` are the places of its `count` sentinels."""
    start = marks[below(key, -1, max(count - 1, 1))]
    if size - start < budget:
        for mark in range(count):
            if size - marks[mark] <= budget:
                return marks[mark]
    return start


@kernel
def mask_spans(
    tokens: Ragged,
    starts: Array,
    most: int,
    keep: Array,
    inputs: Array,
    targets: Array,
    sentinels: Array,
    pad: int,
    keys: Array,
) -> tuple[Array, Array, Array, Array]:
    """Hide runs of tokens in the input, and list them in the target, each under its sentinel.

    `starts` marks the tokens that begin a chunk, which is kept or hidden whole. A row is cut at the last chunk that
    fits `most`. `inputs` and `targets` are each row's budgets; a target budget of -1 is no limit.

    Returns the tensor (int32, the input at 0 and the target at the input budget), the input mask and the target mask
    (False is used), and the decoder's attention mask (int32), all [batch, 2 * (most + 1)].
    """
    count, width = len(keys), 2 * (most + 1)
    tensor, attention = np.full((count, width), pad, np.int32), np.zeros((count, width), np.int32)
    input_mask, target_mask = np.ones((count, width), np.bool_), np.ones((count, width), np.bool_)
    kept, target, marks = np.empty(most, np.bool_), np.empty(most + 2, np.int32), np.empty(most + 2, np.int64)
    for row in range(count):
        first, length, budget = tokens.bounds[row], tokens.bounds[row + 1] - tokens.bounds[row], inputs[row]
        if length > most:
            length = most
            while length and not starts[first + length]:
                length -= 1
        _choose_kept(starts[first:], length, keep[row], budget, keys[row], kept)
        seen = size = runs = 0
        for i in range(length):
            token = tokens.values[first + i]
            opens = not kept[i] and (i == 0 or kept[i - 1])
            if opens:
                marks[runs], target[size] = size, sentinels[runs]
                runs, size = runs + 1, size + 1
            if not kept[i]:
                target[size] = token
                size += 1
            if budget and (kept[i] or opens):
                tensor[row, seen], input_mask[row, seen] = token if kept[i] else sentinels[runs - 1], False
                seen += 1
        marks[runs], target[size] = size, sentinels[runs]
        size += 1
        start, limit = 0, size if targets[row] < 0 else targets[row]
        if size > limit:
            start = _target_start(marks, runs + 1, size, limit, keys[row])
        for i in range(min(limit, size - start)):
            tensor[row, budget + i] = target[start + i]
            target_mask[row, budget + i], attention[row, budget + i] = False, 1
    return tensor, input_mask, target_mask, attention
