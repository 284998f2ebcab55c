"""From a source's patterns to its shards: which files there are, and of what format."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from daliload.base.errors import DataError, listed, suggestion
from daliload.sources.locating.manifest import read_manifest
from daliload.sources.locating.patterns import as_glob, expand_braces, normalised, split_brackets
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, is_remote, is_web, parent, shown

_log = logging.getLogger("daliload")
SPLITS = ("train", "validation", "val", "valid", "dev", "test")


class Shard(NamedTuple):
    files: tuple[File, ...]  # one for each per-modality folder
    folders: tuple[str, ...]  # their names; empty if the shard is one file that no bracket names


@dataclass
class Found:
    shards: list[Shard] = field(default_factory=list)
    roots: list[tuple[list[str], list[str]]] = field(default_factory=list)  # loose files: (folder names, their paths)


class Format(Protocol):
    """What locating needs to know of a format."""

    name: ClassVar[str]
    file_names: ClassVar[re.Pattern[str] | None]
    named_only: ClassVar[re.Pattern[str] | None]
    describes_images: ClassVar[bool]


_Format = TypeVar("_Format", bound=Format)


def discover(request: Request, formats: Sequence[type[_Format]]) -> tuple[type[_Format], Found]:
    name, found = _Discovery(request, formats).run()
    if name == "folders" and not found.roots:
        raise ValueError('format="folders" needs a folder as the path, not files.')
    return next(format for format in formats if format.name == name), found


class _Discovery:
    def __init__(self, request: Request, formats: Sequence[type[Format]]) -> None:
        source, self._formats = request.source, formats
        self._source, self._storage, self._names = source, request.storage, request.names
        self._groups: list[tuple[list[str], list[str]]] = []  # folder names, and a file in each
        self._roots: list[tuple[list[str], list[str]]] = []
        self._split_is_optional = (source.split or "").endswith("?")

    def _format_of(self, url: str) -> str | None:
        for format in self._formats:
            if any(pattern and pattern.search(base_name(url)) for pattern in (format.file_names, format.named_only)):
                return format.name
        return None

    def run(self) -> tuple[str, Found]:
        for pattern in self._source.patterns:
            folders, patterns = split_brackets(normalised(pattern))
            for paths in zip(*map(expand_braces, patterns), strict=True):
                self._add(folders, list(paths))
        if self._roots and self._groups:
            raise DataError(
                f"{shown(self._roots[0][1][0])} holds no shards, while {shown(self._groups[0][1][0])} is one. "
                "A source is either shards or loose files; combine them with a Mixture."
            )
        if self._roots:
            return "folders", Found(roots=self._roots)
        shards = self._stat()
        kinds = {self._format_of(shard.files[0].url) or self._formats[0].name for shard in shards}
        if self._source.format == "auto" and len(kinds) > 1:
            raise DataError(f"The source mixes {listed(sorted(kinds))} files. Narrow the pattern, as in '*.tar'.")
        return kinds.pop() if self._source.format == "auto" else self._source.format, Found(shards)

    def _add(self, folders: list[str], paths: list[str]) -> None:
        if as_glob(paths[0]):
            matches = [self._storage.glob(as_glob(path) or path) for path in paths]
            for path, found in zip(paths, matches, strict=True):
                if not found:
                    raise DataError(f"{shown(path)} matches no file. Check the path and the pattern.")
            if not folders and not any(map(self._format_of, matches[0])):
                for match in matches[0]:
                    self._add_one([], [match])
            else:
                self._pair(folders, paths, [self._shards_among(found) or found for found in matches])
        else:
            self._add_one(folders, paths)

    def _add_one(self, folders: list[str], paths: list[str]) -> None:
        looks_like_file = is_remote(paths[0]) and self._format_of(paths[0])
        if is_web(paths[0]) and not looks_like_file and self._add_web_folder(folders, paths):
            return
        if looks_like_file or not any(self._storage.entries(paths[0])):
            self._groups.append((folders, paths))
        else:
            self._add_folder(folders, paths)

    def _add_web_folder(self, folders: list[str], paths: list[str]) -> bool:
        """A web server has no listing, but a manifest names the shards."""
        manifest = read_manifest(self._storage, paths[0])
        for shard in manifest.shards if manifest else ():
            self._groups.append((folders, [f"{path.rstrip('/')}/{shard.name}" for path in paths]))
        return bool(manifest)

    def _add_folder(self, folders: list[str], paths: list[str], split_chosen: bool = False) -> None:
        listings = [self._storage.entries(path) for path in paths]
        files, subfolders = listings[0]
        inner = {base_name(subfolder): subfolder for subfolder in subfolders}
        split = None if split_chosen else self._source.split and self._source.split.removesuffix("?")
        if split in inner:
            self._add_folder(folders, [f"{path.rstrip('/')}/{split}" for path in paths], split_chosen=True)
        elif self._holds_shards(files):
            chosen = [
                self._of_split(path, self._shards_among(found), split)
                for path, (found, _) in zip(paths, listings, strict=True)
            ]
            self._pair(folders, paths, chosen)
        elif not folders and (wanted := self._modalities(inner)):
            self._add_folder(wanted, [inner[name] for name in wanted], split_chosen)
        elif len(inner) == 1 and self._leads_to_shards(subfolders[0]):
            # TensorFlow Datasets' NAME/CONFIG/VERSION, and the Hub's data/.
            self._add_folder(folders, [f"{path.rstrip('/')}/{next(iter(inner))}" for path in paths], split_chosen)
        elif (
            (split and not self._split_is_optional)
            or "train" in inner
            or (subfolders and self._leads_to_shards(subfolders[0]))
        ):
            raise DataError(
                f"{shown(paths[0])} has the folders {listed(inner)}"
                + (f", and no split {split!r}." if split else f", and the recipe reads {self._wanted()}.")
                + " Name the one to read, or list per-modality folders in brackets."
            )
        elif is_remote(paths[0]):
            raise DataError(f"{shown(paths[0])} holds no shards. Write remote data as shards, with `daliload pack`.")
        else:
            self._roots.append((folders, paths))

    def _wanted(self) -> str:
        return listed(wanted.spellings[0] for wanted in self._names.fields) or "any field"

    def _modalities(self, inner: dict[str, str]) -> list[str]:
        """The subfolders that are named after fields, if they are per-modality folders rather than classes."""
        wanted = [name for name in inner if self._names.matches(name)] if self._names.fields else list(inner)
        # Unshuffled order follows the first folder, so that is the one of the recipe's first field.
        wanted.sort(key=lambda name: min(self._names.matches(name), default=(0, 0)))
        covered = {number for name in wanted for number, _ in self._names.matches(name)}
        needed = {n for n, field in enumerate(self._names.fields) if field.required and field.role != "label"}
        if wanted and self._leads_to_shards(inner[wanted[0]]):
            return wanted if covered or not set(inner) & set(SPLITS) else []
        return wanted if covered and (needed <= covered or len(covered) > 1) else []

    def _holds_shards(self, files: list[str]) -> bool:
        shards = self._shards_among(files)
        beside = (format.file_names for format in self._formats if format.describes_images)
        if shards and self._source.format == "auto" and any(names and names.search(shards[0]) for names in beside):
            # A labels.csv or metadata.jsonl beside images does not make their folder a table.
            return not any(wanted.role == "image" for wanted in self._names.fields)
        return bool(shards)

    def _leads_to_shards(self, folder: str, depth: int = 2) -> bool:
        files, subfolders = self._storage.entries(folder)
        if self._holds_shards(files):
            return True
        return bool(depth and subfolders and not files) and self._leads_to_shards(subfolders[0], depth - 1)

    def _shards_among(self, files: list[str]) -> list[str]:
        for format in self._formats:
            allowed = self._source.format in ("auto", format.name)
            if allowed and format.file_names and (found := list(filter(format.file_names.search, files))):
                return found
        return files if self._source.format not in ("auto", "folders") else []

    def _of_split(self, folder: str, files: list[str], split: str | None) -> list[str]:
        """The files of one split, where several lie side by side as TensorFlow Datasets and GLUE have them."""

        def has(name: str, file: str) -> bool:
            return bool(re.search(rf"(^|[-_.]){re.escape(name)}($|[-.]|_\d)", base_name(file)))

        present = [name for name in SPLITS if any(has(name, file) for file in files)]
        if split is None or (self._split_is_optional and not present):
            if len(present) > 1:
                raise DataError(
                    f"{shown(folder)} holds the splits {listed(present)}. Choose one: "
                    f"Source(path, split={present[0]!r}), or storage.split={present[0]} on the command line."
                )
            return files
        if chosen := [file for file in files if has(split, file)]:
            return chosen
        raise DataError(
            f"{shown(folder)} has no split {split!r}. {suggestion(split, present or list(map(base_name, files)))}"
        )

    def _pair(self, folders: list[str], paths: list[str], found: list[list[str]]) -> None:
        """Match the files of per-modality folders by name. One that a folder lacks is reported as missing."""
        if len(paths) == 1:
            self._groups += [(folders, [url]) for url in found[0]]
            return
        # The paths differ in the folder's name alone; a glob's own part begins after that folder.
        depth = next(
            i for i, pieces in enumerate(zip(*(path.split("/") for path in paths), strict=True)) if len(set(pieces)) > 1
        )
        tails = {(tuple(url.split("/")[:depth]), tuple(url.split("/")[depth + 1 :])) for urls in found for url in urls}
        for before, after in sorted(tails):
            self._groups.append((folders, ["/".join([*before, path.split("/")[depth], *after]) for path in paths]))

    def _stat(self) -> list[Shard]:
        urls = [url for _, group in self._groups for url in group]
        files = dict(zip(urls, self._storage.stat_all(urls), strict=True))
        missing = [shown(url) for url, file in files.items() if file is None]
        shards = [
            Shard(tuple(present), tuple(folders))
            for folders, group in self._groups
            if len(present := [file for url in group if (file := files[url])]) == len(group)
        ]
        if len(missing) == len(files):
            raise DataError(
                f"The source matches no file: {listed(missing, 3)} not found in {parent(missing[0])}. Check the path."
            )
        if missing and not (self._source.skip_missing and shards):
            raise DataError(
                f"{len(missing)} of {len(files)} shards are missing: {listed(missing, 200)}. "
                "Fix the pattern, or go on without them with Source(..., skip_missing=True)."
            )
        if missing:
            _log.warning("Going on without %d missing shards: %s", len(missing), listed(missing))
        return shards
