"""What the folders in a folder are: splits, modalities or classes."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from daliload.base.errors import DataError, listed
from daliload.sources.content.extensions import extension_of, is_description, is_hidden, is_image
from daliload.sources.locating import splits
from daliload.sources.locating.found import Folder, Format
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, shown

_DEEPEST = 4


class Glimpse(NamedTuple):
    """The first files that lie in or under a folder."""

    depth: int
    files: list[str]
    images: dict[str, str]  # the extension of each, by its path from that folder without it


class Layouts:
    """Looks at folders for one request."""

    def __init__(self, request: Request, formats: Sequence[type[Format]]) -> None:
        self._request, self._names = request, request.names
        self.formats = [format for format in formats if request.source.format in ("auto", format.name)]
        self.entries, self.listing = cache(request.storage.entries), cache(self._listing)

    def _listing(self, path: str) -> Folder:
        files, folders = ([url for url in urls if not is_hidden(base_name(url))] for urls in self.entries(path))
        return Folder(path, files, {base_name(url): url for url in folders})

    def glimpse(self, path: str) -> Glimpse:
        folder = self.listing(path)
        for depth in range(_DEEPEST):
            files = [url for url in folder.files if not is_description(url)]
            images = {url[len(path) :].rpartition(".")[0]: extension_of(url) for url in files if is_image(url)}
            if images or not folder.folders or self.shards_among(files):
                return Glimpse(depth, files, images)
            folder = self.listing(next(iter(folder.folders.values())))
        return Glimpse(_DEEPEST, files, {})

    def shards_among(self, files: list[str]) -> list[str]:
        for format in self.formats:
            if format.file_names and (found := list(filter(format.file_names.search, files))):
                return found
        if self._request.source.format in ("auto", "folders"):
            return []
        return [url for url in files if not is_description(url) and not is_hidden(url)]

    def shards_in(self, folder: Folder) -> list[str]:
        """A labels.csv beside images does not make their folder a table."""
        shards = self.shards_among(folder.files)
        if shards and self._request.source.format == "auto" and (folder.folders or any(map(is_image, folder.files))):
            own = next(format for format in self.formats if format.file_names and format.file_names.search(shards[0]))
            if not own.holds_samples(self._request, shards[0]):
                return []
        return shards

    def leads_to_shards(self, path: str, depth: int = 2) -> bool:
        folder = self.listing(path)
        if self.shards_in(folder):
            return True
        if not depth or not folder.folders or not all(map(is_description, folder.files)):
            return False
        return self.leads_to_shards(next(iter(folder.folders.values())), depth - 1)

    def holds_data(self, path: str) -> bool:
        return bool(self.glimpse(path).images) or self.leads_to_shards(path)

    def splits_among(self, folder: Folder) -> dict[str, list[str]]:
        """The names of its folders by split, if they are splits. Otherwise nothing."""
        if any(base_name(url) == "dataset_dict.json" for url in folder.files):
            return {name: [name] for name in folder.folders}
        names = [name for name in folder.folders if name not in (self._request.source.classes or ())]
        named = [name for name in names if splits.split_of(name)]
        if not named or (splits.is_plain_split(base_name(folder.path)) and len(named) < len(names)):
            return {}
        if not splits.are_splits(names):
            # One such name among others is a class if it is built as they are.
            named = list(filter(splits.is_plain_split, named))
            if len(named) != 1:
                return {}
            own = self.glimpse(folder.folders[named[0]])
            others = (self.glimpse(folder.folders[name]) for name in names if name not in named)
            alike = any(other.images and other.depth == own.depth for other in others)
            if own.images and (alike or len(names) == 1) and (own.depth == 0 or len(names) > 2):
                return {}
        return splits.by_split([name for name in names if name in named or self.holds_data(folder.folders[name])])

    def modalities_among(self, folder: Folder) -> list[str]:
        """The folders that are named after fields, if they are per-modality folders rather than classes."""
        fields, inner = self._names.fields, folder.folders
        matches = {name: self._names.matches(name, aliases=True) for name in inner}
        wanted = [name for name in inner if matches[name] or not fields]
        if not wanted or set(wanted) & set(self._request.source.classes or ()):
            return []
        # Unshuffled order follows the first folder, so that is the one of the recipe's first field.
        wanted.sort(key=lambda name: min(matches[name], default=(0, 0)))
        covered = {number for name in wanted for number, _ in matches[name]}
        needed = {number for number, field in enumerate(fields) if field.required and field.role != "label"}
        if self.leads_to_shards(inner[wanted[0]]):
            return wanted
        if not covered or not (needed <= covered or len(covered) > 1):
            return []
        return [] if self._are_classes(folder, wanted, covered) else wanted

    def is_a_map(self, name: str) -> bool:
        """Whether a folder is named as one of depth maps, masks or the like."""
        return bool(re.fullmatch(self._request.conventions.maps, name, re.IGNORECASE))

    def _are_classes(self, folder: Folder, wanted: list[str], covered: set[int]) -> bool:
        fields, main = self._names.fields, self.glimpse(folder.folders[wanted[0]])
        if not main.images:
            return False
        # Photos where captions or labels should be, or under a second name for the image.
        for name in wanted[1:]:
            own = [fields[number] for number, _ in self._names.matches(name, aliases=True)]
            if all(field.role or field.extensions for field in own) and self._alike(folder.folders[name], main):
                return True
        others = {
            name: found
            for name, path in folder.folders.items()
            if name not in wanted and not self.is_a_map(name) and (found := self.glimpse(path)).images
        }
        if not others:
            return False
        lacks_label = any(field.role == "label" and number not in covered for number, field in enumerate(fields))
        aligned = [name for name, found in others.items() if found.images.keys() & main.images.keys()]
        if (lacks_label and not main.depth) or (not aligned and len(wanted) == 1):
            return True
        if len(wanted) == 1 and not lacks_label and any(self._alike(folder.folders[name], main) for name in aligned):
            raise DataError(
                f"{shown(folder.path)} has the folders {listed(folder.folders)}, which may be classes or modalities. "
                f"To read {wanted[0]} alone, end the path in /[{wanted[0]}]. To read all, pass "
                f"Source(path, classes={sorted(folder.folders)[:3]!r}) with every name."
            )
        return False

    def _alike(self, path: str, main: Glimpse) -> bool:
        return bool(set(self.glimpse(path).images.values()) & set(main.images.values()))
