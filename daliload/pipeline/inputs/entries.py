"""One decoded image in a file of the cache.

The file has the image's rows, each padded to whole words of 8 bytes and followed by its checksum. So a region is read
and verified without the rest. It needs no header, since the reader knows the shape. Whatever a kill or a disk has done
to it, an entry is either right or unreadable.
"""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged, inner_loop, kernel, subkernel
from daliload.base.syscalls import READ_ONLY, close_file, fill, open_file, set_times
from daliload.pipeline.inputs.buffers import Buffers

VERSION = 1
_WORD = 8
_AT_ONCE = 2**17  # bytes of a read, which stay in the processor's cache until they are verified and copied
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_HALF, _LOW_HALF = np.uint64(32), np.uint64(0xFFFFFFFF)


class Entry(NamedTuple):
    name: str  # a digest of all that decides its pixels
    height: int
    width: int
    channels: int
    dtype: np.dtype

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def row_words(self) -> int:
        """With the checksum."""
        return -(-self.width * self.pixel_bytes // _WORD) + 1

    @property
    def size(self) -> int:
        return self.height * self.row_words * _WORD

    @property
    def seed(self) -> int:
        """Of the checksums, so that no other entry's rows pass for this one's."""
        return int(self.name[:15], 16)


def write_entry(path: str, entry: Entry, pixels: Array, buffers: Buffers) -> None:
    """Into a file that has been made with the entry's size. Another process may be writing the same bytes there."""
    words = buffers.take(entry.size).view(np.uint64).reshape(entry.height, entry.row_words)
    words[:, -2] = 0  # the padding
    rows = pixels.reshape(entry.height, -1).view(np.uint8)
    words.view(np.uint8)[:, : rows.shape[1]] = rows
    _add_checksums(words, entry.seed)
    with open(path, "r+b") as file:
        file.write(words.data)
    now = time.time_ns()
    os.utime(path, ns=(now, now))


def read_regions(
    folder: str, entries: Sequence[Entry], boxes: Sequence[Sequence[int]], buffers: Buffers
) -> list[Array | None]:
    """Each entry's pixels within its box: top, left, height and width. None for one that is missing or damaged.

    Reading an entry sets its time of modification, which so tells its last use.
    """
    requests = [
        (entry.seed, entry.row_words, top, height, left * entry.pixel_bytes, width * entry.pixel_bytes)
        for entry, (top, left, height, width) in zip(entries, boxes, strict=True)
    ]
    paths = Ragged.of_bytes([os.fsencode(f"{folder}/{entry.name}\0") for entry in entries])
    sizes = [_in_words(height * row_bytes) * _WORD for _, _, _, height, _, row_bytes in requests]
    regions = Ragged(buffers.take(sum(sizes)), np.cumsum([0, *sizes]))
    times = np.tile(divmod(time.time_ns(), 10**9), 2)  # of access and of modification
    scratch = np.empty(max([_AT_ONCE // _WORD, *(entry.row_words for entry in entries)]), np.uint64)
    sound = np.zeros(len(entries), bool)
    _read_all(*paths, np.array(requests, np.int64).reshape(-1, 6), times, scratch, *regions, sound)
    return [
        np.ndarray((box[2], box[3], entry.channels), entry.dtype, regions.values, start) if is_sound else None
        for entry, box, start, is_sound in zip(entries, boxes, regions.bounds.tolist(), sound.tolist(), strict=False)
    ]


def _in_words(size: int) -> int:
    return -(-size // _WORD)


@inner_loop
def _checksum(words: Array, seed: int, row: int) -> int:
    """Each word is offset by its place, and its halves are multiplied, as in XXH3. That is vector arithmetic."""
    total = first = (np.uint64(seed) + np.uint64(row)) * _STRIDE
    for place in range(np.uint64(len(words))):
        mixed = words[place] ^ (first + np.uint64(place) * _STRIDE)
        total += words[place] + (mixed >> _HALF) * (mixed & _LOW_HALF)
    return total  # type: ignore[return-value]


@kernel
def _add_checksums(words: Array, seed: int) -> None:
    for row in range(len(words)):
        words[row, -1] = _checksum(words[row, :-1], seed, row)


@kernel
def _read_all(
    paths: Array,
    path_starts: Array,
    requests: Array,
    times: Array,
    scratch: Array,
    regions: Array,
    region_starts: Array,
    sound: Array,
) -> None:
    for number in range(len(requests)):
        descriptor = open_file(paths[path_starts[number] :].ctypes.data, READ_ONLY)
        if descriptor >= 0:
            sound[number] = _read_one(descriptor, requests[number], scratch, regions[region_starts[number] :])
            if sound[number]:
                set_times(descriptor, times.ctypes.data)
            close_file(descriptor)


@subkernel
def _read_one(descriptor: int, request: Array, scratch: Array, region: Array) -> bool:
    """`request` has the seed, a row's words, the first row, the count of rows, and a row's first byte and its count."""
    seed, row_words, top, height, left, width = request[0], request[1], request[2], request[3], request[4], request[5]
    as_bytes, row_bytes = scratch.view(np.uint8), row_words * _WORD
    rows_at_once = len(scratch) // row_words
    for first in range(0, height, rows_at_once):
        count = min(rows_at_once, height - first)
        if not fill(descriptor, as_bytes[: count * row_bytes], (top + first) * row_bytes):
            return False
        for row in range(count):
            end = (row + 1) * row_words - 1
            if _checksum(scratch[row * row_words : end], seed, top + first + row) != scratch[end]:
                return False
            _copy(as_bytes[row * row_bytes + left :], region[(first + row) * width :], width)
    return True


@inner_loop
def _copy(source: Array, target: Array, count: int) -> None:
    for place in range(np.uint64(count)):  # Without a sign, an index needs no test, and this is one memcpy.
        target[place] = source[place]
