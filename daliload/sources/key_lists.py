"""Lists of keys, and files with a key on each line. A tab and the end of a shard's path may follow a key."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from daliload.base.config import plain
from daliload.base.identity import digest
from daliload.sources.content.extensions import is_image, is_video
from daliload.sources.content.values import open_text
from daliload.sources.storage.urls import base_name


def key_line(key: str, shard: str | None = None) -> str:
    """A key that a line could not hold is written as a JSON string."""
    line = key if key.isprintable() and key == key.strip() and not key.startswith('"') else json.dumps(key)
    return line if shard is None else f"{line}\t{shard}"


class KeyList:
    def __init__(self, setting: str, given: Any) -> None:
        if isinstance(given, str | os.PathLike):
            entries = [_entry(line) for line in _lines(setting, given) if line.strip()]
        elif isinstance(given, Iterable) and not isinstance(given, bytes):
            entries = [(str(key.item() if hasattr(key, "item") else key), None) for key in plain(given)]
        else:
            raise ValueError(f"{setting} must be a list of keys, or a file with one on each line, not {given!r}.")
        self.first = entries[0][0] if entries else ""
        # Such an entry is most likely a mistake, since a key has no extension unless two files differ in nothing else.
        self.file_names = {key for key, _ in entries if "." in key and (is_image(key) or is_video(key))}
        self._anywhere = {key for key, shard in entries if shard is None}
        self._placed = {(key, shard) for key, shard in entries if shard is not None}
        self.shards = {shard for _, shard in self._placed}
        self._shards_of = defaultdict(list)
        for key, shard in self._placed:
            self._shards_of[key].append(shard)

    def __len__(self) -> int:
        return len(self._anywhere) + len(self._placed)

    @property
    def digest(self) -> str:
        return digest(sorted(self._anywhere), sorted(self._placed))

    def has(self, key: str, shard: Callable[[], str]) -> bool:
        return key in self._anywhere or any(is_named(shard(), name) for name in self._shards_of.get(key, ()))


def is_named(shard: str, name: str) -> bool:
    return name in (shard, base_name(shard)) or shard.endswith(f"/{name}")


def _lines(setting: str, path: str | os.PathLike[str]) -> list[str]:
    given = f"{setting}={os.fspath(path)!r}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return open_text(io.BytesIO(file.read())).readlines()
    except OSError as error:
        raise ValueError(f"{given} cannot be read: {error.strerror}. Give a file of keys, or a list of them.") from None
    except UnicodeDecodeError:
        raise ValueError(f"{given} is not UTF-8. Save it so.") from None


def _entry(line: str) -> tuple[str, str | None]:
    key, _, shard = map(str.strip, line.strip().partition("\t"))
    if key.startswith('"'):
        with suppress(ValueError):
            key = json.loads(key)
    return key, shard or None
