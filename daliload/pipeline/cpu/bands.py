"""Cuts a band of rows out of a JPEG without decoding it. Its pixels are those of the whole image.

A decoder has to read all codes up to the last row that it gives, and at a reduced scale that is most of its work.
"""

import math
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.sources.content import image_headers as h

_PROGRESSIVE, _RESTARTS, _FIRST_RESTART, _END = 0xC2, 0xDD, 0xD0, 0xD9


class Band(NamedTuple):
    jpeg: Array
    top: int
    height: int


def band_of(content: Array, header: Array, top: int, bottom: int) -> Band:
    """With at least these rows. A lower height in the header cuts the bottom; the top goes only at a restart marker."""
    frame, scan = int(header[h.FRAME]), int(header[h.SCAN])
    components = int(content[frame + 9])
    samplings = content[frame + 11 : frame + 10 + 3 * components : 3] if components > 1 else np.array([0x11])
    # A unit, JPEG's MCU, holds the blocks of all components for some pixels. Colour needs the units around it too.
    tall, wide = 8 * max(int((samplings & 15).max()), 1), 8 * max(int((samplings >> 4).max()), 1)
    first, last = max(top // tall - 1, 0), min(-(-bottom // tall) + 1, -(-int(header[h.HEIGHT]) // tall))
    across, interval = -(-int(header[h.WIDTH]) // wide), _restart_interval(content, scan)
    data, jpeg = scan + 2 + int.from_bytes(content[scan + 2 : scan + 4]), None
    if interval and content[frame + 1] != _PROGRESSIVE and content[scan + 4] == components:
        first -= first % (interval // math.gcd(interval, across))
        jpeg = _intervals(content, data, first * across // interval, -(-last * across // interval))
    if jpeg is None:
        first, jpeg = 0, content.copy()
    height = min(last * tall, int(header[h.HEIGHT])) - first * tall
    jpeg[frame + 5 : frame + 7] = divmod(height, 256)
    return Band(jpeg, first * tall, height)


def _restart_interval(content: Array, scan: int) -> int:
    """The units between two restart markers; 0 without any."""
    at, interval = 2, 0
    while at < scan and content[at + 1] != 0xFF:
        if content[at + 1] == _RESTARTS:
            interval = int.from_bytes(content[at + 4 : at + 6])
        at += 2 + int.from_bytes(content[at + 2 : at + 4])
    return interval if at == scan else 0


def _intervals(content: Array, data: int, first: int, last: int) -> Array | None:
    """A JPEG with only these intervals of its scan, which starts at `data`. None if a marker is missing."""
    markers = _markers(content, data, last)
    due = _FIRST_RESTART + np.arange(last) % 8
    if len(markers) < last or (content[markers[:-1] + 1] != due[:-1]).any():
        return None
    start = int(markers[first - 1]) + 2 if first else data
    jpeg = np.concatenate([content[:data], content[start : markers[-1] + 2]])
    jpeg[markers[first:] + 1 - start + data] = due[: last - first]
    jpeg[-1] = _END
    return jpeg


@kernel
def _markers(content: Array, start: int, most: int) -> Array:
    """The places of the first markers from `start` on."""
    found, count = np.empty(most, np.int64), 0
    for block in range(start, len(content) - 1, 256):
        own, any_here = content[block : block + 257], False
        for i in range(len(own) - 1):  # Without a branch, this is vector arithmetic.
            any_here |= (own[i] == 0xFF) & (own[i + 1] != 0)
        for i in range(len(own) - 1 if any_here else 0):
            if own[i] == 0xFF and 0 < own[i + 1] < 0xFF:
                found[count], count = block + i, count + 1
                if count == most:
                    return found
    return found[:count]
