"""The samples of one batch, picked from a data set's indexes."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.errors import BadSample
from daliload.sources.content.members import Files, Members
from daliload.sources.formats.index import HEADER, NO_CELL, OWN_SLOT

if TYPE_CHECKING:
    from daliload.sources.formats.dataset import Dataset


@kernel
def _unpack(cells: Array, first: Array, own: Array) -> tuple[Array, Array, Array, Array]:
    """Each cell's file, offset, size and encoding. `first` and `own` number each row's first file and its index."""
    found = np.empty((4, len(cells)), np.int64)
    for row in range(len(cells)):
        slot = cells[row, 1] >> 8 & 0xFF
        found[0, row] = own[row] if slot == OWN_SLOT else first[row] + slot
        found[1, row], found[2, row], found[3, row] = cells[row, 0], cells[row, 1] >> 16, cells[row, 1] & 0xFF
    return found[0], found[1], found[2], found[3]


class Rows:
    """Some samples of a data set: their keys, and where each of their members is stored."""

    def __init__(self, dataset: "Dataset", shards: Array, rows: Array) -> None:
        self.dataset = dataset
        self._shards, self._rows = shards, rows
        numbers, which = np.unique(shards, return_inverse=True)
        self._numbers = numbers.tolist()
        self._stored = rows < np.array([dataset.indexed_count(number) for number in self._numbers])[which]
        locations = [dataset.locations(number) for number in self._numbers]
        self._starts = np.cumsum([0, *map(len, locations)])
        self._first, self._own = self._starts[which], self._starts[which + 1] - 1
        self._files = Files([path for paths in locations for path in paths], self._restore)

    def __len__(self) -> int:
        return len(self._rows)

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        """Each row's member of a field; for a field with pages, the one named."""
        cells = self._cells[:, 1 + list(self.dataset.fields).index(field)]
        if pages is not None:
            directories = [msgspec.msgpack.decode(found or b"\x80") for found in self._at(cells).read().as_bytes()]
            cells = np.array([found.get(page, NO_CELL) for found, page in zip(directories, pages, strict=True)])
        return self._at(cells)

    @cached_property
    def keys(self) -> list[str]:
        stored = self._at(self._cells[:, 0]).read().as_bytes()
        return [os.fsdecode(key) if key else self._unnamed(row) for row, key in enumerate(stored)]

    def row_numbers(self) -> Array:
        """Each sample's place in the unshuffled data."""
        return (np.cumsum(self.dataset.counts) - self.dataset.counts)[self._shards] + self._rows

    def faults(self) -> dict[int, BadSample]:
        """The rows that are bad whatever is read of them."""
        faults = {}
        for row in (~self._stored).nonzero()[0].tolist():
            shard = int(self._shards[row])
            found, declared = self.dataset.indexed_count(shard), self.dataset.counts[shard]
            faults[row] = self.bad(row, "*", f"the shard has {found} samples, not the declared {declared}")
        return faults

    def bad(self, row: int, field: str, cause: str) -> BadSample:
        return BadSample(
            self.dataset.label(int(self._shards[row]), self._slot(row, field)), self.keys[row], field, cause
        )

    def missing(self, row: int, field: str) -> BadSample:
        shard, slot = int(self._shards[row]), self._slot(row, field)
        others = [
            other
            for other in (self._cells[row, 1:, 1] >> 8 & 0xFF)[self._cells[row, 1:, 1] != 0]
            if other not in (slot, OWN_SLOT)
        ]
        if others:
            return self.bad(
                row, field, f"the shard has no such sample, which {self.dataset.label(shard, others[0])} has"
            )
        return self.bad(row, field, "the field is missing")

    def _slot(self, row: int, field: str) -> int:
        """The file of a shard that holds a field, or should."""
        fields = list(self.dataset.fields)
        if field not in fields:
            return 0
        descriptor = int(self._cells[row, 1 + fields.index(field), 1])
        if descriptor and descriptor >> 8 & 0xFF != OWN_SLOT:
            return descriptor >> 8 & 0xFF
        folders = list(self.dataset.shards[self._shards[row]].folders)
        folder = self.dataset.names.columns(folders)[fields.index(field)]
        return folders.index(folder) if folder else 0

    def _unnamed(self, row: int) -> str:
        return f"{os.path.basename(self.dataset.label(int(self._shards[row])))}/{self._rows[row]}"

    @cached_property
    def _cells(self) -> Array:
        width = 1 + self.dataset.cell_count
        size = np.where(self._stored, 16 * width, 0)
        index = Members.in_files(self._files, self._own, HEADER.size + self._rows * size, size, size)
        cells = np.zeros((len(self), width, 2), np.int64)
        cells[self._stored] = index.read().values.view(np.int64).reshape(-1, width, 2)
        return cells

    def _at(self, cells: Array) -> Members:
        return Members.in_files(self._files, *_unpack(np.ascontiguousarray(cells), self._first, self._own))

    def _restore(self, file: int, needed: int) -> str:
        which = int(self._starts.searchsorted(file, "right")) - 1
        return self.dataset.restore(self._numbers[which], file - int(self._starts[which]), needed)
