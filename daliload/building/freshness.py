"""What an example depends on beside its input's own value: the files that it names, and `process`'s arguments."""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np

from daliload.sources.storage.storage import digest

_HASHED_WHOLE = 1 << 24
_DEEPEST = 6
_SCALARS = (str, bytes, int, float, complex, bool, type(None), os.PathLike, np.generic, range)


def digest_files(inputs: Any) -> str:
    return digest(*map(_version, _paths(inputs, _DEEPEST)))


def newest_file(inputs: Any) -> int:
    return max((os.stat(path).st_mtime_ns for path in _paths(inputs, _DEEPEST)), default=0)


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


def arguments_of(process: Any, depth: int = _DEEPEST) -> list[Any]:
    """A partial's arguments; and the numbers and texts that a closure, its defaults or a callable object hold.

    A list or dict there is left out, since it is as often a log or a cache as a setting.
    """
    if isinstance(process, partial):
        return [
            _described(process.args, depth),
            _described(process.keywords, depth),
            *arguments_of(process.func, depth),
        ]
    held = [*(getattr(process, "__defaults__", None) or ()), *(getattr(process, "__kwdefaults__", None) or {}).values()]
    for cell in getattr(process, "__closure__", None) or ():
        with suppress(ValueError):
            held.append(cell.cell_contents)
    held += getattr(getattr(process, "__self__", process), "__dict__", {}).values()
    return [_described(value, depth) for value in held if isinstance(value, (*_SCALARS, tuple, frozenset))]


def _described(value: Any, depth: int) -> Any:
    """The same in every process, which neither a repr nor a pickle need be."""
    if isinstance(value, _SCALARS):
        return repr(value)
    if not depth:
        return type(value).__qualname__
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype.str, value.shape, hashlib.sha1(value.tobytes()).digest()
    if isinstance(value, Mapping):
        return sorted(repr(_described(item, depth - 1)) for item in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = [repr(_described(item, depth - 1)) for item in value]
        return sorted(items) if isinstance(value, set | frozenset) else items
    name = getattr(getattr(value, "func", value), "__qualname__", type(value).__qualname__)
    return name, [] if isinstance(value, type) else arguments_of(value, depth - 1)
