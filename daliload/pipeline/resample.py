"""Crop, resize and flip an RGB image on the CPU, with Pillow's filters."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daliload.arrays import Array, subkernel

ROWS = 4  # output rows that share one horizontal pass


@subkernel
def _filter(x: float, cubic: bool) -> float:
    x = abs(x)
    if not cubic:
        return max(0.0, 1 - x)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((-0.5 * x + 2.5) * x - 4) * x + 2 if x < 2 else 0.0


@subkernel
def taps(start: int, extent: int, limit: int, size: int, cubic: bool, antialias: bool) -> tuple[Array, Array]:
    """For each of `size` outputs, its first input and number of inputs (int64 [size, 2]), and their weights.

    The crop spans `extent` pixels from `start`. Pixels outside range(limit) count as 0, so they are left out.
    """
    scale = extent / size
    stretch = max(scale, 1.0) if antialias else 1.0
    support = (2.0 if cubic else 1.0) * stretch
    spans, weights = np.empty((size, 2), np.int64), np.empty((size, min(int(2 * support) + 2, limit)), np.float32)
    for i in range(size):
        centre = (i + 0.5) * scale
        low, high = max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), extent)
        first = min(max(low + start, 0), limit)
        count = max(min(high + start, limit) - first, 0)
        total = 0.0
        for k in range(low, high):
            weight = _filter((k + 0.5 - centre) / stretch, cubic)
            total += weight
            if 0 <= k + start - first < count:
                weights[i, k + start - first] = weight
        for k in range(count):
            weights[i, k] /= total
        spans[i, 0], spans[i, 1] = first, count
    return spans, weights


@intrinsic
def _blend_pixels(_: Any, source: Any, source_stride: Any, weights: Any, count: Any, target: Any, stride: Any) -> Any:
    """For each of ROWS rows, the weighted sum of `count` neighbouring RGB float pixels, stored as four floats.

    The arguments are addresses and strides in bytes. LLVM does not find this use of its vectors by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, source_stride, weights, count, target, stride = arguments
        single, word = ir.FloatType(), ir.IntType(64)
        vector = ir.VectorType(single, 4)

        def at(base: Any, index: Any, step: Any, kind: Any) -> Any:
            return builder.inttoptr(builder.add(base, builder.mul(index, step)), kind.as_pointer())

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(ROWS)]
        with cgutils.for_range(builder, count) as loop:
            weight = builder.load(at(weights, loop.index, word(4), single))
            first = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 4)(None))
            column = builder.add(source, builder.mul(loop.index, word(12)))
            for row, total in enumerate(sums):
                pixel = builder.load(at(column, word(row), source_stride, vector), align=4)
                builder.store(builder.fadd(builder.load(total), builder.fmul(pixel, spread)), total)
        for row, total in enumerate(sums):
            builder.store(builder.load(total), at(target, word(row), stride, vector), align=4)

    return types.void(*[types.int64] * 6), generate


@subkernel
def _blend_rows(pixels: Array, at: int, stride: int, weights: Array, count: int, out: Array) -> None:
    """The weighted sum of `count` rows, two at a time."""
    size = len(out)
    if count == 0:
        for i in range(size):
            out[i] = 0
    for k in range(0, count, 2):
        other = min(k + 1, count - 1)
        upper, lower = pixels[at + k * stride :], pixels[at + other * stride :]
        a, b = weights[k], weights[other] if other > k else np.float32(0)
        if k == 0:
            for i in range(size):
                out[i] = a * np.float32(upper[i]) + b * np.float32(lower[i])
        else:
            for i in range(size):
                out[i] += a * np.float32(upper[i]) + b * np.float32(lower[i])


@subkernel
def _level(value: Any) -> Any:
    return np.rint(min(max(value, np.float32(0)), np.float32(255)))


@subkernel
def resample(
    pixels: Array, height: int, width: int, box: Array, cubic: bool, antialias: bool, affine: Array, out: Array
) -> None:
    """Fill `out` [3, H, W] from flat uint8 `pixels` with level * affine[c] + affine[3 + c].

    `box` is top, left, height, width and flip.
    """
    out_height, out_width = out.shape[1], out.shape[2]
    down, down_weights = taps(int(box[0]), int(box[2]), height, out_height, cubic, antialias)
    across, across_weights = taps(int(box[1]), int(box[3]), width, out_width, cubic, antialias)
    left = across[0, 0]
    used = 3 * (across[-1, 0] + across[-1, 1] - left)
    rows, resized = np.zeros((ROWS, used + 16), np.float32), np.empty((ROWS, 4 * out_width), np.float32)
    for top in range(0, out_height, ROWS):
        # Taken inside the loop: Numba frees an array after its last mention, whoever still holds its address.
        source, target = np.int64(rows.ctypes.data), np.int64(resized.ctypes.data)
        weights, step = np.int64(across_weights.ctypes.data), across_weights.strides[0]
        block = min(ROWS, out_height - top)
        for r in range(block):
            y = top + r
            _blend_rows(pixels, 3 * (down[y, 0] * width + left), 3 * width, down_weights[y], down[y, 1], rows[r, :used])
        for x in range(out_width):
            place = target + 16 * (out_width - 1 - x if box[4] else x)
            start = source + 12 * (across[x, 0] - left)
            _blend_pixels(start, rows.strides[0], weights + x * step, across[x, 1], place, resized.strides[0])
        for r in range(block):
            row, red, green, blue = resized[r], out[0, top + r], out[1, top + r], out[2, top + r]
            a, b, c, d, e, f = affine[0], affine[1], affine[2], affine[3], affine[4], affine[5]
            for x in range(out_width):
                red[x] = _level(row[4 * x]) * a + d
                green[x] = _level(row[4 * x + 1]) * b + e
                blue[x] = _level(row[4 * x + 2]) * c + f
