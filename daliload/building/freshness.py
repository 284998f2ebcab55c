"""What an example depends on beside its input's own value: the files that it names, and those opened for it."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass
from functools import cache
from typing import Any

from daliload.base.identity import digest

_HASHED_WHOLE = 1 << 24
_DEEPEST = 6
Opened = dict[bytes, tuple[int, int]]  # each file's size and time, which are -1 if it is not there
_watchers: list[Opened] = []


@contextmanager
def watching() -> Iterator[Opened]:
    """Notes the files that Python opens for reading. What a library's own C code opens does not show."""
    _listen()
    opened: Opened = {}
    _watchers.append(opened)
    try:
        yield opened
    finally:
        _watchers.pop()


def are_unchanged(opened: Opened) -> bool:
    return all(_stamp(path) == stamp for path, stamp in opened.items())


@cache
def _listen() -> None:
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watchers:
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
            whole = os.path.abspath(os.fsencode(path))
            _watchers[-1].setdefault(whole, _stamp(whole))


def _stamp(path: bytes) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, -1
    return status.st_size, status.st_mtime_ns


def digest_files(inputs: Any) -> str:
    return digest(*map(_version, _paths(inputs, _DEEPEST)))


def _paths(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and len(value) < 4096):
        with suppress(OSError, ValueError):
            if stat.S_ISREG(os.stat(value).st_mode):
                yield os.fspath(value)
    elif depth:
        for item in _parts(value):
            yield from _paths(item, depth - 1)


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    return vars(value).values() if is_dataclass(value) and hasattr(value, "__dict__") else ()


def _version(path: str) -> object:
    """Its content; for a very large file, its size and time."""
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > _HASHED_WHOLE:
            return status.st_size, status.st_mtime_ns
        return hashlib.file_digest(file, "sha1").digest()
    return None
