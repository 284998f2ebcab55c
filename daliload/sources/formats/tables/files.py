"""Tables in files. A cell may hold an image, or the path of one."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from daliload.base.errors import BadSample, DataError, require
from daliload.sources.content.members import spellings
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Index
from daliload.sources.formats.rows import Rows
from daliload.sources.formats.tables.arrow import read_arrow
from daliload.sources.formats.tables.copying import Copier, wanted_columns
from daliload.sources.formats.tables.delimited import read_delimited
from daliload.sources.formats.tables.json_rows import read_json
from daliload.sources.formats.tables.pieces import Piece, Reading
from daliload.sources.locating.discovery import stem_of
from daliload.sources.locating.found import Found, Shard
from daliload.sources.locating.manifest import Declared, read_declarations
from daliload.sources.locating.walk import folders_in
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, shown

_MOST_FOLDERS = 64


def pieces_of(path: str, url: str, reading: Reading) -> Iterator[Piece]:
    """`path` has the content, and `url` tells the format."""
    name = base_name(url).lower().removesuffix(".gz")
    if name.endswith((".parquet", ".arrow")):
        return read_arrow(path, reading, is_parquet=name.endswith(".parquet"))
    if re.search(r"\.(nd)?jsonl?$", name):
        return read_json(path, reading)
    return read_delimited(path, reading, tabs=name.endswith(".tsv"))


def first_piece(request: Request, url: str) -> Piece | None:
    """None for a file that cannot be read."""
    if file := request.storage.stat(url):
        reading = Reading(shown(url), request.conventions, partial(wanted_columns, request))
        with suppress(DataError), request.storage.opened(file) as stored:
            return next(pieces_of(f"/proc/self/fd/{stored.fileno()}", url, reading), None)
    return None


def find_root(table: str, paths: Sequence[str]) -> str:
    """The folder near a table, or the working folder, in which most of these relative paths exist."""
    own, stem = os.path.dirname(table), stem_of(table)
    # COCO's annotations/captions_train2017.json describes train2017/.
    inner = ("", "images", stem, f"{stem}_images", last := stem.rpartition("_")[2], f"images/{last}")
    folders = [own, os.getcwd(), *(os.path.join(top, name) for top in (own, os.path.dirname(own)) for name in inner)]

    def hits(folder: str) -> int:
        return sum(any(os.path.isfile(os.path.join(folder, form)) for form in spellings(path)) for path in paths)

    if hits(best := max(folders, key=hits)) or not paths:
        return best
    # A folder of any other name counts only if no other could be meant.
    with suppress(OSError):
        beside = folders_in(own)
        if len(beside) <= _MOST_FOLDERS and len(fit := [n for n in beside if hits(os.path.join(own, n))]) == 1:
            return os.path.join(own, fit[0])
    return best


class TableRows(Rows):
    dataset: "Tables"

    def missing(self, row: int, field: str) -> BadSample:
        bad = super().missing(row, field)
        stored = self.dataset.stored_names(int(self._shards[row]))
        column = self.dataset.names.columns(stored)[list(self.dataset.fields).index(field)]
        if (row, field) in self._lost or not column or self.dataset.fields[field].parts:
            return bad
        # img2dataset keeps a row for each download that has failed.
        condition = ("status", "==", "success") if "status" in stored else (column, "!=", None)
        return replace(bad, cause=f"{bad.cause}; Source(..., where=[{condition!r}]) leaves such rows out")

    def faults(self) -> dict[int, BadSample]:
        causes = self._at(self._cells[:, -1])
        texts = causes.read().as_bytes() if causes.size.any() else []
        return {row: self.bad(row, "*", text.decode()) for row, text in enumerate(texts) if text} | super().faults()


class Tables(Dataset):
    name = "table"
    layout = "tables"
    holds_values = True
    rows_class = TableRows

    def __init__(self, request: Request, found: Found) -> None:
        super().__init__(request, found)
        self._roots: dict[int, str] = {}

    @property
    def cell_count(self) -> int:
        return len(self.fields) + 1  # The last one says why a row is unreadable.

    def declared(self) -> Declared:
        with ThreadPoolExecutor(16 if self.remote else 1) as pool:
            counts = list(pool.map(self._footer_count, self.shards))
        absent = (
            read_declarations(self.storage, self.shards, whole_folders=True).absent if self.found.whole_folders else []
        )
        return Declared(counts, absent=absent)

    def scan(self, shard: Shard, index: Index) -> None:
        file = shard.files[0]
        with self.storage.opened(file) as stored:
            reading = self._reading_of(shown(file.url), index)
            reading.cut = bool(self.storage.damage_of(file))
            Copier(self.request, reading, index).run(
                partial(pieces_of, f"/proc/self/fd/{stored.fileno()}", file.url, reading)
            )

    def root(self, number: int) -> str:
        if self.source.image_root is not None:
            return os.path.abspath(os.path.expanduser(self.source.image_root))
        if self.remote:
            raise DataError(
                f"{self.label(number)} holds paths in place of images. Download the images, and name their folder "
                "with Source(..., image_root=...)."
            )
        if number not in self._roots:
            self._roots[number] = find_root(self.shards[number].files[0].url, self.notes(number).paths)
        return self._roots[number]

    def stored_names(self, number: int) -> list[str]:
        return self._seen[number].stored

    def _reading_of(self, label: str, index: Index) -> Reading:
        return Reading(label, self.request.conventions, partial(wanted_columns, self.request), index)

    def _footer_count(self, shard: Shard) -> int | None:
        url = shard.files[0].url
        if self.source.samples_per_shard or not base_name(url).lower().endswith(".parquet") or url.startswith("pipe:"):
            return self.source.samples_per_shard
        parquet = require("pyarrow.parquet", "hf", "Reading Parquet")

        def count() -> int | None:
            try:
                with self.storage.remote.open(url) if is_remote(url) else open(url, "rb") as file:
                    return int(parquet.read_metadata(file).num_rows)
            except ValueError:  # A damaged file, or a server without ranges: the scan will tell.
                return None

        if is_remote(url):
            return self.storage.remote.retry(url, count)
        with suppress(OSError):
            return count()
        return None


class ArrowTables(Tables):
    file_names = re.compile(r"\.(parquet|arrow)$", re.IGNORECASE)

    @classmethod
    def holds_samples(cls, request: Request, url: str) -> bool:
        """img2dataset puts a table of URLs beside each folder of images."""
        images = request.names.with_role("image")
        if not images or is_remote(url) or not (piece := first_piece(request, url)):
            return True
        column = request.names.columns(list(piece.columns))[images[0]]
        if column is None and not request.names.fields[images[0]].required:
            return not os.path.isdir(url.removesuffix(".parquet"))
        return bool(column and piece.kinds and piece.kinds[column] != "text")


class TextTables(Tables):
    file_names = re.compile(r"(\.(jsonl|ndjson|csv|tsv)(\.gz)?|-of-\d+\.json(\.gz)?)$", re.IGNORECASE)
    named_only = re.compile(r"\.json(\.gz)?$", re.IGNORECASE)

    @classmethod
    def holds_samples(cls, request: Request, url: str) -> bool:
        return not request.names.with_role("image")
