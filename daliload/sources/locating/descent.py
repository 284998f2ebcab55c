"""From each path of a source down to its shards or its loose files."""

import os
import re
from collections.abc import Collection, Sequence

from daliload.base.errors import DataError, listed
from daliload.sources.inventory import UNREAD, LeftOut
from daliload.sources.layout import Root
from daliload.sources.locating import declared, splits
from daliload.sources.locating.described import tables_of
from daliload.sources.locating.findings import Chosen, Findings
from daliload.sources.locating.patterns import as_glob
from daliload.sources.locating.shard_sets import add_folder_of_shards, add_shards
from daliload.sources.locating.tree import Folder
from daliload.sources.locating.walk import files_under
from daliload.sources.storage.urls import base_name, is_remote, is_web, parent, shown

_TOO_MANY_TO_ASK = 1000  # a web server for each one's size


class Descent:
    """Each step is told whether the split is `settled`: whether a name on the way has already chosen it."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._tree = findings.tree
        self._request = findings.request
        self._asked = splits.asked_of(findings.source.split)

    def add(self, place: Root, settled: bool) -> None:
        if as_glob(place.paths[0]):
            self._add_matches(place, settled)
        else:
            self._add_path(place, settled)

    def _add_matches(self, place: Root, settled: bool) -> None:
        pattern = place.paths[0]
        matches = list(map(self._findings.matching, place.paths))
        if not place.folders and self._request.file_fields and any(map(self._request.is_medium, matches[0])):
            fixed_start = re.split(r"[*?\[]", pattern)[0]
            self._add_picked(fixed_start.rpartition("/")[0], matches[0], settled)
        elif not place.folders and not any(map(self._tree.format_of, matches[0])):
            self._add_each(pattern, matches[0], settled)
        else:
            shards = [self._tree.shards_among(urls) or urls for urls in matches]
            for urls, used in zip(matches, shards, strict=True):
                self._findings.leave_files(urls, used)
            add_shards(self._findings, place, shards, settled)

    def _add_each(self, pattern: str, paths: Sequence[str], settled: bool) -> None:
        """Folders, or files whose names say nothing."""
        as_folders = splits.in_paths([f"{path}/" for path in paths], self._request.classes, stems=False)
        groups = {split: [path.removesuffix("/") for path in folders] for split, folders in as_folders.items()}
        chosen = Chosen(settled, paths)
        if groups and not settled:
            chosen = self._findings.choose(groups, pattern)
        for path in paths:
            if path in chosen.paths:
                self._add_path(Root.at(path), chosen.settled)

    def _add_picked(self, folder: str, images: Sequence[str], settled: bool) -> None:
        if is_remote(folder) or tables_of(self._tree, self._tree.listing(folder)):
            raise DataError(
                f"Images can be picked only in a local folder that no table describes. Name {shown(folder)}."
            )
        self._findings.only.update(images)
        if Root.at(folder) not in self._findings.roots:
            self._findings.roots.append(Root.at(folder))
        self._findings.note_split(folder, settled)

    def _add_path(self, place: Root, settled: bool) -> None:
        path = place.paths[0]
        is_named_as_shard = self._tree.format_of(path) is not None
        if self._request.is_medium(path) and os.path.isfile(path):
            folder = os.path.commonpath([*map(parent, self._findings.only), parent(path)])
            self._add_picked(folder, [path], settled)
        elif is_web(path) and not is_named_as_shard and (listing := self._findings.listing_of(path)):
            self._add_listed(place, listing, settled)
        elif (is_remote(path) and is_named_as_shard) or not self._has_entries(path):
            self._findings.shards.append(place)
            self._findings.note_split(path, settled)
        else:
            self._add_folder(place, settled)

    def _has_entries(self, path: str) -> bool:
        folder = self._tree.listing(path)
        return bool(folder.files or folder.folders)

    def _add_listed(self, place: Root, listing: declared.Listed, settled: bool) -> None:
        """A web server has no listing, but a manifest names the shards."""
        files = [[f"{folder.rstrip('/')}/{name}" for name in listing.shards] for folder in place.paths]
        if listing.manifest and len(listing.shards) > _TOO_MANY_TO_ASK:
            for shard in listing.manifest.shards:
                if shard.hash:  # Without one, only the server can tell whether it is replaced.
                    url = f"{place.paths[0].rstrip('/')}/{shard.name}"
                    self._request.storage.expect(url, shard.bytes, shard.hash)
        add_shards(self._findings, place, files, settled)

    def _add_folder(self, place: Root, settled: bool) -> None:
        """The first of these that fits says what a folder is."""
        folder = self._tree.listing(place.paths[0])
        if not place.folders and self._add_declared(folder, settled):
            return
        has_shards = self._has_own_shards(folder)
        if self._findings.config in folder.folders:
            config = self._findings.config or ""
            self._findings.config = None
            self._descend(place, [config], "another config", settled)
        elif not settled and self._add_split(place, folder, has_shards=has_shards):
            return
        elif has_shards:
            add_folder_of_shards(self._findings, place, settled)
        elif not place.folders and (modalities := self._tree.modalities_among(folder)):
            self._findings.leave_rest(folder, modalities, UNREAD)
            self._add_folder(Root(tuple(modalities), tuple(folder.folders[name] for name in modalities)), settled)
        elif inner := self._folder_with_shards(folder, settled):
            self._descend(place, [inner], UNREAD, settled)
        elif is_remote(folder.path):
            raise DataError(f"{shown(folder.path)} holds no shards. Loose files must be local: download and pack them.")
        else:
            self._findings.roots.append(place)
            self._findings.note_split(folder.path, settled)

    def _descend(self, place: Root, names: Collection[str], cause: str, settled: bool) -> None:
        """Into these folders. `cause` is why the rest is left out."""
        self._findings.leave_rest(self._tree.listing(place.paths[0]), names, cause)
        for name in names:
            paths = tuple(f"{path.rstrip('/')}/{name}" for path in place.paths)
            self._add_folder(Root(place.folders, paths), settled)

    def _has_own_shards(self, folder: Folder) -> bool:
        shards = self._tree.shards_among(folder.files)
        if shards and self._tree.is_table(shards[0]):
            return not self._tree.lies_among_media(folder)
        return bool(shards)

    def _add_split(self, place: Root, folder: Folder, *, has_shards: bool) -> bool:
        """Whether its folders are splits. The one that is asked for may have any name."""
        if has_shards and not self._asked:
            return False
        groups = self._tree.splits_among(folder)
        may_be_in_the_shards = has_shards and splits.split_of(self._asked) and not groups
        if self._asked in folder.folders and not may_be_in_the_shards:
            names = [name for name in folder.folders if name == self._asked or splits.split_of(name)]
            self._findings.choose({name: [folder.folders[name]] for name in names}, folder.path)
            self._descend(place, [self._asked], "outside the split", True)
            return True
        if groups:
            paths = {split: [folder.folders[name] for name in names] for split, names in groups.items()}
            chosen = self._findings.choose(paths, folder.path)
            self._descend(place, sorted(map(base_name, chosen.paths)), "outside the split", chosen.settled)
        return bool(groups)

    def _folder_with_shards(self, folder: Folder, settled: bool) -> str | None:
        """As in TensorFlow Datasets' NAME/CONFIG/VERSION, and the Hub's data/."""
        first_two = list(folder.folders)[:2]
        inner = next((name for name in first_two if self._tree.has_shards(folder.folders[name])), None)
        if inner and len(folder.folders) > 1:
            lacks = f", and no split {self._asked!r}" if self._asked and not settled else ""
            raise DataError(
                f"{shown(folder.path)} has the folders {listed(folder.folders)}{lacks}. Name the one to read, as in "
                f"config={inner!r}, or list per-modality folders in brackets."
            )
        return inner

    def _add_declared(self, folder: Folder, settled: bool) -> bool:
        """Whether the folder says itself where its samples are: by a card, by an index, or by tables."""
        names = {url.rpartition("/")[2] for url in folder.files}
        storage = self._request.storage
        if "README.md" in names and (config := declared.card_config(storage, folder.path, self._findings.config)):
            self._findings.config = None
            if config.patterns:
                self._add_config(config, settled)
                return True
            if config.folder != folder.path:
                self._add_folder(Root.at(config.folder), settled)
                return True
        if "state.json" in names and (files := declared.saved_files(storage, folder.path)):
            self._findings.leave_rest(folder, (), "not in the folder's own index", files)
            add_shards(self._findings, Root.at(folder.path), [files], settled)
            return True
        return not self._has_own_shards(folder) and self._add_describing_tables(folder, settled)

    def _add_describing_tables(self, folder: Folder, settled: bool) -> bool:
        has_only_a_split = len(folder.folders) == 1 and splits.is_plain_split(next(iter(folder.folders)))
        if has_only_a_split and not any(map(self._tree.is_table, folder.files)):
            return False  # Its tables lie within.
        if not (tables := tables_of(self._tree, folder)):
            return False
        self._findings.described.append(folder.path)
        before = len(self._findings.shards)
        add_shards(self._findings, Root.at(folder.path), [tables], settled)
        taken = [shard.paths[0] for shard in self._findings.shards[before:]]
        series = {re.sub(r"\d+", "", self._tree.stem_of(url)): url for url in taken}
        subjects = {split.before if (split := splits.split_of(name)) else name for name in series}
        if len(subjects) > 1:
            raise DataError(f"{listed(series.values(), 5)} all describe images. Name those to read as the source.")
        return True

    def _add_config(self, config: declared.Config, settled: bool) -> None:
        findings = self._findings
        chosen = findings.choose(config.patterns, config.folder)
        patterns = [pattern for of_split in config.patterns.values() for pattern in of_split if pattern in chosen.paths]
        urls = [url for pattern in patterns for url in findings.matching(pattern)]
        images = list(filter(self._request.is_medium, urls))
        shards = list(dict.fromkeys(filter(self._tree.format_of, urls)))
        if shards and not images:
            findings.absent += declared.absent_from_series(shards)
            findings.shards += map(Root.at, shards)
            findings.note_split(config.folder, chosen.settled)
            return
        top = os.path.commonpath([parent(url) for url in urls if not url.endswith("/")])
        if is_remote(config.folder) or set(images) >= self._media_under(top):
            self._add_folder(Root.at(top), True)  # an imagefolder
        else:
            self._add_picked(top, images, True)

    def _media_under(self, folder: str) -> set[str]:
        return {path for _, path in files_under(folder, LeftOut()) if self._request.is_medium(path)}
