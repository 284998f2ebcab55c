"""One view of local and remote files."""

import glob
import hashlib
import os
import socket
import stat
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import psutil

from daliload.base.errors import DamageError, DataError
from daliload.base.files import atomic, content_hash
from daliload.base.identity import digest
from daliload.base.parallel.threads import Threads
from daliload.sources.content.gzip_streams import GZIP_HEAD, gunzipped, is_gzip
from daliload.sources.content.members import UNSTAMPED, Location, Stamp, same_file
from daliload.sources.source import Source
from daliload.sources.storage.cache import Cache
from daliload.sources.storage.remote import Remote, version_of
from daliload.sources.storage.retrying import NetworkError
from daliload.sources.storage.urls import base_name, is_remote, is_web, parent, shown, unsigned
from daliload.sources.storage.web import changed
from daliload.sources.storage.wholeness import flaw_of

_DESCRIBED = "described:"  # begins a version that is not the server's own
_OF_RUN = f"{_DESCRIBED}run "
_OF_CONTENT = f"{_DESCRIBED}hash "
_LAUNCHERS = ("slurmstepd", "mpirun", "orted", "prted", "prterun", "hydra_pmi_proxy")
_LFS_POINTER = b"version https://git-lfs"
_WORTH_A_LISTING = 16  # files of one remote folder


class File(NamedTuple):
    """A file as it was when the loader started. Whatever is cached of it is named after all three values."""

    url: str
    size: int | None
    version: str

    def __repr__(self) -> str:
        return repr((unsigned(self.url), self.size, self.version))


class Storage(Cache):
    """Lists files, and gives a local path for each: its own, or that of a download or an unpacked copy."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.remote = Remote(source)
        self._most_unpacked = source.max_member_bytes
        self._listed: dict[str, File | None] = {}  # what listings have said of remote files
        self._stamps: dict[str, Stamp] = {}  # of local files, as this machine first saw them
        self._gzipped: dict[str, bool] = {}
        self._machine = socket.gethostname()
        self._run = _this_run()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_listed": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another machine may have a copy of the files."""
        here = socket.gethostname()
        self.__dict__ = state if state["_machine"] == here else {**state, "_stamps": {}, "_machine": here}

    def stat(self, url: str) -> File | None:
        """None for a folder, and for what does not exist."""
        if is_remote(url):
            return self._listed[url] if url in self._listed else self._remote_file(url, self.remote.info(url))
        try:
            status = os.stat(url)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise DataError(f"{url} cannot be read: {error.strerror}.") from None
        if not stat.S_ISREG(status.st_mode):
            return None
        self._stamps.setdefault(url, Stamp.of(status))
        return File(url, status.st_size, f"{status.st_mtime_ns}:{status.st_ctime_ns}")

    def stat_all(self, urls: Sequence[str]) -> list[File | None]:
        if not any(map(is_remote, urls)):
            return list(map(self.stat, urls))
        unlisted = [url for url in urls if url not in self._listed and not is_web(url) and not url.startswith("pipe:")]
        for folder, count in Counter(map(parent, filter(is_remote, unlisted))).items():
            if count > _WORTH_A_LISTING:
                try:
                    self.entries(folder)
                except NetworkError as error:
                    if not error.denied:  # A bucket may give files that it does not list.
                        raise
        with Threads(16, "daliload-stat") as pool:
            rest = [url for url in urls if url not in self._listed]
            found = dict(zip(rest, pool.map(self.stat, rest), strict=True))
        return [found[url] if url in found else self._listed[url] for url in urls]

    def expect(self, url: str, size: int, hashed: str) -> None:
        """Take a remote file as a manifest describes it, without asking its server. Its download must fit that."""
        self._listed[url] = File(url, size, _OF_CONTENT + hashed)

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The files and the folders in a folder, sorted. Both are empty if it is no folder."""
        if is_web(folder) or folder.startswith("pipe:"):
            kinds = {}
        elif is_remote(folder):
            kinds = {url: file is None for url, file in self._noted(self.remote.entries(folder)).items()}
        else:
            try:
                kinds = {entry.path: entry.is_dir() for entry in os.scandir(folder)} if os.path.isdir(folder) else {}
            except OSError as error:
                raise DataError(f"The folder {folder} cannot be read: {error.strerror}. Check the path.") from None
        names = sorted(kinds)
        return [url for url in names if not kinds[url]], [url for url in names if kinds[url]]

    def glob(self, pattern: str) -> list[str]:
        return sorted(
            self._noted(self.remote.glob(pattern)) if is_remote(pattern) else glob.glob(pattern, recursive=True)
        )

    def read_small(self, url: str) -> bytes | None:
        """A manifest's content, or None if there is none."""
        try:
            if is_remote(url):
                return self.remote.read_whole(url)
            return Path(url).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except NetworkError as error:
            if error.denied:  # A bucket that cannot be listed refuses names that it does not have.
                return None
            raise

    def write_small(self, url: str, content: bytes) -> None:
        if is_remote(url):
            self.remote.write(url, content)
        else:
            with atomic(url) as file:
                file.write(content)

    def location(self, file: File) -> Location:
        """Where `fetch` puts a file, without fetching it. A copy counts as just used."""
        if self._is_copied(file):
            self.downloads.use(name := digest(file))
            return self.downloads.path(name), UNSTAMPED
        if file.url not in self._stamps:
            self.stat(file.url)
        return file.url, self._stamps.get(file.url, UNSTAMPED)

    def fetch(self, file: File, keep: Collection[str] = ()) -> str:
        """The path of the file's content on a local disk, gunzipped. Downloading does not evict `keep`."""
        if is_remote(file.url):
            self._download(file, keep)
            return self.downloads.path(digest(file))
        self._check_unchanged(file)
        try:
            with open(file.url, "rb") as stored:
                if not self._is_copied(file):
                    return file.url
                if not self.downloads.use(name := digest(file)):
                    self.supersede(("unpacked", file.url), Path(self.downloads.path(name)))
                    pieces = self._unpacked(iter(partial(stored.read, 1 << 20), b""), file)
                    with self.writing():
                        self.downloads.store(name, file.size, pieces)
                return self.downloads.path(name)
        except OSError as error:
            raise DataError(f"{file.url} cannot be read: {error}.") from None

    @contextmanager
    def opened(self, file: File) -> Iterator[BinaryIO]:
        """A local copy, which no eviction can take away while it is open."""
        while True:
            with suppress(FileNotFoundError):
                held = open(self.fetch(file), "rb")  # noqa: SIM115
                break
        with held:
            if os.pread(held.fileno(), len(_LFS_POINTER), 0) == _LFS_POINTER:
                raise DataError(f"{shown(file.url)} is a Git LFS pointer, not the data. Run `git lfs pull`.")
            if not os.fstat(held.fileno()).st_size and file.size == 0 and not self.damage_of(file):
                self._note_damage(file, f"{shown(file.url)} is empty")
            yield held

    def damage_of(self, file: File) -> str | None:
        """What was found wrong with a file as it was fetched, if anything."""
        with suppress(FileNotFoundError):
            return os.fsdecode((self.cache / "damage" / digest(file)).read_bytes())
        return None

    def discard(self, file: File) -> None:
        """Remove the cache's copy of a file."""
        Path(self.downloads.path(digest(file))).unlink(missing_ok=True)

    def discard_if_damaged(self, file: File, needed: int) -> None:
        """Remove the cache's copy of a file if it is shorter than its index says."""
        with suppress(FileNotFoundError):
            if os.path.getsize(self.location(file)[0]) < needed:
                self.discard(file)

    def _noted(self, entries: dict[str, dict[str, Any]]) -> dict[str, File | None]:
        self._listed |= (files := {url: self._remote_file(url, info) for url, info in entries.items()})
        return files

    def _check_unchanged(self, file: File) -> None:
        now = self.stat(file.url)
        if now is None:
            change = "has vanished"
        elif now.size != file.size:
            change = f"has changed from {file.size} to {now.size} bytes"
        elif not same_file(np.array(self._stamps[file.url]), *Stamp.of(os.stat(file.url))):
            change = "has changed"
        else:
            return
        raise DataError(f"{file.url} {change} since the loader started. Restore it, then resume the run.")

    def _is_copied(self, file: File) -> bool:
        """Whether it is read from a copy among the downloads, as a remote or a gzipped file is."""
        if not is_remote(file.url) and file.url not in self._gzipped:
            with suppress(OSError), open(file.url, "rb") as stored:
                self._gzipped[file.url] = is_gzip(stored.read(GZIP_HEAD))
        return self._gzipped.get(file.url, is_remote(file.url))

    def _remote_file(self, url: str, info: dict[str, Any] | None) -> File | None:
        """What has neither version nor size, as a command's output, may be another in the next run."""
        if not info or info["type"] != "file":
            return None
        size = None if info.get("contentEncoding") == "gzip" else info.get("size")  # GCS unpacks those as it sends.
        return File(url, size, version_of(info) or (self._run if size is None else ""))

    def _note_damage(self, file: File, damage: str) -> None:
        with self.publishing(self.cache / "damage" / digest(file)) as note:
            note.write(os.fsencode(damage))

    def _unpacked(self, pieces: Iterable[bytes], file: File) -> Iterator[bytes]:
        """A gzip stream that is cut off is kept as far as it goes, unless the download itself may have been cut."""
        try:
            yield from gunzipped(pieces, shown(file.url), self._most_unpacked)
        except DamageError as error:
            if file.size is None:  # Only a download of the right length is known to be the file itself.
                raise OSError(str(error)) from None
            raise
        except EOFError:
            if file.size is None and is_web(file.url):
                raise
            self._note_damage(file, f"{shown(file.url)} is incomplete: its gzip stream is cut off")

    def _download(self, file: File, keep: Collection[str]) -> None:
        def check(path: str) -> None:
            # An object store gives what it holds, and a command says by its status whether it has finished.
            unsure = is_web(file.url) or file.url.startswith("pipe:")
            may_be_cut = is_web(file.url) and file.size is None
            if unsure and (flaw := flaw_of(path, base_name(file.url), may_be_cut=may_be_cut)):
                raise OSError(flaw)
            if file.version.startswith(_OF_CONTENT) and file.version != _OF_CONTENT + content_hash(path):
                raise changed(file.url)
            if file.version.startswith(_OF_RUN):  # A second download must fit the first one's index.
                with open(path, "rb") as copy:
                    content = hashlib.file_digest(copy, "sha1").hexdigest()
                if self.remembered(("content", file), str, lambda: content) != content:
                    raise changed(file.url)

        def attempt() -> None:
            version = "" if file.version.startswith(_DESCRIBED) else file.version
            pieces = self._unpacked(self.remote.stream(file.url, file.size, version), file)
            with self.writing():
                self.downloads.store(digest(file), file.size, pieces, keep, check)

        try:
            if not self.downloads.use(digest(file)):
                self.remote.retry_transfer(file.url, attempt)
        except FileNotFoundError:
            raise NetworkError(f"{shown(file.url)} has vanished. Restore it, then resume the run.") from None


def _this_run() -> str:
    """The ranks that one launcher has started on a node share it. Otherwise it is new for each loader."""
    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        if "TORCHELASTIC_RUN_ID" in os.environ or parent.name() in _LAUNCHERS:
            return f"{_OF_RUN}{socket.gethostname()} {parent.pid} {parent.create_time()}"
    return f"{_OF_RUN}{uuid.uuid4()}"
