"""A folder of downloads that stays under a size bound and that the processes of a node share.

A file's access time is its last use, and the least recently used goes first. A download in progress is
`NAME.partial`, grown to its reserved size, so the folder's listing is the only account there is. One whose lock
nobody holds was left by a killed job, and is removed.
"""

import errno
import math
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from daliload.base.errors import DataError, spelt
from daliload.base.files import is_full_disk, locked
from daliload.base.parallel.threads import check_wanted
from daliload.base.parallel.waiting import wait_for

_PARTIAL = ".partial"
_POLL = 0.005  # seconds


class NoRoomError(Exception):
    """A file that is fetched ahead would push out one that is needed sooner."""


class CacheTooSmallError(ValueError):
    pass


class CacheError(DataError):
    """The cache cannot be written. Neither the data nor the network is to blame."""


def cache_error(folder: Path, error: OSError) -> CacheError | None:
    """If this is the error of a full disk, or of a folder that belongs to someone else."""
    if is_full_disk(error):
        fix = "Free some space there, lower cache_size,"
    elif error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and str(error.filename).startswith(str(folder)):
        fix = "It may belong to another user: have it made writable,"
    else:
        return None
    return CacheError(
        f"The cache {folder} cannot be written: {error.strerror}. {fix} or choose another folder with "
        f"{spelt('storage.cache_dir', ...)} or DALILOAD_CACHE."
    )


class Downloads:
    def __init__(self, folder: Path, limit: int, timeout: float) -> None:
        self.limit = limit
        self._timeout = timeout
        self._files = folder / "files"
        self._locks = folder / "locks"

    def path(self, name: str) -> str:
        return f"{self._files}/{name}"

    def use(self, name: str) -> bool:
        """Mark a file as just used. False if it is not there."""
        try:
            os.utime(self.path(name), ns=(time.time_ns(), os.stat(self.path(name)).st_mtime_ns))
        except FileNotFoundError:
            return False
        except PermissionError:  # another user's download
            pass
        return True

    def progress(self) -> int:
        """A number that changes as long as any download here gets bytes."""
        with suppress(OSError):
            return max((entry.stat().st_mtime_ns for entry in os.scandir(self._files)), default=0)
        return 0

    @contextmanager
    def turn(self, lock: Path) -> Iterator[None]:
        """Hold a lock whose holder may be downloading. That is waited for as long as bytes arrive."""

        def is_taken(seconds: float) -> bool:
            for _ in range(math.ceil(seconds / _POLL)):
                with suppress(BlockingIOError):
                    held.enter_context(locked(lock, wait=False))
                    return True
                check_wanted()
                time.sleep(_POLL)
            return False

        with ExitStack() as held:
            wait_for(is_taken, self._timeout, lambda: f"Another download into {self._files}", self.progress)
            yield

    def store(
        self,
        name: str,
        size: int | None,
        pieces: Iterable[bytes],
        keep: Collection[str] = (),
        check: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Write a file, unless another process has. `pieces` is only read if need be. `check` may refuse it.

        With `keep`, the file is fetched ahead: those are not evicted for it, and BlockingIOError says that another
        process is at it.
        """
        for folder in (self._files, self._locks):
            folder.mkdir(parents=True, exist_ok=True)
        with locked(self._locks / name, wait=False) if keep else self.turn(self._locks / name):
            if self.use(name):
                return
            partial = self.path(name + _PARTIAL)
            written = 0
            reserved = 0
            try:
                with open(partial, "wb", buffering=0) as file:
                    if size:
                        reserved = self._reserve(name, size, keep)
                    for piece in pieces:
                        if written + len(piece) > reserved:
                            reserved = self._reserve(name, written + len(piece), keep)
                        view = memoryview(piece)
                        while view:
                            view = view[file.write(view) :]
                        written += len(piece)
                    file.truncate(written)
                    os.fsync(file.fileno())
                check(partial)
                with locked(self._locks / "room"):
                    os.replace(partial, self.path(name))
                    self.use(name)
            finally:
                Path(partial).unlink(missing_ok=True)

    def _reserve(self, name: str, size: int, keep: Collection[str]) -> int:
        if size > self.limit:
            raise CacheTooSmallError(
                f"cache_size is {self.limit:,} bytes, and one shard needs {size:,} or more. Raise it."
            )
        partial = self.path(name + _PARTIAL)
        while True:
            with locked(self._locks / "room"):
                if self._evict(name, size, keep):
                    os.truncate(partial, size)
                    return size
            if keep:
                raise NoRoomError
            if os.path.getsize(partial):
                # Waiting with part of the room in hand could block the downloads that it waits for.
                raise OSError("other downloads fill the cache")
            time.sleep(0.05)

    def _evict(self, name: str, size: int, keep: Collection[str]) -> bool:
        held = size
        candidates = []
        for entry in os.scandir(self._files):
            with suppress(FileNotFoundError):
                if entry.name == name + _PARTIAL or self._remove_if_orphaned(entry.name):
                    continue
                status = entry.stat()
                held += status.st_size
                if not entry.name.endswith(_PARTIAL) and entry.name not in keep:
                    candidates.append((status.st_atime_ns, status.st_size, entry.path))
        if held - sum(candidate[1] for candidate in candidates) > self.limit:
            return False
        for _, freed, path in sorted(candidates):
            if held <= self.limit:
                break
            Path(path).unlink(missing_ok=True)
            held -= freed
        return True

    def _remove_if_orphaned(self, entry: str) -> bool:
        if entry.endswith(_PARTIAL):
            with suppress(BlockingIOError), locked(self._locks / entry.removesuffix(_PARTIAL), wait=False):
                os.unlink(self.path(entry))
                return True
        return False
