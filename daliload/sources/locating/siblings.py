"""The other splits of a data set, when the source names one split's own file or folder."""

import os
from collections import defaultdict

from daliload.sources.content.extensions import extension_of
from daliload.sources.locating.discovery import stem_of
from daliload.sources.locating.patterns import normalised
from daliload.sources.locating.splits import split_of
from daliload.sources.storage.storage import Storage
from daliload.sources.storage.urls import base_name, is_remote, is_web, parent

_LEVELS = 3  # as in train/[rgb,caption]/shard-0.tar


def siblings_of(pattern: str, storage: Storage) -> tuple[str | None, dict[str, list[str]]]:
    """The split that a path names, and the paths of each other split that lies beside it."""
    path, below = normalised(pattern).rstrip("/"), ""
    if path.startswith("pipe:") or is_web(path):
        return None, {}
    for level in range(_LEVELS):
        name = base_name(path)
        is_file = not level and stem_of(path) != name and (is_remote(path) or not os.path.isdir(path))
        own = split_of(stem_of(path))
        if own and (is_remote(path) or os.path.isdir(parent(path))):
            found = defaultdict(list)
            for url in storage.entries(parent(path))[0 if is_file else 1]:
                other = split_of(stem_of(url))
                if not other or other.before != own.before or other[1:] == own[1:]:
                    continue
                if _kind(url) == _kind(path) if is_file else other.variant == own.variant:
                    found["_".join([other.word, *other.variant])].append(url + below)
            if found:
                return own.word, dict(found)
        below, path = below if is_file or (not level and "*" in name) else f"/{name}{below}", parent(path)
    return None, {}


def _kind(url: str) -> str:
    return extension_of(base_name(url)).partition("-")[0]
