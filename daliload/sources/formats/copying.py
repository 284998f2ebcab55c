"""Copies the columns that a recipe needs into a table's index, since no table can be read a row at a time."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as arrow

from daliload.base.arrays import Array, Ragged
from daliload.sources.content.members import IN_FILE, Encoding
from daliload.sources.content.python_values import encoded, first_filled, is_empty
from daliload.sources.content.sums import mixed
from daliload.sources.formats.index import Index
from daliload.sources.request import Request
from daliload.sources.tables.pieces import Piece, Reading, as_list, tallied
from daliload.sources.wanted import Names

_FIRST_PATHS = 16


def copy_table(request: Request, label: str, index: Index, pieces: Callable[[Reading], Iterator[Piece]]) -> None:
    """The best column for a field may show only in the last rows. The table is then copied a second time."""
    names: list[str] = []
    for _ in range(2):
        index.restart()
        reading, choices = Reading(request, label), set()
        for piece in pieces(reading):
            names += [name for name in piece.names if name not in names]
            choices.add(tuple(chosen := request.names.columns(names)))
            _add(request, index, piece, chosen)
        if len(choices) < 2:
            break
    index.notes.stored, index.notes.chosen, index.notes.damage = (
        names,
        request.names.with_whole(request.names.columns(names)),
        reading.damage,
    )
    index.left_out.merge(reading.left_out)


def _add(request: Request, index: Index, piece: Piece, chosen: list[str | None]) -> None:
    cells, names = np.zeros((piece.count, len(chosen) + 2, 2), np.int64), request.names
    key_hashes, hashes = None, np.zeros(piece.count, np.uint64)
    if named_by := names.key_column(list(piece.columns)):
        keys = ["" if key is None else str(key) for key in as_list(piece.columns[named_by])]
        cells[:, 0] = index.hold_keys(keys)
        key_hashes = index.hashes
    for number, ((name, field), values) in enumerate(
        zip(request.fields.items(), _values(names, piece, chosen), strict=True)
    ):
        if values is None:
            continue
        image = name in request.images
        cells[:, 1 + number] = held = (_hold_pages if field.parts else _hold)(index, values, image)
        is_path = held[:, 1] & IN_FILE != 0
        hashes = hashes if field.parts else mixed(hashes, index.hashes)
        if field.role == "image" and not named_by and not field.parts and is_path.any():
            key_hashes = index.hashes
            cells[is_path, 0] = held[is_path]  # A path is its row's key.
        if field.role in ("label", "objects"):
            index.notes.classes = piece.classes.get(chosen[number] or "", [])
        if field.role == "label":
            index.notes.add_labels(tallied(values))
    if column := names.split_column(piece.columns):
        found = {str(value) for value, _ in tallied(piece.columns[column]) if value not in (None, "")}
        index.notes.split_values = sorted(found.union(index.notes.split_values))[:100]
    for row, cause in piece.faults.items():
        cells[row, -1] = index.hold(cause.encode(errors="replace"))
    index.add(cells, key_hashes, hashes)


def _values(names: Names, piece: Piece, chosen: list[str | None]) -> list[Any]:
    """Each field's, or None."""
    found = [None if column is None else piece.columns.get(column) for column in chosen]
    for number in names.lists:
        if own := names.alternatives(list(piece.columns), number):
            found[number] = list(map(first_filled, zip(*(as_list(piece.columns[name]) for name in own), strict=True)))
    if names.whole is not None:
        columns, images = {name: as_list(own) for name, own in piece.columns.items()}, names.lists[0]
        made = [
            names.of_row({name: own[row] for name, own in columns.items()}, cell, padded=piece.padded)
            for row, cell in enumerate(found[images] or [None] * piece.count)
        ]
        found[names.whole], found[images] = map(list, zip(*made, strict=True))
    return found


def _hold(index: Index, values: Any, image: bool) -> Array:
    if image and len(paths := index.notes.paths) < _FIRST_PATHS:
        first = [_image(value) for value in as_list(values[:_FIRST_PATHS])]
        paths += [os.fsdecode(path[:1000]) for path, kind in first if kind & IN_FILE and not os.path.isabs(path)]
    if isinstance(values, list):
        contents, encodings = zip(*map(_image if image else encoded, values), strict=True)
        return index.hold_all(Ragged.of_bytes(contents), np.array(encodings))
    texts = arrow.concat_arrays(values.chunks)  # of a CSV file, whose bytes need not be looked at one by one
    _, bounds, data = texts.buffers()
    held = Ragged(np.frombuffer(data or b"", np.uint8), np.frombuffer(bounds, np.int64, len(texts) + 1))
    present = held.lengths > 0 if image else texts.is_valid().to_numpy(zero_copy_only=False)
    return index.hold_all(held, np.where(present, Encoding.RAW | IN_FILE * image, Encoding.MISSING))


def _hold_pages(index: Index, values: Any, image: bool) -> Array:
    """The items of a list are the pages 0, 1 and so on."""
    lists = [[] if is_empty(value) else value if isinstance(value, list) else [value] for value in as_list(values)]
    items = [item for own in lists for item in own]
    cells = iter(_hold(index, items, image).tolist() if items else ())
    pages = [{str(page): next(cells) for page in range(len(own))} for own in lists]
    directories = Ragged.of_bytes([msgspec.msgpack.encode(own) if own else b"" for own in pages])
    return index.hold_all(directories, np.where(directories.lengths, Encoding.RAW, Encoding.MISSING))


def _image(value: Any) -> tuple[bytes, int]:
    if isinstance(value, dict) and value.get("bytes") is None:  # Hugging Face's Image feature
        value = value.get("path")
    if not isinstance(value, str | int):
        return encoded(value)
    path = str(value).encode(errors="surrogateescape")
    return (path, Encoding.RAW | IN_FILE) if path.strip() else (b"", Encoding.MISSING)
