"""Byte ranges of files, read a batch at a time.

Reads use `pread` rather than a memory map: a mapped shard that shrinks kills the process with a bus error.
Files are opened for one batch only, so no limit on open files applies and a fork inherits nothing.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numba import types

from daliload.arrays import Array, Ragged, kernel
from daliload.errors import DataError


class Encoding(IntEnum):
    """How a member's bytes are to be read. Stored in indexes."""

    MISSING = 0
    RAW = 1
    JSON = 2
    NPY = 3
    INT64 = 4
    FLOAT64 = 5
    FLOAT32 = 6
    VARINTS = 7
    TAGGED_VARINTS = 8  # a protobuf list that is not packed


GZIPPED = 0x80
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_open: Any = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
_pread: Any = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
_close: Any = types.ExternalFunction("close", types.intc(types.intc))


@kernel
def _read(paths: Ragged, files: Array, offsets: Array, rows: Array, out: Ragged) -> Array:
    """Fill the given rows of `out`, which are sorted by file. Returns a flag for each that fell short."""
    short = np.zeros(len(rows), np.bool_)
    current, descriptor = -1, -1
    for i in range(len(rows)):
        row = rows[i]
        if files[row] != current:
            if descriptor >= 0:
                _close(descriptor)
            current = files[row]
            descriptor = _open(paths.values[paths.bounds[current] :].ctypes.data, _READ_ONLY)
        start, size, done = out.bounds[row], out.bounds[row + 1] - out.bounds[row], 0
        while done < size:
            got = _pread(descriptor, out.values[start + done :].ctypes.data, size - done, offsets[row] + done)
            if got <= 0:
                short[i] = True
                break
            done += got
    if descriptor >= 0:
        _close(descriptor)
    return short


@kernel
def _copy(source: Array, offsets: Array, rows: Array, out: Ragged) -> None:
    for row in rows:
        target = out.values[out.bounds[row] : out.bounds[row + 1]]
        origin = source[offsets[row] : offsets[row] + len(target)]
        for i in range(len(target)):
            target[i] = origin[i]


class Files:
    """Paths in the form that the kernel takes. `restore(number, size)` brings back a file that a cache lost."""

    def __init__(self, paths: Sequence[str], restore: Callable[[int, int], str] | None = None) -> None:
        self.paths = paths
        self.restore = restore
        self.packed = Ragged.of_bytes([os.fsencode(path) + b"\0" for path in paths])


NO_FILES = Files([])
_NO_DATA = np.empty(0, np.uint8)


@dataclass(frozen=True)
class Members:
    """One member for each row of a batch. Those with file -1 are ranges of `data`."""

    files: Files
    file: Array
    offset: Array
    size: Array
    encoding: Array
    data: Array

    @classmethod
    def in_files(cls, files: Files, file: Array, offset: Array, size: Array, encoding: Array) -> "Members":
        return cls(files, file, offset, size, encoding, _NO_DATA)

    @classmethod
    def in_memory(cls, contents: Ragged) -> "Members":
        count = len(contents.bounds) - 1
        encoding = np.full(count, Encoding.RAW)
        return cls(NO_FILES, np.full(count, -1), contents.bounds[:-1], contents.lengths, encoding, contents.values)

    def replaced(self, contents: dict[int, bytes]) -> "Members":
        """These members, with some rows held in memory instead."""
        rows, added = list(contents), Ragged.of_bytes(list(contents.values()))
        file, offset, size = self.file.copy(), self.offset.copy(), self.size.copy()
        file[rows], offset[rows], size[rows] = -1, added.bounds[:-1] + len(self.data), added.lengths
        return replace(self, file=file, offset=offset, size=size, data=np.concatenate([self.data, added.values]))

    def portable(self) -> "Members":
        """These members without the means to restore a file, which another process has no use for."""
        return replace(self, files=Files(self.files.paths), data=self.data if (self.file < 0).any() else _NO_DATA)

    def read(self) -> Ragged:
        out = Ragged.empty(self.size, np.uint8)
        rows = self.file.argsort(kind="stable")
        if len(self.data):
            _copy(self.data, self.offset, (self.file < 0).nonzero()[0], out)
        rows = rows[(self.file[rows] >= 0) & (self.size[rows] > 0)]
        short = rows[_read(self.files.packed, self.file, self.offset, rows, out)]
        for number in dict.fromkeys(self.file[short].tolist()):
            self._retry(number, short[self.file[short] == number], out)
        return out

    def _retry(self, number: int, rows: Array, out: Ragged) -> None:
        path, end = self.files.paths[number], int((self.offset + self.size)[rows].max())
        # Several tries, since another process may evict a cached file between its return and the read.
        for _ in range(8):
            path = self.files.restore(number, end) if self.files.restore else path
            if not _read(Files([path]).packed, np.zeros_like(self.file), self.offset, rows, out).any():
                return
        try:
            with open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
            cause = f"it has {size} bytes, and its index reaches to {end}" if size < end else "the read failed"
        except OSError as error:
            cause = str(error.strerror)
        raise DataError(f"{path} can no longer be read: {cause}. Restore the file, then resume the run.")
