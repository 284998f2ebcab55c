"""From a source to its `Layout`. A setting decides; then what the data declares; then a name; else it is refused."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any

from daliload.base.errors import DataError, check_choice, listed
from daliload.base.identity import digest
from daliload.sources.content.extensions import extension_of, is_hidden
from daliload.sources.inventory import UNREAD, LeftOut
from daliload.sources.layout import DESCRIPTIONS, Layout, Root, Shard
from daliload.sources.locating import declared, splits
from daliload.sources.locating.beside import LEVELS, splits_beside
from daliload.sources.locating.described import tables_of
from daliload.sources.locating.pairs import paired_layout
from daliload.sources.locating.patterns import as_glob, expand_braces, normalised, split_brackets
from daliload.sources.locating.shards import format_among, found_shards, loose_shard
from daliload.sources.locating.tree import Folder, Tree, format_of, stem_of
from daliload.sources.locating.walk import files_under
from daliload.sources.request import Request
from daliload.sources.storage.storage import DESCRIBED, File
from daliload.sources.storage.urls import base_name, has_no_folder, is_remote, is_web, parent, shown

_FORMATS = ("auto", *(name for name in DESCRIPTIONS if name not in ("paired", "datasets", "objects")))
_TOO_MANY_TO_ASK = 1000  # a web server for each one's size
_HUB_NAME = "dataset.parquet"  # Saved states and the keys of a data set's rows have this name.


def locate(request: Request) -> Layout:
    """All that can be said without reading a shard. A split that is asked for and not found is left to the rows."""
    source = request.source
    check_choice("format", source.format, _FORMATS)
    layout = _of_object(request) if source.is_object else paired_layout(request) or _Locator(request).run()
    inapplicable = {
        "format": source.is_object and source.format != "auto",
        "config": (source.is_object or layout.pairing) and source.config,
        "max_samples": source.max_samples and layout.format != "folders",
        "companions": source.companions and layout.format not in ("folders", "webdataset"),
        "image_root": source.image_root is not None
        and layout.format in ("folders", "paired", "webdataset", "tfrecord"),
        "samples_per_shard": source.samples_per_shard and (source.is_object or layout.format in ("folders", "paired")),
    }
    for setting in (setting for setting, given in inapplicable.items() if given):
        raise ValueError(f"{setting} cannot act on {layout.source}, whose format is {layout.format!r}. Leave it out.")
    return layout


def _of_object(request: Request) -> Layout:
    given, library = request.source.path, sys.modules.get("datasets")
    chosen, split, others = [given], None, {}
    if library and isinstance(given, library.DatasetDict):
        split, names = splits.choose({str(name): [name] for name in given}, request.source.split, "The DatasetDict")
        chosen, others = [given[name] for name in given if name in names], dict.fromkeys(map(str, given), ())
    name = type(given).__name__
    if not isinstance(chosen[0], getattr(library, "Dataset", ())):
        return Layout(name, "objects", shards=(Shard((File(name, None, ""),)),))
    shards = tuple(Shard((File(_HUB_NAME, None, own._fingerprint),)) for own in chosen)
    transformed = any(own.format["type"] == "custom" for own in chosen)  # Only its items show what it holds.
    return Layout(name, "objects" if transformed else "datasets", split, others, shards=shards)


class _Locator:
    def __init__(self, request: Request) -> None:
        self._request, self._source, self._storage = request, request.source, request.storage
        self._tree, self._listed_in = Tree(request), cache(partial(declared.listed_in, request.storage))
        self._files: list[Root] = []  # each shard's: folder names, and a file in each
        self._roots: list[Root] = []
        self._only: set[str] = set()
        self._described: list[str] = []
        self._absent: list[str] = []
        self._split: str | None = None
        self._splits: dict[str, list[str]] = defaultdict(list)
        self._unsplit: list[str] = []  # places where no name has chosen the split
        self._config, self._left_out = self._source.config, LeftOut()

    def run(self) -> Layout:
        named = []
        for pattern in self._source.patterns:
            folders, patterns = split_brackets(normalised(pattern))
            named += [Root(tuple(folders), paths) for paths in zip(*map(expand_braces, patterns), strict=True)]
        for place, settled in self._of_split(named):
            (self._add_matches if as_glob(place.paths[0]) else self._add_one)(place, settled)
        if self._roots and self._files:
            raise DataError(
                f"{shown(self._roots[0].paths[0])} holds no shards, while {shown(self._files[0].paths[0])} is one. "
                "A source is either shards or loose files; combine them with a Mixture."
            )
        asked, first = self._source.split, (self._roots or self._files)[0].paths[0]
        if asked and self._split and self._unsplit and not asked.endswith("?") and asked != splits.ALL:
            raise splits.no_split(shown(self._unsplit[0]), asked, "Leave it out of the source.")
        if self._config:
            raise DataError(f"{shown(first)} has no config {self._config!r}, in a card or as a folder. Leave it out.")
        if self._roots:
            shards: tuple[Shard, ...] = (loose_shard(self._request, self._roots, self._only),)
        else:
            shards = found_shards(self._request, self._files, self._absent, self._listing_of, self._left_out)
        manifests = [own.manifest for own in map(self._listing_of, {parent(f.paths[0]) for f in self._files}) if own]
        classes = {tuple(manifest.classes) for manifest in manifests if manifest and manifest.classes}
        if len(classes) > 1:
            raise DataError(f"The manifests of {shown(first)} and others have different classes. Use a Mixture.")
        is_list = self._request.needs_video and self._source.format == "auto" and first.lower().endswith(".txt")
        asked_format = "table" if is_list else self._source.format
        own, beside = (None, {}) if self._splits else splits_beside(self._request, self._tree)
        return Layout(
            shown(parent(first) if len(shards) > 1 else first),
            "folders" if self._roots else format_among(asked_format, [place.paths[0] for place in self._files]),
            own or self._split,
            {name: tuple(paths) for name, paths in (self._splits or beside).items()},
            classes=next(iter(classes), ()),
            left_out=tuple(self._left_out),
            shards=shards,
            roots=tuple(self._roots),
            only=frozenset(self._only),
            described=tuple(self._described),
            beside=bool(beside),
            order=digest(orders)[:8]
            if (orders := sorted(own.order for own in manifests if own)) and all(orders)
            else "",
        )

    def _choose(self, groups: splits.Groups, where: str) -> tuple[bool, set[str]]:
        """Whether that has settled the split, and which of the paths in `groups` are read."""
        split, chosen = splits.choose(groups, self._source.split, shown(where))
        self._split = self._split or split
        for name, paths in groups.items() if len(groups) > 1 else ():
            self._splits[name] += paths
            for path in (path for path in paths if path not in chosen):
                self._left_out.add(shown(path), "another split", data=False, folder=not format_of(path))
        return split is not None, chosen

    def _of_split(self, named: list[Root]) -> list[tuple[Root, bool]]:
        """What the source names is all read, unless a split is asked for. Each with whether its name settles that."""
        if not self._source.split or not (groups := self._by_split([place.paths[0] for place in named], named=True)):
            return [(place, False) for place in named]
        settled, chosen = self._choose(groups, "The source") if len(groups) > 1 else self._settles(groups)
        return [(place, settled) for place in named if place.paths[0] in chosen]

    def _settles(self, groups: splits.Groups) -> tuple[bool, set[str]]:
        """As `_choose`, for the one split that a path's own name spells. Another may well lie inside."""
        asked = (self._source.split or "").removesuffix("?")
        split, chosen = splits.choose(groups, asked, "")
        self._split = split if split != splits.ALL else None
        return bool(self._split), chosen

    def _by_split(self, paths: Sequence[str], *, named: bool = False) -> dict[str, list[str]]:
        """By the folders in which they differ, else by their names, else by a folder that holds them all."""
        apart = len({parent(path) for path in paths}) > 1
        if apart and (groups := splits.in_paths(paths, self._request.classes, stems=False)):
            return groups
        groups = splits.grouped({path: stem_of(path) for path in paths})
        if named and len(groups) == 1 and not format_of(paths[0]) and not splits.is_plain_split(base_name(paths[0])):
            groups = {splits.UNNAMED: list(paths)}  # A data set's own folder may have any name.
        above = list(filter(splits.is_plain_split, paths[0].split("/")[-LEVELS:-1])) if named else []
        return splits.grouped(dict.fromkeys(paths, above[-1])) if above and [*groups] == [splits.UNNAMED] else groups

    def _add_matches(self, place: Root, settled: bool) -> None:
        matches = [self._matching(path) for path in place.paths]
        if not place.folders and self._request.images and any(map(self._request.is_picture, matches[0])):
            self._add_images(re.split(r"[*?\[]", place.paths[0])[0].rpartition("/")[0], matches[0], settled)
        elif not place.folders and not any(map(format_of, matches[0])):
            groups = splits.in_paths([f"{match}/" for match in matches[0]], self._request.classes, stems=False)
            groups = {split: [path[:-1] for path in own] for split, own in groups.items()}
            done, chosen = self._choose(groups, place.paths[0]) if groups and not settled else (settled, matches[0])
            for match in (match for match in matches[0] if match in chosen):
                self._add_one(Root((), (match,)), done)
        else:
            shards = [self._tree.shards_among(own) or own for own in matches]
            for own, used in zip(matches, shards, strict=True):
                self._leave_files(own, used)
            self._add_shards(place, shards, settled)

    def _matching(self, pattern: str) -> list[str]:
        if not (found := self._storage.glob(as_glob(pattern) or pattern)):
            raise DataError(f"{shown(pattern)} matches no file. Check the path and the pattern.")
        return found

    def _add_images(self, folder: str, images: Sequence[str], settled: bool) -> None:
        if is_remote(folder) or tables_of(self._request, self._tree.listing(folder)):
            raise DataError(
                f"Images can be picked only in a local folder that no table describes. Name {shown(folder)}."
            )
        self._only.update(images)
        if Root((), (folder,)) not in self._roots:
            self._roots.append(Root((), (folder,)))
        self._unsplit += [] if settled else [folder]

    def _add_one(self, place: Root, settled: bool) -> None:
        path = place.paths[0]
        if self._request.is_picture(path) and os.path.isfile(path):
            self._add_images(os.path.commonpath([*map(parent, self._only), parent(path)]), [path], settled)
        elif is_web(path) and not format_of(path) and (listing := self._listing_of(path)):
            # A web server has no listing, but a manifest names the shards.
            found = [[f"{folder.rstrip('/')}/{name}" for name in listing.shards] for folder in place.paths]
            for url, (_, size) in zip(found[0], listing.shards.values(), strict=True):
                if listing.manifest and len(listing.shards) > _TOO_MANY_TO_ASK:
                    self._storage.expect(File(url, size, DESCRIBED + listing.manifest.job))
            self._add_shards(place, found, settled)
        elif (is_remote(path) and format_of(path)) or not any(self._tree.listing(path)[1:]):
            self._files.append(place)
            self._unsplit += [] if settled else [path]
        else:
            self._add_folder(place, settled)

    def _add_folder(self, place: Root, settled: bool) -> None:
        tree, folder = self._tree, self._tree.listing(place.paths[0])

        def descend(names: Collection[str], cause: str, settled: bool) -> None:
            self._leave_rest(folder, names, cause)
            for name in names:
                self._add_folder(place._replace(paths=tuple(f"{p.rstrip('/')}/{name}" for p in place.paths)), settled)

        if not place.folders and self._add_declared(folder, settled):
            return
        shards, asked = tree.shards_among(folder.files), (self._source.split or "").removesuffix("?")
        if shards and format_of(shards[0]) == "table" and self._describe_images(folder, shards):
            shards = []
        groups = {} if settled or (shards and not asked) else tree.splits_among(folder)
        if self._config in folder.folders:
            name, self._config = self._config, None
            descend([name or ""], "another config", settled)
        elif not settled and asked in folder.folders and not (shards and splits.split_of(asked) and not groups):
            own = {name: [path] for name, path in folder.folders.items() if name == asked or splits.split_of(name)}
            self._choose(own, folder.path)
            descend([asked], "outside the split", True)
        elif groups:
            paths = {split: [folder.folders[name] for name in names] for split, names in groups.items()}
            settled, chosen = self._choose(paths, folder.path)
            descend(sorted(map(base_name, chosen)), "outside the split", settled)
        elif shards:
            self._add_folder_of_shards(place, settled)
        elif not place.folders and (wanted := tree.modalities_among(folder)):
            self._leave_rest(folder, wanted, UNREAD)
            self._add_folder(Root(tuple(wanted), tuple(folder.folders[name] for name in wanted)), settled)
        elif inner := [name for name, path in list(folder.folders.items())[:2] if tree.has_shards(path)]:
            if len(folder.folders) > 1:
                raise DataError(
                    f"{shown(folder.path)} has the folders {listed(folder.folders)}"
                    + (f", and no split {asked!r}. " if asked and not settled else ". ")
                    + f"Name the one to read, as in config={inner[0]!r}, or list per-modality folders in brackets."
                )
            descend(inner, UNREAD, settled)  # TensorFlow Datasets' NAME/CONFIG/VERSION, and the Hub's data/
        elif is_remote(folder.path):
            raise DataError(f"{shown(folder.path)} holds no shards. Write remote data as shards, with `daliload pack`.")
        else:
            self._roots.append(place)
            self._unsplit += [] if settled else [folder.path]

    def _describe_images(self, folder: Folder, tables: Sequence[str]) -> bool:
        """Whether tables that are not the samples lie among images, or above them."""
        if not self._request.images or self._source.format == "table" or is_remote(folder.path):
            return False
        return any(map(self._request.is_picture, folder.files)) or any(
            map(self._tree.has_images, folder.folders.values())
        )

    def _add_declared(self, folder: Folder, settled: bool) -> bool:
        """Whether the folder says itself where its samples are."""
        has = {url.rpartition("/")[2] for url in folder.files}.__contains__
        if has("README.md") and (card := declared.card_config(self._storage, folder.path, self._config)):
            (inner, patterns), self._config = card, None
            if patterns or inner != folder.path:
                self._add_config(inner, patterns, settled)
                return True
        if has("state.json") and (files := declared.saved_files(self._storage, folder.path)):
            self._leave_rest(folder, (), "not in the folder's own index", files)
            self._add_shards(Root((), (folder.path,)), [files], settled)
            return True
        shards = self._tree.shards_among(folder.files)
        if shards and (format_of(shards[0]) != "table" or not self._describe_images(folder, shards)):
            return False
        alone = len(folder.folders) == 1 and not shards and splits.is_plain_split(next(iter(folder.folders)))
        if tables := [] if alone else tables_of(self._request, folder):
            self._described.append(folder.path)
            first = len(self._files)
            self._add_shards(Root((), (folder.path,)), [tables], settled)
            read = {re.sub(r"\d+", "", stem_of(own.paths[0])): own.paths[0] for own in self._files[first:]}
            if len(read) > 1 and not all(map(splits.split_of, read)):
                raise DataError(f"{listed(read.values(), 5)} all describe images. Name those to read as the source.")
        return bool(tables)

    def _add_config(self, folder: str, patterns: Mapping[str, list[str]], settled: bool) -> None:
        if not patterns:
            self._add_folder(Root((), (folder,)), settled)
            return
        settled, chosen = self._choose(patterns, folder)
        found = [url for own in patterns.values() for path in own if path in chosen for url in self._matching(path)]
        if shards := [url for url in found if format_of(url)] if not any(map(self._request.is_picture, found)) else []:
            self._absent += declared.absent_from_series(shards)
            self._files += [Root((), (url,)) for url in dict.fromkeys(shards)]
            self._unsplit += [] if settled else [folder]
            return
        top, images = (
            os.path.commonpath([parent(url) for url in found if url[-1] != "/"]),
            list(filter(self._request.is_picture, found)),
        )
        if is_remote(folder) or set(images) >= {
            path for _, path in files_under(top, LeftOut()) if self._request.is_picture(path)
        }:
            self._add_folder(Root((), (top,)), True)  # an imagefolder
        else:
            self._add_images(top, images, True)

    def _add_folder_of_shards(self, place: Root, settled: bool) -> None:
        """All of a folder is asked for, so nothing that it should hold may be missing, and no data be left in it."""
        folders = list(map(self._tree.listing, place.paths))
        found = [self._tree.shards_among(folder.files) for folder in folders]
        for folder, shards in zip(folders, found, strict=True):
            self._leave_rest(folder, (), "beside the shards", shards)
            listing, used = self._listing_of(folder.path), set(shards)
            strays = [url for url in folder.files if url not in used and re.search(r"\.(tar|tf_?record)", url[-20:])]
            strays += [path for path in folder.folders.values() if self._is_rival(path, shards)]
            if listing and listing.manifest:
                strays += [url for url in shards if url.rpartition("/")[2] not in listing.shards]
            if strays := [
                url for url in strays if not is_hidden(url) and not url.endswith((".idx", ".index", ".json"))
            ]:
                raise DataError(
                    f"{shown(folder.path)} holds shards, and also {listed(map(base_name, strays), 3)}, which may be "
                    f"samples too. Name those to read, as in {shown(folder.path)}/*.{extension_of(shards[0])}, or "
                    'pass format="folders" for loose files.'
                )
        first = len(self._files)
        self._add_shards(place, found, settled)
        self._absent += declared.absent_from_series([own.paths[0] for own in self._files[first:]])
        if listing := self._listing_of(folders[0].path):
            have = {url.rpartition("/")[2] for url in found[0]}
            read = {own.paths[0].rpartition("/")[2] for own in self._files[first:]}
            due = [own for own in listing.splits.values() if read.intersection(own)] or [list(listing.shards)]
            self._absent += [f"{shown(folders[0].path)}/{name}" for own in due for name in own if name not in have]

    def _is_rival(self, path: str, shards: Sequence[str]) -> bool:
        """Whether a folder beside shards holds more of their kind, or images that they may be an archive of."""
        files = [] if splits.split_of(base_name(path)) and self._source.split else self._tree.first_data(path)[1]
        alike = files and shards and format_of(files[0]) == format_of(shards[0])
        return bool(alike or (files and self._request.is_picture(files[0]) and format_of(shards[0]) == "webdataset"))

    def _add_shards(self, place: Root, found: Sequence[Sequence[str]], settled: bool) -> None:
        """Those of one split, of the files of each modality. One that a modality lacks is reported as missing."""
        listing = None if as_glob(place.paths[0]) else self._listing_of(place.paths[0])
        names = {name: split for split, own in listing.splits.items() for name in own} if listing else {}
        if names and all(base_name(url) in names for url in found[0]):
            groups: Any = defaultdict(list)
            for url in found[0]:
                groups[names[base_name(url)]].append(url)
        else:
            groups = self._by_split(found[0])
        done, chosen = (False, set(found[0])) if settled and len(groups) == 1 else self._choose(groups, place.paths[0])
        self._unsplit += [] if settled or done else [place.paths[0]]
        for stem in (stem for stem, count in Counter((parent(u), stem_of(u)) for u in chosen).items() if count > 1):
            twins = sorted(shown(url) for url in chosen if (parent(url), stem_of(url)) == stem)
            raise DataError(f"{listed(twins)} may be the same data twice. Narrow the pattern, or list both as source.")
        if len(place.paths) == 1:
            self._files += [Root(place.folders, (url,)) for url in found[0] if url in chosen]
            return
        # The paths differ in the folder's name alone; a glob's own part begins after that folder.
        levels = zip(*(path.split("/") for path in place.paths), strict=True)
        depth, names_here = next((depth, own) for depth, own in enumerate(levels) if len(set(own)) > 1)
        around = {(tuple(url.split("/")[:depth]), tuple(url.split("/")[depth + 1 :])) for urls in found for url in urls}
        others = set(found[0]) - chosen
        for before, after in sorted(around):
            if (paths := tuple("/".join([*before, name, *after]) for name in names_here))[0] not in others:
                self._files.append(Root(place.folders, paths))

    def _leave_files(self, files: Sequence[str], shards: Sequence[str]) -> None:
        for url in sorted(set(files).difference(shards, *self._splits.values())):
            notes = bool(shards) and format_of(shards[0]) != "table" and extension_of(url) in ("json", "txt", "parquet")
            self._left_out.add_stray(shown(url), "no shard of this source", data=not notes, lost=False)

    def _leave_rest(self, folder: Folder, entered: Collection[str], cause: str, shards: Sequence[str] = ()) -> None:
        """Account for what a folder holds beside those `entered` and its `shards`."""
        files, folders = self._tree.entries(folder.path)
        self._leave_files(files, shards)
        for path in sorted(set(folders).difference(*self._splits.values())):
            if (name := base_name(path)) not in entered:
                self._left_out.add(shown(path), "hidden" if is_hidden(name) else cause, data=False, folder=True)

    def _listing_of(self, folder: str) -> declared.Listed | None:
        return None if has_no_folder(folder) or self._source.samples_per_shard else self._listed_in(folder.rstrip("/"))
