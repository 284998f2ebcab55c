"""The tars into which `pack` has copied a table. They are read as that table was.

Any reader of WebDataset finds a sample's image as KEY.jpg or the like, and its row as KEY.json. In that row:

    __files__    for each text that names a file: the member that holds it
    __name__     the sample's key, where its members could not be named after that
    {"__member__": NAME}    stands for bytes, an image or an array
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from daliload.base.parallel.properties import cached_property
from daliload.sources import kinds
from daliload.sources.content.members import GZIPPED
from daliload.sources.content.values import as_text
from daliload.sources.formats.named_files import Reader
from daliload.sources.formats.tables import DerivedTables
from daliload.sources.formats.webdataset import cell_of, member_reader, open_tar
from daliload.sources.indexing.index import Cell
from daliload.sources.indexing.whole import FIRST, SECOND, Content, Whole
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.declared import Column, Manifest, listed_in
from daliload.sources.pairing.members import Member, as_members, before_dots
from daliload.sources.request import Request
from daliload.sources.storage.urls import parent
from daliload.sources.tables.pieces import Piece, Reading

FILES, NAME, MEMBER = "__files__", "__name__", "__member__"
_ROWS_A_PIECE = 1024
_WITH_CLASSES = (kinds.LABEL, kinds.OBJECTS, kinds.LABEL_MAP)
_TEXTS = ("txt", "cls")
_Files = dict[str, Member]  # a sample's, by what follows its key


class PackedRows(DerivedTables):
    name = "webdataset"
    description = "WebDataset tars of a table's rows"
    settings = ("config",)
    is_archive = True

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        self.bounded = False  # The images stay in their tar.

    @classmethod
    def is_declared_by(cls, manifest: Manifest) -> bool:
        return bool(manifest.columns)

    def declared_classes(self) -> list[tuple[str, ...]]:
        lists = []
        for columns in self._columns.values():
            named = self._named(columns)
            chosen = self.names.columns(named)
            labelled = filter(None, (chosen[number] for number in self.names.of_kind(*_WITH_CLASSES)))
            lists += [tuple(named[column].classes) for column in labelled if named[column].classes]
        return list(dict.fromkeys(lists))

    def _may_hide_splits(self, footers: list[Any]) -> bool:
        return False  # Each split was packed apart.

    def split_values(self) -> set[str]:
        return set()

    def wholes(self, number: int) -> Iterator[Whole]:
        shard = self.shards[number]
        notes = self.notes(number)
        if notes.unreadable:
            return
        columns = self._columns_of(shard)
        self.column_classes = {**_stored_classes(columns), **self.column_classes}
        stored = dict(zip(self._named(columns), columns, strict=True))
        lead, label = (
            next((stored.get(notes.chosen[field] or "") for field in fields), None)
            for fields in (self.names.leading, self.names.of_kind(kinds.LABEL))
        )
        with member_reader(self) as read:

            def held(member: Member) -> Content:
                return Content(read(member), member.name.ending)

            for key, files, added in self._samples(shard, Reading(self.request, self.label(number))):
                whole = Whole(key, lead=lead, label_column=label)
                try:
                    sample = _Sample(key, files, added, read)
                    whole.row = sample.row(held)
                    whole.key = sample.key
                    whole.label = whole.row.get(label or "")
                    whole.files = {text: held(member) for text, member in sample.named.items()}
                except ValueError as error:
                    whole.fault = str(error)
                yield whole

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        samples = self._samples(shard, reading)
        columns = self._named(self._columns_of(shard))
        with member_reader(self) as read:
            for start in range(0, len(samples), _ROWS_A_PIECE):
                piece = self._piece_of(samples[start : start + _ROWS_A_PIECE], read, reading)
                piece.classes = _stored_classes(columns)
                piece.names = list(dict.fromkeys([*columns, *piece.names]))
                yield piece

    def _piece_of(self, samples: list[tuple[str, _Files, list[Member]]], read: Reader, reading: Reading) -> Piece:
        places: dict[str | bytes, Cell] = {}

        def token(member: Member) -> bytes:
            """Takes the place of a member's content, which is not read."""
            name = f"{member.place.slot}/{member.path}".encode(errors="surrogateescape")
            places[name] = cell_of(member)
            return name

        rows: list[dict[str, Any]] = []
        keys = []
        faults = {}
        for key, files, added in samples:
            try:
                sample = _Sample(key, files, added, read)
                row = self._named(sample.row(token))
            except ValueError as error:
                faults[len(rows)] = str(error)
                rows.append({})
                keys.append(key)
            else:
                places |= {text: cell_of(member) for text, member in sample.named.items()}
                rows.append(row)
                keys.append(sample.key)
        piece = Piece.of_rows(rows, reading, faults)
        piece.keys = keys
        piece.places = places
        return piece

    def _samples(self, shard: Shard, reading: Reading) -> list[tuple[str, _Files, list[Member]]]:
        """Each one's key, its own files, and those of the modalities that were added to the set."""
        packed: dict[str, _Files] = defaultdict(dict)
        added = defaultdict(list)
        for slot, file in enumerate(shard.files):
            tar = open_tar(self, file, slot, reading.left_out)
            has_rows = bool(self._columns[parent(file.url)])
            for member in as_members(tar.files, self.request.media, reading.left_out):
                key = before_dots(member.name.stem)
                if has_rows:
                    packed[key][member.path[len(key) + 1 :]] = member
                else:
                    member.folder = shard.folders[slot]
                    added[key].append(member)
            if tar.damage:
                reading.damage.append(tar.damage)
            if tar.damage and has_rows and packed:
                packed.popitem()  # Nothing shows whether the last sample is whole.
        return [(key, files, added[key]) for key, files in packed.items()]

    def _named(self, row: dict[str, Any]) -> dict[str, Any]:
        """A pair's values are what this recipe takes them for."""
        if FIRST not in row:
            return row
        names = dict(zip((FIRST, SECOND), self.request.tuple_names, strict=False))
        return {names.get(name, name): value for name, value in row.items()}

    def _columns_of(self, shard: Shard) -> dict[str, Column]:
        return next(filter(None, (self._columns[parent(file.url)] for file in shard.files)))

    @cached_property
    def _columns(self) -> dict[str, dict[str, Column]]:
        """Those that the manifest of each folder declares."""
        folders = dict.fromkeys(parent(file.url) for shard in self.shards for file in shard.files)
        listings = {folder: listed_in(self.storage, folder) for folder in folders}
        return {folder: self._in_force(one.manifest if one else None) for folder, one in listings.items()}

    def _in_force(self, manifest: Manifest | None) -> dict[str, Column]:
        """A recipe that takes its labels apart finds its own classes."""
        columns = manifest.columns if manifest else {}
        if not self.request.labelling.several:
            return columns
        return {name: Column() if column.found else column for name, column in columns.items()}


class _Sample:
    """Building one, and `row`, raise ValueError for a bad one."""

    def __init__(self, key: str, files: _Files, added: list[Member], read: Reader) -> None:
        self._files = files
        self._added = added
        self._read = read
        try:
            self._text = read(self._member("json"))
            self._stored = json.loads(self._text)
            self.key = str(self._stored.pop(NAME, key))
            self.named = {text: self._member(name) for text, name in self._stored.pop(FILES, {}).items()}
        except (TypeError, AttributeError, RecursionError):
            raise ValueError("its JSON is not a row as pack writes one") from None

    def row(self, content_of: Callable[[Member], Any]) -> dict[str, Any]:
        row = self._stored
        if MEMBER.encode() in self._text:
            row = {name: self._restored(value, content_of) for name, value in row.items()}
        for member in self._added:
            name = member.name.inner or member.folder
            is_text = member.name.extension in _TEXTS and not member.name.encoding & GZIPPED
            row[name] = as_text(self._read(member)) if is_text else content_of(member)
        return dict(row)

    def _restored(self, value: Any, content_of: Callable[[Member], Any]) -> Any:
        if isinstance(value, dict) and MEMBER in value:
            return content_of(self._member(value[MEMBER]))
        if isinstance(value, dict):
            return {name: self._restored(item, content_of) for name, item in value.items()}
        if isinstance(value, list):
            return [self._restored(item, content_of) for item in value]
        return value

    def _member(self, name: Any) -> Member:
        if not isinstance(name, str) or name not in self._files:
            raise ValueError(f"it has no member KEY.{name!s:.60}")
        return self._files[name]


def _stored_classes(columns: dict[str, Column]) -> dict[str, list[str]]:
    return {name: column.stored or column.classes for name, column in columns.items() if column.classes}
