"""Images that are pixels already: a user's, a video's frames, and those that only Pillow decodes."""

import io

import numpy as np
from PIL import Image

from daliload.base.arrays import Array

# A Pillow image, or an array: uint8 [height, width, 3], or uint8 or uint16 [height, width].
Decoded = Image.Image | Array
_MODES_OF_PNG = ("1", "L", "P", "RGB", "RGBA", "LA", "I;16", "I;16B")


def size_of(image: Decoded) -> list[int]:
    """Height and width."""
    if isinstance(image, Image.Image):
        return [image.height, image.width]
    return list(image.shape[:2])


def plain_pixels(image: Image.Image, *, indices: bool) -> Decoded:
    """Only colours or grey levels, without alpha or a palette. With `indices`, a palette's indices are the levels."""
    if image.mode == "F":
        raise ValueError("an image of mode F cannot be read exactly; store it as a PNG")
    if image.mode.startswith("I"):
        if indices:
            raise ValueError("it has 16 bits or more, and a label map must have 8 bits or a palette")
        return _in_16_bits(image)
    if image.mode == "P" and indices:
        return np.asarray(image)
    if image.mode in ("RGB", "L"):
        return image
    return image.convert("L" if image.mode in ("1", "LA") else "RGB")


def region_of(image: Decoded, box: list[int], channels: str) -> Array:
    """[height, width, channels] within the box, in the form that DALI's decoder gives a view with these `channels`.

    The image has plain pixels. Grey labels stay in one channel, and a colour's grey level is Pillow's. The result may
    be a view of an array.
    """
    top, left, height, width = box
    if isinstance(image, Image.Image):
        whole = [height, width] == size_of(image)
        pixels = np.asarray(image if whole else image.crop((left, top, left + width, top + height)))
    else:
        pixels = image[top : top + height, left : left + width]

    if pixels.ndim == 3 and channels in ("rgb", "index"):
        return pixels
    levels = _grey_levels(pixels, deep=channels == "depth")[..., None]
    return levels.repeat(3, axis=2) if channels == "rgb" else levels


def _grey_levels(pixels: Array, *, deep: bool) -> Array:
    if pixels.ndim == 3:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))
    if deep and pixels.dtype == np.uint8:
        return pixels * np.uint16(257)
    if not deep and pixels.dtype == np.uint16:
        return np.rint(pixels / 257).astype(np.uint8)
    return pixels


def _in_16_bits(image: Image.Image) -> Array:
    return np.asarray(image).clip(0, 65535).astype(np.uint16)


def as_png(image: Decoded, compress_level: int = 0) -> bytes:
    """For a recipe that asks for an image's bytes, which it never had."""
    if not isinstance(image, Image.Image):
        image = Image.fromarray(image)
    exif = image.info.get("exif", b"")
    if image.mode not in _MODES_OF_PNG:
        image = Image.fromarray(_in_16_bits(image)) if image.mode.startswith("I") else image.convert("RGB")
    out = io.BytesIO()
    image.save(out, "PNG", compress_level=compress_level, exif=exif)
    return out.getvalue()
