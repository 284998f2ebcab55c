"""Memory that is used again from batch to batch. The system would clear each new page before a batch fills it."""

import weakref
from collections import deque

import numpy as np

from daliload.base.arrays import Array

_MARGIN = 1.25  # so that a buffer mostly fits the next batch too
_KEPT = 64


class Buffers:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._free: deque[Array] = deque(maxlen=_KEPT)

    def take(self, size: int) -> Array:
        """uint8 [size]. It comes back by itself, when the last array that shares its memory has gone."""
        try:
            memory = self._free.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if not size <= len(memory) <= 4 * size:
            memory = np.empty(int(_MARGIN * size), np.uint8)
        # Views of a slice would refer to `memory` itself. Those of this array refer to it, and so keep it alive.
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._free.append, memory).atexit = False
        return lent
