"""How many tokens each modality gets, from a Dirichlet draw."""

import numpy as np

from daliload.base.arrays import Array, kernel, subkernel
from daliload.base.draws import fold, log_gamma

_SMALLEST_ALPHA = 1e-9
_TRIES = 100
# As in float32: a share never reaches 1, so even a clear winner leaves one token to a fresh draw.
_LARGEST_SHARE = 1 - 2.0**-24


@subkernel
def _draw(alphas: Array, key: int, logs: Array) -> int:
    """Fill `logs` with a Dirichlet draw's unnormalised logarithms. Returns the largest's index."""
    largest, any_alpha = 0, False
    for m in range(len(alphas)):
        any_alpha |= alphas[m] > _SMALLEST_ALPHA
    for m in range(len(alphas)):
        if alphas[m] > _SMALLEST_ALPHA:
            logs[m] = log_gamma(alphas[m], fold(key, m))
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
