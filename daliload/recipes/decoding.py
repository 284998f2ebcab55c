"""Pixels in a planning worker: from stored images, and back into images that DALI takes."""

import io
import warnings

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.pixels.orientation import upright


def as_pixels(content: bytes, orientation: int, *, channels: str) -> Array:
    """What the pipeline would make for an image that has been inspected. Labels come in three channels."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content)) as stored:
            image: Image.Image = stored
            if image.mode.startswith("I"):
                levels = np.array(image).astype(np.uint16)
                if channels == "depth":
                    return upright(levels, orientation)
                image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
            pixels = np.array(image.convert("L" if channels in ("gray", "depth") else "RGB"))
    except Exception as error:  # Each of Pillow's plugins has errors of its own.
        raise ValueError(f"the image cannot be decoded ({error})") from None
    return upright(pixels * np.uint16(257) if channels == "depth" else pixels, orientation)


def as_image(pixels: Array, channels: str) -> bytes:
    """Without compression. Raises TypeError, since the fault is the recipe's and no sample's."""
    dtype, tail = np.dtype(np.uint16 if channels == "depth" else np.uint8), (3,) if channels == "rgb" else ()
    if pixels.dtype != dtype or pixels.ndim < 2 or pixels.shape[2:] != tail or not pixels.size:
        raise TypeError(
            f"A view with channels={channels!r} shows {dtype} [height, width{', 3' if tail else ''}], "
            f"not {pixels.dtype} {list(pixels.shape)}. Leave normalising to the view."
        )
    if channels == "depth":
        Image.fromarray(pixels).save(out := io.BytesIO(), "PNG", compress_level=0)
        return out.getvalue()
    return b"P%d %d %d 255\n" % (6 if tail else 5, pixels.shape[1], pixels.shape[0]) + pixels.tobytes()
