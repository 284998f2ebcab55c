"""The samples of one batch, picked from a data set's indexes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from daliload.base.arrays import Array, kernel
from daliload.base.errors import BadSample
from daliload.base.parallel.properties import cached_property
from daliload.sources import kinds
from daliload.sources.content.members import IN_FILE, Encoding, Files, Location, Members
from daliload.sources.indexing.entries import Arrays
from daliload.sources.indexing.index import NO_CELL, OWN_SLOT
from daliload.sources.indexing.indexes import Indexes
from daliload.sources.labels import Labels
from daliload.sources.paths import find_file
from daliload.sources.request import Request
from daliload.sources.videos.video import Video, video_of


@kernel
def _unpack(cells: Array, first: Array, index: Array) -> tuple[Array, Array, Array, Array]:
    """Each cell's file, offset, size and encoding. `first` and `index` number each row's first file and its index."""
    files, offsets, sizes, encodings = np.empty((4, len(cells)), np.int64)
    for row in range(len(cells)):
        descriptor = cells[row, 1]
        slot = descriptor >> 8 & 0xFF
        files[row] = index[row] if slot == OWN_SLOT else first[row] + slot
        offsets[row] = cells[row, 0]
        sizes[row] = descriptor >> 16
        encodings[row] = descriptor & 0xFF
    return files, offsets, sizes, encodings


def key_of_path(request: Request, path: str) -> str:
    """The key of a row that is named by its image."""
    if request.is_medium(path.strip()):
        path = os.path.splitext(path)[0]
    return path.removeprefix("./").removesuffix("/")


def key_of_row(shard: str, row: int) -> str:
    """The key of a row that nothing names."""
    return f"{os.path.basename(shard)}/{row}"


class Rows:
    """Some samples of a data set: their keys, and where each of their members is stored."""

    def __init__(self, dataset: Indexes, shards: Array, rows: Array) -> None:
        self.dataset = dataset
        self._shards = shards
        self._rows = rows
        numbers, which = np.unique(shards, return_inverse=True)
        self._numbers = numbers.tolist()
        extents = np.array([dataset.extent(number)[:2] for number in self._numbers])[which]
        self._stored = rows < extents[:, 0]  # False where a shard has fewer samples than it is declared to
        self._rows_at = extents[:, 1]
        # All shards' files are numbered in one list. Each shard's end with its index.
        locations = [dataset.locations(number) for number in self._numbers]
        self._starts = np.cumsum([0, *(len(paths) for paths, _ in locations)])
        self._first = self._starts[which]
        self._index = self._starts[which + 1] - 1
        stamps = np.concatenate([stamps for _, stamps in locations])
        self._files = Files([path for paths, _ in locations for path in paths], self._restore, stamps)
        self._lost: dict[tuple[int, str], str] = {}  # why a row's file of a field cannot be had
        self.named_files: dict[str, None] = {}  # those outside the shards that have been looked for

    def __len__(self) -> int:
        return len(self._rows)

    def draw_from(self, keys: Callable[[], Array]) -> None:
        """Before anything is read: a key for each row, from which a user's own data set makes its random choices."""

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        """Each row's member of a field; for a field with pages, the one named."""
        cells = self._cells[:, 1 + list(self.dataset.fields).index(field)]
        if pages is not None:
            cells = np.array(
                [found.get(page, NO_CELL) for found, page in zip(self._directories(field), pages, strict=True)]
            )
        members = self._in_their_files(self._at(cells), field, self._every)
        if self.dataset.labels.depth is not None and self.dataset.fields[field].kind == kinds.LABEL:
            members = self._with_folder_labels(members)
        return members

    def arrays(self, field: str, members: Members) -> Arrays | None:
        """The `members` of a field, if some of their entries can be read alone."""
        return Arrays.by_headers(members)

    def video(self, field: str, row: int, members: Members) -> Video:
        """A row's, among the `members` of a field. Raises ValueError for a bad one."""
        return video_of(members, row, self.dataset.request)

    def pages(self, field: str) -> list[list[str]]:
        """The names of each row's pages of a field."""
        return list(map(list, self._directories(field)))

    def all_pages(self, field: str) -> tuple[Members, Array]:
        """Every page of every row, and the bounds of each row's."""
        directories = self._directories(field)
        bounds = np.cumsum([0, *map(len, directories)])
        owners = self._every.repeat(np.diff(bounds))
        cells = np.array([cell for found in directories for cell in found.values()], np.int64).reshape(-1, 2)
        members = Members.in_files(self._files, *_unpack(cells, self._first[owners], self._index[owners]))
        return self._in_their_files(members, field, owners), bounds

    @cached_property
    def keys(self) -> list[str]:
        held = self._at(self._cells[:, 0])
        keys = [os.fsdecode(key) or self._unnamed(row) for row, key in enumerate(held.read().as_bytes())]
        for row in (held.encoding & IN_FILE).nonzero()[0].tolist():  # the path of the row's image
            keys[row] = key_of_path(self.dataset.request, keys[row])
        if self.dataset.source.segment:  # Many rows may be of one video.
            for row in held.size.nonzero()[0].tolist():
                keys[row] += f"#{self._rows[row]}"
        return keys

    def shard(self, row: int) -> str:
        return self.dataset.label(int(self._shards[row]))

    def labels(self) -> list[Labels]:
        """How each row's labels are read."""
        shards = self._shards.tolist()
        of_shard = {shard: self.dataset.labels_of(shard) for shard in set(shards)}
        return list(map(of_shard.__getitem__, shards))

    def row_numbers(self) -> Array:
        """Each sample's place in the unshuffled data."""
        return (np.cumsum(self.dataset.counts) - self.dataset.counts)[self._shards] + self._rows

    def faults(self) -> dict[int, BadSample]:
        """The rows that are bad whatever is read of them."""
        faults = {}
        for row in (~self._stored).nonzero()[0].tolist():
            shard = int(self._shards[row])
            found = self.dataset.extent(shard)[0]
            declared = self.dataset.counts[shard]
            bad = self.bad(row, "*", f"the shard has {found} samples, not the declared {declared}")
            faults[row] = replace(bad, lost_with_it=int(declared - found))
        return faults

    def bad(self, row: int, field: str, cause: str) -> BadSample:
        return BadSample(
            self.dataset.label(int(self._shards[row]), self._slot(row, field)), self.keys[row], field, cause
        )

    def missing(self, row: int, field: str) -> BadSample:
        if cause := self._lost.get((row, field)):
            return self.bad(row, field, cause)
        descriptors = self._cells[row, 1:, 1]
        slots = (descriptors[descriptors != 0] >> 8 & 0xFF).tolist()
        others = [slot for slot in slots if slot not in (self._slot(row, field), OWN_SLOT)]
        if others:
            other = self.dataset.label(int(self._shards[row]), others[0])
            return self.bad(row, field, f"the shard has no such sample, which {other} has")
        return self.bad(row, field, "the field is missing")

    @property
    def _every(self) -> Array:
        return np.arange(len(self))

    def _directories(self, field: str) -> list[dict[str, Any]]:
        stored = self._at(self._cells[:, 1 + list(self.dataset.fields).index(field)]).read().as_bytes()
        return [msgspec.msgpack.decode(directory) if directory else {} for directory in stored]

    def _in_their_files(self, held: Members, field: str, owners: Array) -> Members:
        """For cells that hold a path. That is a local file, whatever it looks like. `owners` are their rows."""
        if not len(places := (held.encoding & IN_FILE).nonzero()[0]):
            return held
        file, offset, size, encoding = (column.copy() for column in (held.file, held.offset, held.size, held.encoding))
        names = map(os.fsdecode, held.take(places).read().as_bytes())
        paths: list[str] = []
        first = len(self._files.paths)
        for at, row, name in zip(places.tolist(), owners[places].tolist(), names, strict=True):
            root = self.dataset.root(int(self._shards[row]))
            path = ""
            try:
                path, size[at] = find_file(root, name, self.dataset.request.kinds[field])
                encoding[at] &= ~IN_FILE
                self.named_files[path] = None
            except ValueError as error:
                # It may appear in any spelling, which its folder's time will show.
                expected = os.path.join(root, name)
                self.named_files |= dict.fromkeys([expected, os.path.dirname(expected)])
                size[at] = 0
                encoding[at] = Encoding.MISSING
                self._lost[row, field] = str(error)
            file[at] = first + len(paths)
            offset[at] = 0
            paths.append(path)
        return Members.in_files(Files.joined([self._files, Files(paths)]), file, offset, size, encoding)

    def _with_folder_labels(self, members: Members) -> Members:
        unlabelled = (members.encoding == Encoding.MISSING).nonzero()[0].tolist()
        folders = {row: os.fsencode(name) for row in unlabelled if (name := self.dataset.labels.of_key(self.keys[row]))}
        encoding = members.encoding.copy()
        encoding[list(folders)] = Encoding.RAW
        return replace(members.replaced(folders), encoding=encoding)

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
        return key_of_row(self.shard(row), int(self._rows[row]))

    @cached_property
    def _cells(self) -> Array:
        width = 1 + self.dataset.cell_count
        size = np.where(self._stored, 16 * width, 0)
        index = Members.in_files(self._files, self._index, self._rows_at + self._rows * size, size, size)
        cells = np.zeros((len(self), width, 2), np.int64)
        cells[self._stored] = index.read().values.view(np.int64).reshape(-1, width, 2)
        return cells

    def _at(self, cells: Array) -> Members:
        return Members.in_files(self._files, *_unpack(np.ascontiguousarray(cells), self._first, self._index))

    def _restore(self, file: int, needed: int) -> Location:
        which = int(self._starts.searchsorted(file, "right")) - 1
        return self.dataset.restore(self._numbers[which], file - int(self._starts[which]), needed)
