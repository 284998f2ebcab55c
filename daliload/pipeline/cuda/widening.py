"""A GPU's decoder scales the levels of a PNG of 2 or 4 bits twice. So Pillow decodes such an image."""

import io

from PIL.PngImagePlugin import PngImageFile

from daliload.base.arrays import Array
from daliload.sources.content.decoded import plain_pixels, region_of

_SIGNATURE_START = 0x89
_BITS = 24  # the place of the bit depth


def is_narrow(content: Array) -> bool:
    """For an image that has been inspected. Its first PNG_HEADER bytes are enough."""
    return bool(content[0] == _SIGNATURE_START and content[_BITS] in (2, 4))


def widened(content: Array, box: list[int], channels: str) -> Array | None:
    """The pixels within the box. None if the image is damaged."""
    try:
        image = PngImageFile(io.BytesIO(content.data))
        image.info.pop("transparency", None)
        return region_of(plain_pixels(image, indices=False), box, channels)
    except Exception:  # Pillow has many errors for damage.
        return None
