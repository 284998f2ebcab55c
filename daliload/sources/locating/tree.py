"""What the things in a folder are, going by their names: shards, splits, modalities or classes."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from daliload.base.errors import DataError, listed, spelt
from daliload.sources import kinds
from daliload.sources.content.extensions import extension_of, is_description, is_hidden
from daliload.sources.layout import Described
from daliload.sources.locating import splits
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, parent, shown

_DEEPEST = 4


class Folder(NamedTuple):
    """A folder's listing, without what is hidden."""

    path: str
    files: list[str]
    folders: dict[str, str]  # each one's name and path


class FirstData(NamedTuple):
    """The first images or shards that are met on the way down from a folder."""

    depth: int
    files: list[str]


class Tree:
    """Looks at folders for one request. `formats` are all that are known, and `asked` the one that was set, if any."""

    def __init__(self, request: Request, formats: Sequence[type[Described]], asked: type[Described] | None) -> None:
        self.request = request
        self.formats = formats
        self.asked = asked
        self.entries = cache(request.storage.entries)
        self.listing = cache(self._listing)
        self.first_data = cache(self._first_data)
        self._endings = [(format, _at_the_end(ending)) for format in formats for ending in format.endings]
        self._named = [(format, _at_the_end(ending)) for format in formats for ending in format.named_endings]
        extensions = "|".join(extension for format in formats for extension in format.extensions)
        self._extension = re.compile(rf"\.(gz|{extensions})(?![a-z])", re.IGNORECASE)

    def _listing(self, path: str) -> Folder:
        files, folders = self.entries(path)
        return Folder(
            path.rstrip("/"),
            [url for url in files if not is_hidden(url.rpartition("/")[2])],
            {base_name(url): url for url in folders if not is_hidden(url.rpartition("/")[2])},
        )

    def format_of(self, url: str) -> type[Described] | None:
        """That of a file which the source names."""
        name = base_name(url)
        return next((format for format, ending in (*self._endings, *self._named) if ending.search(name)), None)

    def stem_of(self, url: str) -> str:
        """A shard's name without its extensions. What follows them, as in `.tfrecord-00001`, stays."""
        return self._extension.sub("", base_name(url))

    def is_table(self, url: str) -> bool:
        format = self.format_of(url)
        return bool(format and format.is_table)

    def shards_among(self, files: Sequence[str]) -> list[str]:
        """Those of the first format that has any. A format that was set takes files of any name."""
        for format, ending in self._endings:
            if self.asked in (None, format) and (shards := list(filter(ending.search, files))):
                return shards
        if self.asked is None or self.asked.is_loose:
            return []
        return [url for url in files if not is_description(url)]

    def _first_data(self, path: str) -> FirstData:
        folder = self.listing(path)
        for depth in range(_DEEPEST):
            if files := list(filter(self.request.is_medium, folder.files)) or self.shards_among(folder.files):
                return FirstData(depth, files)
            if not folder.folders:
                break
            folder = self.listing(next(iter(folder.folders.values())))
        return FirstData(0, [])

    def has_media(self, path: str) -> bool:
        files = self.first_data(path).files
        return bool(files) and self.request.is_medium(files[0])

    def has_shards(self, path: str) -> bool:
        """Tables that lie above images describe those, and are no shards."""
        files = self.first_data(path).files
        if not files or self.request.is_medium(files[0]):
            return False
        if not self.is_table(files[0]) or not self.request.file_fields:
            return True
        return not any(map(self.has_media, self.listing(parent(files[0])).folders.values()))

    def lies_among_media(self, folder: Folder) -> bool:
        """Whether a folder's tables may only describe files that lie beside them, or below."""
        if not self.request.file_fields or is_remote(folder.path) or (self.asked and self.asked.is_table):
            return False
        return any(map(self.request.is_medium, folder.files)) or any(map(self.has_media, folder.folders.values()))

    def splits_among(self, folder: Folder) -> dict[str, list[str]]:
        """The names of its folders by split, if they are splits. Otherwise nothing."""
        if f"{folder.path}/dataset_dict.json" in folder.files:
            return {name: [name] for name in folder.folders}
        names = [name for name in folder.folders if name not in self.request.classes]
        named = list(filter(splits.split_of, names))
        if splits.is_plain_split(base_name(folder.path)) and len(named) < len(names):
            return {}
        if not splits.are_splits(names):
            named = list(filter(splits.is_plain_split, named))
            if not named or not self._holds_a_split(folder.folders[named[0]], alone=len(names) == 1):
                return {}
        with_data = [name for name in names if name in named or self.first_data(folder.folders[name]).files]
        return splits.by_split(with_data)

    def _holds_a_split(self, path: str, *, alone: bool) -> bool:
        """`train` among other names is a class, if it holds its images as a class does."""
        depth, files = self.first_data(path)
        if not files:
            return False
        return alone or depth > 0 or not self.request.is_medium(files[0])

    def modalities_among(self, folder: Folder) -> list[str]:
        """Its folders, if they are per-modality folders rather than classes: those that are named after fields."""
        if self.request.copies:
            return self._all_modalities(folder)
        names = self.request.names
        matches = {name: names.matches(name, aliases=True) for name in folder.folders}
        wanted = [name for name in folder.folders if matches[name] and name not in self.request.classes]
        wanted.sort(key=lambda name: min(matches[name]))  # Unshuffled order follows the recipe's first field.
        if not wanted or self.has_shards(folder.folders[wanted[0]]):
            return wanted
        textual = names.of_kind(*kinds.NEVER_IMAGES)
        wanted = [
            name for name in wanted if matches[name][0].field not in textual or not self.has_media(folder.folders[name])
        ]
        covered = {match.field for name in wanted for match in matches[name]}
        if len(covered) > 1:
            return wanted
        lacking = {field.kind for number, field in enumerate(names.fields) if field.required and number not in covered}
        if not covered or lacking - {kinds.LABEL}:
            return []
        return wanted if self._is_a_lone_modality(folder, wanted[0], needs_labels=bool(lacking)) else []

    def _is_a_lone_modality(self, folder: Folder, name: str, *, needs_labels: bool) -> bool:
        """For a folder such as `images` that is the only one which is named after a field."""
        has_classes = self.first_data(folder.folders[name]).depth > 0
        if needs_labels and not has_classes and len(folder.folders) > 1:
            return False  # Only as classes do the folders give a label.
        others = [path for other, path in folder.folders.items() if other != name and not self.request.is_map(other)]
        if any(map(self.has_media, others)):
            raise DataError(
                f"{shown(folder.path)} has the folders {listed(folder.folders)}, which may be classes or modalities. "
                f"To read {name} alone, end the path in /[{name}]. To read all, pass "
                f"{spelt('storage.classes', [...])} with every name."
            )
        return True

    def _all_modalities(self, folder: Folder) -> list[str]:
        """Without a recipe to name them, modalities show by their files: each folder has one for the same key."""
        first_files = {}
        for name, path in folder.folders.items():
            first = self._first_file(path)
            if first and name not in self.request.classes:
                first_files[name] = first
        if not first_files:
            return []
        lead = self._leading_modality(first_files)
        others = [name for name in first_files if name != lead]
        is_told = self.request.copies and self.request.copies.by_modality
        if is_told or any(self._accompanies(folder, name, lead) for name in others):
            return [lead, *others]
        return []

    def _leading_modality(self, first_files: dict[str, str]) -> str:
        """A folder of media leads if there is one. Among equals, one with a name that a field reads comes first."""
        named = [name for name in first_files if self.request.names.matches(name, aliases=True)]
        candidates = [*named, *first_files]
        for name in candidates:
            if self.request.is_medium(first_files[name]):
                return name
        return candidates[0]

    def _accompanies(self, folder: Folder, name: str, lead: str) -> bool:
        """Whether a folder holds another modality of the samples in `lead`. Classes may share their files' names."""
        first = self._first_file(folder.folders[name]) or ""
        beside = self.listing(parent(first).replace(folder.folders[name], folder.folders[lead], 1)).files
        stem = os.path.splitext(base_name(first).removesuffix(".gz"))[0]
        twins = [url for url in beside if base_name(url).startswith(f"{stem}.")]
        if not twins:
            return False
        is_named = bool(self.request.names.matches(lead, aliases=True)) or self.request.is_map(lead)
        if self.format_of(first):  # The configs of a data set have shards of the same names too.
            return is_named or self.request.is_map(name)
        if not self.request.is_medium(first):
            return True
        return self.request.is_map(name) and (is_named or extension_of(first) != extension_of(twins[0]))

    def _first_file(self, path: str) -> str | None:
        folder = self.listing(path)
        for _ in range(_DEEPEST):
            first = next((url for url in folder.files if not is_description(url)), None)
            if first or not folder.folders:
                return first
            folder = self.listing(next(iter(folder.folders.values())))
        return None


def _at_the_end(ending: str) -> re.Pattern[str]:
    return re.compile(f"(?:{ending})$", re.IGNORECASE)
