"""Loose files: class folders, images beside their captions, and 4M's per-modality folders.

The whole set is one shard, since loose files gain nothing from being read in order.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from daliload.base.draws import fold_each, key_of
from daliload.base.errors import BadSample, DataError
from daliload.base.files import atomic, locked
from daliload.sources.content.members import Encoding, Files, Members
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import NO_CELL, Index
from daliload.sources.formats.join import Join, Name, split_name
from daliload.sources.formats.rows import Rows
from daliload.sources.locating.discovery import Found, Shard
from daliload.sources.request import Request
from daliload.sources.storage.storage import File, Storage, digest

Root = tuple[list[str], list[str]]  # the names of per-modality folders, if any, and their paths
_Place = tuple[str, int]  # path, encoding


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its files, both sorted. Links are followed, but not in circles."""

    def descend(folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
        real = os.path.realpath(folder)
        if real in above:
            return
        try:
            entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
        except OSError as error:
            raise DataError(f"The folder {folder} cannot be read: {error.strerror}. Check the path.") from None
        yield folder, [name for name, is_folder in entries if not is_folder]
        for name, is_folder in entries:
            if is_folder and not name.startswith((".", "__MACOSX")):
                yield from descend(os.path.join(folder, name), above | {real})

    return descend(root, frozenset())


def members_under(root: str) -> Iterator[tuple[Name, str]]:
    """The name, relative to `root`, and the path of each file that may belong to a sample."""
    for folder, files in walk(root):
        prefix = folder[len(root) :].strip("/")
        for file in files:
            if name := split_name(f"{prefix}/{file}"):
                yield name, os.path.join(folder, file)


def classes_of(root: str) -> list[str]:
    return sorted(e.name for e in os.scandir(root) if e.is_dir() and not e.name.startswith((".", "__MACOSX")))


class FolderRows(Rows):
    """The index holds each member's path, or a class number."""

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        held = super().members(field, pages)
        contents = held.read()
        loose = (held.encoding != Encoding.MISSING) & (held.encoding != Encoding.INT64)
        paths = [os.fsdecode(path) if is_file else "" for path, is_file in zip(contents.as_bytes(), loose, strict=True)]
        size, encoding = contents.lengths, held.encoding.copy()
        for row in loose.nonzero()[0]:
            try:
                size[row] = os.stat(paths[row]).st_size
            except OSError:
                size[row], encoding[row] = 0, Encoding.MISSING
            else:
                if not os.access(paths[row], os.R_OK):
                    size[row], encoding[row] = 0, Encoding.MISSING
        file, offset = np.where(loose, np.arange(len(self)), -1), np.where(loose, 0, contents.bounds[:-1])
        return replace(
            held,
            files=Files(paths),
            file=file,
            offset=offset,
            size=size,
            encoding=encoding,
            data=contents.values[:0] if loose.all() else contents.values,
        )

    def missing(self, row: int, field: str) -> BadSample:
        return self.bad(row, field, "the file is missing or may not be read")


class Folders(Dataset):
    name = "folders"
    rows_class = FolderRows

    def __init__(self, request: Request, found: Found) -> None:
        self._roots = roots = found.roots
        paths = [path for _, group in roots for path in group]
        version = digest(roots, request.source.max_samples, _folder_times(request.storage, paths))
        super().__init__(request, Found([Shard((File(paths[0], None, version),), ())]))
        self.labels = [number for number, field in enumerate(self.fields.values()) if field.role == "label"]

    def declared(self) -> list[int | None]:
        return [None]

    def identity(self) -> list[tuple[str, int]]:
        return [("", int(self.counts[0]))]  # The shard's name is a folder's, and folders may move.

    def scan(self, shard: Shard) -> Index:
        index = Index()
        stored: dict[str, int] = {}
        classes = {
            name: n for n, name in enumerate(sorted({c for _, paths in self._roots for c in classes_of(paths[0])}))
        }
        samples: list[tuple[str, dict[int, _Place]]] = []
        for folders, paths in self._roots:
            join = Join[_Place](self.names, folders)
            for folder, path in zip(folders or [os.path.basename(paths[0])], paths, strict=True):
                members = [(name, (file, name.encoding)) for name, file in members_under(path)]
                join.add(folder, members)
            stored |= join.stored
            for key, sample in join.samples().items():
                found = {number: place for number, (_, place) in sample.found.items()}
                samples.append((key, found))
                if len(self.fields) - len(self.labels) == 1:
                    # As in ImageFolder, cat/1.jpg and cat/1.png are two samples.
                    samples += [
                        (f"{key}{Path(place[0]).suffix}", found | {n: place})
                        for n, place in sample.rivals
                        if n not in self.labels
                    ]
        if self.source.max_samples and len(samples) > self.source.max_samples:
            ranks = fold_each(key_of("max_samples"), np.arange(len(samples))).argsort(kind="stable")
            samples = [samples[i] for i in np.sort(ranks[: self.source.max_samples])]
        cells = [[NO_CELL] * len(self.fields) for _ in samples]
        for row, (key, found) in zip(cells, samples, strict=True):
            for number, (path, encoding) in found.items():
                row[number] = index.hold(os.fsencode(path), encoding)
            for number in self.labels:
                if number not in found and "/" in key and key.partition("/")[0] in classes:
                    row[number] = index.hold(np.int64(classes[key.partition("/")[0]]).tobytes(), Encoding.INT64)
        index.notes.stored = list(stored)[:60]
        return index.fill(
            [key for key, _ in samples], np.array(cells, np.int64).reshape(len(cells), len(self.fields), 2)
        )


def _folder_times(storage: Storage, roots: list[str]) -> dict[str, int]:
    """When each folder last changed. The list of folders is cached, and listed anew only if one of them has changed."""
    path = Path(storage.cache, "listings", digest(roots))
    with locked(storage.lock_for(path.name)):
        with suppress(OSError, msgspec.DecodeError):
            known = msgspec.msgpack.decode(path.read_bytes(), type=dict[bytes, int])
            if known and all(os.stat(folder).st_mtime_ns == time for folder, time in known.items()):
                return {os.fsdecode(folder): time for folder, time in known.items()}
        times = {folder: os.stat(folder).st_mtime_ns for root in roots for folder, _ in walk(root)}
        path.parent.mkdir(exist_ok=True)
        with atomic(path) as file:
            file.write(msgspec.msgpack.encode({os.fsencode(folder): time for folder, time in times.items()}))
        return times
