"""One view of local and remote files, and the cache folder that goes with them."""

import glob
import hashlib
import logging
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from daliload.base.errors import DataError, parse_bytes
from daliload.base.files import atomic, locked
from daliload.sources.storage.downloads import Downloads
from daliload.sources.storage.remote import NetworkError, Remote
from daliload.sources.storage.urls import is_remote, is_web, shown

if TYPE_CHECKING:
    from daliload.sources.source import Source

_log = logging.getLogger("daliload")
_Result = TypeVar("_Result")
_LFS_POINTER = b"version https://git-lfs"
_GZIP = b"\x1f\x8b\x08"
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "Last-Modified", "mtime")


def digest(*things: object) -> str:
    """A cache file's name. It gives away nothing of the URLs that went into it."""
    return hashlib.blake2b(repr(things).encode(), digest_size=16).hexdigest()


class File(NamedTuple):
    """A file as it was when the loader started. Whatever is cached of it is named after all three values."""

    url: str
    size: int | None
    version: str


class Storage:
    """Lists files, and gives a local path for each: its own, or that of a download or an unpacked copy."""

    def __init__(self, source: "Source") -> None:
        self.cache = _cache_folder(source.cache_dir)
        self.downloads = Downloads(self.cache / "downloads", parse_bytes("cache_size", source.cache_size))
        self.remote = Remote(source.storage_options, source.retries)

    def stat(self, url: str) -> File | None:
        """None for a folder, and for what does not exist."""
        if is_remote(url):
            info = self.remote.info(url)
            return _remote_file(url, info) if info else None
        try:
            status = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise DataError(f"{url} cannot be read: {error.strerror}.") from None
        if not stat.S_ISREG(status.st_mode):
            return None
        return File(url, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")

    def stat_all(self, urls: Sequence[str]) -> list[File | None]:
        if not any(map(is_remote, urls)):
            return list(map(self.stat, urls))
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(self.stat, urls))

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The files and the folders in a folder, sorted, without hidden ones. Both are empty if it is no folder."""
        if is_web(folder) or folder.startswith("pipe:"):
            kinds = {}
        elif is_remote(folder):
            kinds = {url: info["type"] == "directory" for url, info in self.remote.entries(folder).items()}
        else:
            kinds = {entry.path: entry.is_dir() for entry in os.scandir(folder)} if os.path.isdir(folder) else {}
        names = sorted(url for url in kinds if not url.rpartition("/")[2].startswith((".", "__MACOSX")))
        return [url for url in names if not kinds[url]], [url for url in names if kinds[url]]

    def glob(self, pattern: str) -> list[str]:
        return sorted(self.remote.glob(pattern) if is_remote(pattern) else glob.glob(pattern, recursive=True))

    def read_small(self, url: str) -> bytes | None:
        """A manifest's content, or None if there is none."""
        try:
            if is_remote(url):
                return self.remote.retry(url, lambda: b"".join(self.remote.stream(url, None)))
            return Path(url).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NetworkError as error:
            if error.denied:  # A bucket that cannot be listed refuses names that it does not have.
                return None
            raise

    def location(self, file: File) -> str:
        """Where `fetch` puts a file, without fetching it. A remote file counts as just used."""
        if is_remote(file.url):
            self.downloads.use(digest(file))
            return self.downloads.path(digest(file))
        unpacked = self.cache / "unpacked" / digest(file)
        return str(unpacked) if unpacked.exists() else file.url

    def fetch(self, file: File, keep: Collection[str] = ()) -> str:
        """The path of the file's content on a local disk, gunzipped. Downloading does not evict `keep`."""
        if is_remote(file.url):
            self._download(file, keep)
            return self.downloads.path(digest(file))
        now = self.stat(file.url)
        if now is None or now.size != file.size:
            change = f"has changed from {file.size} to {now.size} bytes" if now else "has vanished"
            raise DataError(f"{file.url} {change} since the loader started. Restore it, then resume the run.")
        try:
            with open(file.url, "rb") as stored:
                if stored.read(3) != _GZIP:
                    return file.url
                stored.seek(0)
                unpacked = self.cache / "unpacked" / digest(file)
                with locked(self.lock_for(unpacked.name)):
                    if not unpacked.exists():
                        unpacked.parent.mkdir(exist_ok=True)
                        with atomic(unpacked, durable=True) as out:
                            out.writelines(_gunzipped(iter(partial(stored.read, 1 << 20), b""), file))
                return str(unpacked)
        except OSError as error:
            raise DataError(f"{file.url} cannot be read: {error}.") from None

    def reading(self, file: File, read: Callable[[str], _Result]) -> _Result:
        """`read(path)` on a local copy, which stays open so that no eviction can take it away."""
        while True:
            try:
                held = open(self.fetch(file), "rb")  # noqa: SIM115
            except FileNotFoundError:
                continue
            with held:
                if held.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise DataError(f"{shown(file.url)} is a Git LFS pointer, not the data. Run `git lfs pull`.")
                return read(f"/proc/self/fd/{held.fileno()}")

    def discard(self, file: File) -> None:
        """Remove the cache's copy of a file."""
        for copy in (self.cache / "unpacked" / digest(file), Path(self.downloads.path(digest(file)))):
            copy.unlink(missing_ok=True)

    def discard_if_damaged(self, file: File, needed: int) -> None:
        """Remove the cache's copy of a file if it is shorter than its index says."""
        with suppress(FileNotFoundError):
            if os.path.getsize(self.location(file)) < needed:
                self.discard(file)

    def lock_for(self, name: str) -> Path:
        (self.cache / "locks").mkdir(parents=True, exist_ok=True)
        return self.cache / "locks" / name

    def _download(self, file: File, keep: Collection[str]) -> None:
        def attempt() -> None:
            self.downloads.store(
                digest(file), file.size, _gunzipped(self.remote.stream(file.url, file.size), file), keep
            )

        try:
            if not self.downloads.use(digest(file)):
                self.remote.retry(file.url, attempt)
        except FileNotFoundError:
            raise NetworkError(f"{shown(file.url)} has vanished. Restore it, then resume the run.") from None


def _remote_file(url: str, info: dict[str, Any]) -> File | None:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return File(url, info.get("size"), version) if info["type"] == "file" else None


def _gunzipped(pieces: Iterable[bytes], file: File) -> Iterator[bytes]:
    """The content of a gzip stream, as far as it goes. Any other stream passes unchanged."""
    inflater, head = None, b""
    for piece in pieces:
        if len(head) < len(_GZIP):
            piece = head = head + piece
            if len(head) < len(_GZIP):
                continue
            inflater = zlib.decompressobj(31) if head.startswith(_GZIP) else None
        if not inflater:
            yield piece
        while inflater and piece:
            if inflater.eof:  # Concatenated streams, or padding.
                if not (piece := piece.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(31)
            try:
                yield inflater.decompress(piece, 1 << 22)
            except zlib.error as error:
                raise DataError(f"{shown(file.url)} is a damaged gzip file ({error}). Copy it again.") from None
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater:
        yield inflater.flush()
    elif len(head) < len(_GZIP):
        yield head


def _cache_folder(chosen: str | os.PathLike[str] | None) -> Path:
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
