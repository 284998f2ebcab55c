"""Keeps what the decoder gave for an image, so that it is decoded once. Any fault of the cache costs only speed."""

import importlib.metadata
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import xxhash

from daliload.base.arrays import Array
from daliload.base.identity import digest
from daliload.pipeline.inputs.buffers import Buffers
from daliload.pipeline.inputs.entries import VERSION, Entry, read_regions, write_entry
from daliload.pipeline.inputs.space import Shelf
from daliload.pipeline.setup import DECODED_FORMS

_log = logging.getLogger("daliload")
_REMEMBERED = 100_000


def entry_of(content: Array, channels: str, size: Sequence[int], factor: int = 1) -> Entry:
    """For an encoded image, which is decoded to this height and width, at `factor` times less than its own.

    It is known by its content, and not by its place. So a changed file is another image, whatever its name and times.
    """
    count, dtype = DECODED_FORMS[channels]
    name = digest(xxhash.xxh3_128_digest(content.data), channels, factor, _decoders())
    return Entry(name, size[0], size[1], count, np.dtype(dtype))


def decoded_bytes(channels: str, sizes: Array) -> Array:
    """Of images whose heights and widths are these."""
    count, dtype = DECODED_FORMS[channels]
    return np.asarray(sizes.prod(axis=1) * count * np.dtype(dtype).itemsize)


@cache
def _decoders() -> str:
    """Another release of one may round otherwise."""
    names = ("nvidia-nvimgcodec-cu12", "nvidia-nvimgcodec-cu13", "simplejpeg")
    releases = [own.version for name in names for own in importlib.metadata.distributions(name=name)]
    return digest(VERSION, releases)


class ImageCache:
    """Any thread may use it."""

    def __init__(self, root: Path, data_name: str, limit: int) -> None:
        self.idle_since = 0  # Entries that have not been used since this time, in nanoseconds, may make room.
        self._unfit: set[str] = set()
        self._warned = False
        self._root = root
        self._for_reading, self._for_writing = Buffers(), Buffers()
        self._shelf: Shelf | None = None
        with self._tolerating_faults():
            self._shelf = Shelf(root, digest(data_name, _decoders()), limit)

    def regions(self, entries: Sequence[Entry], boxes: Sequence[Sequence[int]]) -> list[Array | None]:
        """Each entry's pixels within its box, or None."""
        if not (shelf := self._shelf):
            return [None] * len(entries)
        return read_regions(str(shelf.folder), entries, boxes, self._for_reading)

    def admit(self, entries: Sequence[Entry]) -> set[str]:
        """The names of those that there is room for. Each must then be given to `keep`."""
        sizes = {entry.name: entry.size for entry in entries if entry.name not in self._unfit}
        shelf = self._shelf
        with self._tolerating_faults():
            if shelf and sizes:
                return set(shelf.reserve(sizes, self.idle_since))
        return set()

    def keep(self, entry: Entry, pixels: Array | None) -> None:
        """None for an image whose regions cannot be cut from a whole decode. A crop need not reach its damage."""
        if not (shelf := self._shelf):
            return
        if pixels is None and len(self._unfit) < _REMEMBERED:
            self._unfit.add(entry.name)
        with self._tolerating_faults():
            written = False
            try:
                if pixels is not None:
                    write_entry(str(shelf.folder / entry.name), entry, pixels, self._for_writing)
                    written = True
            finally:
                if not written:
                    shelf.give_up(entry.name)

    def bytes_of_others(self) -> int:
        """What other loaders' data sets take of the limit, while they are in use."""
        with self._tolerating_faults():
            return self._shelf.taken_by_others() if self._shelf else 0
        return 0

    def close(self) -> None:
        shelf, self._shelf = self._shelf, None
        if shelf:
            shelf.close()

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass  # Another process has made room, or the user has cleared the cache.
        except OSError as error:
            if not self._warned:
                self._warned = True
                _log.warning("Decoded images cannot be kept in %s (%s), which costs speed.", self._root, error.strerror)
