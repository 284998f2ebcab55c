"""Reads some entries of each sample's array, along its first axis, and nothing of the others."""

import math
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.sources.content import npy
from daliload.sources.content.members import Members


class Arrays(NamedTuple):
    """Stored arrays that differ only in their lengths, and whose entries lie one after another."""

    members: Members
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of an entry
    starts: Array  # of each one's entries in its member
    lengths: Array

    @classmethod
    def by_headers(cls, members: Members) -> "Arrays | None":
        """None unless all are such `.npy` files, and whole."""
        beginnings = members.read_ends(npy.USUAL_HEADER, 0).as_bytes()
        headers = list(filter(None, map(npy.header_of, beginnings)))
        if len(headers) < len(beginnings) or len({(header.dtype, header.shape[1:]) for header in headers}) > 1:
            return None
        starts, ends, lengths = np.array([(header.start, header.end, header.shape[0]) for header in headers]).T
        if (ends > members.size).any():
            return None
        return cls(members, headers[0].dtype, headers[0].shape[1:], starts, lengths)

    def read(self, numbers: Array) -> Array:
        """[arrays, count, ...], for `numbers` [arrays, count]."""
        entry_bytes = math.prod(self.shape) * self.dtype.itemsize
        firsts = numbers.min(axis=1)
        counts = numbers.max(axis=1) + 1 - firsts
        stretches = self.members.ranges(self.starts + firsts * entry_bytes, counts * entry_bytes).read()
        ends = counts.cumsum()
        entries = stretches.values[: stretches.bounds[-1]].view(self.dtype).reshape(ends[-1], *self.shape)
        return entries[numbers + (ends - counts - firsts)[:, None]].astype(self.dtype.newbyteorder("="), copy=False)
