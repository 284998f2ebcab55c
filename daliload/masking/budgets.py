"""How many tokens each modality gets, from a Dirichlet draw."""

import numpy as np

from daliload.base.arrays import Array, kernel, subkernel
from daliload.base.draws import fold, uniform

_SMALLEST_ALPHA = 1e-9
_TRIES = 100
# As in float32: a share never reaches 1, so even a clear winner leaves one token to a fresh draw.
_LARGEST_SHARE = 1 - 2.0**-24


@subkernel
def _log_gamma(alpha: float, key: int) -> float:
    """The logarithm of a Gamma(alpha) draw, by Marsaglia and Tsang. The draw itself underflows for small alphas."""
    d = (alpha + 1 if alpha < 1 else alpha) - 1 / 3
    c, counter = 1 / np.sqrt(9 * d), 0
    while True:
        counter += 3
        a, b = 2 * uniform(key, counter) - 1, 2 * uniform(key, counter + 1) - 1
        radius = a * a + b * b
        if radius >= 1 or radius == 0:
            continue
        x = a * np.sqrt(-2 * np.log(radius) / radius)
        v, u = (1 + c * x) ** 3, 1 - uniform(key, counter + 2)
        if v > 0 and (u < 1 - 0.0331 * x**4 or np.log(u) < x * x / 2 + d - d * v + d * np.log(v)):
            return np.log(d * v) + (np.log(1 - uniform(key, 0)) / alpha if alpha < 1 else 0.0)


@subkernel
def _draw(alphas: Array, key: int, logs: Array) -> int:
    """Fill `logs` with a Dirichlet draw's unnormalised logarithms. Returns the largest's index."""
    largest, any_alpha = 0, False
    for m in range(len(alphas)):
        any_alpha |= alphas[m] > _SMALLEST_ALPHA
    for m in range(len(alphas)):
        if alphas[m] > _SMALLEST_ALPHA:
            logs[m] = _log_gamma(alphas[m], fold(key, m))
        else:
            logs[m] = -np.inf if any_alpha else 0.0
        if logs[m] > logs[largest]:
            largest = m
    return largest


@kernel
def draw_budgets(alphas: Array, totals: Array, least: Array, most: Array, keys: Array) -> Array:
    """Split each sample's total over the modalities. Returns int64 [batch, modalities].

    `alphas` and `most` are [batch, modalities], and `least` is [modalities]. What exceeds `most` is lost.
    """
    count, width = alphas.shape
    budgets, logs = np.zeros((count, width), np.int64), np.empty(width)
    for row in range(count):
        for attempt in range(_TRIES):
            key = fold(keys[row], attempt)
            largest = _draw(alphas[row], fold(key, 0), logs)
            peak, total, left = logs[largest], 0.0, totals[row]
            for m in range(width):
                logs[m] = np.exp(logs[m] - peak)
                total += logs[m]
            for m in range(width):
                budgets[row, m] = int(totals[row] * min(logs[m] / total, _LARGEST_SHARE))
                left -= budgets[row, m]
            for extra in range(left):
                budgets[row, _draw(alphas[row], fold(key, 1 + extra), logs)] += 1
            enough = True
            for m in range(width):
                budgets[row, m] = min(budgets[row, m], most[row, m])
                enough &= budgets[row, m] >= least[m]
            if enough:
                break
    return budgets
