"""Object stores, web servers and `pipe:` commands. A fault is retried and then raised, never taken for bad data."""

import logging
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from daliload.base.arrays import leaves
from daliload.base.errors import DataError, require
from daliload.sources.storage.downloads import CacheTooSmallError, NoRoomError
from daliload.sources.storage.urls import is_web, scrubbed, shown

_Result = TypeVar("_Result")
_log = logging.getLogger("daliload")
_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "hf": ("huggingface_hub", "hf"),
}
_PIECE = 1 << 24
_FIRST_PAUSE, _LONGEST_PAUSE, _STALL = 0.25, 30.0, 60


class NetworkError(DataError):
    """A remote file could not be had. No sample is to blame, so none is skipped."""

    def __init__(self, message: str, denied: bool = False) -> None:
        super().__init__(message)
        self.denied = denied


class Remote:
    def __init__(self, options: Mapping[str, Any] | None, retries: int) -> None:
        self._options, self._retries = dict(options or {}), retries

    def retry(self, url: str, action: Callable[[], _Result]) -> _Result:
        """Run `action`, pausing twice as long after each failure. A missing file is final."""
        if not url.startswith("pipe:"):
            self._system(url)  # An unknown scheme or option is no network fault.
        attempt = 0
        while True:
            try:
                return action()
            except (FileNotFoundError, DataError, NoRoomError, CacheTooSmallError):
                raise
            except Exception as error:  # Each back end has error classes of its own.
                cause = scrubbed(f"{type(error).__name__}: {error}", self._secrets(url))
                denied = isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)
            if denied:
                raise NetworkError(f"Access to {shown(url)} was refused ({cause}). Check the credentials.", denied)
            if attempt == self._retries:
                raise NetworkError(
                    f"{shown(url)} could not be read in {attempt + 1} tries ({cause}). "
                    "Check the connection and resume the run, or raise the source's `retries`."
                )
            pause = min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE)
            _log.warning("Reading %s failed (%s); trying again in %.2g s.", shown(url), cause, pause)
            time.sleep(pause)
            attempt += 1

    def info(self, url: str) -> dict[str, Any] | None:
        """fsspec's description of a file or folder, or None if there is none."""
        if url.startswith("pipe:"):
            return {"type": "file", "ETag": os.getcwd()}  # Its paths may be relative.
        try:
            return self.retry(url, lambda: self._info(url))
        except FileNotFoundError:
            return None

    def entries(self, folder: str) -> dict[str, dict[str, Any]]:
        """The URL and description of everything directly in a folder."""
        try:
            found = self.retry(folder, lambda: self._system(folder).ls(folder, detail=True))
        except FileNotFoundError:
            return {}
        return {f"{folder.rstrip('/')}/{entry['name'].rstrip('/').rpartition('/')[2]}": entry for entry in found}

    def glob(self, pattern: str) -> list[str]:
        scheme = pattern.partition("://")[0]
        found = self.retry(pattern, lambda: self._system(pattern).glob(pattern))
        return [name if "://" in name else f"{scheme}://{name}" for name in found]

    def open(self, url: str) -> Any:
        """A file that can seek."""
        return self._system(url).open(url, "rb")

    def stream(self, url: str, size: int | None) -> Iterator[bytes]:
        """The file's bytes, from one attempt. Raises if fewer arrive than there are."""
        received = 0
        for piece in self._pipe(url) if url.startswith("pipe:") else self._pieces(url, size):
            received += len(piece)
            yield piece
        if size is not None and received != size:
            raise OSError(f"{received} bytes arrived, and the file has {size}")

    def _pieces(self, url: str, size: int | None) -> Iterator[bytes]:
        # Over HTTP, block size 0 makes one streamed request, and any `size` saves the request that asks for it.
        options = {"block_size": 0, "size": size or 1} if is_web(url) else {"cache_type": "none"}
        with self._system(url).open(url, "rb", **options) as file:
            while piece := file.read(_PIECE):
                yield piece

    def _info(self, url: str) -> dict[str, Any]:
        try:
            return self._system(url).info(url)
        except FileNotFoundError as error:
            # fsspec reports every HTTP failure, a 503 too, as a missing file.
            if is_web(url) and error.__cause__ and getattr(error.__cause__, "status", None) not in (404, 410):
                raise error.__cause__ from None
            raise

    def _system(self, url: str) -> Any:
        import fsspec

        scheme, options = url.partition("://")[0].lower(), self._options
        if scheme in _EXTRAS:
            require(*_EXTRAS[scheme], f"Reading {scheme}:// data")
        if is_web(url):
            import aiohttp

            # aiohttp's default gives a whole download five minutes.
            timeout = aiohttp.ClientTimeout(total=None, sock_connect=_STALL, sock_read=_STALL)
            client = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
            options = {"encoded": "?" in url, **options, "client_kwargs": client}
        return fsspec.filesystem(scheme, **options)

    def _secrets(self, url: str) -> list[str]:
        """What a failing back end or command might repeat of its credentials."""
        words = [value for _, value in leaves(self._options) if isinstance(value, str) and "://" not in value]
        if url.startswith("pipe:"):
            words += re.split(r"[\s'\"=:&?]+", url)[2:]
        return sorted((word for word in words if len(word) >= 6 and word not in shown(url)), key=len, reverse=True)

    def _pipe(self, url: str) -> Iterator[bytes]:
        # A shell command is what `pipe:` means. It only ever comes from the user's own `source`.
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                url[5:], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            ) as run,
        ):
            assert run.stdout
            while piece := run.stdout.read(_PIECE):
                yield piece
            if run.wait():
                errors.seek(0)
                raise OSError(f"exit status {run.returncode}: {errors.read()[-300:].decode(errors='replace').strip()}")
