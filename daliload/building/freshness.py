"""What an example depends on beside its input's own value: the files that it names."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

from daliload.base.identity import digest

_HASHED_WHOLE = 1 << 24
_DEEPEST = 6


def digest_files(inputs: Any) -> str:
    return digest(*map(_version, _paths(inputs, _DEEPEST)))


def _paths(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and len(value) < 4096):
        with suppress(OSError, ValueError):
            if stat.S_ISREG(os.stat(value).st_mode):
                yield os.fspath(value)
    elif depth and (isinstance(value, list | tuple | Mapping) or (is_dataclass(value) and hasattr(value, "__dict__"))):
        items = (
            value.values()
            if isinstance(value, Mapping)
            else value
            if isinstance(value, list | tuple)
            else vars(value).values()
        )
        for item in items:
            yield from _paths(item, depth - 1)


def _version(path: str) -> object:
    """Its content; for a very large file, its size and time."""
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > _HASHED_WHOLE:
            return status.st_size, status.st_mtime_ns
        return hashlib.file_digest(file, "sha1").digest()
    return None
