"""What a search through a source's paths has found so far."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from daliload.base.errors import DataError
from daliload.sources.content.extensions import extension_of, is_hidden
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Root
from daliload.sources.locating import declared, splits
from daliload.sources.locating.beside import LEVELS
from daliload.sources.locating.patterns import as_glob
from daliload.sources.locating.tree import Folder, Tree
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown

_NOTES = ("json", "txt", "parquet")  # what tools write beside shards that are no tables


class Chosen(NamedTuple):
    settled: bool  # whether that has chosen the split, so that nothing further down need
    paths: Collection[str]  # those that are read


class Findings:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.request = tree.request
        self.source = tree.request.source
        self.shards: list[Root] = []
        self.roots: list[Root] = []  # of loose files
        self.only: set[str] = set()  # the images among them that the source names, if it picks some
        self.described: list[str] = []  # the folders whose files the shards' rows name
        self.absent: list[str] = []  # shards that a manifest or a series has, and their folder lacks
        self.split: str | None = None
        self.splits: dict[str, list[str]] = defaultdict(list)
        self.unsplit: list[str] = []  # places where no name has chosen the split
        self.config = self.source.config  # until it has been found
        self.left_out = LeftOut()
        self._listed_in = cache(partial(declared.listed_in, self.request.storage))

    def listing_of(self, folder: str) -> declared.Listed | None:
        """What a file in this folder says of its shards."""
        if has_no_folder(folder) or self.source.samples_per_shard:
            return None
        return self._listed_in(folder.rstrip("/"))

    def matching(self, pattern: str) -> list[str]:
        if not (urls := self.request.storage.glob(as_glob(pattern) or pattern)):
            raise DataError(f"{shown(pattern)} matches no file. Check the path and the pattern.")
        return urls

    def choose(self, groups: splits.Groups, where: str) -> Chosen:
        """Choose among the paths of several splits, and note those of the others."""
        split, chosen = splits.choose(groups, self.source.split, shown(where))
        self.split = self.split or split
        if len(groups) > 1:
            for name, paths in groups.items():
                self.splits[name] += paths
                for path in paths:
                    if path not in chosen:
                        is_folder = self.tree.format_of(path) is None
                        self.left_out.add(shown(path), "another split", data=False, folder=is_folder)
        return Chosen(split is not None, chosen)

    def note_split(self, place: str, settled: bool) -> None:
        if not settled:
            self.unsplit.append(place)

    def by_split(self, paths: Sequence[str]) -> dict[str, list[str]]:
        """Paths by the folders in which they differ, or else by their names."""
        lie_apart = len({parent(path) for path in paths}) > 1
        if lie_apart and (groups := splits.in_paths(paths, self.request.classes, stems=False)):
            return groups
        return splits.grouped({path: self.tree.stem_of(path) for path in paths})

    def named_by_split(self, paths: Sequence[str]) -> dict[str, list[str]]:
        """As `by_split`, for the source's own paths. Their split may also be a folder that holds them all."""
        groups = self.by_split(paths)
        is_folder = self.tree.format_of(paths[0]) is None
        in_one_folder = len({parent(path) for path in paths}) == 1
        if len(groups) == 1 and is_folder and in_one_folder and not splits.is_plain_split(base_name(paths[0])):
            groups = {splits.UNNAMED: list(paths)}  # A data set's own folder may have any name.
        above = list(filter(splits.is_plain_split, paths[0].split("/")[-LEVELS:-1]))
        if above and list(groups) == [splits.UNNAMED]:
            return splits.grouped(dict.fromkeys(paths, above[-1]))
        return groups

    def leave_files(self, files: Sequence[str], shards: Sequence[str]) -> None:
        """Account for the `files` that are neither these shards nor another split's, nor the list of them."""
        have_notes = bool(shards) and not self.tree.is_table(shards[0])
        for url in sorted(set(files).difference(shards, *self.splits.values())):
            if base_name(url) == declared.MANIFEST and self._is_our_manifest(url):
                continue
            is_note = have_notes and extension_of(url) in _NOTES
            self.left_out.add_stray(shown(url), "no shard of this source", data=not is_note, lost=False)

    def leave_rest(self, folder: Folder, entered: Collection[str], cause: str, shards: Sequence[str] = ()) -> None:
        """Account for what a folder holds beside the folders that are `entered` and its `shards`."""
        files, folders = self.tree.entries(folder.path)
        self.leave_files(files, shards)
        for path in sorted(set(folders).difference(*self.splits.values())):
            name = base_name(path)
            if name not in entered:
                self.left_out.add(shown(path), "hidden" if is_hidden(name) else cause, data=False, folder=True)

    def _is_our_manifest(self, url: str) -> bool:
        return declared.is_ours(self.request.storage.read_small(url))
