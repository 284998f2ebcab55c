"""A GPU's decoder scales the levels of a PNG of 2 or 4 bits twice. So it is given such an image with 8 bits."""

import io
from concurrent.futures import Executor

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from daliload.base.arrays import Array, Ragged
from daliload.sources.content import image_headers as h
from daliload.sources.content.members import Members


def are_narrow(members: Members) -> Array:
    """bool [images]"""
    return _narrow(members.read_ends(h.PNG_HEADER, 0))


def _narrow(starts: Ragged) -> Array:
    bits = h.png_bits(starts)
    return np.asarray((bits == 2) | (bits == 4))


def read_widened(members: Members, threads: Executor) -> list[Array]:
    if (members.file < 0).all():  # as frames are, which are too large to copy
        images, narrow = members.rows(), are_narrow(members)
    else:
        contents = members.read()
        images, narrow = contents.rows(), _narrow(contents)
    rows = narrow.nonzero()[0].tolist()
    for row, widened in zip(rows, threads.map(_widened, [images[row] for row in rows]), strict=True):
        images[row] = widened
    return images


def _widened(content: Array) -> Array:
    out = io.BytesIO()
    try:
        image = PngImageFile(io.BytesIO(content.data))
        image.info.pop("transparency", None)
        image.convert("RGB" if image.mode == "P" else "L").save(out, "PNG", compress_level=0, icc_profile=None)
    except Exception:  # Pillow has many errors for damage. DALI fails on what is left, and the sample is bad.
        return content[: h.PNG_HEADER]
    return np.frombuffer(out.getbuffer(), np.uint8)
