"""Tells a Python data set's items apart, so that a resume notices when they have moved."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from daliload.base.arrays import Array
from daliload.sources.content.python_values import plain

# Where a long value is looked at, as shares of its length. They fall on no grid, and so not all on an image's border.
_PLACES = (np.arange(1, 65) * (5**0.5 - 1) / 2) % 1


def hashes_of(columns: Sequence[tuple[list[Any], bool]], count: int, *, are_stored: bool) -> Array:
    """uint64 [count]. Each column has a value for each item, and says whether its texts are paths.

    Unless the items `are_stored`, they may be drawn anew, and only texts, bytes and whole numbers count.
    """
    marks: list[list[object]] = [[] for _ in range(count)]
    for values, has_paths in columns:
        for of_item, value in zip(marks, _without_folder(values) if has_paths else values, strict=True):
            of_item.append(_mark_of(value, is_stored=are_stored))
    return np.array([xxhash.xxh3_64_intdigest(ascii(of_item).encode()) for of_item in marks], np.uint64)


def _without_folder(values: list[Any]) -> list[Any]:
    """The data may move, so the folder that all paths share does not count."""
    paths = {
        place: os.path.abspath(value) for place, value in enumerate(values) if isinstance(value, str | os.PathLike)
    }
    if not paths:
        return values
    shared = os.path.commonpath([os.path.dirname(min(paths.values())), os.path.dirname(max(paths.values()))])
    inside = {place: path.removeprefix(shared).lstrip("/") for place, path in paths.items()}
    return [inside.get(place, value) for place, value in enumerate(values)]


def _mark_of(value: Any, *, is_stored: bool) -> object:
    value = plain(value)
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value)):
        return os.path.basename(value)  # as one of a list of images
    if isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        return len(value), _sampled(np.frombuffer(value, np.uint8))
    if isinstance(value, list | tuple):
        return [_mark_of(inner, is_stored=is_stored) for inner in value[: len(_PLACES)]]
    if isinstance(value, Mapping):
        return sorted((str(name), ascii(_mark_of(inner, is_stored=is_stored))) for name, inner in value.items())
    if not is_stored:
        return None
    if isinstance(value, Image.Image):
        return _mark_of_image(value)
    if hasattr(value, "reshape"):  # NumPy's and torch's arrays
        return _sampled(value.reshape(-1))
    return value if isinstance(value, float) else None


def _mark_of_image(image: Image.Image) -> object:
    """One that comes from a file is not decoded for this."""
    if path := getattr(image, "filename", None):
        return os.path.basename(path), image.size
    places = (_PLACES * image.width * image.height).astype(int).tolist()
    try:
        return [image.getpixel((place % image.width, place // image.width)) for place in places]
    except (OSError, ValueError, ZeroDivisionError):  # The loader reports a bad image when it meets it.
        return image.size


def _sampled(flat: Any) -> object:
    if len(flat) <= len(_PLACES):
        return flat.tolist()
    return flat[(_PLACES * len(flat)).astype(int)].tolist()
