"""The cached index of a shard: for each sample, where its key and its fields are.

Rows have a fixed size and are read from the file as needed, so an index takes no memory.

    header   magic, size and CRC-32 of the body, CRC-32 of the notes
    body     int64 [samples, 1 + fields, 2] cells, the key first; then the bytes that the index itself holds
    notes    JSON

A cell is (offset, size << 16 | slot << 8 | encoding). The slot says which of the shard's files is meant.
"""

import struct
import zlib
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.sources.content.members import Encoding

MAGIC = b"DLINDEX1"
HEADER = struct.Struct("<8sqII")
OWN_SLOT = 255
Cell = tuple[int, int]
NO_CELL: Cell = (0, 0)


def descriptor(size: Any, slot: int, encoding: Any) -> Any:
    """The second number of a cell, for integers or arrays."""
    return size << 16 | slot << 8 | encoding


class Notes(msgspec.Struct):
    """What the scan of a shard found."""

    count: int = 0
    present: list[bool] = []  # for each field, whether any sample has it
    stored: list[str] = []  # the names that the shard's members or columns have
    kinds: dict[str, str] = {}  # for typed columns: "text", "int", "float" or "other"
    damage: list[str] = []  # refused by on_error="raise"
    warnings: list[str] = []


@dataclass
class Index:
    """An index that is being built."""

    notes: Notes = field(default_factory=Notes)
    _cells: Array = field(default_factory=lambda: np.empty((0, 1, 2), np.int64))
    _held: bytearray = field(default_factory=bytearray)

    def hold(self, content: bytes, encoding: int = Encoding.RAW) -> Cell:
        """Keep bytes in the index itself."""
        self._held += content
        return len(self._held) - len(content), descriptor(len(content), OWN_SLOT, encoding)

    def hold_all(self, contents: Ragged, encodings: Any = Encoding.RAW) -> Array:
        """`hold` for a column: cells [rows, 2]."""
        offsets = contents.bounds[:-1] + len(self._held)
        self._held += contents.values.data
        return np.stack([offsets, descriptor(contents.lengths, OWN_SLOT, encodings)], axis=1)

    def fill(self, keys: list[str] | int, cells: Array) -> "Index":
        """Set the rows from cells [samples, fields, 2]. Samples without keys, given as a count, are named by row."""
        if isinstance(keys, int):
            named = np.zeros((keys, 2), np.int64)
        else:
            named = self.hold_all(Ragged.of_bytes([key.encode(errors="surrogateescape") for key in keys]))
        self._cells = np.concatenate([named[:, None], cells], axis=1)
        self.notes.count = len(named)
        self.notes.present = self.notes.present or (cells[..., 1] & 0xFF != 0).any(axis=0).tolist()
        return self

    def write(self, file: BinaryIO) -> None:
        cells = self._cells.copy()
        cells[..., 0] += np.where(cells[..., 1] >> 8 & 0xFF == OWN_SLOT, HEADER.size + cells.nbytes, 0)
        rows, notes = cells.tobytes(), msgspec.json.encode(self.notes)
        checksum = zlib.crc32(self._held, zlib.crc32(rows))
        header = HEADER.pack(MAGIC, len(rows) + len(self._held), checksum, zlib.crc32(notes))
        for piece in (header, rows, self._held, notes):
            file.write(piece)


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
        return msgspec.json.decode(notes, type=Notes)
    except (OSError, struct.error, OverflowError, msgspec.DecodeError):
        return None
