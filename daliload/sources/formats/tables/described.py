"""A folder of images that tables in it describe: Hugging Face's imagefolder, COCO's captions, and their like."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from daliload.sources.content.extensions import is_description, is_image
from daliload.sources.formats.tables.files import Tables, find_root, first_piece
from daliload.sources.formats.tables.json_rows import is_list
from daliload.sources.formats.tables.pieces import PIECE_ROWS
from daliload.sources.formats.tfrecord import TFRecords
from daliload.sources.formats.webdataset import WebDataset
from daliload.sources.locating.found import Folder
from daliload.sources.locating.inventory import Entry, LeftOut
from daliload.sources.locating.manifest import Declared
from daliload.sources.locating.splits import are_splits, split_of
from daliload.sources.locating.walk import files_under, folder_times
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_TABLE = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet)(\.gz)?$", re.IGNORECASE)
_COCO = re.compile(r"captions_.*\.json$")
_PROBES = 16


class DescribedFolder(Tables):
    layout = "images that tables describe"
    accounts_for_folder = True

    @classmethod
    def claim(cls, request: Request, folder: Folder) -> list[str]:
        """Only if the tables have a field that the recipe needs, and that the files and folders do not give alike."""
        fields, images = request.names.fields, request.names.with_role("image")
        needed = [number for number, field in enumerate(fields) if field.required and number not in images]
        shards = (format.file_names.search(url) for format in (WebDataset, TFRecords) for url in folder.files)
        if is_remote(folder.path) or not images or not needed or any(shards):
            return []
        tables = _candidates(request, folder)
        if not fields[images[0]].required:
            return _of_records(request, folder, tables, needed)
        for table in tables[:_PROBES]:
            piece = first_piece(request, table)
            chosen = request.names.columns(list(piece.columns) if piece else [])
            if not piece or not all(chosen[number] for number in (images[0], *needed)):
                continue
            names = [name for name in piece.columns[chosen[images[0]] or ""] if isinstance(name, str)]
            root = os.fspath(request.source.image_root or find_root(table, names[:_PROBES]))
            paths = [os.path.join(root, name) for name in names]
            if len(names) == piece.count and any(map(os.path.isfile, paths[:_PROBES])):
                given = (_given_alike(request, folder, paths, n, piece.columns[chosen[n] or ""]) for n in needed)
                return [] if all(given) else tables
        return []

    def declared(self) -> Declared:
        return Declared([None] * len(self.shards))

    def left_out(self) -> LeftOut:
        left_out, folders = super().left_out(), self.found.described
        if self.counts.any():
            name = "described", self._reading, self.shards, self.root(0), folder_times(self.storage, folders)
            left_out.merge(self.storage.remembered(name, list[Entry], self._unnamed_files))
        return left_out

    def _unnamed_files(self) -> list[Entry]:
        left_out, used = LeftOut(), {*self._named_files(), *(shard.files[0].url for shard in self.shards)}
        for folder in self.found.described:
            for _, path in files_under(folder, left_out):
                # The tables of the other splits are in the account already, and may name the other images.
                if os.path.normpath(path) not in used and path not in self.found.other_shards:
                    left_out.add_stray(path, "in no row of the tables", data=not self.found.other_shards)
        return list(left_out)

    def _named_files(self) -> Iterator[str]:
        for shard, count in enumerate(self.counts.tolist()):
            for start in range(0, count, PIECE_ROWS):
                numbers = np.arange(start, min(count, start + PIECE_ROWS))
                rows = self.rows(np.full(len(numbers), shard), numbers)
                for field in self.request.images:
                    members = rows.all_pages(field)[0] if self.fields[field].parts else rows.members(field)
                    yield from map(os.path.normpath, members.files.paths)


def _candidates(request: Request, folder: Folder) -> list[str]:
    if "annotations" in folder.folders:
        annotations = request.storage.entries(folder.folders["annotations"])[0]
        if captions := [url for url in annotations if _COCO.match(base_name(url))]:
            return captions
    if are_splits(folder.folders):
        return [url for url in folder.files if _TABLE.search(url) and split_of(base_name(url))]
    inner = [path for name, path in folder.folders.items() if not split_of(name) or len(folder.folders) > 1]
    if metadata := [
        url for path in (folder.path, *inner) for name in _METADATA if os.path.isfile(url := f"{path}/{name}")
    ]:
        return metadata
    return list(filter(_TABLE.search, folder.files)) if folder.folders or any(map(is_image, folder.files)) else []


def _of_records(request: Request, folder: Folder, tables: list[str], needed: list[int]) -> list[str]:
    """Where images are optional, a table need name none. A JSON list of such records is a table too."""
    documents = [url for url in folder.files if url.lower().endswith(".json") and not is_description(url)]
    if len(documents) <= _PROBES:
        tables = sorted({*tables, *filter(is_list, documents)})
    found = []
    for table in tables:
        piece = first_piece(request, table)
        chosen = request.names.columns(list(piece.columns) if piece else [])
        if table.lower().endswith(".parquet") and base_name(table) not in _METADATA:
            return []  # They are shards by themselves.
        # A table that cannot be read is kept, so that it is refused and does not vanish.
        if all(chosen[number] for number in needed) or (not piece and table not in documents):
            found.append(table)
    return found


def _given_alike(request: Request, folder: Folder, paths: list[str], number: int, values: list[Any]) -> bool:
    """Whether the folder gives a field without the table: as a file beside each image, or as class folders."""
    field = request.names.fields[number]
    if any(os.path.isfile(f"{os.path.splitext(paths[0])[0]}.{ending}") for ending in field.spellings):
        return True
    classes = {name: str(label) for label, name in enumerate(folder.folders)}
    if field.role != "label" or are_splits(classes):
        return False
    tops = [os.path.relpath(path, folder.path).partition("/")[0] for path in paths]
    agree = all(top in classes and str(value) in (top, classes[top]) for top, value in zip(tops, values, strict=True))
    return agree and len(classes) > 1
