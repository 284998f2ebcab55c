"""The colour steps on the CPU. Each works in place on float32 planes [3, H, W] of levels from 0 to 255."""

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pixels.table import LUMA

_RED, _GREEN, _BLUE = map(np.float32, LUMA)


@subkernel
def jitter(planes: Array, matrix: Array, means: Array) -> None:
    """clip(matrix @ (pixel, 1) + means @ the image's mean), with both matrices flat: 3x4 and 3x3."""
    flat = planes.reshape(3, planes.shape[1] * planes.shape[2])
    red, green, blue = flat[0], flat[1], flat[2]
    shifts = np.empty(3, np.float32)
    for c in range(3):
        shifts[c] = matrix[4 * c + 3]
    for k in range(3):
        plane, total = flat[k], np.int64(0)
        for i in range(len(plane)):
            total += np.int32(plane[i])  # Whole levels, so the sum may be taken in any order.
        for c in range(3):
            shifts[c] += means[3 * c + k] * total / len(plane)
    m0, m1, m2, m3, m4, m5 = matrix[0], matrix[1], matrix[2], matrix[4], matrix[5], matrix[6]
    m6, m7, m8, s0, s1, s2 = matrix[8], matrix[9], matrix[10], shifts[0], shifts[1], shifts[2]
    low, high = np.float32(0), np.float32(255)
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        red[i] = min(max(m0 * r + m1 * g + m2 * b + s0, low), high)
        green[i] = min(max(m3 * r + m4 * g + m5 * b + s1, low), high)
        blue[i] = min(max(m6 * r + m7 * g + m8 * b + s2, low), high)


@subkernel
def gray(planes: Array) -> None:
    flat = planes.reshape(3, planes.shape[1] * planes.shape[2])
    red, green, blue = flat[0], flat[1], flat[2]
    for i in range(len(red)):
        red[i] = green[i] = blue[i] = _RED * red[i] + _GREEN * green[i] + _BLUE * blue[i]


@subkernel
def _reflected(i: int, size: int) -> int:
    period = max(2 * size - 2, 1)
    i = abs(i) % period
    return min(i, period - i)


@subkernel
def _add_pair(out: Array, first: Array, second: Array, weight: float) -> None:
    for i in range(len(out)):
        out[i] += weight * (first[i] + second[i])


@subkernel
def blur(planes: Array, sigma: float) -> None:
    """As DALI's `gaussian_blur`: a radius of three sigmas, and borders that reflect about their last pixel."""
    height, width, radius = planes.shape[1], planes.shape[2], int(np.ceil(3 * sigma))
    weights, total = np.empty(radius + 1, np.float32), 0.0
    for k in range(radius + 1):
        weights[k] = np.exp(-0.5 * (k / sigma) ** 2) * (0.5 if k == 0 else 1.0)  # The centre is added twice.
        total += 2 * weights[k]
    for k in range(radius + 1):
        weights[k] /= total
    # Rows with their borders lie end to end, so that each tap is one long loop.
    span = width + 2 * radius
    padded, across = np.empty(height * span + 2 * radius, np.float32), np.empty(height * span, np.float32)
    for c in range(3):
        padded[height * span :] = 0
        for y in range(height):
            row, target = planes[c, y], padded[y * span + radius :]
            for x in range(width):
                target[x] = row[x]
            for k in range(1, radius + 1):
                padded[y * span + radius - k] = row[_reflected(k, width)]
                target[width - 1 + k] = row[_reflected(width - 1 + k, width)]
        across[:] = 0
        for k in range(radius + 1):
            _add_pair(across, padded[radius - k :], padded[radius + k :], weights[k])
        for y in range(height):
            row = planes[c, y]
            row[:] = 0
            for k in range(radius + 1):
                above, below = _reflected(y - k, height) * span, _reflected(y + k, height) * span
                _add_pair(row, across[above:], across[below:], weights[k])


@subkernel
def solarize(planes: Array) -> None:
    flat = planes.reshape(planes.size)
    for i in range(len(flat)):
        flat[i] = min(flat[i], np.float32(255) - flat[i])
