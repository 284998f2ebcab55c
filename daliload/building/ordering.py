"""The order of a split's examples, sorted through disk so that memory stays small."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.building.chunks import ENTRY, read_example

_BUCKET_BITS = 10  # Sorting holds one bucket: 40 MB for a billion examples.
_BUFFERED = 1 << 16


class Ordering:
    def __init__(self, chunks: Path) -> None:
        self._chunks = chunks
        self._folder = chunks / "order"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        self._buffer = bytearray()
        self.count = 0

    def add(self, entries: bytes) -> None:
        self._buffer += entries
        self.count += len(entries) // ENTRY.itemsize
        if len(self._buffer) >= _BUFFERED * ENTRY.itemsize:
            self._flush()

    def check_keys(self) -> None:
        self._flush()
        for entries in self._by_hash():
            if len(repeats := (entries[1:][["high", "low"]] == entries[:-1][["high", "low"]]).nonzero()[0]):
                key = read_example(self._chunks, *entries[repeats[0]].tolist()[2:]).key
                raise DataError(f"Two inputs give the key {key!r}. Make the keys of a split distinct.")

    def shards(self, size: int, most_bytes: int, *, shuffle: bool) -> Iterator[Array]:
        """The entries of each shard. An example of more than `most_bytes` has one to itself."""
        self._flush()
        held = np.empty(0, ENTRY)
        for entries in self._by_hash() if shuffle else self._as_given():
            held = np.concatenate([held, entries])
            while len(held):
                count = max(int(held["size"][:size].cumsum().searchsorted(most_bytes, "right")), 1)
                if count == len(held) < size:  # There may be room for more.
                    break
                yield held[:count]
                held = held[count:]
        if len(held):
            yield held

    def _flush(self) -> None:
        entries = np.frombuffer(self._buffer, ENTRY)
        self._buffer = bytearray()
        self._append("given", entries)
        buckets = entries["high"] >> np.uint64(64 - _BUCKET_BITS)
        for bucket in np.unique(buckets).tolist():
            self._append(f"bucket-{bucket:04d}", entries[buckets == bucket])

    def _append(self, name: str, entries: Array) -> None:
        with open(self._folder / name, "ab") as file:
            file.write(entries.tobytes())

    def _by_hash(self) -> Iterator[Array]:
        for path in sorted(self._folder.glob("bucket-*")):
            entries = np.fromfile(path, ENTRY)
            yield entries[np.lexsort((entries["low"], entries["high"]))]

    def _as_given(self) -> Iterator[Array]:
        with open(self._folder / "given", "rb") as file:
            while piece := file.read(_BUFFERED * ENTRY.itemsize):
                yield np.frombuffer(piece, ENTRY)
