"""The room for decoded images on disk, which all processes that use one cache folder share.

Each data set has a shelf, which is a folder of entries. An entry's file is made with its whole size, under a lock,
before it is written. So the files never take more than the limit. A count of their sizes spares listing them. It is
raised before a file is made and lowered after one is removed, so a kill can only leave it too high.

An entry that may be used again is never removed for another. Under shuffling, the least recently used is due soon,
so evicting it would save nothing.
"""

import fcntl
import heapq
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from daliload.base.files import locked

_BLOCK = 4096
_NAME = 128  # bytes of its folder that a file's name takes, at most
_OWN_FILES = 4 * _BLOCK  # the folders, the lock and the count
_LISTED = 50_000  # idle entries that are kept in mind at a time
_MOST_LEFT_FREE = 4 * 2**30


def charge(size: int) -> int:
    """What a file of this size takes of the limit."""
    return -(-size // _BLOCK) * _BLOCK + _NAME


def room_on_disk(folder: Path) -> int:
    """A twentieth of the disk, or at most 4 GiB, stays free for checkpoints and logs."""
    usage = shutil.disk_usage(folder)
    return usage.free - min(usage.total // 20, _MOST_LEFT_FREE)


class Shelf:
    """One data set's entries. While any process has it open, no other data set takes its room. Raises OSError."""

    def __init__(self, root: Path, name: str, limit: int) -> None:
        self.folder = root / name
        self._root, self._limit = root, limit - _OWN_FILES
        self._idle: list[str] = []  # the next to go comes last
        self._recounts = False  # before it next adds anything
        self._listed_for = 0  # the `idle_since` for which all idle entries have been listed
        self._descriptors: list[int] = []
        self._open()

    def reserve(self, sizes: Mapping[str, int], idle_since: int) -> list[str]:
        """Makes the files of as many entries as fit, and returns their names.

        Room is taken from shelves that nobody has open, and then from this one's entries that have not been used since
        `idle_since`, a time in nanoseconds.
        """
        if not self.folder.exists():  # A user may clear the cache at any time.
            self._open()
        with locked(self._root / "lock"):
            taken = {name: _charge_of(self.folder / name) for name in sizes}  # by one that is damaged, or being written
            was_cut = any(taken[name] not in (0, charge(size)) for name, size in sizes.items())
            used = self._counted() if self._recounts or was_cut else self._used()
            self._recounts = False
            limit = min(self._limit, used + room_on_disk(self._root))
            removable = self._removable(idle_since)
            reserved = []
            for name, size in sizes.items():
                if charge(size) > limit:
                    continue
                growth = charge(size) - taken[name]
                while used + growth > limit and (path := next(removable, None)):
                    if path.name not in sizes:
                        used -= _removed(path)
                if used + growth <= limit:
                    used += growth
                    reserved.append(name)
            self._record(used)
            for name in reserved:
                with open(self.folder / name, "ab") as file:
                    file.truncate(sizes[name])
        return reserved

    def give_up(self, name: str) -> None:
        """An entry that could not be written."""
        with locked(self._root / "lock"):
            used = self._used()
            self._record(used - _removed(self.folder / name))

    def taken_by_others(self) -> int:
        """By the shelves that others have open."""
        with locked(self._root / "lock"):
            return sum(_charge_of_all(shelf) for shelf in self._shelves() if shelf != self.folder and _is_open(shelf))

    def close(self) -> None:
        while self._descriptors:
            _release(self._descriptors.pop())

    def _open(self) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        with locked(self._root / "lock"):
            self.folder.mkdir(exist_ok=True)
            is_first = not _is_open(self.folder)
            self._descriptors.append(os.open(self.folder, os.O_RDONLY))
            fcntl.flock(self._descriptors[-1], fcntl.LOCK_SH)
            self._recounts = is_first  # in case of a kill, or of files that were removed
            if is_first and self._used() > self._limit:
                self._shrink()

    def _shrink(self) -> None:
        """To a limit that is lower than an earlier run's."""
        used = self._counted()
        removable = self._removable(idle_since=2**63)
        while used > self._limit and (path := next(removable, None)):
            used -= _removed(path)
        self._record(used)

    def _removable(self, idle_since: int) -> Iterator[Path]:
        for shelf in self._shelves():
            if shelf != self.folder and not _is_open(shelf):
                with os.scandir(shelf) as entries:
                    yield from (Path(entry.path) for entry in entries)
                with suppress(OSError):
                    shelf.rmdir()
        while self._idle or self._list_idle(idle_since):
            path = self.folder / self._idle.pop()
            with suppress(FileNotFoundError):
                if path.stat().st_mtime_ns < idle_since:  # It may have been used since it was listed.
                    yield path

    def _list_idle(self, idle_since: int) -> bool:
        """Whether there are any. The folder is not listed again until more can have become idle."""
        if idle_since == self._listed_for:
            return False
        with os.scandir(self.folder) as entries:
            uses = ((entry.stat().st_mtime_ns, entry.name) for entry in entries)
            oldest = heapq.nsmallest(_LISTED, (use for use in uses if use[0] < idle_since))
        self._idle = [name for _, name in reversed(oldest)]
        if len(oldest) < _LISTED:
            self._listed_for = idle_since
        return bool(oldest)

    def _shelves(self) -> list[Path]:
        """The one that has been written to last comes last."""
        return sorted(filter(Path.is_dir, self._root.iterdir()), key=os.path.getmtime)

    def _used(self) -> int:
        try:
            count, check = map(int, (self._root / "used").read_bytes().split())
        except (FileNotFoundError, ValueError):
            return self._counted()
        return count if count == -check else self._counted()

    def _counted(self) -> int:
        return sum(map(_charge_of_all, self._shelves()))

    def _record(self, used: int) -> None:
        """Twice, so that damage shows."""
        with open(os.open(self._root / "used", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.write(b"%24d %24d" % (used, -used))
            file.truncate()


def _release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough: forked workers share the descriptor.
    os.close(descriptor)


def _is_open(shelf: Path) -> bool:
    descriptor = os.open(shelf, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        _release(descriptor)
    return False


def _charge_of_all(shelf: Path) -> int:
    with os.scandir(shelf) as entries:
        return sum(charge(entry.stat().st_size) for entry in entries)


def _charge_of(path: Path) -> int:
    try:
        return charge(path.stat().st_size)
    except FileNotFoundError:
        return 0


def _removed(path: Path) -> int:
    """What it has taken of the limit."""
    freed = _charge_of(path)
    path.unlink(missing_ok=True)
    return freed
