"""EXIF's eight orientations. A decoder gives the stored pixels, and we turn them."""

import numpy as np

from daliload.base.arrays import Array

# By EXIF's number: whether to transpose the stored pixels, and then to mirror top to bottom and left to right.
_TURNS = np.array([[0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]])


def is_sideways(orientations: Array | int) -> Array:
    return np.asarray(_TURNS[np.asarray(orientations, int), 0] > 0)


def mirrors(orientations: Array | int) -> Array:
    """bool [..., 2]: along which of the upright image's axes."""
    return np.asarray(_TURNS[np.asarray(orientations, int), 1:] > 0)


def upright(pixels: Array, orientation: int) -> Array:
    """Of stored [height, width, ...]."""
    pixels = pixels.swapaxes(0, 1) if is_sideways(orientation) else pixels
    return np.ascontiguousarray(np.flip(pixels, tuple(np.flatnonzero(mirrors(orientation)).tolist())))


def stored_boxes(boxes: Array, sizes: Array, orientations: Array) -> Array:
    """Boxes [images, 4] of upright images of these sizes, in the stored pixels."""
    corners = np.where(mirrors(orientations), sizes - boxes[:, :2] - boxes[:, 2:], boxes[:, :2])
    unmirrored = np.concatenate([corners, boxes[:, 2:]], axis=1)
    return np.where(is_sideways(orientations)[:, None], unmirrored[:, [1, 0, 3, 2]], unmirrored)


def matrices(sizes: Array, orientations: Array) -> Array:
    """[images, 2, 3]: from a point (x, y, 1) of an upright image of this size to the stored one's (x, y)."""
    mirrored = mirrors(orientations)[:, ::-1]
    unmirrored = np.concatenate(
        [np.eye(2) * (1 - 2 * mirrored[:, None]), (mirrored * sizes[:, ::-1])[..., None]], axis=2
    )
    return np.where(is_sideways(orientations)[:, None, None], unmirrored[:, ::-1], unmirrored)
