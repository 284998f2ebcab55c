"""What the things in a folder are, going by their names: shards, splits, modalities or classes."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.content.extensions import is_description, is_hidden
from daliload.sources.locating import splits
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, shown

# In a folder that holds files of several formats, the first wins: img2dataset puts Parquet files beside its tars.
_SHARD_NAMES = (
    ("webdataset", re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)),
    ("tfrecord", re.compile(r"\.tf_?records?([-_]\d+(-of-\d+)?)?(\.gz)?$", re.IGNORECASE)),
    ("table", re.compile(r"\.(parquet|arrow)$", re.IGNORECASE)),
    ("table", re.compile(r"(\.(jsonl|ndjson|csv|tsv)(\.gz)?|-of-\d+\.json(\.gz)?)$", re.IGNORECASE)),
)
_ENDING = re.compile(r"\.(tar|tgz|gz|tf_?records?|(nd)?jsonl?|[ct]sv|parquet|arrow)(?![a-z])", re.IGNORECASE)
_DEEPEST = 4


def stem_of(url: str) -> str:
    """A shard's name without its extensions. What follows them, as in `.tfrecord-00001`, stays."""
    return _ENDING.sub("", base_name(url))


def format_of(url: str) -> str | None:
    """Of a file that the source names. A `.json` file is a table only then."""
    name = base_name(url)
    known = next((format for format, pattern in _SHARD_NAMES if pattern.search(name)), None)
    return known or ("table" if name.lower().endswith((".json", ".json.gz")) else None)


class Folder(NamedTuple):
    """A folder's listing, without what is hidden."""

    path: str
    files: list[str]
    folders: dict[str, str]  # each one's name and path


class Tree:
    """Looks at folders for one request."""

    def __init__(self, request: Request) -> None:
        self._request, self._names = request, request.names
        self.entries, self.listing = cache(request.storage.entries), cache(self._listing)

    def _listing(self, path: str) -> Folder:
        files, folders = ([url for url in urls if not is_hidden(url.rpartition("/")[2])] for urls in self.entries(path))
        return Folder(path.rstrip("/"), files, {base_name(url): url for url in folders})

    def shards_among(self, files: Sequence[str]) -> list[str]:
        asked = self._request.source.format
        for format, pattern in _SHARD_NAMES:
            if asked in ("auto", format) and (found := list(filter(pattern.search, files))):
                return found
        return [] if asked in ("auto", "folders") else [url for url in files if not is_description(url)]

    def first_data(self, path: str) -> tuple[int, list[str]]:
        """How far down the first images or shards lie, and those."""
        folder = self.listing(path)
        for depth in range(_DEEPEST):
            if files := list(filter(self._request.is_picture, folder.files)) or self.shards_among(folder.files):
                return depth, files
            if not folder.folders:
                break
            folder = self.listing(next(iter(folder.folders.values())))
        return 0, []

    def has_images(self, path: str) -> bool:
        return any(map(self._request.is_picture, self.first_data(path)[1][:1]))

    def has_shards(self, path: str) -> bool:
        """Tables that lie above images describe those."""
        files = self.first_data(path)[1]
        if not files or self._request.is_picture(files[0]):
            return False
        beside = self.listing(files[0].rpartition("/")[0]).folders.values()
        return format_of(files[0]) != "table" or not (self._request.images and any(map(self.has_images, beside)))

    def splits_among(self, folder: Folder) -> dict[str, list[str]]:
        """The names of its folders by split, if they are splits. Otherwise nothing."""
        if f"{folder.path}/dataset_dict.json" in folder.files:
            return {name: [name] for name in folder.folders}
        names = [name for name in folder.folders if name not in self._request.classes]
        named = list(filter(splits.split_of, names))
        if splits.is_plain_split(base_name(folder.path)) and len(named) < len(names):
            return {}
        if not splits.are_splits(names):
            # `train` among other names is a class, if it holds its images as a class does.
            named = list(filter(splits.is_plain_split, named))
            depth, files = self.first_data(folder.folders[named[0]]) if named else (0, [])
            if not files or (self._request.is_picture(files[0]) and not depth and len(names) > 1):
                return {}
        return splits.by_split([name for name in names if name in named or self.first_data(folder.folders[name])[1]])

    def modalities_among(self, folder: Folder) -> list[str]:
        """The folders that are named after fields, if they are per-modality folders rather than classes."""
        fields, inner = self._names.fields, folder.folders
        matches = {name: self._names.matches(name, aliases=True) for name in inner if name not in self._request.classes}
        # Unshuffled order follows the first folder, so that is the one of the recipe's first field.
        wanted = sorted(filter(matches.__getitem__, matches), key=lambda name: min(matches[name]))
        if not wanted or self.has_shards(inner[wanted[0]]):
            return wanted
        # Photos are no labels and no captions, whatever their folder is called.
        textual = {n for n, field in enumerate(fields) if field.role == "label" or "txt" in field.extensions}
        wanted = [name for name in wanted if matches[name][0][0] not in textual or not self.has_images(inner[name])]
        covered = {number for name in wanted for number, _ in matches[name]}
        lacking = {fields[n].role for n in range(len(fields)) if fields[n].required and n not in covered}
        if not covered or len(covered) > 1 or lacking - {"label"}:
            return wanted if len(covered) > 1 else []
        others = [name for name in inner if name != wanted[0] and not self._request.is_map(name)]
        if not any(self.has_images(inner[name]) for name in others):
            return [] if lacking and len(inner) > 1 and not self.first_data(inner[wanted[0]])[0] else wanted
        if lacking and not self.first_data(inner[wanted[0]])[0]:
            return []  # Only as classes do they give a label.
        raise DataError(
            f"{shown(folder.path)} has the folders {listed(inner)}, which may be classes or modalities. To read "
            f"{wanted[0]} alone, end the path in /[{wanted[0]}]. To read all, pass {spelt('storage.classes', [...])} "
            "with "
            "every name."
        )
