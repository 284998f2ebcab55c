"""Byte ranges of files, read a batch at a time.

Reads use `pread` rather than a memory map: a mapped shard that shrinks kills the process with a bus error.
Files are opened for one batch only, so no limit on open files applies and a fork inherits nothing.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array, Ragged, inner_loop, kernel
from daliload.base.errors import DataError
from daliload.base.syscalls import READ_ONLY, advise, close_file, fill, open_file, statx
from daliload.sources.content.decoded import Decoded, as_png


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
    STRINGS = 9  # a protobuf list of several byte strings
    IMAGES = 10  # one after another, at places that the index has


GZIPPED = 0x80
IN_FILE = 0x40  # in an index: the cell holds the path of a file that is the member
_WILL_NEED = os.POSIX_FADV_WILLNEED
_EMPTY_PATH, _BASIC_FIELDS = 0x1000, 0x7FF


class Stamp(NamedTuple):
    """Tells a file from one that has replaced it."""

    size: int
    modified: int
    inode: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_mtime_ns, status.st_ino & (2**63 - 1), status.st_ctime_ns)


UNSTAMPED = Stamp(-1, 0, 0, 0)
Location = tuple[str, Stamp]


@kernel
def same_file(stamp: Any, size: int, modified: int, inode: int, changed: int) -> bool:
    """chmod moves the time of change, and some mounts renumber their inodes. Only both together mean another file."""
    return stamp[0] == size and stamp[1] == modified and (stamp[2] == inode or stamp[3] == changed)


@inner_loop
def _open_stamped(path: Array, stamp: Array, status: Array) -> int:
    """-1 for a file that is missing, or no longer the one that was stamped. `status` is room for a `struct statx`."""
    descriptor = open_file(path.ctypes.data, READ_ONLY)
    status[32] = 0  # an empty path
    if (
        descriptor < 0
        or stamp[0] < 0
        or statx(descriptor, status[32:].ctypes.data, _EMPTY_PATH, _BASIC_FIELDS, status.ctypes.data)
    ):
        return descriptor
    changed = status[12] * 10**9 + (status[13] & 0xFFFFFFFF)
    modified = status[14] * 10**9 + (status[15] & 0xFFFFFFFF)
    if same_file(stamp, status[5], modified, status[4] & (2**63 - 1), changed):
        return descriptor
    close_file(descriptor)
    return -1


@kernel
def _read(
    paths: Array,
    starts: Array,
    stamps: Array,
    files: Array,
    offsets: Array,
    sizes: Array,
    data: Array,
    head: int,
    tail: int,
    values: Array,
    bounds: Array,
    order: Array,
    status: Array,
    short: Array,
) -> None:
    """Fill the values of a `Ragged` with members, in an `order` that goes file by file. Marks those that fall `short`.

    Of a member longer than `head + tail`, just its first `head` and last `tail` bytes are read.
    """
    current = descriptor = -1
    for row in order:
        target = values[bounds[row] : bounds[row + 1]]
        offset = offsets[row]
        size = sizes[row]
        skipped = size - len(target)
        if files[row] < 0:
            for i in range(len(target)):
                target[i] = data[offset + i] if i < head else data[offset + skipped + i]
        elif size:
            if files[row] != current:
                if descriptor >= 0:
                    close_file(descriptor)
                current = files[row]
                descriptor = _open_stamped(paths[starts[current] :], stamps[current], status)
            if skipped:
                advise(descriptor, offset, size, _WILL_NEED)
                whole = fill(descriptor, target[:head], offset)
                short[row] = not (whole and fill(descriptor, target[head:], offset + size - tail))
            else:
                short[row] = not fill(descriptor, target, offset)
    if descriptor >= 0:
        close_file(descriptor)


class Files:
    """Paths in the form that the kernel takes.

    `restore(number, size)` brings back a file that a cache lost, or raises if the file has changed for good.
    """

    def __init__(
        self,
        paths: Sequence[str],
        restore: Callable[[int, int], Location] | None = None,
        stamps: Any = None,
    ) -> None:
        self.paths = paths
        self.restore = restore
        self.packed = Ragged.of_bytes([os.fsencode(path) + b"\0" for path in paths])
        self.stamps = np.full((len(paths), 4), -1) if stamps is None else np.asarray(stamps, np.int64).reshape(-1, 4)

    @classmethod
    def joined(cls, pieces: Sequence["Files"]) -> "Files":
        owners = [(files, number) for files in pieces for number in range(len(files.paths))]
        paths = [path for files in pieces for path in files.paths]
        stamps = np.concatenate([files.stamps for files in pieces]) if pieces else None
        return cls(paths, lambda number, end: owners[number][0].again(owners[number][1], end), stamps)

    def again(self, number: int, end: int) -> Location:
        """Where to read a file after a read up to byte `end` has failed."""
        return self.restore(number, end) if self.restore else (self.paths[number], Stamp(*self.stamps[number]))


NO_FILES = Files([])
_EVERYTHING = 1 << 62
_NO_DATA = np.empty(0, np.uint8)


@dataclass(frozen=True)
class Members:
    """One member for each row of a batch. Those with file -1 are ranges of `data`.

    An image may be `decoded` instead. Its range is then empty.
    """

    files: Files
    file: Array
    offset: Array
    size: Array
    encoding: Array
    data: Array
    decoded: Mapping[int, Decoded] = field(default_factory=dict)  # by row

    @classmethod
    def in_files(cls, files: Files, file: Array, offset: Array, size: Array, encoding: Array) -> "Members":
        return cls(files, file, offset, size, encoding, _NO_DATA)

    @classmethod
    def in_memory(cls, contents: Ragged) -> "Members":
        count = len(contents.bounds) - 1
        encoding = np.full(count, Encoding.RAW)
        return cls(NO_FILES, np.full(count, -1), contents.bounds[:-1], contents.lengths, encoding, contents.values)

    @classmethod
    def of_decoded(cls, images: Sequence[Decoded]) -> "Members":
        return replace(cls.in_memory(Ragged.empty([0] * len(images), np.uint8)), decoded=dict(enumerate(images)))

    @classmethod
    def placed(cls, placed: Sequence[tuple[Array, "Members"]], count: int, blank: bytes = b"") -> "Members":
        """Several sets of members as one, each at its places. Any other place gets `blank`."""
        if len(placed) == 1 and np.array_equal(placed[0][0], np.arange(count)):
            return placed[0][1]
        file = np.full(count, -1)
        offset = np.zeros(count, np.int64)
        size = np.full(count, len(blank))
        data = [np.frombuffer(blank, np.uint8)]
        lists: list[Files] = []
        firsts: dict[int, int] = {}  # where each of them begins in the joined list. Many members share one.
        decoded: dict[int, Decoded] = {}
        for places, members in placed:
            if id(members.files) not in firsts:
                firsts[id(members.files)] = sum(len(files.paths) for files in lists)
                lists.append(members.files)
            held = members.file < 0
            file[places] = np.where(held, -1, members.file + firsts[id(members.files)])
            size[places] = members.size
            offset[places] = members.offset + np.where(held, sum(map(len, data)), 0)
            data.append(members.data)
            decoded |= {int(places[row]): image for row, image in members.decoded.items()}
        files = lists[0] if len(lists) == 1 else Files.joined(lists)
        return cls(files, file, offset, size, np.full(count, Encoding.RAW), np.concatenate(data), decoded)

    def ranges(self, offsets: Any, sizes: Any) -> "Members":
        """A part of each."""
        return replace(self, offset=self.offset + offsets, size=np.asarray(sizes, np.int64))

    def replaced(self, contents: dict[int, bytes]) -> "Members":
        """These members, with some rows held in memory instead."""
        rows = np.array(list(contents), int)
        added = Ragged.of_bytes(list(contents.values()))
        file = self.file.copy()
        offset = self.offset.copy()
        size = self.size.copy()
        file[rows] = -1
        offset[rows] = added.bounds[:-1] + len(self.data)
        size[rows] = added.lengths
        return replace(self, file=file, offset=offset, size=size, data=np.concatenate([self.data, added.values]))

    def with_decoded(self, images: Mapping[int, Decoded]) -> "Members":
        """These members, with some rows as pixels instead."""
        if not images:
            return self
        file = self.file.copy()
        offset = self.offset.copy()
        size = self.size.copy()
        rows = list(images)
        file[rows] = -1
        offset[rows] = size[rows] = 0
        return replace(self, file=file, offset=offset, size=size, decoded={**self.decoded, **images})

    def without_decoded(self) -> "Members":
        """Those rows are then empty."""
        return replace(self, decoded={})

    def held(self) -> "Members":
        """These members in memory, for a process that may not find their files."""
        return replace(Members.in_memory(self.without_decoded().read()), decoded=self.decoded)

    def portable(self) -> "Members":
        """These members with only their own files, and no means to restore them, for another process."""
        used, file = np.unique(self.file, return_inverse=True)
        held = (used[:1] < 0).any()
        used = used[used >= 0]
        files = Files([self.files.paths[number] for number in used.tolist()], None, self.files.stamps[used])
        return replace(self, files=files, file=file - 1 if held else file, data=self.data if held else _NO_DATA)

    def take(self, rows: Any) -> "Members":
        decoded: dict[int, Decoded] = {}
        if self.decoded:
            taken = np.arange(len(self.file))[rows].tolist()
            decoded = {place: self.decoded[row] for place, row in enumerate(taken) if row in self.decoded}
        columns = (self.file[rows], self.offset[rows], self.size[rows], self.encoding[rows])
        return Members(self.files, *columns, self.data, decoded)

    def contents(self) -> list[bytes | Decoded]:
        """Each member's bytes, or its pixels."""
        stored = self.without_decoded().read().as_bytes()
        return [self.decoded.get(row, content) for row, content in enumerate(stored)]

    def rows(self) -> list[Array]:
        """Each member's bytes, without a copy if all are in memory."""
        if self.decoded or (self.file >= 0).any():
            return self.read().rows()
        return [
            self.data[start : start + size]
            for start, size in zip(self.offset.tolist(), self.size.tolist(), strict=True)
        ]

    def read(self) -> Ragged:
        """A decoded image has no bytes of its own, and is given as a PNG."""
        if self.decoded:
            return self.without_decoded().replaced({row: as_png(own) for row, own in self.decoded.items()}).read()
        return self.read_ends(_EVERYTHING, 0)

    def read_ends(self, head: int, tail: int) -> Ragged:
        """Each member's first `head` and last `tail` bytes, end to end; all of it, if it has no more."""
        out, short = self._read_once(head, tail)
        for number in dict.fromkeys(self.file[short].tolist()) if len(short) else ():
            rows = short[self.file[short] == number]
            for row, content in zip(rows, self.take(rows)._read_again(head, tail).rows(), strict=True):
                out.values[out.bounds[row] : out.bounds[row + 1]] = content
        return out

    def _read_once(self, head: int, tail: int) -> tuple[Ragged, Array]:
        # Allocated here, since NumPy asks for huge pages and a kernel does not.
        files = self.files
        out = Ragged.empty(np.minimum(self.size, head + tail), np.uint8)
        order = self.file.argsort()
        status = np.empty(33, np.int64)
        short = np.zeros(len(self.file), bool)
        places = (*files.packed, files.stamps, self.file, self.offset, self.size, self.data)
        _read(*places, head, tail, *out, order, status, short)
        return out, short.nonzero()[0]

    def _read_again(self, head: int, tail: int) -> Ragged:
        """For members of one file."""
        number = int(self.file[0])
        end = int((self.offset + self.size).max())
        first = np.zeros_like(self.file)
        # Several tries, since another process may evict a cached file between its return and the read.
        for _ in range(8):
            path, stamp = self.files.again(number, end)
            out, short = replace(self, files=Files([path], None, [stamp]), file=first)._read_once(head, tail)
            if not len(short):
                return out
        try:
            with open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
            cause = (
                f"it has {size} bytes, and its index reaches to {end}"
                if size < end
                else "it has changed, or the read failed"
            )
        except OSError as error:
            cause = str(error.strerror)
        raise DataError(f"{path} can no longer be read: {cause}. Restore the file, then resume the run.")
