"""Object stores, web servers and `pipe:` commands."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from daliload.base.arrays import leaves
from daliload.base.errors import require, spelt
from daliload.base.parallel.threads import Threads
from daliload.base.parallel.waiting import TIMEOUT
from daliload.sources.source import Source
from daliload.sources.storage.pipes import read_pipe
from daliload.sources.storage.retrying import Attempts, Limits
from daliload.sources.storage.urls import base_name, is_web, shown
from daliload.sources.storage.web import WebFile, changed
from daliload.sources.storage.wholeness import is_web_page

_Result = TypeVar("_Result")
_Read = Callable[[int, int | None, Attempts], Iterator[bytes]]
_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "hf": ("huggingface_hub", "hf"),
}
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "Last-Modified", "mtime")
_HUB = re.compile(r"hf://(((?!buckets/)(?:datasets/|spaces/)?[^/@]+/[^/@*]+)(@refs/(convert|pr)/\w+|@[^/]+)?)(?=/|$)")
_STALL = 60
_LARGEST_ERROR = 1 << 16  # bytes
_RANGES = 4  # of one file at a time
_LEAST_RANGE, _LARGEST_RANGE = 1 << 19, 1 << 23


def version_of(info: Mapping[str, Any]) -> str:
    return next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")


class Remote:
    """Makes each request, and makes it again if it fails."""

    def __init__(self, source: Source) -> None:
        self._options = dict(source.storage_options or {})
        self._limits = Limits(source.retry_seconds or 0, source.timeout or TIMEOUT)
        self._may_run_commands = source.may_run_commands
        self._commits: dict[str, str] = {}  # for a revision on the Hub, where it stood at the first look
        self._systems: dict[tuple[int, str, bool], Any] = {}  # fsspec would make one for each thread.

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_systems": {}}

    def retry(self, url: str, request: Callable[[], _Result]) -> _Result:
        return self._attempts(url).run(request)

    def retry_transfer(self, url: str, transfer: Callable[[], _Result]) -> _Result:
        """For what reads a `stream`, and may find that it is not the file."""
        return self._attempts(url).run_transfer(transfer)

    def info(self, url: str) -> dict[str, Any] | None:
        """fsspec's description of a file or folder, or None if there is none."""
        if url.startswith("pipe:"):
            self._check_command(url)
            return {"type": "file"}
        try:
            return self.retry(url, lambda: self._web_info(url) if is_web(url) else self._info(url))
        except FileNotFoundError:
            return None

    def read_whole(self, url: str) -> bytes:
        """A file that describes the data. A web server may send an error in its place, and call that a success."""

        def read() -> bytes:
            content = b"".join(self.stream(url, None))
            if not is_web(url) or len(content) > _LARGEST_ERROR:
                return content
            if is_web_page(content) and not base_name(url).lower().endswith(".md"):
                raise OSError("the reply is a web page")
            if b"".join(self.stream(url, None)) != content:
                raise OSError("two replies differ")
            return content

        return self.retry_transfer(url, read)

    def entries(self, folder: str) -> dict[str, dict[str, Any]]:
        """The URL and description of everything directly in a folder."""
        try:
            found = self._listing(folder, lambda system: system.ls(self._pinned(folder), detail=True))
        except FileNotFoundError:
            return {}
        own = self._pinned(folder).partition("://")[2].strip("/")
        return {
            f"{folder.rstrip('/')}/{entry['name'].rstrip('/').rpartition('/')[2]}": entry
            for entry in found
            if entry["name"].strip("/") != own and not _is_marker(entry)
        }

    def glob(self, pattern: str) -> dict[str, dict[str, Any]]:
        scheme = pattern.partition("://")[0]
        found = self._listing(pattern, lambda system: system.glob(self._pinned(pattern), detail=True))
        for revision, commit in self._commits.items():
            found = {name.replace(commit, revision, 1): own for name, own in found.items()}
        return {
            name if "://" in name else f"{scheme}://{name}": own for name, own in found.items() if not _is_marker(own)
        }

    def open(self, url: str) -> Any:
        """A file that can seek."""
        return self._system(url).open(self._pinned(url), "rb")

    def write(self, url: str, content: bytes) -> None:
        if is_web(url):
            raise ValueError(f"{shown(url)} cannot be written. Do this on a local copy, and upload the result.")
        self.retry(url, lambda: self._system(url).pipe_file(url, content))

    def stream(self, url: str, size: int | None, version: str = "") -> Iterator[bytes]:
        """The file's bytes. A transfer that breaks goes on where it broke, but a command is run only once."""
        if url.startswith("pipe:"):
            self._check_command(url)
            yield from read_pipe(url, self._limits.timeout)
            return
        large = size is not None and size > 2 * _LEAST_RANGE
        if is_web(url) or url.startswith("hf://"):
            file = self.retry(url, lambda: self._web_file(url, size, version))
            large = large and self.retry(url, file.has_ranges)
            yield from self._in_ranges(url, file.read, size or 0) if large else self._resumed(url, file.read, 0, size)
            return

        def read(start: int, end: int | None, attempts: Attempts) -> Iterator[bytes]:
            span = {"start": start, "end": end} if start or end != size else {}
            yield attempts.in_time(lambda: self._system(url).cat_file(url, **span))

        yield from self._in_ranges(url, read, size or 0) if large else self._resumed(url, read, 0, size)
        if version and version_of(self.info(url) or {}) != version:
            raise changed(url)

    def _resumed(self, url: str, read: _Read, start: int, end: int | None) -> Iterator[bytes]:
        attempts = self._attempts(url)
        while start != end:
            try:
                for piece in read(start, end, attempts):
                    if end is not None and start + len(piece) > end:
                        raise changed(url)
                    start += len(piece)
                    if piece:
                        attempts.progressed()
                    yield piece
                if end is None:
                    return
                if start < end:
                    raise OSError(f"the reply ends at byte {start}, and not at {end}")
            except Exception as error:  # Each back end has error classes of its own.
                attempts.failed(error)

    def _in_ranges(self, url: str, read: _Read, size: int) -> Iterator[bytes]:
        """A store limits each connection far below what a node can take."""
        step = min(max(-(-size // _RANGES), _LEAST_RANGE), _LARGEST_RANGE)
        pending: deque[Future[bytes]] = deque()
        with Threads(_RANGES, "daliload-range") as threads:
            for start in range(0, size, step):
                pending.append(threads.submit(b"".join, self._resumed(url, read, start, min(start + step, size))))
                if len(pending) == _RANGES:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def _web_file(self, url: str, size: int | None, version: str) -> WebFile:
        if is_web(url):
            return WebFile(self._system(url), url, size, version, {})
        from huggingface_hub.utils import build_hf_headers

        hub = self._system(url)
        address = hub.url(self._pinned(url))
        return WebFile(_web_system(address, {"encoded": True}), address, size, "", build_hf_headers(token=hub.token))

    def _pinned(self, url: str) -> str:
        """A branch on the Hub may move during a run, and a commit does not."""
        if not (parts := _HUB.match(url)):
            return url
        revision = parts[1]
        repository = parts[2]
        if revision not in self._commits:
            from huggingface_hub import HfApi

            own = (hub := self._system(url)).resolve_path(revision)
            info = HfApi(hub.endpoint, hub.token).repo_info(own.repo_id, revision=own.revision, repo_type=own.repo_type)
            self._commits[revision] = f"{repository}@{info.sha}"
        return f"hf://{self._commits[revision]}{url[parts.end() :]}"

    def _attempts(self, url: str) -> Attempts:
        if not url.startswith("pipe:"):
            self._system(url)  # An unknown scheme or option is no network fault.

        def log_in() -> None:
            type(self._system(url)).clear_instance_cache()
            self._systems.clear()

        return Attempts(url, self._limits, self._secrets(url), log_in)

    def _check_command(self, url: str) -> None:
        if not self._may_run_commands:
            raise ValueError(
                f"A file that describes the data would run a shell command for {shown(url)}. Read that file, and if "
                f"you trust it, give {spelt('storage.allow_commands', True)}."
            )

    def _listing(self, url: str, action: Callable[[Any], _Result]) -> _Result:
        """fsspec would keep it, give it to later loaders, and search all of it for each file's size."""

        def afresh() -> _Result:
            (system := self._system(url)).invalidate_cache()
            try:
                return action(system)
            finally:
                if not url.startswith("hf://"):  # There a look-up would cost a request that the Hub counts.
                    system.invalidate_cache()

        return self.retry(url, afresh)

    def _info(self, url: str) -> dict[str, Any]:
        try:
            return self._system(url).info(self._pinned(url))
        except FileNotFoundError as error:
            # fsspec reports every HTTP failure, a 503 too, as a missing file.
            if is_web(url) and error.__cause__ and getattr(error.__cause__, "status", None) not in (404, 410):
                raise error.__cause__ from None
            raise

    def _web_info(self, url: str) -> dict[str, Any]:
        """What could be the description of an error page is believed only if it holds."""
        info = self._info(url)
        is_called_a_page = "html" in (info.get("mimetype") or "")
        if not is_called_a_page and (info.get("size") or 0) > _LARGEST_ERROR:
            return info
        is_named_as_a_file = "." in base_name(url)
        if is_called_a_page and is_named_as_a_file and is_web_page(self._web_file(url, None, "").beginning()):
            raise OSError("the reply is a web page")
        again = self._info(url)
        if (again.get("size"), again.get("mimetype")) != (info.get("size"), info.get("mimetype")):
            raise OSError("two replies differ")
        return again

    def _system(self, url: str) -> Any:
        key = os.getpid(), url.partition("://")[0].lower(), "?" in url
        if (system := self._systems.get(key)) is None:
            system = self._systems[key] = self._new_system(url)
        return system

    def _new_system(self, url: str) -> Any:
        import fsspec

        scheme = url.partition("://")[0].lower()
        if scheme in _EXTRAS:
            require(*_EXTRAS[scheme], f"Reading {scheme}:// data")
        if scheme in ("gs", "gcs"):
            # gcsfs's default file system opens gRPC channels, which hang or crash a forked worker.
            return require("gcsfs.core", "gcs", "Reading gs:// data").GCSFileSystem(**self._options)
        return _web_system(url, self._options) if is_web(url) else fsspec.filesystem(scheme, **self._options)

    def _secrets(self, url: str) -> list[str]:
        """What a failing back end or command might repeat of its credentials."""
        words = [value for _, value in leaves(self._options) if isinstance(value, str) and "://" not in value]
        if url.startswith("pipe:"):
            words += re.split(r"[\s'\"=:&?]+", url)[2:]
        return sorted((word for word in words if len(word) >= 6 and word not in shown(url)), key=len, reverse=True)


def _web_system(url: str, options: Mapping[str, Any]) -> Any:
    import aiohttp
    import fsspec

    # aiohttp would give a whole download five minutes, and quote a redirect's signature anew.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_STALL, sock_read=_STALL)
    client = {"timeout": timeout, "trust_env": True, "requote_redirect_url": False, **options.get("client_kwargs", {})}
    return fsspec.filesystem("http", **{"encoded": "?" in url, **options, "client_kwargs": client})


def _is_marker(entry: Mapping[str, Any]) -> bool:
    """An empty object by which a console or Hadoop shows a folder."""
    return entry["type"] == "file" and entry["name"].endswith(("/", "_$folder$"))
