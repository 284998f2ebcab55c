"""Loose files: class folders, images beside their captions, and 4M's per-modality folders.

The whole set is one shard, since loose files gain nothing from being read in order.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from daliload.base.draws import fold_each, key_of
from daliload.sources.content.members import IN_FILE
from daliload.sources.formats.index import Cell, Index
from daliload.sources.formats.join import Join, Member
from daliload.sources.formats.named_files import Keyed, NamedFiles
from daliload.sources.locating.found import Found, Shard
from daliload.sources.locating.inventory import LeftOut
from daliload.sources.locating.manifest import Declared
from daliload.sources.locating.walk import files_under, folder_times, folders_in
from daliload.sources.request import Request
from daliload.sources.storage.storage import File, digest


class Folders(NamedFiles):
    name = "folders"
    layout = "loose files"
    loose = True

    def __init__(self, request: Request, found: Found) -> None:
        paths = [path for _, group in found.roots for path in group]
        version = digest(found.roots, request.source.max_samples, folder_times(request.storage, paths))
        super().__init__(request, replace(found, shards=[Shard((File(paths[0], None, version),), ())]))

    def declared(self) -> Declared:
        return Declared([None])

    def identity(self) -> list[tuple[str, int]]:
        return [("", int(self.counts[0]))]  # The shard's name is a folder's, and folders may move.

    def top_folders(self) -> list[str]:
        return sorted({name for _, paths in self.found.roots for name in folders_in(paths[0])})

    def scan(self, shard: Shard, index: Index) -> None:
        samples: Keyed = []
        joins = []
        for folders, paths in self.found.roots:
            joins.append(join := Join(self.request, folders, loose=True))
            for folder, path in zip(folders or [os.path.basename(paths[0])], paths, strict=True):
                join.add(folder, self._files(path, join.left_out))
            samples += self._of_split(index, join, join.samples(), paths[0]).items()
        index.notes.warnings += self._maps_as_classes(samples)
        if self.source.max_samples and len(samples) > self.source.max_samples:
            ranks = fold_each(key_of("max_samples"), np.arange(len(samples))).argsort(kind="stable")
            for number in ranks[self.source.max_samples :]:
                joins[0].leave(samples[number][1], "beyond max_samples", data=False)
            samples = [samples[number] for number in np.sort(ranks[: self.source.max_samples])]
        self._write(index, samples, joins)

    def _files(self, root: str, left_out: LeftOut) -> Iterator[tuple[str, str, str]]:
        for inside, path in files_under(root, left_out):
            if path.endswith(".parquet") and os.path.isdir(path.removesuffix(".parquet")):  # as img2dataset has it
                left_out.add(path, "describes a folder", data=False)
            else:
                yield inside, path, path

    def _cell(self, index: Index, member: Member) -> Cell:
        return index.hold(os.fsencode(member.place), member.name.encoding | IN_FILE)

    def _stored(self, member: Member) -> bytes:
        if not os.path.isfile(member.place) or os.path.getsize(member.place) > self.source.max_member_bytes:
            raise ValueError("it is no file, or too large")
        with open(member.place, "rb") as file:
            return file.read()

    def _maps_as_classes(self, samples: Keyed) -> list[str]:
        """photos/1.jpg beside depth/1.png reads as two classes."""
        tops = [name for name in self.top_folders() if name not in (self.source.classes or ())]
        maps = {name for name in tops if re.fullmatch(self.request.conventions.maps, name, re.IGNORECASE)}
        if not maps:
            return []
        names = [(*key.partition("/")[::2], sample.members[0].name.extension) for key, sample in samples]
        others = {rest: extension for top, rest, extension in names if top not in maps}
        for top, rest, extension in names:
            if top in maps and others.get(rest, extension) != extension:
                return [
                    f"The images in {top}/ are taken as samples, though they are named like maps of the others. "
                    "If they are, name the folder of the photos as the source. If not, pass classes=[...]."
                ]
        return []
