"""`max_side` and `quality`: store smaller images and videos, which any device then decodes faster."""

import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from daliload.base.arrays import Ragged
from daliload.base.errors import check_count
from daliload.sources.content.extensions import IMAGE_EXTENSIONS, is_video
from daliload.sources.content.members import Members
from daliload.sources.content.values import BOM, gunzip
from daliload.sources.videos.containers import Stored
from daliload.sources.videos.decoding import rgb_frames
from daliload.sources.videos.encoding import encode_video
from daliload.sources.videos.index import MOST_PIXELS, index_of

DEFAULT_QUALITY = 95
_LOSSY = ("JPEG", "WEBP", "AVIF")
_FORMATS = (*_LOSSY, "PNG", "GIF", "BMP", "TIFF", "JPEG2000", "PPM")
_LARGEST_JSON = 1 << 30
# Members and JSON keys with one of these words in their name hold places in the image.
_PLACE = re.compile(r"box|(?<![a-z])(crop|keypoint|landmark|point|polygon|segmentation|pose|coord|sam_)")
_CORNERS = {"x", "y", "x0", "y0", "x1", "y1", "x2", "y2", "xmin", "ymin", "xmax", "ymax", "left", "top"}
_MAP = re.compile(r"seg|mask|label|depth|instance|panoptic|class")
_MOST_LABELS = 64  # in one grey image


class InPixelsError(Exception):
    """An example has boxes or crops that would no longer fit its image. That is no reason to skip it."""


@dataclass(frozen=True)
class Shrinker:
    max_side: int | None
    quality: int | None

    def __post_init__(self) -> None:
        if self.max_side is not None:
            check_count("max_side", self.max_side)
        if self.quality is not None:
            check_count("quality", self.quality)
            if self.quality > 100:
                raise ValueError(f"quality must be a whole number from 1 to 100, not {self.quality}.")

    def __call__(self, members: Mapping[str, bytes]) -> dict[str, bytes]:
        """An example's encoded members, with those images replaced that are too large or would be smaller."""
        if self.max_side:
            for name, content in members.items():
                if not _is_image(name) and _in_pixels(name.lower(), content):
                    raise InPixelsError(name)
        shrunk = {name: self._image(name, content) for name, content in members.items() if _is_image(name)}
        return {
            _as_mp4(name, members): self._video(content) if is_video(f".{name}") else shrunk.get(name, content)
            for name, content in members.items()
        }

    def _video(self, content: bytes) -> bytes:
        """Upright, with the same frames and their mean rate, and without sound."""
        stored = Stored(Members.in_memory(Ragged.of_bytes([content])))
        index = index_of(stored, MOST_PIXELS)
        scale = min((self.max_side or max(index.size)) / max(index.size), 1)
        height, width = (max(2 * int(side * scale / 2 + 0.49), 2) for side in index.size)
        frames = rgb_frames(stored, index, np.arange(index.frames), (height, width))
        return encode_video(frames, index.rate, crf=round(51 - (self.quality or DEFAULT_QUALITY) / 3))

    def _image(self, name: str, content: bytes) -> bytes:
        Image.init()
        try:
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(io.BytesIO(content), formats=[kind for kind in _FORMATS if kind in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError(f"{name!r} is not an image: it starts with {content[:16]!r}") from None
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        kept = {key: image.info[key] for key in ("exif", "icc_profile", "transparency") if key in image.info}
        is_map = _is_map(name, image)
        scale = (self.max_side or max(image.size)) / max(image.size)
        if scale >= 1 and (self.quality is None or kind not in _LOSSY or is_map):
            return content
        if scale < 1:
            size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
            smaller = image.resize(size, Image.Resampling.NEAREST if is_map else Image.Resampling.LANCZOS)
        else:
            smaller = image
        smaller.save(out := io.BytesIO(), kind, quality=self.quality or DEFAULT_QUALITY, lossless=is_map, **kept)
        return out.getvalue() if scale < 1 or out.tell() < len(content) else content


def _as_mp4(member: str, members: Mapping[str, bytes]) -> str:
    """A video's name, unless another member has that one."""
    renamed = re.sub(r"[^.]*$", "mp4", member, count=1)
    rivals = [name for name in members if is_video(f".{name}") and re.sub(r"[^.]*$", "mp4", name, count=1) == renamed]
    return renamed if rivals == [member] else member


def _is_image(member: str) -> bool:
    return member.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def _is_map(member: str, image: Image.Image) -> bool:
    """Whether the values are labels or distances, of which blending would invent new ones."""
    if image.mode in ("1", "P", "F") or image.mode.startswith("I") or _MAP.search(member.lower()):
        return True
    return image.mode == "L" and image.format not in _LOSSY and image.getcolors(_MOST_LABELS) is not None


def _in_pixels(member: str, content: bytes) -> bool:
    """Boxes from 0 to 1, as 4M's `det` has them, fit an image of any size."""
    if member.endswith(".gz"):
        member, content = member.removesuffix(".gz"), gunzip(content, _LARGEST_JSON)
    if member.endswith("xml"):
        return any(tag in content.lower() for tag in (b"<bndbox", b"<box", b"<polygon", b"<pt>"))
    named = bool(_PLACE.search(member))
    if content.removeprefix(BOM).lstrip()[:1] in (b"{", b"["):
        with suppress(ValueError, RecursionError):
            return any(abs(number) > 2 for number in _places(json.loads(content), named))
    return named


def _places(value: Any, inside: bool) -> Iterator[float]:
    """The numbers of a JSON value that are coordinates. `inside` says that its own key names a place."""
    if isinstance(value, dict):
        for key, item in value.items():
            listed = isinstance(item, list | dict) and _PLACE.search(key.lower())
            # Beside a box stand its class and score. A table's rows are numbered, and a run-length mask has a size.
            continued = inside and (key.isdigit() or key == "size")
            yield from _places(item, bool(key.lower() in _CORNERS or listed or continued))
    elif isinstance(value, list):
        for item in value:
            yield from _places(item, inside)
    elif inside and isinstance(value, int | float):
        yield value
