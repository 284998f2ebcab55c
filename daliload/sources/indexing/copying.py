"""Copies the columns that a recipe needs into a table's index, since no table can be read a row at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as arrow

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError
from daliload.sources import kinds
from daliload.sources.content.annotations import class_names_in, have_named_classes
from daliload.sources.content.extensions import extension_of
from daliload.sources.content.members import IN_FILE, Encoding
from daliload.sources.content.python_values import encoded, first_filled, is_empty
from daliload.sources.content.sums import mixed
from daliload.sources.indexing.index import NO_CELL, Index
from daliload.sources.names import Sought
from daliload.sources.request import Request
from daliload.sources.tables.pieces import Piece, Reading, as_list, tallied

_FIRST = 16  # cells of a column, which show whether it holds paths and where those start
_MOST_SPLITS = 100
_KEY, _FAULT = 0, -1  # among a row's cells. The fields' lie between them.


def copy_table(request: Request, label: str, index: Index, pieces: Callable[[Reading], Iterator[Piece]]) -> None:
    """The best column for a field may show only in the last rows. The table is then copied a second time."""
    stored: dict[str, None] = {}
    for _ in range(2):
        index.restart()
        reading = Reading(request, label)
        choices = set()
        for piece in pieces(reading):
            stored |= dict.fromkeys(piece.names)
            chosen = request.names.columns(stored)
            choices.add(tuple(chosen))
            _PieceCopy(reading, index, piece, chosen).add()
        if len(choices) < 2:
            break
    index.notes.stored = list(stored)
    index.notes.chosen = request.names.with_whole(request.names.columns(stored))
    index.notes.damage = reading.damage
    index.left_out.merge(reading.left_out)


def refuse_paths(where: str, name: str, field: Sought, cells: Sequence[Any]) -> None:
    """A field that is no file would be given the letters of a path."""
    if field.kind.is_file or not cells:
        return
    if all(isinstance(cell, str) and extension_of(cell) in field.extensions for cell in cells):
        raise DataError(
            f"In {where}, the field {name!r} holds paths such as {cells[0][:80]!r}, and the recipe takes its cells as "
            f"they are. To read those files, declare it as Field.file({name!r}, extensions={field.extensions[0]!r})."
        )


class _PieceCopy:
    """Adds the rows of one piece to an index. `chosen` has each field's column."""

    def __init__(self, reading: Reading, index: Index, piece: Piece, chosen: list[str | None]) -> None:
        self._reading = reading
        self._names = reading.request.names
        self._index = index
        self._piece = piece
        self._chosen = chosen
        self._cells = np.zeros((piece.count, len(chosen) + 2, 2), np.int64)
        self._key_hashes: Array | None = None
        self._value_hashes = np.zeros(piece.count, np.uint64)

    def add(self) -> None:
        has_keys = self._hold_keys()
        for number, values in enumerate(self._values()):
            if values is not None:
                self._hold_field(number, values, has_keys=has_keys)
                self._note(number, values)
        self._note_splits()
        for row, cause in self._piece.faults.items():
            self._cells[row, _FAULT] = self._index.hold(cause.encode(errors="replace"))
        self._index.add(self._cells, self._key_hashes, self._value_hashes)

    def _hold_keys(self) -> bool:
        keys = list(self._piece.keys)
        if column := self._names.key_column(list(self._piece.columns)):
            keys = ["" if key is None else str(key) for key in as_list(self._piece.columns[column])]
        if keys:
            self._cells[:, _KEY] = self._index.hold_keys(keys)
            self._key_hashes = self._index.hashes
        return bool(keys)

    def _values(self) -> list[Any]:
        """Each field's, or None."""
        names = self._names
        piece = self._piece
        values = [None if column is None else piece.columns.get(column) for column in self._chosen]
        for number in names.lists:
            if columns := names.alternatives(list(piece.columns), number):
                rows = zip(*(as_list(piece.columns[column]) for column in columns), strict=True)
                values[number] = list(map(first_filled, rows))
        if names.whole is not None:
            images = names.lists[0]
            cells = values[images] or [None] * piece.count
            made = [names.of_row(row, cell, padded=piece.padded) for row, cell in zip(piece.rows(), cells, strict=True)]
            values[names.whole] = [record for record, _ in made]
            values[images] = [pictures for _, pictures in made]
        return values

    def _hold_field(self, number: int, values: Any, *, has_keys: bool) -> None:
        field = self._names.fields[number]
        if field.parts:
            self._cells[:, 1 + number] = self._hold_pages(values, is_file=field.kind.is_file)
            return
        held = self._cells[:, 1 + number] = self._hold(values, is_file=field.kind.is_file)
        self._value_hashes = mixed(self._value_hashes, self._index.hashes)
        is_path = held[:, 1] & IN_FILE != 0
        if field.kind.leads and not has_keys and is_path.any():
            self._cells[is_path, _KEY] = held[is_path]  # A path is its row's key.
            self._key_hashes = self._index.hashes

    def _note(self, number: int, values: Any) -> None:
        field = self._names.fields[number]
        notes = self._index.notes
        if field.kind in (kinds.LABEL, kinds.OBJECTS):
            notes.classes = self._piece.classes.get(self._chosen[number] or "", [])
        if field.kind == kinds.LABEL:
            notes.add_labels(tallied(values))
        if field.kind == kinds.OBJECTS and not notes.classes and isinstance(values, list):
            self._note_class_names(values)
        if field.kind == kinds.TEXT and number not in notes.filled and not all(map(is_empty, as_list(values))):
            notes.filled = [*notes.filled, number]
        if field.extensions and not notes.count and not self._reading.request.copies:
            name = list(self._reading.request.fields)[number]
            refuse_paths(self._reading.label, name, field, as_list(values[:_FIRST]))

    def _note_class_names(self, records: list[Any]) -> None:
        """If the objects' classes are stored as text, which the first records show."""
        if self._index.notes.label_names or have_named_classes(records):
            self._index.notes.add_labels((name, 1) for record in records for name in class_names_in(record))

    def _note_splits(self) -> None:
        if column := self._names.split_column(self._piece.columns):
            values = {str(value) for value, _ in tallied(self._piece.columns[column]) if value not in (None, "")}
            self._index.notes.split_values = sorted(values.union(self._index.notes.split_values))[:_MOST_SPLITS]

    def _hold(self, values: Any, *, is_file: bool) -> Array:
        if is_file:
            self._note_paths(values)
        if not isinstance(values, list):
            return self._hold_texts(values, is_file=is_file)
        contents, encodings = zip(*map(_as_file if is_file else encoded, values), strict=True)
        cells = self._index.hold_all(Ragged.of_bytes(contents), np.array(encodings))
        if (places := self._piece.places) is not None:
            for row, (value, content, encoding) in enumerate(zip(values, contents, encodings, strict=True)):
                if encoding & IN_FILE:
                    cells[row] = places.get(content.decode(errors="surrogateescape"), NO_CELL)
                elif isinstance(value, bytes) and value in places:
                    cells[row] = places[value]
        return cells

    def _note_paths(self, values: Any) -> None:
        paths = self._index.notes.paths
        if len(paths) < _FIRST:
            for path, encoding in map(_as_file, as_list(values[:_FIRST])):
                if encoding & IN_FILE and not os.path.isabs(path):
                    paths.append(os.fsdecode(path[:1000]))

    def _hold_texts(self, column: Any, *, is_file: bool) -> Array:
        """A CSV file's, whose bytes need not be looked at one by one."""
        texts = arrow.concat_arrays(column.chunks)
        _, bounds, data = texts.buffers()
        held = Ragged(np.frombuffer(data or b"", np.uint8), np.frombuffer(bounds, np.int64, len(texts) + 1))
        if is_file:
            encodings = np.where(held.lengths > 0, Encoding.RAW | IN_FILE, Encoding.MISSING)
        else:
            encodings = np.where(texts.is_valid().to_numpy(zero_copy_only=False), Encoding.RAW, Encoding.MISSING)
        return self._index.hold_all(held, encodings)

    def _hold_pages(self, values: Any, *, is_file: bool) -> Array:
        """The items of a list are the pages 0, 1 and so on."""
        lists = list(map(_as_items, as_list(values)))
        items = [item for pages in lists for item in pages]
        cells = iter(self._hold(items, is_file=is_file).tolist() if items else ())
        directories = [{str(page): next(cells) for page in range(len(pages))} for pages in lists]
        held = Ragged.of_bytes([msgspec.msgpack.encode(directory) if directory else b"" for directory in directories])
        return self._index.hold_all(held, np.where(held.lengths, Encoding.RAW, Encoding.MISSING))


def _as_items(value: Any) -> list[Any]:
    if is_empty(value):
        return []
    return value if isinstance(value, list) else [value]


def _as_file(value: Any) -> tuple[bytes, int]:
    """As `encoded`, for a cell in which a text or an id names a file."""
    if isinstance(value, dict) and value.get("bytes") is None:  # Hugging Face's Image feature
        value = value.get("path")
    if not isinstance(value, str | int):
        return encoded(value)
    path = str(value).encode(errors="surrogateescape")
    return (path, Encoding.RAW | IN_FILE) if path.strip() else (b"", Encoding.MISSING)
