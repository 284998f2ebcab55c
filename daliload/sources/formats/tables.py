"""Tables in files. A cell may hold an image, or the path of one."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from daliload.base.errors import BadSample, DataError, spelt
from daliload.base.parallel.properties import cached_property
from daliload.base.parallel.threads import Threads
from daliload.sources import kinds
from daliload.sources.content.extensions import is_description
from daliload.sources.indexing.copying import copy_table
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Index
from daliload.sources.indexing.rows import Rows
from daliload.sources.indexing.whole import Whole
from daliload.sources.indexing.whole_rows import WholeRows
from daliload.sources.inventory import Entry, LeftOut
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.described import image_root
from daliload.sources.locating.walk import files_under, folder_times
from daliload.sources.pairing.members import Member, as_members, by_stem
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, is_remote, shown
from daliload.sources.tables.arrow import footer_of
from daliload.sources.tables.pieces import Piece, Reading
from daliload.sources.tables.reading import classes_of, pieces_of


class TableRows(Rows):
    def missing(self, row: int, field: str) -> BadSample:
        bad = super().missing(row, field)
        notes = self.dataset.seen[int(self._shards[row])]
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
    """A subclass that has its rows from elsewhere gives them as `_pieces`."""

    name = "table"
    description = "tables"
    settings: ClassVar[tuple[str, ...]] = ("config", "image_root", "samples_per_shard")
    extensions: ClassVar[tuple[str, ...]] = ("parquet", "arrow", "(nd)?jsonl?", "[ct]sv")
    endings: ClassVar[tuple[str, ...]] = (r"\.(parquet|arrow)", r"\.(jsonl|ndjson|csv|tsv)(\.gz)?|-of-\d+\.json(\.gz)?")
    named_endings: ClassVar[tuple[str, ...]] = (r"\.json(\.gz)?",)
    can_be_asked_for = True
    is_table = True
    rows_class = TableRows

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        is_binary = base_name(self.shards[0].files[0].url).lower().endswith((".parquet", ".arrow"))
        self.bounded = self.remote or (is_binary and bool(request.file_fields))
        self._roots: dict[int, str] = {}
        self._splits: set[str] = set()

    @classmethod
    def takes_unknown(cls, request: Request, url: str) -> bool:
        """A list of videos."""
        return cls.can_be_asked_for and request.lead.in_frames and url.lower().endswith(".txt")

    @property
    def cell_count(self) -> int:
        return len(self.fields) + 1  # The last one says why a row is unreadable.

    def count(self, *, scan_all: bool = False) -> None:
        with Threads(16 if self.remote else 1, "daliload-footer") as pool:
            footers = list(pool.map(self._footer, self.shards))
        shards = list(self.shards)
        for number, footer in enumerate(footers):
            if footer:
                rows, splits = footer
                shards[number] = shards[number]._replace(samples=rows)
                self.counts[number] = rows
                self._splits.update(str(value) for value in splits if value not in (None, ""))
        self.shards = tuple(shards)
        super().count(scan_all=scan_all or (bool(self.source.split) and self._may_hide_splits(footers)))

    def _may_hide_splits(self, footers: list[Any]) -> bool:
        return not all(footers)

    def split_values(self) -> set[str]:
        return self._splits | super().split_values()

    def declared_classes(self) -> list[tuple[str, ...]]:
        if self.seen or self.remote or self.layout.classes:
            return super().declared_classes()
        columns = self._stored_classes()
        chosen = self.names.columns(columns)
        labelled = self.names.of_kind(kinds.LABEL, kinds.OBJECTS)
        return [tuple(columns[column]) for number in labelled if (column := chosen[number])]

    def _stored_classes(self) -> dict[str, list[str]]:
        """By column."""
        file = self.shards[0].files[0]
        read = partial(classes_of, file)
        return self.storage.remembered(("classes", file), dict[str, list[str]], read, slot=("classes", file.url))

    def scan(self, shard: Shard, index: Index) -> None:
        copy_table(self.request, shown(shard.files[0].url), index, partial(self._pieces, shard))

    def wholes(self, number: int) -> Iterator[Whole]:
        notes = self.notes(number)
        if notes.unreadable:
            return
        rows = WholeRows(self.request, self.label(number), notes.chosen, partial(self._root_of, number))
        for piece in self._pieces(self.shards[number], Reading(self.request, self.label(number))):
            self.column_classes = {**piece.classes, **self.column_classes}
            for whole in rows.of(piece):
                self._add_namesakes(whole)
                yield whole

    def root(self, number: int) -> str:
        if number not in self._roots:
            is_given = self.source.image_root is not None  # A remote shard need not be downloaded for it then.
            root = self._root_of(number, [] if is_given else self.notes(number).paths)
            if root is None:
                raise DataError(
                    f"{self.label(number)} holds paths in place of images. Download the images, and name their folder "
                    f"with {spelt('storage.image_root', ...)}."
                )
            self._roots[number] = root
        return self._roots[number]

    def left_out(self) -> LeftOut:
        left_out = super().left_out()
        folders = [] if self.request.copies else list(self.layout.described)  # A copy accounts for all splits at once.
        others = (path for paths in self.layout.splits.values() for path in paths)
        if folders and self.counts.any() and not any(map(os.path.isfile, others)):  # Those may name the other images.
            name = "described", self.index_name(0), self.shards, self.root(0), folder_times(self.storage, folders)
            left_out.merge(self.storage.remembered(name, list[Entry], self._unnamed_files))
        return left_out

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        return pieces_of(self.request, shard.files[0], reading)

    def _root_of(self, number: int, first_paths: list[str]) -> str | None:
        if self.remote and self.source.image_root is None:
            return None
        return image_root(self.request, os.path.abspath(self.shards[number].files[0].url), first_paths)

    def _add_namesakes(self, whole: Whole) -> None:
        """A recipe that needs nothing of the table reads the files beside an image, such as its caption."""
        image = whole.files.get(str((whole.row or {}).get(whole.lead or "")))
        if isinstance(image, Path) and whole.row is not None:
            for member in self._namesakes.get(os.path.splitext(image)[0].lstrip("/"), ()):
                if member.name.extension not in whole.row:
                    whole.row[member.name.extension] = Path(member.path)

    @cached_property
    def _namesakes(self) -> dict[str, list[Member]]:
        """The files that are no images, in the folders that are described."""
        paths = [path for folder in self._described_folders() for _, path in files_under(folder, LeftOut())]
        tables = {shard.files[0].url for shard in self.shards}
        files = [(path, path, path) for path in paths if path not in tables and not is_description(path)]
        members = as_members(files, self.request.media, LeftOut())
        return by_stem(member for member in members if not member.is_medium and self._goes_with_its_image(member))

    def _goes_with_its_image(self, member: Member) -> bool:
        return True

    def _described_folders(self) -> list[str]:
        return list(self.layout.described)

    def _unnamed_files(self) -> list[Entry]:
        used = {shard.files[0].url for shard in self.shards}
        for number in range(len(self.shards)):
            used.update(map(os.path.normpath, self.named_files(number)))
        left_out = LeftOut()
        for folder in self.layout.described:
            for _, path in files_under(folder, left_out):
                if os.path.normpath(path) not in used and os.path.dirname(path) not in used:
                    left_out.add_stray(path, "in no row of the tables", lost=False)
        return list(left_out)

    def _footer(self, shard: Shard) -> tuple[int, list[Any]] | None:
        """A Parquet file's rows, and the values of its column of splits."""
        url = shard.files[0].url
        if not self.has_paths or not base_name(url).lower().endswith(".parquet") or url.startswith("pipe:"):
            return None

        def read() -> tuple[int, list[Any]] | None:
            with self.storage.remote.open(url) if is_remote(url) else open(url, "rb") as file:
                return footer_of(file, Reading(self.request, shown(url)))

        try:
            return self.storage.remote.retry(url, read) if is_remote(url) else read()
        except OSError:
            return None


class DerivedTables(Tables):
    """Rows that come from something else than a table's file, and that no file name or setting selects."""

    extensions = ()
    endings = ()
    named_endings = ()
    can_be_asked_for = False
    is_table = False
