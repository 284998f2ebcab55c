"""What other decoders than DALI's make of an image."""

import io
import itertools
import re
import warnings
import zlib

import numpy as np
from PIL import Image

from daliload.base.arrays import Array, Ragged
from daliload.sources.content import image_headers as h

# What libjpeg-turbo's simple interface cannot do, in a JPEG that is sound.
_LIMITS = ("subsampling", "Unsupported color conversion", "colorspace")
_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd9\xff])(..)|\xff\xd9", re.DOTALL)
_SEQUENTIAL, _PROGRESSIVE, _SCAN = (b"\xc0", b"\xc1"), b"\xc2", b"\xda"


def is_jpeg(image: Array) -> bool:
    return image[:2].tobytes() == b"\xff\xd8"


def jpeg_complaint(image: Array) -> str | None:
    """libjpeg-turbo's, also about damage that decoders would paint over."""
    return _complaint(image, strict=True)


def is_limit(complaint: str) -> bool:
    """Whether a complaint says nothing of damage."""
    return any(limit in complaint for limit in _LIMITS)


def _complaint(image: Array | bytes, *, strict: bool) -> str | None:
    import simplejpeg  # Only here, so that a GPU's path does without it.

    try:
        # The smallest scale still reads every bit.
        simplejpeg.decode_jpeg(image, min_height=1, min_width=1, strict=strict)
    except ValueError as error:
        return str(error)
    return None


def has_unusable_tables(image: Array) -> bool:
    """Decodes a JPEG as if it had 8 x 8 pixels. One of an unusual subsampling fails too."""
    header = h.read_headers(Ragged(image, np.array([0, len(image)])), np.array([len(image)]))[0]
    if header[h.KIND] != h.JPEG:
        return False
    start = bytearray(image[: header[h.SCAN] + 2048].data)
    start[header[h.FRAME] + 5 : header[h.FRAME] + 9] = 0, 8, 0, 8
    try:
        return _complaint(bytes(start) + b"\xff\xd9", strict=False) is not None
    except ImportError:
        return False


def lacks_scans(image: Array) -> bool:
    """Whether it is a progressive JPEG that ends before all its coefficients have all their bits.

    libjpeg then smooths each block by its neighbours, so a region's pixels differ from those of the whole image.
    """
    if not is_jpeg(image):
        return False
    unfinished: set[tuple[int, int]] = set()  # component and coefficient
    at = 2
    while (segment := _SEGMENT.search(image.data, at)) and (marker := segment[1]) and marker not in _SEQUENTIAL:
        at = segment.start(2) + max(int.from_bytes(segment[2]), 2)
        body = image[segment.end() : at].tolist()
        if marker == _PROGRESSIVE:
            unfinished = set(itertools.product(body[6::3], range(64)))
        elif marker == _SCAN and len(body) >= 6:
            first, last, bits = body[-3:]
            if not bits & 0x0F:  # the lowest bit that this scan has
                unfinished -= set(itertools.product(body[1:-3:2], range(first, last + 1)))
    return bool(unfinished)


def has_wrong_checksum(image: Array) -> bool:
    """For a PNG. It shows damage in storage, in a small part of the time that decoding takes."""
    data = image.data
    at = 8
    while data[:4] == b"\x89PNG" and at + 12 <= len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if zlib.crc32(data[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            return True
        at = end + 4
    return False


def fails_in_pillow(image: Array) -> bool:
    """For PNG and WebP, the other formats that DALI is given as they are stored."""
    if image[:1].tobytes() not in (b"\x89", b"R"):
        return False
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(image.data), formats=["PNG", "WEBP"]) as own,
        ):
            own.load()
    except Exception:  # Each of Pillow's plugins has errors of its own.
        return True
    return False
