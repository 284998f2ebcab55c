"""Crop boxes. Each function takes image sizes int [batch, 2] and returns [batch, 4]: top, left, height, width."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count

CROP_SETTINGS = "crop_settings"  # the modality that holds the crops for which outputs are stored
OUTSIDE = "its crop lies wholly outside the image; was the image resized after the crops were made?"


def whole_image(sizes: Array) -> Array:
    return np.concatenate([np.zeros_like(sizes), sizes], axis=1)


def placed(sizes: Array, extents: Array, random: Random, purpose: str) -> Array:
    """Boxes of the given height and width at a uniform place, or from the corner where they do not fit."""
    corners = random.integers(f"{purpose} place", np.maximum(sizes - extents, 0) + 1, (2,))
    return np.concatenate([corners, extents], axis=1)


def center_crop(sizes: Array, fraction: float = 1.0, size: int | Sequence[int] = 224) -> Array:
    """What torchvision and timm keep when they resize an image to `size / fraction`, and crop `size` from its centre.

    `sizes` is int [batch, 2]: height, width. Give the view's own `size`.
    Returns float64 [batch, 4]: top, left, height, width.
    """
    kept = np.broadcast_to(size, 2)
    least = np.floor(kept / max(fraction, 1e-3))
    if least[0] == least[1]:
        resized = np.floor(least[0] * sizes / sizes.min(axis=1, keepdims=True))
    else:
        resized = np.rint(sizes / (sizes / least).min(axis=1, keepdims=True))
    return box_of_resized(sizes, resized, np.rint((resized - kept) / 2), kept)


def largest_square(sizes: Array) -> Array:
    """In whole pixels, at the centre."""
    sides = sizes.min(axis=1, keepdims=True)
    return np.concatenate([(sizes - sides) // 2, sides, sides], axis=1)


def box_of_resized(sizes: Array, resized: Array, corners: Array, extents: Any) -> Array:
    """float64: a box of the resized images, in the stored ones' pixels."""
    scale = sizes / resized
    return np.concatenate([corners * scale, extents * scale], axis=1)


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
    boxes, found = tried_crops(sizes, random, scale, ratio, purpose)
    # Where no try fits: the largest centred box of an allowed aspect.
    largest = np.rint(sizes[:, ::-1] * [1 / ratio[0], ratio[1]]).astype(np.int64).clip(1, sizes)
    return np.where(found[:, None], boxes, np.concatenate([(sizes - largest) // 2, largest], axis=1))


def tried_crops(
    sizes: Array, random: Random, scale: Sequence[float], ratio: Sequence[float], purpose: str, aspect: Any = 1
) -> tuple[Array, Array]:
    """The first of ten random boxes that fits, and whether any does. Width over height is `aspect` times a ratio."""
    areas = random.uniform(f"{purpose} area", scale[0], scale[1], (10,)) * sizes.prod(axis=1, keepdims=True)
    aspects = aspect * np.exp(random.uniform(f"{purpose} aspect", np.log(ratio[0]), np.log(ratio[1]), (10,)))
    tries = np.rint(np.sqrt(np.stack([areas / aspects, areas * aspects], axis=2))).astype(np.int64)
    fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
    return placed(sizes, tries[np.arange(len(sizes)), fits.argmax(axis=1)], random, purpose), fits.any(axis=1)


def nearest_bucket(sizes: Array, buckets: Sequence[Sequence[int]], *, log: bool = False) -> tuple[Array, Array]:
    """By aspect, and how far off that is. Of equals the first, unless another has just the image's size."""
    table = np.array(buckets)
    own, aspects = sizes[:, 1:] / sizes[:, :1], table[:, 0] / table[:, 1]
    errors = np.abs(np.log(own / aspects) if log else own - aspects)
    return np.where((sizes[:, None, ::-1] == table).all(axis=2), -1, errors).argmin(axis=1), errors.min(axis=1)


def check_range(setting: str, value: Sequence[float], highest: float = np.inf) -> None:
    pair = isinstance(value, list | tuple) and len(value) == 2 and all(isinstance(n, int | float) for n in value)
    if not pair or not 0 < value[0] <= value[1] <= highest:
        limit = f" <= {highest}" if highest < np.inf else ""
        raise ValueError(f"{setting} must be [min, max] with 0 < min <= max{limit}, not {value!r}.")


def patch_grid(size: int, patch: int, size_name: str = "size", patch_name: str = "patch_size") -> int:
    """The patches along a side."""
    check_count(size_name, size)
    check_count(patch_name, patch)
    if size % patch:
        raise ValueError(f"{size_name}={size} must be a multiple of {patch_name}={patch}.")
    return size // patch
