"""Ranges of a file on a web server. fsspec's own files would ask for the size again, and hide the reply's headers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fsspec.asyn import sync

from daliload.sources.storage.retrying import Attempts, NetworkError
from daliload.sources.storage.urls import shown

_PIECE = 1 << 20
_BEGINNING = 512
_CREDENTIALS = ("auth", "headers", "params", "cookies")


class WebFile:
    """Follows a redirect once, and then asks its target: the Hub counts only the first request against its limit."""

    def __init__(self, system: Any, url: str, size: int | None, version: str, headers: Mapping[str, str]) -> None:
        self._system = system
        self._url = url
        self._size = size
        self._version = version
        self._options = {**system.kwargs, "headers": {**system.kwargs.get("headers", {}), **headers}}
        self._target: Any = None

    def has_ranges(self) -> bool:
        with self._get(0, 1, None) as reply:
            return bool(reply.status == 206)

    def read(self, start: int, end: int | None, attempts: Attempts) -> Iterator[bytes]:
        with self._get(start, end, attempts.seconds_left()) as reply:
            skip = 0 if reply.status == 206 else start  # A server may ignore the range.
            left = None if end is None else end - start
            while left != 0:
                piece = sync(self._system.loop, reply.content.read, _PIECE, timeout=attempts.seconds_left())
                if not piece:
                    break
                piece, skip = piece[skip:][:left], max(0, skip - len(piece))
                left = left and left - len(piece)
                if piece:
                    yield piece
            if skip:
                raise OSError("the reply is shorter than an earlier one")

    def beginning(self) -> bytes:
        with self._get(0, _BEGINNING, None) as reply:
            return bytes(sync(self._system.loop, reply.content.read, _BEGINNING))

    @contextmanager
    def _get(self, start: int, end: int | None, timeout: float | None) -> Iterator[Any]:
        reply = sync(self._system.loop, self._request, start, end, timeout=timeout)
        try:
            self._check(reply, start)
            yield reply
        finally:
            self._system.loop.call_soon_threadsafe(reply.release)

    async def _request(self, start: int, end: int | None) -> Any:
        session, own = await self._system.set_session(), self._system.encode_url(self._url)
        wanted = {"Accept-Encoding": "identity"}
        if start or end != self._size:
            wanted["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
        if target := self._target:
            # Credentials go only to the host that they were given for.
            options = {name: value for name, value in self._options.items() if name not in _CREDENTIALS}
            reply = await session.get(target, **options, headers=wanted)
            if not 400 <= reply.status < 429:
                return reply
            reply.release()  # Its signature may have expired.
        reply = await session.get(own, **self._options | {"headers": self._options["headers"] | wanted})
        self._target = reply.url if reply.history and reply.url.origin() != own.origin() else None
        return reply

    def _check(self, reply: Any, start: int) -> None:
        if reply.status in (404, 410):
            raise FileNotFoundError(shown(self._url))
        reply.raise_for_status()
        version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
        if self._version and version and version != self._version and reply.content_type != "text/html":
            raise changed(self._url)
        place, _, total = reply.headers.get("Content-Range", "").partition("/")
        if reply.status == 206 and not place.startswith(f"bytes {start}-"):
            raise OSError(f"the reply has the range {place!r}, and not the one from byte {start}")
        size = total if reply.status == 206 else reply.headers.get("Content-Length", "")
        if self._size is not None and size.isdigit() and int(size) != self._size:
            raise OSError(f"the reply is of a file of {size} bytes, and this one had {self._size}")


def changed(url: str) -> NetworkError:
    return NetworkError(f"{shown(url)} has changed since the loader started. Restore it, then resume the run.")
