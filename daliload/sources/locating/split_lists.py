"""Text files such as meta/train.txt, which say which of a folder's samples belong to a split.

Each data set writes those in its own way, so they are not read. But the folder must not pass as one split.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.content.values import is_numeric, open_text
from daliload.sources.locating import splits
from daliload.sources.source import Source

_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".jsonl")
_OF_ONE_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(ing|id|idation|val)?(list|set|ids|files|images)?(?![a-z])")
_WORD = re.compile(r'[^\s,;"\[\]{}]+')
_LARGEST = 1 << 28  # bytes


def lists_of_parts(files: Iterable[str], keys: Collection[str]) -> list[str]:
    """Those of the files that are named after splits, and that divide the samples of these keys."""
    candidates = [path for path in files if path.lower().endswith(_LISTS) and _is_named_so(_stem(path))]
    if not candidates:
        return []
    by_ending = defaultdict(set)  # A list's paths may begin above the source's folder, or below it.
    for key in keys:
        for ending in _endings(key):
            by_ending[ending].add(key)
    # train_001.txt beside train_001.jpg is its caption.
    return [path for path in candidates if _stem(path) not in by_ending and _divides(path, by_ending, len(keys))]


def refuse_unread(lists: Collection[str], source: Source, where: str) -> None:
    lists = list(filter(os.path.exists, lists))
    if lists and source.keys is None and source.split != splits.ALL:
        raise DataError(
            f"{listed(lists, 4)} may list the splits of {where}, and such lists are not read. Give a split's keys with "
            f"{spelt('storage.keys', ...)}, or give the source as a data set in Python, such as torchvision's for it. "
            f"{spelt('storage.split', splits.ALL)} reads all samples."
        )


def _is_named_so(stem: str) -> bool:
    return bool(splits.split_of(stem) or _OF_ONE_SPLIT.search(stem.lower())) or _is_of_all_splits(stem)


def _is_of_all_splits(stem: str) -> bool:
    return "split" in stem.lower()


def _divides(path: str, by_ending: Mapping[str, set[str]], count: int) -> bool:
    entries = _entries(path)
    matches = [_keys_named(entry, by_ending) for entry in entries]
    if _is_of_all_splits(_stem(path)) and len(entries) == count:
        return count > 1  # It says of each sample where it belongs, perhaps by its number.
    is_a_list = sum(map(bool, matches)) > len(entries) / 3  # A log may happen to have a sample's name in it.
    return is_a_list and (_is_of_all_splits(_stem(path)) or len(set().union(*matches)) < count)


def _entries(path: str) -> list[list[str]]:
    """For each line, or each item of a JSON file's lists, the texts that may name a sample."""
    with suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
        if os.path.getsize(path) > _LARGEST:
            return []
        text = open_text(file).read()
        lines = _items(json.loads(text)) if path.lower().endswith(".json") else text.splitlines()
        return [_names_in(line.strip().replace("\\", "/")) for line in lines if line.strip()]
    return []


def _items(document: Any) -> list[str]:
    if isinstance(document, dict):
        return [item for value in document.values() for item in _items(value)]
    if isinstance(document, list):
        return [item if isinstance(item, str) else json.dumps(item) for item in document]
    return []


def _names_in(line: str) -> list[str]:
    """A bare number names a sample only in a line of whole numbers, and not in one of measurements."""
    words = _WORD.findall(line)
    if all(word.lstrip("-").isdecimal() for word in words):
        return words[:1]
    return [line, *(word for word in words if not is_numeric(word))]


def _keys_named(names: list[str], by_ending: Mapping[str, set[str]]) -> set[str]:
    for name in names:
        for form in (name, os.path.splitext(name)[0]):
            for ending in _endings(form):
                if ending in by_ending:
                    return by_ending[ending]
    return set()


def _endings(path: str) -> list[str]:
    """The longest first."""
    names = path.split("/")
    return ["/".join(names[start:]) for start in range(len(names))]


def _last_name(path: str) -> str:
    return path.rpartition("/")[2]


def _stem(path: str) -> str:
    return os.path.splitext(_last_name(path))[0]
