"""Crop boxes. Each function takes image sizes int [batch, 2] and returns int64 [batch, 4]: top, left, height, width."""

from collections.abc import Sequence

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random


def whole_image(sizes: Array) -> Array:
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def placed(sizes: Array, extents: Array, random: Random, purpose: str) -> Array:
    """Boxes of the given height and width at a uniform place, or from the corner where they do not fit."""
    corners = random.integers(f"{purpose} place", np.maximum(sizes - extents, 0) + 1, (2,))
    return np.concatenate([corners, extents], axis=1)


def center_crop(sizes: Array, fraction: float = 1.0) -> Array:
    """The centred square whose side is `fraction` of the shorter side.

    `sizes` is int [batch, 2]: height, width. Returns int64 [batch, 4]: top, left, height, width.
    """
    sides = np.maximum(np.rint(sizes.min(axis=1, keepdims=True) * fraction), 1).astype(np.int64)
    return np.concatenate([(sizes - sides) // 2, sides, sides], axis=1)


def random_resized_crop(
    sizes: Array,
    random: Random,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    purpose: str = "crop",
) -> Array:
    """Boxes as torchvision's `RandomResizedCrop` draws them. Give each view its own `purpose`.

    `sizes` is int [batch, 2]: height, width. Returns int64 [batch, 4]: top, left, height, width.
    """
    areas = random.uniform(f"{purpose} area", scale[0], scale[1], (10,)) * sizes.prod(axis=1, keepdims=True)
    aspects = np.exp(random.uniform(f"{purpose} aspect", np.log(ratio[0]), np.log(ratio[1]), (10,)))
    tries = np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2))).astype(np.int64)
    fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
    boxes = placed(sizes, tries[np.arange(len(sizes)), fits.argmax(axis=1)], random, purpose)
    # Where no try fits: the largest centred box of an allowed aspect.
    largest = np.rint(sizes[:, ::-1] * [1 / ratio[0], ratio[1]]).astype(np.int64).clip(1, sizes)
    return np.where(fits.any(axis=1)[:, None], boxes, np.concatenate([(sizes - largest) // 2, largest], axis=1))


def check_range(setting: str, value: Sequence[float], highest: float = np.inf) -> None:
    pair = isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(n, int | float) for n in value)
    if not pair or not 0 < value[0] <= value[1] <= highest:
        limit = f" <= {highest}" if highest < np.inf else ""
        raise ValueError(f"{setting} must be [min, max] with 0 < min <= max{limit}, not {value!r}.")
