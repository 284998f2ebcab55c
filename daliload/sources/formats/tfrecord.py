"""TFRecord files of `tf.train.Example`, read without TensorFlow."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, DamageError
from daliload.sources.content.members import NO_FILES, Encoding, Members
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.example_proto import find_records, list_features, locate_features, next_header
from daliload.sources.formats.index import Index, descriptor
from daliload.sources.formats.rows import Rows
from daliload.sources.locating.found import Shard
from daliload.sources.storage.urls import shown

_PIECE = 1 << 16
_FAULTS = ("", "the record's checksum is wrong", "the record is no tf.train.Example")
_KINDS = {Encoding.RAW: "text", Encoding.FLOAT32: "fraction"}


class RecordRows(Rows):
    dataset: "TFRecords"

    @cached_property
    def _parsed(self) -> tuple[Members, Ragged, Array, Array]:
        records = self._at(self._cells[:, 1])
        too_large = records.size > self.dataset.source.max_member_bytes
        contents = replace(records, size=np.where(too_large, 0, records.size)).read()
        places, faults = locate_features(contents, self.dataset.feature_names[0])
        return records, contents, places, np.where(too_large, -1, faults)

    def members(self, field: str, pages: Sequence[str] | None = None) -> Members:
        records, contents, _, _ = self._parsed
        start, size, encoding = self._feature(list(self.dataset.fields).index(field))
        if size.mean() > 4096:  # Images stay in their file, so that they need not pass between processes.
            return replace(records, offset=records.offset + start, size=size, encoding=encoding)
        return Members(NO_FILES, np.full(len(self), -1), contents.bounds[:-1] + start, size, encoding, contents.values)

    @cached_property
    def keys(self) -> list[str]:
        _, contents, _, _ = self._parsed
        start, size, _ = self._feature(-1)
        stored = [record[at : at + n].tobytes() for record, at, n in zip(contents.rows(), start, size, strict=True)]
        return [os.fsdecode(key) if key else self._unnamed(row) for row, key in enumerate(stored)]

    def faults(self) -> dict[int, BadSample]:
        faults = self._parsed[3]
        causes = {
            row: _FAULTS[faults[row]] if faults[row] > 0 else "the record is over max_member_bytes"
            for row in faults.nonzero()[0].tolist()
        }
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
    layout = "TFRecord files"
    file_names = re.compile(r"\.tf_?records?([-_]\d+(-of-\d+)?)?(\.gz)?$", re.IGNORECASE)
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
        notes, label = index.notes, shown(shard.files[0].url)
        with self.storage.opened(shard.files[0]) as file:
            places, damage = _records(file.fileno())
            if damage and not (places[:, 1] > 0).any():
                raise DamageError(f"{label} is not a TFRecord file. Copy it again, or leave it out of the pattern")
            for offset, size in places[:: max(1, len(places) // 16)].tolist():
                if 4 <= size <= self.source.max_member_bytes:
                    notes.kinds |= _kinds(os.pread(file.fileno(), size - 4, offset))
        if lost := int((places[:, 1] == 0).sum()):
            notes.warnings.append(f"{label} has {lost} damaged stretches, each of which may have held many records.")
        notes.damage = [f"{label} is incomplete: {damage}"] if damage else []
        index.add(None, np.stack([places[:, 0], descriptor(places[:, 1], 0, Encoding.RAW)], axis=1)[:, None])
        notes.stored = list(notes.kinds)
        chosen = self.names.columns([name for name in notes.stored if "/" in name or self.names.matches(name)])
        notes.present = [name is not None for name in chosen]
        notes.labelled = notes.count
        for number in self.names.with_role("label"):
            if writer := self.request.conventions.counted_from_one.get(chosen[number] or ""):
                notes.counted_from_one = writer


def _kinds(content: bytes) -> dict[str, dict[str, int]]:
    record, found = np.frombuffer(bytearray(content), np.uint8), np.empty((4096, 5), np.int64)
    features = found[: max(0, list_features(record, 0, len(record), found))].tolist()
    return {
        content[start:end].decode(errors="replace"): {_KINDS.get(kind, "int"): 1} for start, end, _, _, kind in features
    }


def _records(descriptor: int) -> tuple[Array, str]:
    """Offsets and sizes [n, 2]. A stretch without a valid header counts as one record, of size 0."""
    length, at = os.fstat(descriptor).st_size, 0
    pieces, places = [np.empty((0, 2), np.int64)], np.empty((_PIECE // 16 + 1, 2), np.int64)

    def read(start: int) -> Array:
        return np.frombuffer(bytearray(os.pread(descriptor, _PIECE, start)), np.uint8)

    while at + 12 <= length:
        count, advance = find_records(read(at), places)
        pieces.append(places[: count if count >= 0 else -1 - count] + np.array([at, 0]))
        at += advance
        if count < 0:
            damaged = at
            while at + 12 <= length and (found := next_header(read(at))) < 0:
                at += _PIECE - 11
            if at + 12 > length:
                return np.concatenate(pieces), f"it has a damaged record at byte {damaged}, and none after it"
            pieces.append(np.array([[damaged, 0]]))
            at += found
    records = np.concatenate(pieces)
    return records[records.sum(axis=1) <= length], "" if at == length else f"it is cut off at byte {length}"
