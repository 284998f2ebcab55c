"""Loose files: class folders, images beside their captions, and 4M's per-modality folders.

The whole set is one shard, since loose files gain nothing from being read in order.
"""

import os
from collections.abc import Iterator

import numpy as np

from daliload.base.draws import fold_each, key_of
from daliload.base.errors import DataError, spelt
from daliload.sources.content.extensions import FRAMES, is_hidden, is_image, is_video
from daliload.sources.content.members import IN_FILE
from daliload.sources.formats.index import Cell, Index
from daliload.sources.formats.join import Join
from daliload.sources.formats.named_files import Keyed, NamedFiles
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.naming import Member
from daliload.sources.locating.splits import is_plain_split
from daliload.sources.locating.walk import files_under, folders_in
from daliload.sources.request import Request


class Folders(NamedFiles):
    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        self.storage.hold(self.index_name(0), self)  # A file may be added to the folder while a run goes on.

    def scan(self, shard: Shard, index: Index) -> None:
        samples: Keyed = []
        joins = []
        for folders, paths in self.layout.roots:
            joins.append(join := Join(self.request, folders, loose=True))
            for folder, path in zip(folders or [os.path.basename(paths[0])], paths, strict=True):
                join.add(folder, self._files(path, join.left_out))
            classes = folders_in(paths[0]) if is_plain_split(os.path.basename(paths[0])) else ()
            samples += self._of_split(index, join, join.samples(), paths[0], classes).items()
        self._refuse_maps(samples)
        if self.source.max_samples and len(samples) > self.source.max_samples:
            ranks = fold_each(key_of("max_samples"), np.arange(len(samples))).argsort(kind="stable")
            for number in ranks[self.source.max_samples :]:
                joins[0].leave(samples[number][1], "beyond max_samples", data=False)
            kept = [samples[number] for number in np.sort(ranks[: self.source.max_samples])]
        else:
            kept = samples
        self._write(index, kept, joins, self._read)
        for number in self.names.with_role("label") if kept is not samples else ():
            self._note_labels(index, samples, number, self._read)  # A subset has the classes of the whole.

    def _files(self, root: str, left_out: LeftOut) -> Iterator[tuple[str, str, str]]:
        files = list(files_under(root, left_out))
        named = set(map(_before_dots, self.layout.only))
        if not named and self.request.needs_video:
            files = _with_frames_joined(files, left_out)
        for inside, path in files:
            if path.endswith(".parquet") and os.path.isdir(path.removesuffix(".parquet")):  # as img2dataset has it
                left_out.add(path, "describes a folder", data=False)
            elif (
                named
                and path not in self.layout.only
                and (self.request.is_picture(path) or _before_dots(path) not in named)
            ):
                left_out.add(path, "not named by the source", data=False)
            else:
                yield inside, path, path

    def _cell(self, index: Index, member: Member) -> Cell:
        return index.hold(os.fsencode(member.place), member.name.encoding | IN_FILE)

    def _read(self, member: Member) -> bytes:
        if not os.path.isfile(member.place) or os.path.getsize(member.place) > self.source.max_member_bytes:
            raise ValueError("it is no file, or too large")
        with open(member.place, "rb") as file:
            return file.read()

    def _refuse_maps(self, samples: Keyed) -> None:
        """photos/1.jpg beside depth/1.png would read as two samples. mask/ and no_mask/ are two classes."""
        folders = {name for key, _ in samples for name in key.split("/")[:-1]}.difference(self.request.classes)
        if not (maps := set(filter(self.request.is_map, folders))):
            return
        files = [(key.split("/"), sample.members[0]) for key, sample in samples]
        photos = {names[-1]: member for names, member in files if maps.isdisjoint(names[:-1])}
        for names, member in files:
            photo = None if maps.isdisjoint(names[:-1]) else photos.get(names[-1])
            if photo and (photo.name.extension != member.name.extension or not self.names.with_role("label")):
                raise DataError(
                    f"{member.path} is named like a map of {photo.path}. Name the folder of the photos as the source. "
                    f"If both are samples, pass {spelt('storage.classes', [...])} with the name of every folder."
                )


def _with_frames_joined(files: list[tuple[str, str]], left_out: LeftOut) -> list[tuple[str, str]]:
    """Each folder of images as one file. Beside videos, such a folder may hold their previews, so it is left out."""
    joined, has_videos = dict[str, str](), any(is_video(path) for _, path in files)
    for inside, path in files:
        if not is_image(path) or is_hidden(path) or "/" not in inside:
            joined[inside] = path
        elif has_videos:
            left_out.add(path, "an image among videos", "If these are frames, read them as another source.")
        else:
            joined[f"{os.path.dirname(inside)}.{FRAMES}"] = os.path.dirname(path)
    return list(joined.items())


def _before_dots(path: str) -> tuple[str, str]:
    """What a picture has in common with its caption or label."""
    return os.path.dirname(path), os.path.basename(path).partition(".")[0]
