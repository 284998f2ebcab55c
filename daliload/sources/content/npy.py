"""`.npy` members, read without a copy."""

import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import spelt

MAGIC = b"\x93NUMPY"
USUAL_HEADER = 192  # bytes


def _header_size(content: Array) -> int:
    start = content[:12].tobytes()
    if len(start) < 12 or not start.startswith(MAGIC) or start[6] not in (1, 2, 3):
        raise ValueError("it is not a .npy file")
    return 10 + int.from_bytes(start[8:10], "little") if start[6] == 1 else 12 + int.from_bytes(start[8:], "little")


@lru_cache(maxsize=4096)
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    # Version 3 differs from 2 only in the encoding of a structured array's field names.
    read = np.lib.format.read_array_header_1_0 if header[6] == 1 else np.lib.format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = read(io.BytesIO(header[8:]))
    except Exception:  # The header is Python text, and its parsers have error classes of their own.
        raise ValueError("its .npy header is damaged") from None
    if min(shape, default=0) < 0 or not dtype.itemsize:
        raise ValueError("its .npy header is damaged")
    return shape, fortran, dtype


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    start: int  # of the array's bytes
    end: int


def header_of(beginning: bytes) -> Header | None:
    """From the first `USUAL_HEADER` bytes. None unless it is numbers, whose entries lie one after another."""
    if not beginning.startswith(MAGIC + b"\1"):
        return None
    return _plain_header(beginning[: 10 + int.from_bytes(beginning[8:10], "little")])


@lru_cache(maxsize=16384)
def _plain_header(header: bytes) -> Header | None:
    try:
        shape, fortran, dtype = _parse(header)
    except ValueError:
        return None
    if fortran or not shape or dtype.kind not in "biuf":
        return None
    return Header(shape, dtype, len(header), len(header) + math.prod(shape) * dtype.itemsize)


def read_array(content: Array, *, allow_pickle: bool = False) -> Array:
    """The array in a member's bytes. Raises ValueError with the cause."""
    start = _header_size(content)
    shape, fortran, dtype = _parse(content[: min(start, 1 << 14)].tobytes())
    if dtype.hasobject:
        if not allow_pickle:
            raise ValueError(
                f"it is a pickle, which can run code; if you trust it, use {spelt('storage.allow_pickle', True)}"
            )
        try:
            return np.load(io.BytesIO(content.data), allow_pickle=True)
        except Exception as error:  # A damaged pickle can raise anything.
            raise ValueError(f"its pickle is damaged ({error})") from None
    end = start + math.prod(shape) * dtype.itemsize
    if end > len(content):
        raise ValueError(f"it is cut off: an array of shape {shape} needs {end} bytes, and it has {len(content)}")
    return content[start:end].view(dtype).reshape(shape, order="F" if fortran else "C")


def read_alike(contents: Ragged) -> Array | None:
    """[rows, *shape] if all members have one header, as token files do. Otherwise None."""
    lengths = contents.lengths
    if (lengths != lengths[0]).any():
        return None
    table = contents.values[: contents.bounds[-1]].reshape(len(lengths), lengths[0])
    try:
        first = read_array(table[0])
        start = _header_size(table[0])
    except ValueError:
        return None
    if not first.flags.c_contiguous or not first.size or (table[:, :start] != table[0, :start]).any():
        return None
    return table[:, start : start + first.nbytes].view(first.dtype).reshape(len(table), *first.shape)


def read_archive(content: Array, names: tuple[str, ...], limit: int) -> Iterator[Array]:
    """The named arrays of an `.npz` member, none of which may unpack to more than `limit` bytes."""
    try:
        with zipfile.ZipFile(io.BytesIO(content.data)) as archive:
            for name in names:
                if f"{name}.npy" not in archive.namelist():
                    raise ValueError(f"its .npz file has no array {name!r}")
                size = archive.getinfo(f"{name}.npy").file_size
                if size > limit:
                    raise ValueError(f"{name!r} unpacks to {size:,} bytes, over max_member_bytes")
                with archive.open(f"{name}.npy") as member:
                    yield read_array(np.frombuffer(member.read(size), np.uint8))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"it is not a sound .npz file ({error})") from None
