"""The cached index of a shard: for each sample, where its key and its fields are.

Rows have a fixed size and are read from the file as needed, so an index takes no memory.

    header   magic, size and CRC-32 of the body, CRC-32 of the notes
    body     the bytes that the index itself holds; then int64 [samples, 1 + fields, 2] cells, the key first
    notes    JSON

A cell is (offset, size << 16 | slot << 8 | encoding). The slot says which of the shard's files is meant.
"""

import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.sources.content.members import Encoding
from daliload.sources.content.sums import Sums, hashed
from daliload.sources.content.values import is_numeric
from daliload.sources.inventory import Entry, LeftOut
from daliload.sources.labels import is_missing, label_text

MAGIC = b"DLINDEX7"
HEADER = struct.Struct("<8sqII")
OWN_SLOT = 255
_FEW_CLASSES = 16  # With more in each shard, a shuffle window has enough for any batch.
Cell = tuple[int, int]
NO_CELL: Cell = (0, 0)


def descriptor(size: Any, slot: int, encoding: Any) -> Any:
    """The second number of a cell, for integers or arrays."""
    return size << 16 | slot << 8 | encoding


class Notes(msgspec.Struct, omit_defaults=True):
    """What the scan of a shard found."""

    count: int = 0
    stored: list[str] = []  # the names that the shard's members or columns have
    chosen: list[str | None] = []  # for each field, the one that it is read from
    json_keys: list[str] = []  # those of its first KEY.json, and any that are renamed
    filled: list[int] = []  # the text fields that some sample has a text for
    split_lists: list[str] = []  # files beside its samples that list some of them as a split
    damage: list[str] = []  # refused by on_error="raise"
    unreadable: bool = False  # whether the damage has cost the whole shard
    rows_at: int = 0  # where the cells begin
    files: int = 1  # that its samples are read from
    left_out: list[Entry] = []
    split: str | None = None  # the one that was read, of the `splits` inside the shard
    splits: list[str] = []
    split_values: list[str] = []  # of a table's column of that name
    label_names: list[str] = []  # the labels that are no numbers, sorted
    number: str = ""  # one of the others
    more_numbers: int = 0  # the samples that have those, less the samples with names
    largest: str = ""  # of the whole ones
    typical_label: str = ""  # the first of its common ones, if it has a few that repeat
    floats: bool = False  # whether any is written with a point
    fraction: bool = False
    folders: list[str] = []  # those in the keys, if no sample has a label
    classes: list[str] = []  # the name of each label, if the shard itself declares them
    keys: Sums = Sums()  # zeros if its samples have none
    values: Sums = Sums()  # of what the scan has seen of each sample
    paths: list[str] = []  # the first relative paths in a table

    def add_labels(self, values: Iterable[tuple[Any, int]]) -> None:
        """Each comes with the number of samples that have it."""
        counts = Counter[str]()
        for value, count in values:
            counts[label_text(value)] += count
        texts = [text for text in counts if not is_missing(text)]
        self.note_typical({text: counts[text] for text in texts})
        numbers = sorted(filter(is_numeric, texts), key=float)
        names = set(texts).difference(numbers)
        self.more_numbers += sum(counts[number] for number in numbers) - sum(counts[name] for name in names)
        self.label_names = sorted(names.union(self.label_names))
        if numbers and not self.number:
            self.number = numbers[0]
        whole = [int(float(number)) for number in numbers if float(number).is_integer()]
        if whole:
            self.largest = str(max(*whole, int(self.largest or 0)))
        self.floats |= not all(number.lstrip("+-").isdecimal() for number in numbers)
        self.fraction |= len(whole) < len(numbers)

    def note_typical(self, counts: Mapping[str, int]) -> None:
        """Shards whose samples are mixed agree on a few such labels. Those that are sorted by class do not."""
        total = sum(counts.values())
        if 0 < len(counts) <= _FEW_CLASSES and total >= 2 * len(counts) and not self.typical_label:
            self.typical_label = min(label for label, count in counts.items() if count * len(counts) >= total)


class Index:
    """An index that is being written. It takes little memory, however large it grows."""

    def __init__(self, file: BinaryIO, scratch: Any) -> None:
        self._file = file
        self._cells = scratch
        self.hashes: Array = np.empty(0, np.uint64)  # of the column that was held last
        self.restart()

    def restart(self) -> None:
        """Forget all that has been added."""
        self.notes = Notes()
        self.left_out = LeftOut()
        self._checksum = 0
        self._end = HEADER.size
        for file, size in ((self._file, HEADER.size), (self._cells, 0)):
            file.truncate(size)
            file.seek(size)

    def hold(self, content: Any, encoding: int = Encoding.RAW) -> Cell:
        """Keep bytes in the index itself."""
        self._file.write(content)
        self._checksum = zlib.crc32(content, self._checksum)
        start = self._end
        self._end += len(content)
        return start, descriptor(len(content), OWN_SLOT, encoding)

    def hold_all(self, contents: Ragged, encodings: Any = Encoding.RAW) -> Array:
        """`hold` for a column: cells [rows, 2]."""
        self.hashes = hashed(contents)
        offsets = contents.bounds[:-1] + self.hold(contents.values.data)[0]
        return np.stack([offsets, descriptor(contents.lengths, OWN_SLOT, encodings)], axis=1)

    def hold_keys(self, keys: list[str]) -> Array:
        return self.hold_all(Ragged.of_bytes([key.encode(errors="surrogateescape") for key in keys]))

    def add(self, cells: Array, keys: Array | None, values: Array) -> None:
        """Append rows of cells [samples, 1 + fields, 2]. A sample whose first cell is empty is named by its row.

        `keys` and `values` are a hash of each sample's key, and of what else tells it from others.
        """
        if keys is not None:
            self.notes.keys = self.notes.keys.followed_by(Sums.of(keys), self.notes.count)
        self.notes.values = self.notes.values.followed_by(Sums.of(values), self.notes.count)
        self._cells.write(cells.tobytes())
        self.notes.count += len(cells)

    def finish(self) -> Notes:
        self.notes.rows_at = self._end
        self.notes.left_out = list(self.left_out)
        self._cells.seek(0)
        while piece := self._cells.read(1 << 20):
            self.hold(piece)
        # Names from the data need not be UTF-8, which msgspec's JSON would refuse.
        notes = json.dumps(msgspec.to_builtins(self.notes)).encode()
        self._file.write(notes)
        self._file.seek(0)
        self._file.write(HEADER.pack(MAGIC, self._end - HEADER.size, self._checksum, zlib.crc32(notes)))
        return self.notes


def read_notes(path: str, *, verify: bool) -> Notes | None:
    """The notes of an index, or None if it is absent or damaged. `verify` checks the body too."""
    try:
        with open(path, "rb", buffering=0) as file:
            magic, size, body_checksum, notes_checksum = HEADER.unpack(file.read(HEADER.size))
            checksum = 0
            for start in range(0, size if verify and magic == MAGIC else 0, 1 << 20):
                if not (piece := file.read(min(1 << 20, size - start))):
                    return None
                checksum = zlib.crc32(piece, checksum)
            file.seek(HEADER.size + size)
            notes = file.readall()
        if magic != MAGIC or zlib.crc32(notes) != notes_checksum or (verify and checksum != body_checksum):
            return None
        return msgspec.convert(json.loads(notes), Notes)
    except (OSError, struct.error, OverflowError, ValueError, msgspec.ValidationError):
        return None
