"""Make sure that DALI gets only images that it can decode, or pixels, of a size that is known beforehand."""

import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.sources.content import image_headers as h
from daliload.sources.content.decoded import Decoded, plain_pixels, size_of
from daliload.sources.content.members import Members

# Pillow would hand some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "JPEG2000", "PPM", "AVIF")
_OTHERS = {
    rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)": "HEIC",
    rb"\xff\x0a|.{4}JXL ": "JPEG XL",
    rb"\s*(<\?xml.*)?<svg": "SVG",
    rb"%PDF": "PDF",
    rb".{128}DICM": "DICOM",
    rb"v/1\x01": "OpenEXR",
}
_LONGEST_SIDE = 1 << 23
_CUT = {h.CUT_JPEG: "the JPEG is cut off: it has no end marker", h.CUT_PNG: "the PNG is cut off: it has no end chunk"}
# How much of a file's start is read, until its header is found. A camera's EXIF and colour profile take up to 200 kB.
_STARTS = (1 << 11, 1 << 15, 1 << 18, 1 << 62)
_SCAN_HEADER = 16  # bytes, at most
_AT_ONCE = 16  # whole files
_PLUGINS = {h.JPEG: JpegImageFile, h.CUT_JPEG: JpegImageFile, h.PNG: PngImageFile, h.CUT_PNG: PngImageFile}
_PNG_ALPHA = 4  # a bit of the colour type
_DEEP_GREY = re.compile(rb"\x89PNG.{20}\x10\0", re.DOTALL)
_DARK = 1 << 14
_RAMP = np.arange(256, dtype=np.uint8).repeat(3).tobytes()


class Images(NamedTuple):
    members: Members
    sizes: Array  # int64 [rows, 2]: height, width, once the image has been turned
    orientations: Array  # int64 [rows]: EXIF's number for that turn; 1 for none
    faults: dict[int, str]


class _Form(NamedTuple):
    """The arguments of `inspect_images` that say what an image is to become."""

    indices: bool
    on_white: bool
    max_pixels: int
    bits: int | None


def inspect_images(
    members: Members, *, indices: bool, upright: bool, max_pixels: int, on_white: bool = False, bits: int | None = 16
) -> Images:
    """`indices` makes a palette image decode to its indices. `upright` asks for the orientations that Pillow finds.

    `on_white` puts an image with transparency on a white background. `bits` is the source's `image_bits`.
    """
    headers = _headers(members, whole_pngs=upright or indices or on_white)
    kinds = headers[:, h.KIND]
    sizes = headers[:, h.HEIGHT : h.WIDTH + 1].copy()
    special = ((kinds != h.JPEG) & (kinds != h.PNG)) | (sizes.prod(axis=1, dtype=float) > max_pixels)
    special |= sizes.max(axis=1) > _LONGEST_SIDE
    if upright:
        special |= headers[:, h.MAY_TURN] > 0
    if indices or on_white:
        special |= kinds == h.PNG
    if bits != 16:
        special |= (kinds == h.PNG) & (headers[:, h.BITS] == 16)
    orientations = np.ones(len(sizes), np.int64)
    faults = {}
    rewritten = {}
    decoded = {}
    form = _Form(indices, on_white, max_pixels, bits)
    for row in special.nonzero()[0].tolist():
        header = headers[row].tolist()
        given = members.decoded[row] if row in members.decoded else _content(members, row, header)
        try:
            orientations[row] = _orientation(given, header) if upright else 1
            usable = _usable(given, header, form)
        except ValueError as error:
            faults[row] = str(error)
            continue
        if not isinstance(usable, bytes):
            decoded[row] = usable
            sizes[row] = size_of(usable)
            continue
        sizes[row] = _size_in(usable, header)
        if usable is not given:
            rewritten[row] = usable
    # Some decoders trip on bytes after the end marker.
    members = replace(members, size=np.where((kinds == h.JPEG) | (kinds == h.PNG), headers[:, h.END], members.size))
    members = (members.replaced(rewritten) if rewritten else members).with_decoded(decoded)
    return Images(members, _turned(sizes, orientations), orientations, faults)


def stored_sizes(members: Members, *, upright: bool, max_pixels: int) -> Images:
    """The sizes that `inspect_images` finds, from the headers alone. Damage further on is not seen."""
    sizes = np.ones((len(members.size), 2), np.int64)
    orientations = np.ones(len(members.size), np.int64)
    faults = {}
    for row, image in members.decoded.items():
        try:
            _check_pixels(size_of(image), max_pixels)
            sizes[row] = size_of(image)
            orientations[row] = _orientation_of_decoded(image) if upright else 1
        except ValueError as error:
            faults[row] = str(error)
    rows = np.setdiff1d(np.arange(len(members.size)), list(members.decoded))
    for length in _STARTS:
        starts = replace(members, size=np.minimum(members.size, length)).take(rows).read()
        headers = h.read_headers(starts, starts.lengths).tolist()
        later = []
        for row, start, header in zip(rows.tolist(), starts.as_bytes(), headers, strict=True):
            whole = len(start) == members.size[row]
            if upright and not whole and header[h.KIND] not in (h.JPEG, h.CUT_JPEG):
                later.append(row)  # Its EXIF may follow the pixels.
                continue
            try:
                size = _size_in(start, header)
            except ValueError as error:
                if whole:
                    faults[row] = str(error)
                else:
                    later.append(row)
                continue
            try:
                _check_pixels(size, max_pixels)
                sizes[row] = size
                orientations[row] = _orientation(start, header) if upright else 1
            except ValueError as error:
                faults[row] = str(error)
        rows = np.array(later, np.int64)
    return Images(members, _turned(sizes, orientations), orientations, faults)


def _size_in(start: bytes, header: list[int]) -> list[int]:
    """Raises ValueError if this much of a file does not tell."""
    kind = header[h.KIND]
    size = header[h.HEIGHT : h.WIDTH + 1]
    if (kind in (h.JPEG, h.CUT_JPEG) and header[h.SCAN]) or (kind in (h.PNG, h.CUT_PNG) and all(size)):
        return size
    if kind in _CUT:
        raise ValueError(_CUT[kind])
    with _opened(start) as stored:
        return [stored.height, stored.width]


def _turned(sizes: Array, orientations: Array) -> Array:
    """From 5 up, an image is stored sideways."""
    return np.where(orientations[:, None] > 4, sizes[:, ::-1], sizes)


def _orientation(content: bytes | Decoded, header: list[int]) -> int:
    """From 1 to 8, as `ImageOps.exif_transpose` reads it. Metadata that Pillow cannot read says nothing."""
    if not isinstance(content, bytes):
        return _orientation_of_decoded(content)
    if header[h.KIND] != h.OTHER and not header[h.MAY_TURN]:
        return 1
    try:
        with _opened(content, _PLUGINS.get(header[h.KIND])) as stored:
            # Pillow turns a TIFF as it loads it.
            found = 1 if stored.format == "TIFF" else stored.getexif().get(ExifTags.Base.Orientation)
    except ValueError:
        return 1
    return _valid_orientation(found)


def _orientation_of_decoded(image: Decoded) -> int:
    if not isinstance(image, Image.Image) or not image.info.get("exif"):
        return 1
    exif = Image.Exif()
    try:
        with _pillows_errors():
            exif.load(image.info["exif"])
            return _valid_orientation(exif.get(ExifTags.Base.Orientation))
    except ValueError:
        return 1


def _valid_orientation(stated: Any) -> int:
    return int(stated) if stated is not None and stated in range(1, 9) else 1


def _headers(members: Members, *, whole_pngs: bool) -> Array:
    """The rest of each file is left to the system's read-ahead, so that it is in memory when the decoder asks.

    A PNG's metadata may follow its pixels, and is seen only with `whole_pngs`.
    """
    headers = h.read_headers(members.read_ends(_STARTS[0], h.TAIL), members.size)
    for start in _STARTS[1:]:
        if len(rows := (headers[:, h.KIND] == h.UNDECIDED).nonzero()[0]):
            headers[rows] = h.read_headers(members.take(rows).read_ends(start, h.TAIL), members.size[rows])
    if whole_pngs:
        pngs = ((headers[:, h.KIND] == h.PNG) & (members.size > _STARTS[0])).nonzero()[0]
        for first in range(0, len(pngs), _AT_ONCE):
            rows = pngs[first : first + _AT_ONCE]
            headers[rows] = h.read_headers(members.take(rows).read(), members.size[rows])
    return headers


def _content(members: Members, row: int, header: list[int]) -> bytes:
    """Of a JPEG, only the header is needed."""
    member = members.take([row])
    if header[h.KIND] == h.JPEG:
        member = replace(member, size=np.minimum(member.size, header[h.SCAN] + _SCAN_HEADER))
    return member.read().values.tobytes()


def has_over_8_bits(content: bytes) -> bool:
    """As a depth map has. False for what is no image."""
    try:
        with Image.open(io.BytesIO(content)) as image:
            return image.mode.startswith(("I", "F"))
    except (OSError, Image.DecompressionBombError):
        return False


def _usable(image: bytes | Decoded, header: list[int], form: _Form) -> bytes | Decoded:
    """What DALI is to decode, or else plain pixels."""
    if not isinstance(image, bytes):
        return _as_plain(image, form)
    kind = header[h.KIND]
    if kind in _CUT:
        raise ValueError(_CUT[kind])
    if kind == h.OTHER:
        return _through_pillow(image, form)
    _check_pixels(header[h.HEIGHT : h.WIDTH + 1], form.max_pixels)
    return image if kind == h.JPEG else _usable_png(image, header, form)


def _usable_png(content: bytes, header: list[int], form: _Form) -> bytes | Decoded:
    if form.on_white and (content[25] & _PNG_ALPHA or b"tRNS" in content):
        return _through_pillow(content, form)
    if form.indices and header[h.BITS] == 16:
        raise ValueError("it is a 16-bit PNG, and a label map must have 8 bits or a palette")
    if form.indices and header[h.PALETTE]:
        return _with_identity_palette(content, header[h.PALETTE])
    if form.bits != 16 and _DEEP_GREY.match(content):
        with _opened(content, PngImageFile) as stored:
            return _as_plain(stored, form)
    return content


def _as_plain(image: Decoded, form: _Form) -> Decoded:
    _check_pixels(size_of(image), form.max_pixels)
    if isinstance(image, Image.Image):
        with _pillows_errors():
            image.load()
            image = plain_pixels(_on_white(image) if form.on_white else image, indices=form.indices)
    if form.bits != 16 and isinstance(image, np.ndarray) and image.dtype == np.uint16:
        return _at_full_range(image, form.bits)
    return image


def _at_full_range(pixels: Array, bits: int | None) -> Array:
    """A scanner's 12 bits in a file of 16 would be shown as black."""
    most = int(pixels.max())
    if most >> (bits or 16) or (not bits and 0 < most < _DARK):
        raise ValueError(
            f"it is a 16-bit image whose values reach {most:,}; say how many bits they use, as in "
            f"{spelt('storage.image_bits', next(n for n in (8, 10, 12, 14, 16) if not most >> n))}"
        )
    if not bits:
        return pixels
    return np.rint(pixels * (65535 / (2**bits - 1))).astype(np.uint16)


def _check_pixels(size: list[int], limit: int) -> None:
    if not all(size):
        raise ValueError("the image is empty")
    if size[0] * size[1] > limit:
        raise ValueError(f"the image has {size[1]}x{size[0]} pixels, over max_pixels={limit:,}")
    if max(size) > _LONGEST_SIDE:
        raise ValueError(f"the image has {size[1]}x{size[0]} pixels, and a side can have {_LONGEST_SIDE:,}")


def _with_identity_palette(content: bytes, at: int) -> bytes:
    length = int.from_bytes(content[at : at + 4])
    chunk = b"PLTE" + _RAMP[:length]
    return content[: at + 4] + chunk + zlib.crc32(chunk).to_bytes(4) + content[at + 12 + length :]


def _through_pillow(content: bytes, form: _Form) -> bytes | Decoded:
    """Pass a still WebP on, and decode anything else that Pillow reads."""
    with _opened(content) as stored:
        _check_pixels(size_of(stored), form.max_pixels)
        changed = (form.on_white and stored.has_transparency_data) or getattr(stored, "is_animated", False)
        if stored.format == "WEBP" and not changed:
            return content
        return _as_plain(stored, form)


def load(image: bytes | Decoded) -> None:
    """Raises ValueError for a Pillow image whose file cannot be decoded."""
    if isinstance(image, Image.Image):
        with _pillows_errors():
            image.load()


def decoded_by_pillow(content: bytes) -> Decoded:
    """The plain pixels of what `inspect_images` has left for DALI to decode."""
    with _opened(content) as stored:
        stored.load()
        return plain_pixels(stored, indices=False)


@contextmanager
def _opened(content: bytes, plugin: Any = None) -> Iterator[Image.Image]:
    """Whatever Pillow raises, here or in the block, becomes a ValueError with the cause.

    The `plugin` of a known format opens an image of any size.
    """
    if not content:
        raise ValueError("the image is empty")
    Image.init()
    opener = plugin or partial(Image.open, formats=[name for name in _FORMATS if name in Image.OPEN])
    with _pillows_errors():
        try:
            stored = opener(io.BytesIO(content))
        except UnidentifiedImageError:
            raise ValueError(_no_image(content)) from None
        with stored:
            yield stored


def _no_image(content: bytes) -> str:
    for mark, name in _OTHERS.items():
        if re.match(mark, content[:256], re.DOTALL):
            return f"it is {name}, which cannot be read: convert it to JPEG or PNG"
    return f"it is not an image: it starts with {content[:16]!r}"


@contextmanager
def _pillows_errors() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ValueError:
        raise
    except Exception as error:  # Each of Pillow's plugins has errors of its own.
        raise ValueError(f"the image cannot be decoded ({error})") from None


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data or image.mode.startswith("I"):
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
