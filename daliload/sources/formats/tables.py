"""Tables in files, and Hugging Face's data sets. A cell may hold an image, or the path of one."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from daliload.base.errors import BadSample, DataError, spelt
from daliload.sources.formats.copying import copy_table
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Index
from daliload.sources.formats.rows import Rows
from daliload.sources.inventory import Entry, LeftOut
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.described import image_root
from daliload.sources.locating.walk import files_under, folder_times
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, shown
from daliload.sources.tables.arrow import arrow_pieces, footer_of, rows_a_piece
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading
from daliload.sources.tables.reading import pieces_of


class TableRows(Rows):
    def missing(self, row: int, field: str) -> BadSample:
        bad, notes = super().missing(row, field), self.dataset.seen[int(self._shards[row])]
        column = notes.chosen[list(self.dataset.fields).index(field)]
        if (row, field) in self._lost or not column or self.dataset.fields[field].parts:
            return bad
        # img2dataset keeps a row for each download that has failed.
        condition = ("status", "==", "success") if "status" in notes.stored else (column, "!=", None)
        return replace(bad, cause=f"{bad.cause}; {spelt('storage.where', [condition])} leaves such rows out")

    def faults(self) -> dict[int, BadSample]:
        causes = self._at(self._cells[:, -1])
        texts = causes.read().as_bytes() if causes.size.any() else []
        return {row: self.bad(row, "*", text.decode()) for row, text in enumerate(texts) if text} | super().faults()


class Tables(Dataset):
    rows_class = TableRows

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        binary = base_name(self.shards[0].files[0].url).lower().endswith((".parquet", ".arrow"))
        self.bounded = self.remote or (binary and bool(request.images))
        self._roots: dict[int, str] = {}
        self._splits: set[str] = set()

    @property
    def cell_count(self) -> int:
        return len(self.fields) + 1  # The last one says why a row is unreadable.

    def count(self, *, scan_all: bool = False) -> None:
        with ThreadPoolExecutor(16 if self.remote else 1) as pool:
            footers = list(pool.map(self._footer, self.shards))
        pairs = zip(self.shards, footers, strict=True)
        self.shards = tuple(shard._replace(samples=own[0]) if own else shard for shard, own in pairs)
        self.counts[:] = [shard.samples or 0 for shard in self.shards]
        self._splits = {str(value) for own in filter(None, footers) for value in own[1] if value not in (None, "")}
        super().count(scan_all=scan_all or (bool(self.source.split) and not all(footers)))

    def split_values(self) -> set[str]:
        return self._splits | super().split_values()

    def scan(self, shard: Shard, index: Index) -> None:
        copy_table(self.request, shown(shard.files[0].url), index, lambda reading: self._pieces(shard, reading))

    def root(self, number: int) -> str:
        if self.remote and self.source.image_root is None:
            raise DataError(
                f"{self.label(number)} holds paths in place of images. Download the images, and name their folder "
                f"with {spelt('storage.image_root', ...)}."
            )
        if number not in self._roots:
            table = os.path.abspath(self.shards[number].files[0].url)
            self._roots[number] = image_root(self.request, table, self.notes(number).paths)
        return self._roots[number]

    def left_out(self) -> LeftOut:
        left_out, folders = super().left_out(), list(self.layout.described)
        others = (path for paths in self.layout.splits.values() for path in paths)
        if folders and self.counts.any() and not any(map(os.path.isfile, others)):  # Those may name the other images.
            name = "described", self.index_name(0), self.shards, self.root(0), folder_times(self.storage, folders)
            left_out.merge(self.storage.remembered(name, list[Entry], self._unnamed_files))
        return left_out

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        return pieces_of(self.request, shard.files[0], reading)

    def _unnamed_files(self) -> list[Entry]:
        left_out, used = LeftOut(), {shard.files[0].url for shard in self.shards}
        for shard, count in enumerate(self.counts.tolist()):
            for numbers in np.array_split(np.arange(count), count // PIECE_ROWS + 1) if count else ():
                rows = self.rows(np.full(len(numbers), shard), numbers)
                for field in self.request.images:
                    members = rows.all_pages(field)[0] if self.fields[field].parts else rows.members(field)
                    used.update(map(os.path.normpath, members.files.paths))
        for path in (path for folder in self.layout.described for _, path in files_under(folder, left_out)):
            if os.path.normpath(path) not in used:
                left_out.add_stray(path, "in no row of the tables", lost=False)
        return list(left_out)

    def _footer(self, shard: Shard) -> tuple[int, list[Any]] | None:
        url = shard.files[0].url
        if self.layout.format != "table" or not base_name(url).lower().endswith(".parquet") or url.startswith("pipe:"):
            return None

        def read() -> tuple[int, list[Any]] | None:
            with self.storage.remote.open(url) if is_remote(url) else open(url, "rb") as file:
                return footer_of(file, Reading(self.request, shown(url)))

        try:
            return self.storage.remote.retry(url, read) if is_remote(url) else read()
        except OSError:
            return None


class HubDataset(Tables):
    """A `datasets.Dataset`, with its selection and order applied; or splits of a `DatasetDict`."""

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        dataset = hub_split(self.source.path, shard).with_format("arrow")
        rows = rows_a_piece(dataset.data.num_rows, dataset.data.nbytes)
        return arrow_pieces(dataset.features.arrow_schema, dataset.iter(rows), reading)


def hub_split(given: Any, shard: Shard) -> Any:
    splits = given.values() if isinstance(given, dict) else [given]
    return next(split for split in splits if split._fingerprint == shard.files[0].version)
