"""Loose files: class folders, images beside their captions, and 4M's per-modality folders.

The whole set is one shard, since loose files gain nothing from being read in order.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import fold_each, key_of
from daliload.base.errors import DataError, spelt
from daliload.sources import kinds
from daliload.sources.content.extensions import FRAMES, is_hidden, is_image, is_video
from daliload.sources.content.members import IN_FILE
from daliload.sources.formats.named_files import Grouped, Keyed, NamedFiles, Reader
from daliload.sources.indexing.index import Cell, Index, Notes
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Layout, Root, Shard
from daliload.sources.locating.split_lists import lists_of_parts
from daliload.sources.locating.splits import is_plain_split
from daliload.sources.locating.walk import files_under, folders_in
from daliload.sources.pairing.join import Join
from daliload.sources.pairing.members import Member, before_dots
from daliload.sources.request import Request

_Files = list[tuple[str, str]]  # each one's path from the root, and its whole path


class Folders(NamedFiles):
    name = "folders"
    description = "loose files"
    settings = ("config", "max_samples", "companions")
    can_be_asked_for = True
    is_loose = True
    has_named_shards = False

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        self.storage.hold(self.index_name(0), self)  # A file may be added to the folder while a run goes on.

    def _grouped(self, shard: Shard, notes: Notes) -> Grouped:
        samples: Keyed = []
        joins = [Join(self.request, root.folders, loose=True) for root in self.layout.roots]
        for root, join in zip(self.layout.roots, joins, strict=True):
            samples += self._samples_under(root, join, notes)
        self._refuse_maps(samples)
        return Grouped(self._subset(samples, joins[0]), joins, samples)

    def _samples_under(self, root: Root, join: Join, notes: Notes) -> Keyed:
        top = root.paths[0]
        others = []  # than images
        for name, path in zip(root.folders or [os.path.basename(top)], root.paths, strict=True):
            files = list(files_under(path, join.left_out))
            others += [path for inside, path in files if not is_image(inside)]
            join.add(name, self._named(files, join.left_out))
        is_a_split = is_plain_split(os.path.basename(top))
        samples = join.samples()
        if not (is_a_split or self.layout.split or self.layout.only):
            with_media = [key for key, sample in samples.items() if any(member.is_medium for member in sample.members)]
            notes.split_lists += lists_of_parts([*others, *self._files_beside(root)], with_media)
        return list(self._of_split(notes, join, samples, top, folders_in(top) if is_a_split else ()).items())

    def _files_beside(self, root: Root) -> list[str]:
        """A folder such as images/ is part of a data set, whose lists may also lie in another, such as meta/."""
        above = os.path.dirname(root.paths[0])
        files: list[str] = []
        with suppress(DataError):  # The user need not be allowed to list those.
            files, folders = self.storage.entries(above)
            if self.names.matches(os.path.basename(root.paths[0])):
                for folder in set(folders).difference(root.paths):
                    files += self.storage.entries(folder)[0]
        return sorted(files)

    def _named(self, files: _Files, left_out: LeftOut) -> Iterator[tuple[str, str, str]]:
        """Those that the source names, or that belong to one which it names."""
        picked = set(map(before_dots, self.layout.only))
        if not picked and self.request.lead.in_frames and self.request.lead.timed:
            files = _with_frames_joined(files, left_out)
        for inside, path in files:
            if path.endswith(".parquet") and os.path.isdir(path.removesuffix(".parquet")):  # as img2dataset has it
                left_out.add(path, "describes a folder", data=False)
            elif not picked or path in self.layout.only:
                yield inside, path, path
            elif self.request.is_medium(path) or before_dots(path) not in picked:
                left_out.add(path, "not named by the source", data=False)
            else:
                yield inside, path, path

    def _subset(self, samples: Keyed, join: Join) -> Keyed:
        count = self.source.max_samples
        if not count or len(samples) <= count:
            return samples
        if self.source.subset == "4m":
            ranks = _as_4m_draws(samples)
        else:
            ranks = fold_each(key_of("max_samples"), np.arange(len(samples))).argsort(kind="stable")
        for number in ranks[count:]:
            join.leave(samples[number][1], "beyond max_samples", data=False)
        return [samples[number] for number in np.sort(ranks[:count])]

    def _reader(self) -> AbstractContextManager[Reader]:
        return nullcontext(self._read)

    def _cell(self, index: Index, member: Member) -> Cell:
        return index.hold(os.fsencode(member.place), member.name.encoding | IN_FILE)

    def _content(self, member: Member, read: Reader) -> Path:
        return Path(member.place)

    def _read(self, member: Member) -> bytes:
        if not os.path.isfile(member.place) or os.path.getsize(member.place) > self.source.max_member_bytes:
            raise ValueError("it is no file, or too large")
        with open(member.place, "rb") as file:
            return file.read()

    def _refuse_maps(self, samples: Keyed) -> None:
        """photos/1.jpg beside depth/1.png would read as two samples. mask/ and no_mask/ are two classes."""
        paths = {key.rpartition("/")[0] for key, _ in samples}
        folders = {name for path in paths for name in path.split("/")}.difference(self.request.classes)
        if not (maps := set(filter(self.request.is_map, folders))):
            return
        photos = {}
        candidates = []
        for key, sample in samples:
            *above, name = key.split("/")
            if maps.isdisjoint(above):
                photos[name] = sample.members[0]
            else:
                candidates.append((name, sample.members[0]))
        for name, member in candidates:
            photo = photos.get(name)
            if photo and (photo.name.extension != member.name.extension or not self.request.reads(kinds.LABEL)):
                raise DataError(
                    f"{member.path} is named like a map of {photo.path}. Name the folder of the photos as the source. "
                    f"If both are samples, pass {spelt('storage.classes', [...])} with the name of every folder."
                )


def _as_4m_draws(samples: Keyed) -> Array:
    """4M lists its files by class, folder and name, and permutes that list after `np.random.seed(0)`."""

    def place(number: int) -> tuple[str, str, str]:
        key, sample = samples[number]
        return key.partition("/")[0], os.path.dirname(key), os.path.basename(sample.members[0].path)

    listed = np.array(sorted(range(len(samples)), key=place))
    return listed[np.random.RandomState(0).permutation(len(samples))]


def _with_frames_joined(files: _Files, left_out: LeftOut) -> _Files:
    """Each folder of images as one file. Beside videos, such a folder may hold their previews, so it is left out."""
    joined = {}
    has_videos = any(is_video(path) for _, path in files)
    for inside, path in files:
        if not is_image(path) or is_hidden(inside) or "/" not in inside:
            joined[inside] = path
        elif has_videos:
            left_out.add(path, "an image among videos", "If these are frames, read them as another source.")
        else:
            joined[f"{os.path.dirname(inside)}.{FRAMES}"] = os.path.dirname(path)
    return list(joined.items())
