"""Pixels in a planning worker, for a recipe that changes them in its own code."""

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.orientation import upright
from daliload.sources.content.decoded import Decoded, region_of, size_of
from daliload.sources.content.images import decoded_by_pillow


def as_pixels(image: bytes | Decoded, orientation: int, *, channels: str, channel: int) -> Array:
    """What the pipeline would make of an image that has been inspected: [height, width], and for "rgb" 3 channels."""
    if isinstance(image, bytes):
        image = decoded_by_pillow(image)
    pixels = region_of(image, [0, 0, *size_of(image)], channels)
    if channels != "rgb":
        pixels = pixels[..., channel if pixels.shape[2] == 3 else 0]
    return np.array(upright(pixels, orientation))  # The recipe may change it in place.


def checked_copy(pixels: Array, channels: str) -> Array:
    """Raises TypeError, since the fault is the recipe's and no sample's."""
    dtype = np.dtype(np.uint16 if channels == "depth" else np.uint8)
    tail = (3,) if channels == "rgb" else ()
    if pixels.dtype != dtype or pixels.ndim < 2 or pixels.shape[2:] != tail or not pixels.size:
        raise TypeError(
            f"A view with channels={channels!r} shows {dtype} [height, width{', 3' if tail else ''}], "
            f"not {pixels.dtype} {list(pixels.shape)}. Leave normalising to the view."
        )
    return pixels.copy()  # The recipe may use its array again, while this batch is still on its way.
