"""Text files such as meta/train.txt, which say which of a folder's samples belong to a split.

Each data set writes those in its own way, so they are not read. But the folder must not pass as one split.
"""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.content.values import open_text
from daliload.sources.locating import splits
from daliload.sources.source import Source

_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".json")
_WORD = re.compile(r'[^\s,;"\[\]]+')
_LARGEST = 1 << 28  # bytes


def lists_of_parts(files: Iterable[str], keys: Collection[str]) -> list[str]:
    """Those of the files that are named after a split, and name some of the samples but not all."""
    lists = [path for path in files if path.lower().endswith(_LISTS) and splits.split_of(_stem(path))]
    if not lists:
        return []
    stems = set(map(_last_name, keys))
    owned = {_last_name(key) for key in keys if splits.split_of(_last_name(key))}
    # train_001.txt beside train_001.jpg is its caption.
    return [path for path in lists if _stem(path) not in owned and _names_a_part(path, stems, keys)]


def refuse_unread(lists: Collection[str], source: Source, where: str) -> None:
    lists = list(filter(os.path.exists, lists))
    if lists and source.keys is None and source.split != splits.ALL:
        raise DataError(
            f"{listed(lists, 4)} may list the splits of {where}, and such lists are not read. Give a split's keys with "
            f"{spelt('storage.keys', ...)}, or give the source as a data set in Python, such as torchvision's for it. "
            f"{spelt('storage.split', splits.ALL)} reads all samples."
        )


def _names_a_part(path: str, stems: set[str], keys: Collection[str]) -> bool:
    with suppress(OSError, UnicodeDecodeError), open(path, "rb") as file:
        if os.path.getsize(path) > _LARGEST:
            return False
        text = open_text(file).read().replace("\\", "/")
        words = {*_WORD.findall(text), *map(str.strip, text.splitlines())}
        named = {form for word in words for form in (word, os.path.splitext(word)[0]) if _last_name(form) in stems}
        endings = {ending for name in named for ending in _endings(name)}
        count = sum(key in endings or not named.isdisjoint(_endings(key)) for key in keys)
        return 0 < count < len(keys)
    return False


def _endings(path: str) -> list[str]:
    """A list's paths may begin above the source's folder, or below it."""
    names = path.split("/")
    return ["/".join(names[start:]) for start in range(len(names))]


def _last_name(path: str) -> str:
    return path.rpartition("/")[2]


def _stem(path: str) -> str:
    return os.path.splitext(_last_name(path))[0]
