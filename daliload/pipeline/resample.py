"""Crop, resize and flip an RGB image on the CPU, with Pillow's filters."""

import numpy as np

from daliload.base.arrays import Array, subkernel
from daliload.pipeline.vectors import LANES, SIDE, load, multiply_add, spread, store, transpose, whole_levels


@subkernel
def _filter(x: float, cubic: bool) -> float:
    x = abs(x)
    if not cubic:
        return max(0.0, 1 - x)
    if x < 1:
        return (1.5 * x - 2.5) * x * x + 1
    return ((-0.5 * x + 2.5) * x - 4) * x + 2 if x < 2 else 0.0


@subkernel
def taps(start: float, extent: float, limit: int, size: int, cubic: bool, antialias: bool) -> tuple[Array, Array]:
    """For each of `size` outputs, its first input (int64 [size]), and the weights from there on [size, taps].

    The crop spans `extent` pixels from `start`, and a pixel that its border cuts counts in part. Pixels outside
    range(limit) count as 0, so they are left out.
    """
    scale, end = extent / size, start + extent
    stretch = max(scale, 1.0) if antialias else 1.0
    support = (2.0 if cubic else 1.0) * stretch
    # The same number of taps for every output, some of them 0, keeps the processor's branches predictable.
    count = min(int(np.ceil(2 * support)), limit)
    firsts, weights = np.empty(size, np.int64), np.zeros((size, count), np.float32)
    for i in range(size):
        centre = start + (i + 0.5) * scale
        low = max(int(np.floor(centre - support + 0.5)), int(np.floor(start)))
        high = min(int(np.floor(centre + support + 0.5)), int(np.ceil(end)))
        firsts[i], total = min(max(low, 0), limit - count), 0.0
        for k in range(low, high):
            weight = _filter((k + 0.5 - centre) / stretch, cubic) * (min(k + 1, end) - max(k, start))
            total += weight
            if 0 <= k - firsts[i] < count:
                weights[i, k - firsts[i]] = weight
        for k in range(count):
            weights[i, k] /= total
    return firsts, weights


@subkernel
def resample(
    pixels: Array, height: int, width: int, box: Array, cubic: bool, antialias: bool, affine: Array, out: Array
) -> None:
    """Fill `out` [3, H, W] from flat uint8 `pixels` with level * affine[c] + affine[3 + c].

    `box` is top, left, height, width and flip. Eight output rows are made at a time: they are blended from the image's
    rows, and then transposed, so that blending their columns is vector arithmetic too.
    """
    out_height, out_width, stride = out.shape[1], out.shape[2], 3 * width
    down, down_weights = taps(float(box[0]), float(box[2]), height, out_height, cubic, antialias)
    across, across_weights = taps(float(box[1]), float(box[3]), width, out_width, cubic, antialias)
    down_taps, across_taps, left = down_weights.shape[1], across_weights.shape[1], across[0]
    used = 3 * (across[-1] + across_taps - left)
    span, out_span = -(-used // LANES) * LANES, -(-out_width // SIDE) * SIDE
    rows, columns = np.zeros((SIDE, span), np.float32), np.empty((span, SIDE), np.float32)
    out_columns, out_rows = np.zeros((out_span, LANES), np.float32), np.empty((SIDE, out_span), np.float32)
    factors = np.empty(2 * LANES, np.float32)
    for lane in range(2 * LANES):
        factors[lane] = affine[lane // SIDE]
    scale, shift, zero, flip = load(factors, 0), load(factors, LANES), spread(0), box[4] != 0

    for top in range(0, out_height, SIDE):
        block = min(SIDE, out_height - top)
        for r in range(block):
            y, first = top + r, down[top + r] * stride + 3 * left
            # A vector may read on into the next row, but not past the image's end.
            in_vectors = min(span, (len(pixels) - first - (down_taps - 1) * stride) // LANES * LANES)
            for i in range(0, in_vectors, LANES):
                total = zero
                for k in range(down_taps):
                    total = multiply_add(load(pixels, first + k * stride + i), spread(down_weights[y, k]), total)
                store(rows, r * span + i, total)
            for i in range(in_vectors, used):
                rows[r, i] = 0
                for k in range(down_taps):
                    rows[r, i] += np.float32(pixels[first + k * stride + i]) * down_weights[y, k]

        for i in range(0, span, SIDE):
            transpose(rows, i, span, columns, i * SIDE, SIDE)
        for x in range(out_width):
            total, first = zero, (across[x] - left) * LANES
            for k in range(across_taps):
                total = multiply_add(load(columns, first + k * LANES), spread(across_weights[x, k]), total)
            place = out_width - 1 - x if flip else x
            store(out_columns, place * LANES, multiply_add(whole_levels(total), scale, shift))

        for c in range(3):
            for x in range(0, out_span, SIDE):
                transpose(out_columns, x * LANES + c * SIDE, LANES, out_rows, x, out_span)
            for r in range(block):
                for x in range(out_width):
                    out[c, top + r, x] = out_rows[r, x]
