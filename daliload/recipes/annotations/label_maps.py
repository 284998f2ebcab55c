"""Label maps, read strictly."""

import io
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.recipes.samples import Samples
from daliload.sources.content.decoded import Decoded

IGNORE = 255


def read_label_maps(
    samples: Samples,
    field: str = "label_map",
    image: str = "image",
    *,
    colors: Sequence[Sequence[int]] | None = None,
    num_classes: int | None = None,
) -> list[Array]:
    """uint8 [height, width] for each sample, from a `Field.label_map()`. Call it before `samples.sizes(image)`.

    A palette image gives its indices. Any other goes by `colors`, if they are given: each label's red, green and blue.
    A map of only 0 and 255 may be a mask of two classes. It is bad, unless more classes are known.
    """
    samples.reject(field, samples.are_one(field, image), "it has no label map beside its image")
    maps = samples.map(field, _opened, samples.as_given(field))
    samples.agreed_sizes(image, np.array([own.size[::-1] for own in maps]), field)
    labels = samples.map(field, partial(_labels, colors=colors), maps)
    binary = np.array([own.max() == IGNORE and own.min() == 0 and not (own % IGNORE).any() for own in labels])
    fix = spelt("colors", [[0, 0, 0], [255, 255, 255]])
    cause = f"it has only 0 and 255; if 255 is a class, give {fix}, and if it is ignored, a num_classes above 2"
    samples.reject(field, binary & ((num_classes or len(samples.classes)) <= 2), cause)
    return labels


def _opened(content: bytes | Decoded) -> Image.Image:
    if isinstance(content, Image.Image):
        return content
    if isinstance(content, np.ndarray):
        return Image.fromarray(content)
    try:
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(content), formats=("PNG", "GIF", "BMP", "TIFF", "PPM"))
    except Exception:  # Each of Pillow's plugins has errors of its own.
        raise ValueError("it is no PNG, or other image that keeps every value as it is") from None


def _labels(image: Image.Image, colors: Sequence[Sequence[int]] | None) -> Array:
    try:
        pixels = np.asarray(image)
    except Exception as error:
        raise ValueError(f"the label map cannot be decoded ({error})") from None
    if colors is not None and image.mode != "P":
        return _by_color(np.asarray(image.convert("RGB")), np.array(colors))
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError(f"the label map is in colours; give each label's as {spelt('colors', [[0, 0, 0], ...])}")
    pixels = pixels[..., 0] if pixels.ndim == 3 else pixels
    if pixels.dtype != np.uint8 and not np.isin(pixels, range(256)).all():
        raise ValueError("the label map has values that are not from 0 to 255")
    return np.ascontiguousarray(pixels != 0 if pixels.dtype == bool else pixels, np.uint8)


def _by_color(pixels: Array, colors: Array) -> Array:
    packed, known = (
        own[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32) for own in (pixels, colors)
    )
    order = known.argsort(kind="stable")
    labels = order[known[order].searchsorted(packed).clip(max=len(known) - 1)]
    for color in pixels[known[labels] != packed][:1, :3].tolist():
        raise ValueError(f"the label map has the colour {color}, which `colors` lacks")
    return labels.astype(np.uint8)
