"""From a member's bytes to text and numbers, whichever format stored them."""

import gzip
import io
import json
import math
import re
import zlib
from typing import Any, BinaryIO, TextIO, cast

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged, kernel
from daliload.sources.content.members import Encoding
from daliload.sources.content.npy import MAGIC, read_array

BOM = b"\xef\xbb\xbf"
THOUSANDS_OR_NOT = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Thousands that leave no doubt, since the mark comes twice or a fraction follows: 1,200.75 and 1.200.000
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.])\d{3}(?=[,.])(\1\d{3})*((?!\1)[,.]\d+)?")
_MOST_GAIN = 1032  # of the deflate format
_DTYPES: dict[int, Any] = {Encoding.INT64: np.int64, Encoding.FLOAT64: np.float64, Encoding.FLOAT32: np.float32}
_bombs: set[tuple[int, int]] = set()  # a hash of each member that has unpacked to more than a limit, with that


def gunzip(content: bytes, limit: int) -> bytes:
    """Raises ValueError with the cause, as every function here does."""
    try:
        with gzip.open(io.BytesIO(content)) as file:
            # Measured first, so that one which is too large never takes the memory.
            if len(content) * _MOST_GAIN > limit and _unpacks_to_more(content, file, limit):
                raise ValueError(f"it unpacks to more than max_member_bytes={limit:,}")
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a sound gzip file ({error})") from None


def _unpacks_to_more(content: bytes, file: gzip.GzipFile, limit: int) -> bool:
    """The file ends with the size of its last stream, modulo 4 GiB. A bad sample may be met many times."""
    name = hash(content), limit
    if name in _bombs or int.from_bytes(content[-4:], "little") > limit:
        return True
    while file.tell() <= limit and file.read(1 << 18):
        pass
    if file.tell() > limit:
        _bombs.add(name)
    return file.tell() > limit


def open_text(file: io.BufferedIOBase | BinaryIO) -> TextIO:
    """UTF-8, or the encoding that a byte order mark names. Reading raises UnicodeDecodeError for any other."""
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return io.TextIOWrapper(cast(BinaryIO, file), encoding)


def as_text(content: bytes) -> str:
    """Decoded as by `open_text`, and without carriage returns or a final newline."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 (byte {error.start})") from None
    return text.replace("\r\n", "\n").rstrip("\n")


@kernel
def read_varints(contents: Ragged, tagged: Array) -> Ragged:
    """Protobuf's integers, as int64. In a `tagged` row, a tag stands before each."""
    values = np.empty(len(contents.values), np.int64)
    bounds = np.zeros(len(contents.bounds), np.int64)
    count = 0
    for row in range(len(tagged)):
        number = 0
        shift = 0
        is_tag = tagged[row]
        for at in range(contents.bounds[row], contents.bounds[row + 1]):
            byte = int(contents.values[at])
            number |= (byte & 0x7F) << min(shift, 63)
            shift += 7
            if byte < 0x80:
                if not is_tag:
                    values[count] = number
                    count += 1
                number = 0
                shift = 0
                is_tag = tagged[row] and not is_tag
        bounds[row + 1] = count
    return Ragged(values[:count], bounds)


def as_array(content: Array, encoding: int, *, allow_pickle: bool = False) -> Array:
    """The numbers in a member: `.npy`, JSON, a typed column or feature, or one number as text."""
    if encoding in _DTYPES:
        return content.view(_DTYPES[encoding])
    if encoding in (Encoding.VARINTS, Encoding.TAGGED_VARINTS):
        one = Ragged(content, np.array([0, len(content)]))
        return read_varints(one, np.array([encoding == Encoding.TAGGED_VARINTS])).values
    if encoding == Encoding.NPY or content[:6].tobytes() == MAGIC:
        return read_array(content, allow_pickle=allow_pickle)
    value = as_json(content.tobytes()) if encoding == Encoding.JSON else as_text(content.tobytes())
    array = np.array(as_number(value) if isinstance(value, str) else value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {str(value)[:40]!r}, not numbers")
    return array


def is_numeric(text: str) -> bool:
    try:
        return math.isfinite(float(text)) and "_" not in text
    except ValueError:
        return False


def as_number(text: str) -> int | float:
    """With a decimal point, or with a comma that cannot stand for thousands."""
    if text.isdecimal() and len(text) < 20:  # as nearly every label is
        return int(text)
    text = text.strip()
    if THOUSANDS_OR_NOT.fullmatch(text):
        raise ValueError(f"the comma in {text!r} may mark thousands or a fraction; write it with a point, or without")
    plain = text
    if grouped := _GROUPED.fullmatch(text):
        plain = text.replace(grouped[1], "")
    plain = plain.replace(",", ".")
    if not is_numeric(plain):
        raise ValueError(f"{text[:40]!r} is not a number")
    return int(plain) if plain.lstrip("+-").isdecimal() else float(plain)


def as_whole(value: Any) -> int:
    number = as_number(value) if isinstance(value, str) else value
    number = number.item() if isinstance(number, np.ndarray) and number.size == 1 else number
    if not isinstance(number, int | float) or not abs(number) < 2**63 or number != int(number):
        raise ValueError(f"{str(value)[:40]!r} is not a whole number")
    return int(number)


def as_json(content: bytes, decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder()) -> Any:  # noqa: B008
    try:
        return decoder.decode(content.removeprefix(BOM))
    except msgspec.ValidationError as error:
        raise ValueError(f"its JSON has the wrong form: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def as_scalar(content: Array, encoding: int) -> Any:
    """A member that holds one value: a str if it is text, else a number."""
    if encoding == Encoding.RAW:
        return as_text(content.tobytes())
    if encoding == Encoding.JSON:
        value = as_json(content.tobytes())
        if not isinstance(value, str | int | float):
            raise ValueError(f"it holds {str(value)[:40]}, not one value")
        return value
    array = as_array(content, encoding)
    if array.size != 1:
        raise ValueError(f"it holds {array.size} values, not one")
    return array.item()


def as_plain(content: Array, encoding: int) -> Any:
    """Text, parsed JSON, or a list of numbers."""
    if encoding == Encoding.RAW:
        return as_text(content.tobytes())
    return as_json(content.tobytes()) if encoding == Encoding.JSON else as_array(content, encoding).ravel().tolist()
