"""Label maps, read strictly."""

import io
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.base.errors import DoubtError, spelt
from daliload.recipes.samples import Samples
from daliload.sources.content import npy
from daliload.sources.content.decoded import Decoded

IGNORE = 255
_VOID = [224, 224, 192]  # its colour in VOC's palette
_JPEG = b"\xff\xd8\xff"


def read_label_maps(
    samples: Samples,
    field: str = "label_map",
    image: str = "image",
    *,
    colors: Sequence[Sequence[int]] | None = None,
    num_classes: int | None = None,
    ignore_255: bool | Array = False,
) -> list[Array]:
    """uint8 [height, width] for each sample, from a `Field.label_map()`. Call it before `samples.sizes(image)`.

    A map goes by `colors`, if they are given: each label's red, green and blue. Else a palette gives its indices.
    255 may mark the object, or pixels to ignore. A map that has it ends the run unless `colors`, more than two classes
    or `ignore_255` say which. That may be a bool for each sample.
    """
    samples.reject(field, samples.are_one(field, image), "it has no label map beside its image")
    maps = samples.map(field, _opened, samples.as_given(field))
    samples.agreed_sizes(image, np.array([opened.size[::-1] for opened in maps]), field)
    labels = samples.map(field, partial(_labels, colors=colors), maps)
    count = num_classes or len(samples.classes)
    if colors is None and count <= 2:
        doubtful = np.array([_may_mark_the_object(*pair, count) for pair in zip(maps, labels, strict=True)])
        doubtful &= ~np.asarray(ignore_255, bool)
        is_binary = not (labels[doubtful.argmax()] % IGNORE).any()
        cause = (
            f"it has {'only 0 and' if is_binary else 'the value'} 255; if 255 marks the object, give each label's grey "
            f"level, as in {spelt('colors', [[0, 0, 0], [255, 255, 255]])}, and if it marks pixels to ignore, "
            f"{spelt('ignore_255', True)}"
        )
        samples.refuse(field, doubtful, cause)
    return labels


def _may_mark_the_object(image: Image.Image, labels: Array, count: int) -> bool:
    if labels.max() != IGNORE or _has_vocs_palette(image):
        return False
    # Of two classes, the object is then 1. A soft edge has that value too, but others with it.
    return count != 2 or labels[labels != IGNORE].max(initial=0) != 1


def _has_vocs_palette(image: Image.Image) -> bool:
    return image.mode == "P" and (image.getpalette() or [])[3 * IGNORE :] == _VOID


def _opened(content: bytes | Decoded) -> Image.Image:
    if isinstance(content, Image.Image):
        return content
    if isinstance(content, bytes) and content.startswith(_JPEG):
        raise DoubtError("it is a JPEG, whose lossy compression has changed its labels; store label maps as PNG")
    if isinstance(content, bytes) and content.startswith(npy.MAGIC):
        content = npy.read_array(np.frombuffer(content, np.uint8), allow_pickle=False)
    try:
        if isinstance(content, np.ndarray):
            return Image.fromarray(content)
        with warnings.catch_warnings(action="ignore"):
            return Image.open(io.BytesIO(content), formats=("PNG", "GIF", "BMP", "TIFF", "PPM"))
    except Exception:  # Each of Pillow's plugins has errors of its own.
        raise ValueError("it is no PNG, or other image that keeps every value as it is") from None


def _labels(image: Image.Image, colors: Sequence[Sequence[int]] | None) -> Array:
    try:
        pixels = np.asarray(image)
    except Exception as error:
        raise ValueError(f"the label map cannot be decoded ({error})") from None
    if colors is not None and image.mode == "P":
        return _by_palette(image, pixels, np.array(colors))
    if colors is not None:
        return _by_color(np.asarray(image.convert("RGB")), np.array(colors))
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
            raise DoubtError(f"the label map is in colours; give each label's as {spelt('colors', [[0, 0, 0], ...])}")
        pixels = pixels[..., 0]
    if pixels.dtype == bool:
        pixels = pixels != 0  # Pillow stores True as 255.
    if pixels.dtype != np.uint8 and not np.isin(pixels, range(256)).all():
        raise ValueError("the label map has values that are not from 0 to 255")
    return np.ascontiguousarray(pixels, np.uint8)


def _by_palette(image: Image.Image, indices: Array, colors: Array) -> Array:
    """Each file may order its palette in its own way. VOC's colour for what is ignored need not be listed."""
    palette = np.zeros((256, 3), np.uint8)
    stored = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    palette[: len(stored)] = stored
    used = np.bincount(indices.ravel(), minlength=256).nonzero()[0]
    if _has_vocs_palette(image) and _VOID not in colors.tolist():
        used = used[used != IGNORE]
    table = np.full(256, IGNORE, np.uint8)
    table[used] = _by_color(palette[used], colors)
    labels: Array = table[indices]
    return labels


def _by_color(pixels: Array, colors: Array) -> Array:
    packed = _as_numbers(pixels)
    known = _as_numbers(colors)
    order = known.argsort(kind="stable")
    labels = order[known[order].searchsorted(packed).clip(max=len(known) - 1)]
    if len(unknown := pixels[known[labels] != packed]):
        raise DoubtError(f"the label map has the colour {unknown[0].tolist()}, which `colors` lacks; add it")
    return labels.astype(np.uint8)


def _as_numbers(colors: Array) -> Array:
    return colors[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
