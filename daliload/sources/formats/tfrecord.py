"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import json
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, DamageError
from daliload.base.parallel.properties import cached_property
from daliload.sources import kinds
from daliload.sources.content.checksums import masked_crc, record_length
from daliload.sources.content.members import NO_FILES, Encoding, Members
from daliload.sources.content.values import as_plain
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Index, Notes, descriptor
from daliload.sources.indexing.rows import Rows, key_of_row
from daliload.sources.indexing.whole import Whole
from daliload.sources.layout import Shard
from daliload.sources.storage.urls import shown
from daliload.sources.tables.example_proto import (
    StoredList,
    list_features,
    locate_features,
    parse_example,
    string_places,
)

_PIECE = 1 << 16
_MAY_BE_HEADER = re.compile(rb"(?=(.{4}\0{4}(?!\0{4}).{4}))", re.DOTALL)


class RecordRows(Rows):
    dataset: "TFRecords"

    @cached_property
    def _parsed(self) -> tuple[Members, Ragged, Array, Array]:
        records = self._at(self._cells[:, 1])
        too_large = records.size > self.dataset.source.max_member_bytes
        contents = replace(records, size=np.where(too_large, 0, records.size)).read()
        return records, contents, *locate_features(contents, self.dataset.feature_names[0])

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        """A list of several texts is given as JSON. One of files is read by its pages, or else the sample is bad."""
        if pages is not None:
            members, bounds = self.all_pages(field)
            known = [page in names for page, names in zip(pages, self.pages(field), strict=True)]
            if all(known):
                return members.take(bounds[:-1] + [int(page or 0) for page in pages])
        start, size, encoding = self._feature(list(self.dataset.fields).index(field))
        members = self._ranges(self._every, start, size, encoding)
        texts = {}
        for row in np.flatnonzero(encoding == Encoding.STRINGS).tolist():
            try:
                texts[row] = self._as_json(field, row, start[row], size[row])
                encoding[row] = Encoding.JSON
            except ValueError:
                encoding[row] = Encoding.MISSING
                self._lost[row, field] = "it is a list of several, and the recipe reads one; Field.images() reads all"
        return members.replaced(texts) if texts else members

    def pages(self, field: str) -> list[list[str]]:
        counts = np.diff(self.all_pages(field)[1]).tolist()
        return [[""] if count == 1 else list(map(str, range(count))) for count in counts]

    def all_pages(self, field: str) -> tuple[Members, Array]:
        records = self._parsed[1].rows()
        places = []
        for row, (start, size, encoding) in enumerate(self._feature(list(self.dataset.fields).index(field)).T.tolist()):
            if encoding == Encoding.STRINGS:
                places.append(string_places(records[row], start, start + size).clip(0))
            else:
                places.append(np.array([[start, size]] if encoding and size else [], np.int64).reshape(-1, 2))
        counts = list(map(len, places))
        start, size = np.concatenate(places).T.copy()
        members = self._ranges(self._every.repeat(counts), start, size, np.full(len(start), Encoding.RAW))
        return members, np.cumsum([0, *counts])

    def _as_json(self, field: str, row: int, start: int, size: int) -> bytes:
        if self.dataset.request.kinds[field].is_file:
            raise ValueError
        strings = StoredList(self._parsed[1].rows()[row], 1, start, start + size).strings()
        return json.dumps([string.decode() for string in strings]).encode()

    def _ranges(self, rows: Array, start: Array, size: Array, encoding: Array) -> Members:
        records, contents, _, _ = self._parsed
        if size.sum() > 4096 * len(size):  # Images stay in their file, so that they need not pass between processes.
            return replace(records.take(rows).ranges(start, size), encoding=encoding)
        return Members(NO_FILES, np.full(len(rows), -1), contents.bounds[rows] + start, size, encoding, contents.values)

    @cached_property
    def keys(self) -> list[str]:
        _, contents, _, _ = self._parsed
        start, size, _ = self._feature(-1)
        stored = [record[at : at + n].tobytes() for record, at, n in zip(contents.rows(), start, size, strict=True)]
        return [os.fsdecode(key) if key else self._unnamed(row) for row, key in enumerate(stored)]

    def faults(self) -> dict[int, BadSample]:
        records, contents, _, odd = self._parsed
        causes = dict.fromkeys(odd.nonzero()[0].tolist(), "the record is no tf.train.Example")
        for row, record in enumerate(contents.as_bytes()):
            if masked_crc(record[:-4]) != record[-4:]:
                too_large = records.size[row] > self.dataset.source.max_member_bytes
                causes[row] = "the record is over max_member_bytes" if too_large else "the record's checksum is wrong"
        return {row: self.bad(row, "*", cause) for row, cause in causes.items()} | super().faults()

    def _feature(self, number: int) -> Array:
        """[3, rows]: start, size and encoding of the best feature that each record has for a field."""
        candidates = self._parsed[2][:, self.dataset.feature_names[1][number] or [0]]
        return np.ascontiguousarray(candidates[np.arange(len(self)), (candidates[..., 2] != 0).argmax(axis=1)].T)

    def _slot(self, row: int, field: str) -> int:
        return 0


class TFRecords(Dataset):
    """The index holds the records' places. Their features are found when they are read."""

    name = "tfrecord"
    description = "TFRecord files"
    settings = ("config", "samples_per_shard")
    extensions = ("tf_?records?",)
    endings = (r"\.tf_?records?([-_]\d+(-of-\d+)?)?(\.gz)?",)
    can_be_asked_for = True
    rows_class = RecordRows

    @property
    def cell_count(self) -> int:
        return 1

    @cached_property
    def feature_names(self) -> tuple[Ragged, list[list[int]]]:
        """The names to look for, and which of them serve each field (and last the key), best first."""
        renamed = [old.lower() for old in self.source.modality_name_map or {}]
        spellings = [spelling for field in self.fields.values() for spelling in field.spellings]
        keys = self.request.conventions.keys
        # A record's file_name is its key, and no path.
        aliases = [name for name in self.request.conventions.aliases if "/" in name]
        names = list(dict.fromkeys([*keys, *renamed, *spellings, *aliases]))
        serving: list[list[tuple[int, int]]] = [[] for _ in self.fields]
        for column, name in enumerate(names):
            for number, preference in self.names.matches(name, aliases=name in aliases):
                serving[number].append((preference, column))
        choices = [[column for _, column in sorted(found)] for found in serving]
        return Ragged.of_bytes([name.encode() for name in names]), [*choices, list(range(len(keys)))]

    def scan(self, shard: Shard, index: Index) -> None:
        label = shown(shard.files[0].url)
        with self.storage.opened(shard.files[0]) as file:
            places = records_in(file, label, index.notes)
            sizes = places[:, 1]
            self._note_features(index.notes, file, places[(sizes >= 4) & (sizes <= self.source.max_member_bytes)])
        cells = np.stack([places[:, 0], descriptor(sizes, 0, Encoding.RAW)], axis=1)
        index.add(np.stack([np.zeros_like(cells), cells], axis=1), None, places[:, 2])

    def _note_features(self, notes: Notes, file: BinaryIO, places: Array) -> None:
        """Those of a few records; and the labels of all, unless they are plain numbers."""

        def features(places: Array) -> Iterator[dict[str, Any]]:
            return (_features(os.pread(file.fileno(), size - 4, offset)) for offset, size, _ in places.tolist())

        probed = places[:: len(places) // 16 + 1]
        examples = {name: value for record in features(probed) for name, value in record.items()}
        notes.stored = list(examples)
        notes.chosen = self.names.columns(name for name in examples if "/" in name or self.names.matches(name))
        notes.filled = self.names.of_kind(kinds.TEXT)
        for name in filter(None, (notes.chosen[number] for number in self.names.of_kind(kinds.LABEL))):
            is_number = examples[name][1] in (Encoding.VARINTS, Encoding.TAGGED_VARINTS)
            if not is_number or self.request.labelling.several:
                notes.add_labels((_value(*record[name]), 1) for record in features(places) if name in record)

    def wholes(self, number: int) -> Iterator[Whole]:
        notes = self.notes(number)
        if notes.unreadable:
            return
        lead = next((notes.chosen[field] for field in self.names.leading), None)
        label = next((notes.chosen[field] for field in self.names.of_kind(kinds.LABEL)), None)
        with self.storage.opened(self.shards[number].files[0]) as file:
            for row, (offset, size, _) in enumerate(_records(file)[0].tolist()):
                whole = Whole(key_of_row(self.label(number), row), lead=lead, label_column=label)
                try:
                    whole.row = self._row(file, offset, size)
                except ValueError as error:
                    whole.fault = str(error)
                else:
                    whole.key = self._stored_key(whole.row) or whole.key
                    whole.label = whole.row.get(label or "")
                yield whole

    def _row(self, file: BinaryIO, offset: int, size: int) -> dict[str, Any]:
        if size > self.source.max_member_bytes:
            raise ValueError("the record is over max_member_bytes")
        record = os.pread(file.fileno(), size, offset)
        if masked_crc(record[:-4]) != record[-4:]:
            raise ValueError("the record's checksum is wrong")
        return parse_example(record[:-4])

    def _stored_key(self, row: dict[str, Any]) -> str | None:
        by_name = {name.lower(): value for name, value in row.items()}
        keys = map(by_name.get, self.request.conventions.keys)
        return next((key for key in keys if isinstance(key, str)), None)


def _features(content: bytes) -> dict[str, tuple[Array, int]]:
    record = np.frombuffer(bytearray(content), np.uint8)
    found = np.empty((4096, 5), np.int64)
    features = found[: max(0, list_features(record, 0, len(record), found))].tolist()
    return {content[a:b].decode(errors="replace"): (record[start:end], kind) for a, b, start, end, kind in features}


def _value(content: Array, encoding: int) -> Any:
    with suppress(ValueError):
        if encoding == Encoding.STRINGS:
            return [string.decode() for string in StoredList(content, 1, 0, len(content)).strings()]
        return as_plain(content, encoding)
    return None


def records_in(file: BinaryIO, label: str, notes: Notes) -> Array:
    """As `_records`, with any damage noted."""
    places, damage = _records(file)
    sizes = places[:, 1]
    if damage and not sizes.any():
        raise DamageError(f"{label} is not a TFRecord file. Copy it again, or leave it out of the pattern")
    if lost := int((sizes == 0).sum()):
        damage = damage or f"it has {lost} damaged stretches, each of which may have held many records"
    if damage:
        notes.damage = [f"{label} is incomplete: {damage}"]
    return places


def _records(file: BinaryIO) -> tuple[Array, str]:
    """[n, 3]: offset, size with the checksum, and that. A stretch without a valid header is one record, of size 0."""
    length = os.fstat(file.fileno()).st_size
    at = 0
    places = array("q")
    damage = ""
    while at + 12 <= length and not damage:
        file.seek(at)
        if (size := record_length(file.read(12))) is None:
            if (following := _next_header(file, at)) is None:
                damage = f"it has a damaged record at byte {at}, and none after it"
            else:
                places.extend((at, 0, 0))
                at = following
        elif (at := at + size + 16) <= length:
            file.seek(at - 4)
            places.extend((at - size - 4, size + 4, int.from_bytes(file.read(4))))
    return np.array(places).reshape(-1, 3), damage or ("" if at == length else f"it is cut off at byte {length}")


def _next_header(file: BinaryIO, at: int) -> int | None:
    while len(piece := os.pread(file.fileno(), _PIECE, at)) >= 12:
        for found in _MAY_BE_HEADER.finditer(piece):
            if record_length(found[1]) is not None:
                return at + found.start()
        at += _PIECE - 11
    return None
