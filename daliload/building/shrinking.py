"""`max_side` and `quality`: store smaller images and videos, which any device then decodes faster."""

import gzip
import io
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from daliload.base.arrays import Ragged
from daliload.base.errors import check_count
from daliload.building.scaling import Resizing, scaled
from daliload.sources import kinds
from daliload.sources.content import npy
from daliload.sources.content.extensions import IMAGE_EXTENSIONS, is_video
from daliload.sources.content.members import Members
from daliload.sources.content.values import gunzip
from daliload.sources.videos import frames
from daliload.sources.videos.containers import Stored
from daliload.sources.videos.decoding import rgb_frames
from daliload.sources.videos.encoding import encode_video
from daliload.sources.videos.index import MOST_PIXELS, index_of

DEFAULT_QUALITY = 95
_LOSSY = ("JPEG", "WEBP", "AVIF")
_FORMATS = (*_LOSSY, "PNG", "GIF", "BMP", "TIFF", "JPEG2000", "PPM")
_LARGEST_JSON = 1 << 30
_MAP = re.compile(r"seg|mask|label|depth|instance|panoptic|class|annotation|trimap|(?<![a-z])gt(?![a-z])")
_MOST_LABELS = 64  # in one grey image
_ORIENTATION = 0x0112


class _Shrunk(NamedTuple):
    content: bytes
    resizing: Resizing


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
        images = [name for name in members if _is_image(name)]
        photo = min(images, key=_unlike_a_photo, default=None)
        shrunk = {name: self._image(name, members[name], is_alone=len(images) == 1) for name in images}
        resizing = shrunk[photo].resizing if photo else None
        smaller = {}
        for name, content in members.items():
            if name in shrunk:
                smaller[name] = shrunk[name].content
            elif is_video(f".{name}"):
                smaller[_as_mp4(name, members)] = self._video(content)
            elif content.startswith(frames.MAGIC):
                smaller[name] = self._frames(content)
            elif self.max_side and not (resizing and resizing.old == resizing.new):
                smaller[name] = _beside_a_shrunk_image(name, content, resizing)
            else:
                smaller[name] = content
        return smaller

    def _frames(self, content: bytes) -> bytes:
        names, bounds = frames.unpacked(lambda offset, size: content[offset : offset + size], len(content))
        stored = [content[start:end] for start, end in pairwise(bounds.tolist())]
        smaller = [self._image("frame", frame, is_alone=True).content for frame in stored]
        return frames.packed(dict(zip(names, smaller, strict=True)))

    def _video(self, content: bytes) -> bytes:
        """Upright, with the same frames at the same times, and without sound."""
        stored = Stored(Members.in_memory(Ragged.of_bytes([content])))
        index = index_of(stored, MOST_PIXELS)
        scale = min((self.max_side or max(index.size)) / max(index.size), 1)
        height, width = (max(2 * int(side * scale / 2 + 0.49), 2) for side in index.size)
        pictures = rgb_frames(stored, index, np.arange(index.frames), (height, width))
        times = index.times - index.times[0]
        are_even = np.allclose(times, np.arange(index.frames) / index.rate, rtol=0, atol=1e-4)
        crf = round(51 - (self.quality or DEFAULT_QUALITY) / 3)
        return encode_video(pictures, index.rate, crf, None if are_even else times)

    def _image(self, name: str, content: bytes, *, is_alone: bool) -> _Shrunk:
        Image.init()
        try:
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(io.BytesIO(content), formats=[kind for kind in _FORMATS if kind in Image.OPEN])
        except UnidentifiedImageError:
            raise ValueError(f"{name!r} is not an image: it starts with {content[:16]!r}") from None
        kind = "JPEG" if image.format == "MPO" else str(image.format)
        kept = {key: image.info[key] for key in ("exif", "icc_profile", "transparency") if key in image.info}
        scale = min((self.max_side or max(image.size)) / max(image.size), 1)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        resizing = Resizing(image.size, size, scale < 1 and image.getexif().get(_ORIENTATION, 1) in (5, 6, 7, 8))
        if scale == 1 and (self.quality is None or kind not in _LOSSY):
            return _Shrunk(content, resizing)
        is_map = _is_map(name, image, is_alone=is_alone)
        if scale == 1 and is_map:
            return _Shrunk(content, resizing)
        smaller = image.resize(size, Image.Resampling.NEAREST if is_map else Image.Resampling.LANCZOS)
        smaller.save(out := io.BytesIO(), kind, quality=self.quality or DEFAULT_QUALITY, lossless=is_map, **kept)
        return _Shrunk(out.getvalue() if scale < 1 or out.tell() < len(content) else content, resizing)


def _unlike_a_photo(member: str) -> int:
    """The lowest of a sample's images is the one that its annotations are of. A loader prefers them in this order."""
    name = member.lower().rpartition(".")[0]
    if name in kinds.IMAGE.names:
        return 0
    if not name:
        return 2 if member.lower() == "png" else 1
    return 4 if _MAP.search(name) else 3


def _beside_a_shrunk_image(member: str, content: bytes, resizing: Resizing | None) -> bytes:
    if member.lower().endswith(".gz"):
        plain = gunzip(content, _LARGEST_JSON)
        smaller = _fitted(member, plain, resizing)
        return content if smaller == plain else gzip.compress(smaller, mtime=0)
    return _fitted(member, content, resizing)


def _fitted(member: str, content: bytes, resizing: Resizing | None) -> bytes:
    if resizing and content.startswith(npy.MAGIC) and (smaller_map := _as_smaller_map(content, resizing)):
        return smaller_map
    return scaled(member.lower(), content, resizing)


def _as_smaller_map(content: bytes, resizing: Resizing) -> bytes | None:
    """An array with a value for each pixel. It is shrunk without blending, as such an image is."""
    try:
        array = npy.read_array(np.frombuffer(content, np.uint8), allow_pickle=False)
    except ValueError:
        return None
    frame = resizing.frame(array.shape[1::-1])
    if array.shape[1::-1] != frame.old:
        return None
    columns, lines = (((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(*frame[:2], strict=True))
    np.save(out := io.BytesIO(), array[lines][:, columns])
    return out.getvalue()


def _as_mp4(member: str, members: Mapping[str, bytes]) -> str:
    """A video's name, unless another member has that one."""
    renamed = re.sub(r"[^.]*$", "mp4", member, count=1)
    rivals = [name for name in members if is_video(f".{name}") and re.sub(r"[^.]*$", "mp4", name, count=1) == renamed]
    return renamed if rivals == [member] else member


def _is_image(member: str) -> bool:
    return member.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def _is_map(member: str, image: Image.Image, *, is_alone: bool) -> bool:
    """Whether the values may be labels or distances, of which blending would invent new ones."""
    if image.mode in ("1", "P", "F") or image.mode.startswith("I") or _MAP.search(member.lower()):
        return True
    if image.format in _LOSSY:
        return False
    if not is_alone:  # A label map has 256 values at most, in whatever colours.
        return image.getcolors(256) is not None
    return image.mode == "L" and image.getcolors(_MOST_LABELS) is not None
