"""The cache folder: how a file is published there, and how it leaves again."""

import fcntl
import logging
import os
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec

from daliload.base.errors import parse_bytes
from daliload.base.files import atomic, locked
from daliload.base.identity import digest
from daliload.base.parallel.waiting import TIMEOUT
from daliload.sources.source import Source
from daliload.sources.storage.downloads import Downloads, cache_error

_log = logging.getLogger("daliload")
_Result = TypeVar("_Result")
_MADE = ("indexes", "listings")  # Whole shards are in `downloads`, which makes room as it goes.
_TICK = 0.02  # seconds, by which a file's times may lag behind the clock


class Cache:
    """Any of its files may vanish at any time, and is then made again."""

    def __init__(self, source: Source) -> None:
        self.cache = cache_folder(source.cache_dir)
        self._opened = time.time()
        size = parse_bytes("cache_size", source.cache_size)
        self.downloads = Downloads(self.cache / "downloads", size, source.timeout or TIMEOUT)

    @contextmanager
    def publishing(self, path: Path, slot: object = None) -> Iterator[BinaryIO]:
        """Write a file that appears whole. It supersedes those that were written for the same `slot`."""
        with self.writing():
            path.parent.mkdir(exist_ok=True)
            with atomic(path) as file:
                yield file
        if slot is not None:
            self.supersede(slot, path)

    def supersede(self, slot: object, path: Path) -> None:
        with locked(record := self.lock_for(f"{digest(slot)}.slot")), self.writing():
            own = str(path.relative_to(self.cache))
            older = [name for name in record.read_text().split() if name != own and ".." not in name and name[0] != "/"]
            record.write_text("\n".join([own, *(name for name in older if not self._remove(self.cache / name))]))

    def hold(self, name: str, holder: object) -> None:
        """Keep a file that could not be made again as it is, for as long as `holder` lives."""
        descriptor = os.open(self.lock_for(f"{name}.held"), os.O_RDONLY)
        weakref.finalize(holder, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)

    def sweep(self) -> None:
        """If anything has been made since the last time, remove the least recently used until all fits `cache_size`."""
        mark = self.cache / "swept"
        folders = [self.cache / name for name in _MADE if (self.cache / name).exists()]
        with suppress(OSError):
            changes = repr([self.downloads.limit, *(folder.stat().st_mtime_ns for folder in folders)])
            if mark.exists() and mark.read_text() == changes:
                return
            mark.write_text(changes)
            files = []
            for folder in filter(Path.is_dir, [*folders, Path(self.downloads.path(""))]):
                for entry in (entry for entry in os.scandir(folder) if not entry.name.endswith(".partial")):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        files.append((max(status.st_atime, status.st_mtime), status.st_size, entry.path))
            excess = sum(size for _, size, _ in files) - self.downloads.limit
            for used, size, path in sorted(files):
                if excess > 0 and used < self._opened - _TICK and self._remove(Path(path)):
                    excess -= size

    def recalled(self, name: object, kind: Any) -> Any:
        """What is `remembered` under this name; or None, if that is absent or damaged."""
        with suppress(OSError, msgspec.DecodeError):
            stored = self._listing(name).read_bytes()
            if stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
                return msgspec.msgpack.decode(stored[4:], type=kind)
        return None

    def forget(self, name: object) -> None:
        self._remove(self._listing(name))

    def remembered(
        self,
        name: object,
        kind: Any,
        compute: Callable[[], _Result],
        valid: Callable[[_Result], bool] = lambda _: True,
        slot: object = None,
        alone: bool = True,
    ) -> _Result:
        """`compute()`, whose result is kept under `name`, as msgspec's type `kind`. If `alone`, others wait for it."""
        path = self._listing(name)
        with locked(self.lock_for(path.name)) if alone else nullcontext():
            known: _Result | None = self.recalled(name, kind)
            with suppress(OSError):
                if known is not None and valid(known):
                    return known
            content = msgspec.msgpack.encode(result := compute())
            with self.publishing(path, slot) as file:
                file.write(zlib.crc32(content).to_bytes(4) + content)
            return result

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Blames the cache, and neither the data nor the network, for a failure to write there."""
        try:
            yield
        except OSError as error:
            raise cache_error(self.cache, error) or error from None

    def lock_for(self, name: str) -> Path:
        with self.writing():
            (self.cache / "locks").mkdir(parents=True, exist_ok=True)
            os.close(os.open(self.cache / "locks" / name, os.O_CREAT | os.O_RDWR, 0o666))
        return self.cache / "locks" / name

    def _listing(self, name: object) -> Path:
        return self.cache / "listings" / digest(name)

    def _remove(self, path: Path) -> bool:
        """False if it is held, or another user's."""
        with suppress(OSError), locked(self.lock_for(f"{path.name}.held"), wait=False):
            path.unlink(missing_ok=True)
            return True
        return False


def cache_folder(chosen: str | os.PathLike[str] | None) -> Path:
    chosen = chosen or os.environ.get("DALILOAD_CACHE")
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "daliload")
    folder = Path(chosen or default).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    except OSError as error:
        if chosen:
            raise ValueError(f"cache_dir {folder} cannot be written ({error.strerror}). Choose another.") from None
    fallback = Path(tempfile.gettempdir(), f"daliload-{os.getuid()}")
    fallback.mkdir(mode=0o700, exist_ok=True)
    if fallback.stat().st_uid != os.getuid():
        raise ValueError(
            f"Neither {folder} nor {fallback} can hold the cache. Set DALILOAD_CACHE to a folder of yours."
        )
    _log.warning("%s cannot be written; caching in %s. Set DALILOAD_CACHE to choose.", folder, fallback)
    return fallback
