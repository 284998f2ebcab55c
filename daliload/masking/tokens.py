"""Masks over the tokens of an encoder's input."""

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel
from daliload.base.draws import below, choose, fold, uniform


@kernel
def hide_poisson_spans(allowed: Array, start_probability: float, mean_length: float, keys: Array) -> Array:
    """Each position may start a span of Poisson length. Returns bool like `allowed`, and True only where that is."""
    hidden = np.zeros(allowed.shape, np.bool_)
    for row in range(len(keys)):
        end = 0
        for i in range(allowed.shape[1]):
            if uniform(keys[row], 2 * i) < start_probability:
                length, mass, rest = 0, np.exp(-mean_length), uniform(keys[row], 2 * i + 1)
                while rest >= mass and length < allowed.shape[1]:
                    length, rest = length + 1, rest - mass
                    mass *= mean_length / length
                end = max(end, i + length)
            hidden[row, i] = i < end and allowed[row, i]
    return hidden


@kernel
def order_segments(rows: Ragged, swap: Array, width: int, cls: int, sep: int, pad: int) -> tuple[Array, Array, Array]:
    """Fit `[CLS] A [SEP] B [SEP]` into `width`, cutting the longer segment's end, and swap A and B where asked.

    Returns the ids and the token types (int64 [batch, width]) and each row's number of segments, 0 if it is malformed.
    """
    count = len(swap)
    ids, types = np.full((count, width), pad, np.int64), np.zeros((count, width), np.int64)
    segments = np.zeros(count, np.int64)
    for row in range(count):
        stored = rows.values[rows.bounds[row] : rows.bounds[row + 1]]
        end, middle = len(stored), 1
        while end and stored[end - 1] == pad:
            end -= 1
        if end < 2 or stored[0] != cls or stored[end - 1] != sep:
            continue
        while stored[middle] != sep:
            middle += 1
        pair = middle < end - 1
        a, a_size, b, b_size = 1, middle - 1, middle + 1, end - middle - 2 if pair else 0
        while a_size + b_size + 2 + pair > width:
            a_size, b_size = (a_size - 1, b_size) if a_size > b_size else (a_size, b_size - 1)
        if pair and swap[row]:
            a, a_size, b, b_size = b, b_size, a, a_size
        segments[row], ids[row, 0], ids[row, a_size + 1] = 1 + pair, cls, sep
        for i in range(a_size):
            ids[row, 1 + i] = stored[a + i]
        for i in range(b_size + pair):
            ids[row, a_size + 2 + i], types[row, a_size + 2 + i] = stored[b + i] if i < b_size else sep, 1
    return ids, types, segments


@kernel
def mask_tokens(
    ids: Array, special: Array, rate: float, most: int, mask: int, vocabulary: int, keys: Array
) -> tuple[Array, Array, Array]:
    """BERT's 80/10/10 masking, in place. `special` holds the ids of [CLS], [SEP] and [PAD].

    Returns the chosen positions in ascending order, their original ids, and weights of 1; each [batch, most].
    """
    count, width = ids.shape
    positions, originals = np.zeros((count, most), np.int64), np.zeros((count, most), np.int64)
    weights, candidates = np.zeros((count, most), np.float32), np.empty(width, np.int64)
    chosen = np.zeros(width, np.bool_)
    for row in range(count):
        real = available = 0
        for i in range(width):
            real += ids[row, i] != special[2]
            candidates[available] = i
            available += ids[row, i] != special[0] and ids[row, i] != special[1] and ids[row, i] != special[2]
        wanted = min(most, max(1, int(rate * real)), available)
        choose(candidates[:available], wanted, keys[row])
        for k in range(wanted):
            chosen[candidates[k]] = True
        k, key = 0, fold(keys[row], -1)
        for i in range(width):
            if chosen[i]:
                positions[row, k], originals[row, k], weights[row, k], chosen[i] = i, ids[row, i], 1, False
                fate = uniform(key, 2 * k)
                if fate < 0.9:
                    ids[row, i] = mask if fate < 0.8 else below(key, 2 * k + 1, vocabulary)
                k += 1
    return positions, originals, weights
