"""Crop, resize and flip an RGB image on the CPU, with Pillow's filters."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pipeline.cpu.vectors import (
    LANES,
    SIDE,
    WIDE,
    add_weighted,
    prefetch,
    store,
    transpose,
    whole_levels,
    zeros,
)
from daliload.pixels.table import BOX, FLIP, SIZE, WINDOW

_CACHE_LINE = 64  # bytes


@subkernel
def _filter(x: float, radius: int) -> float:
    """Linear, cubic or Lanczos, for a radius of 1, 2 or 3."""
    x = abs(x)
    if x >= radius:
        return 0.0
    if radius == 1:
        return 1 - x
    if radius == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((-0.5 * x + 2.5) * x - 4) * x + 2
    return 3 * np.sin(np.pi * x) * np.sin(np.pi * x / 3) / (np.pi * x) ** 2 if x else 1.0


@subkernel
def taps(own: Array, axis: int, limit: int, radius: int, antialias: bool) -> tuple[Array, Array]:
    """For each output along an axis, its first input (int64 [size]), and the weights from there on [size, taps].

    `own` is a view's columns of the table. A pixel that the window's border cuts counts in part. Pixels outside
    range(limit) count as 0, so they are left out.
    """
    size, start, begin = int(own[SIZE + axis]), float(own[BOX + axis]), float(own[WINDOW + axis])
    scale, end = float(own[BOX + 2 + axis]) / size, begin + float(own[WINDOW + 2 + axis])
    stretch = max(scale, 1.0) if antialias else 1.0
    support = radius * stretch
    # The same number of taps for every output, some of them 0, keeps the processor's branches predictable.
    count = min(int(np.ceil(2 * support)), limit)
    firsts, weights = np.empty(size, np.int64), np.zeros((size, count), np.float32)
    for i in range(size):
        centre = start + (i + 0.5) * scale
        low = max(int(np.floor(centre - support + 0.5)), int(np.floor(begin)))
        high = min(int(np.floor(centre + support + 0.5)), int(np.ceil(end)))
        firsts[i], total = min(max(low, 0), limit - count), 0.0
        for k in range(low, high):
            weight = _filter((k + 0.5 - centre) / stretch, radius) * (min(k + 1, end) - max(k, begin))
            total += weight
            if 0 <= k - firsts[i] < count:
                weights[i, k - firsts[i]] = weight
        for k in range(count):
            weights[i, k] /= total
    return firsts, weights


@subkernel
def put_line(planes: Array, line: int, affine: Array, y: int, width: int, form: Any, out: Array) -> None:
    """Write level * affine[c] + affine[3 + c] of a line of `planes` [3, lines, >= width] as line y of the flat `out`.

    `form` is a piece's height and width, `merge`, `frames`, and whether the channels come last. A plain image is one
    piece, and a padded one the corner of one.
    """
    tall, wide, merge, frames, interleaved = form
    area, across, down = tall * wide, max(width // wide, 1), y // tall
    first, within = (down // merge * across + down % merge) * merge, y % tall * wide
    a, b, c, d, e, f = affine[0], affine[1], affine[2], affine[3], affine[4], affine[5]
    # Unsigned indices spare Numba the test for negative ones, which keeps it from using vectors.
    u, source = np.uint64, planes.reshape(planes.size)
    for column in range(across):
        piece = (first + column // merge * merge * merge + column % merge) * 3 * frames * area
        red, plane = u(line * planes.shape[2] + column * wide), u(planes.shape[1] * planes.shape[2])
        if interleaved:
            to = u(piece + 3 * within)
            for x in range(u(min(wide, width))):
                out[to + u(3) * x] = source[red + x] * a + d
                out[to + u(3) * x + u(1)] = source[red + plane + x] * b + e
                out[to + u(3) * x + u(2)] = source[red + u(2) * plane + x] * c + f
        else:
            for k in range(3):
                at, scale, shift = red + u(k) * plane, affine[k], affine[3 + k]
                for frame in range(frames):
                    to = u(piece + (k * frames + frame) * area + within)
                    for x in range(u(min(wide, width))):
                        out[to + x] = source[at + x] * scale + shift


@subkernel
def resample(
    pixels: Array,
    height: int,
    width: int,
    own: Array,
    radius: int,
    antialias: bool,
    affine: Array,
    form: Any,
    out: Array,
) -> None:
    """Fill `out` from flat uint8 `pixels`, as a view's columns `own` say, and as `put_line` does.

    Eight output rows are made at a time: they are blended from the image's rows, and then transposed, so that blending
    their columns is vector arithmetic too.
    """
    out_height, out_width, stride = int(own[SIZE]), int(own[SIZE + 1]), 3 * width
    down, down_weights = taps(own, 0, height, radius, antialias)
    across, across_weights = taps(own, 1, width, radius, antialias)
    down_taps, across_taps, left = down_weights.shape[1], across_weights.shape[1], across[0]
    used = 3 * (across[-1] + across_taps - left)
    span, out_span = -(-used // WIDE) * WIDE, -(-out_width // SIDE) * SIDE
    rows, columns = np.zeros((SIDE, span), np.float32), np.empty((span, SIDE), np.float32)
    out_columns, out_rows = np.zeros((out_span, LANES), np.float32), np.empty((3, SIDE, out_span), np.float32)
    flip = own[FLIP] != 0
    tall, wide, _, _, interleaved = form
    channel_step = SIDE * wide if interleaved else tall * wide

    for top in range(0, out_height, SIDE):
        block = min(SIDE, out_height - top)
        for r in range(block):
            y, first = top + r, down[top + r] * stride + 3 * left
            # A vector may read on into the next row, but not past the image's end.
            in_vectors = min(span, (len(pixels) - first - (down_taps - 1) * stride) // WIDE * WIDE)
            for i in range(0, in_vectors, WIDE):
                blend = zeros(WIDE)
                for k in range(down_taps):
                    blend = add_weighted(blend, pixels, first + k * stride + i, down_weights[y, k])
                store(rows, r * span + i, blend)
            for i in range(in_vectors, used):
                rows[r, i] = 0
                for k in range(down_taps):
                    rows[r, i] += np.float32(pixels[first + k * stride + i]) * down_weights[y, k]

        for i in range(0, used, SIDE):
            transpose(rows, i, span, columns, i * SIDE, SIDE)
        next_rows = (down[top + block - 1] + down_taps) * stride
        own_rows = top * wide * (3 if interleaved else 1)
        for x in range(out_width):
            total, first = zeros(LANES), (across[x] - left) * LANES
            for k in range(across_taps):
                total = add_weighted(total, columns, first + k * LANES, across_weights[x, k])
            place = out_width - 1 - x if flip else x
            store(out_columns, place * LANES, whole_levels(total))
            # This loop needs no memory but the processor's cache, so the next two have theirs fetched meanwhile.
            prefetch(pixels, next_rows + x * _CACHE_LINE)
            for c in range(3):
                prefetch(out, own_rows + c * channel_step + x * SIDE)

        for c in range(3):
            for x in range(0, out_span, SIDE):
                transpose(out_columns, x * LANES + c * SIDE, LANES, out_rows, c * SIDE * out_span + x, out_span)
        for r in range(block):
            put_line(out_rows, r, affine, top + r, out_width, form, out)
