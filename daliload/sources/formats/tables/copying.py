"""Copies the columns that a recipe needs into a table's index, since no table can be read a row at a time."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import isnan
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from daliload.base.arrays import Array, Ragged
from daliload.sources.content.members import IN_FILE, Encoding
from daliload.sources.content.values import AMBIGUOUS, is_numeric
from daliload.sources.formats.index import Index
from daliload.sources.formats.tables.pieces import Piece, Reading, kind_of, tally
from daliload.sources.request import Request
from daliload.sources.wanted import KEY

_FIRST_PATHS = 16
_MOST_NUMBERS = 10_000  # that are remembered of a column of labels, in case it turns out to hold names


def wanted_columns(request: Request, names: list[str]) -> list[str]:
    chosen = {name for number in range(len(request.fields)) for name in request.names.alternatives(names, number)}
    return [name for name in names if name == KEY or name.lower() == "split" or name in chosen]


class Copier:
    """A column's name and type may show only in its last rows. The table is then copied a second time."""

    def __init__(self, request: Request, reading: Reading, index: Index) -> None:
        self._request, self._reading, self._index = request, reading, index
        self._kinds: dict[str, Counter[str]] = defaultdict(Counter)
        self._known: list[str] = []  # the columns, as far as they have been seen
        self._commas: dict[str, str] = {}  # for a column of numbers such as 12,000: what stands for that comma
        self._labels: set[str] = set()

    def run(self, pieces: Callable[[], Iterator[Piece]]) -> None:
        choices = self._copy(pieces())
        needed = self._chosen() if self._request.fields else self._known
        self._commas = {name: self._comma(name) for name in needed if name and self._is_ambiguous(name)}
        if len(choices) > 1 or self._commas:
            doubts = [self._doubt(name) for name in self._commas if self._request.fields]
            self._index.restart()
            self._kinds.clear()
            self._copy(pieces())
            self._index.notes.warnings += filter(None, doubts)
        notes, chosen = self._index.notes, self._chosen()
        notes.stored, notes.kinds = self._known, {name: dict(self._kinds[name]) for name in self._known}
        notes.present = [name is not None for name in chosen]
        for name in filter(None, (chosen[number] for number in self._request.names.with_role("label"))):
            notes.labelled = notes.count
            notes.label_names = sorted(self._labels - {""}) if kind_of(self._kinds[name]) == "text" else []

    def _chosen(self) -> list[str | None]:
        return self._request.names.columns(self._known)

    def _is_ambiguous(self, name: str) -> bool:
        return bool(self._kinds[name]["ambiguous"]) and kind_of(self._kinds[name]) in ("int", "float")

    def _comma(self, name: str) -> str:
        kinds = self._kinds[name]
        return "." if kinds["decimal comma"] or (self._reading.decimal_comma and not kinds["thousands"]) else ""

    def _doubt(self, name: str) -> str | None:
        if bool(self._kinds[name]["decimal comma"]) != bool(self._kinds[name]["thousands"]):
            return None
        meaning = "12.0" if self._commas[name] else "12000"
        return f"In the column {name!r} of {self._reading.label}, 12,000 is read as {meaning}. Else drop the commas."

    def _copy(self, pieces: Iterator[Piece]) -> set[tuple[str | None, ...]]:
        """Returns each choice of columns that some rows were copied by."""
        choices: set[tuple[str | None, ...]] = set()
        for piece in pieces:
            for name in self._commas.keys() & piece.columns.keys():
                piece.columns[name] = [_without_doubt(value, self._commas[name]) for value in piece.columns[name]]
            for name in piece.kinds or piece.columns:
                if piece.kinds and (piece.kinds[name] != "text" or name not in piece.columns):
                    self._kinds[name][piece.kinds[name]] += piece.count
                else:
                    self._kinds[name] += tally(piece.columns[name])
            self._known = list(dict.fromkeys([*self._known, *self._kinds]))
            choices.add(tuple(chosen := self._chosen()))
            self._add(piece, chosen)
        return choices

    def _add(self, piece: Piece, chosen: list[str | None]) -> None:
        request, index = self._request, self._index
        cells = np.zeros((piece.count, len(chosen) + 1, 2), np.int64)
        named_by = request.names.key_column(list(piece.columns))
        keys = ["" if key is None else str(key) for key in piece.columns[named_by]] if named_by else None
        for number, ((name, field), column) in enumerate(zip(request.fields.items(), chosen, strict=True)):
            values = piece.columns.get(column or "")
            if number in request.names.lists:
                own = [piece.columns[name] for name in request.names.alternatives(list(piece.columns), number)]
                values = list(map(first_filled, zip(*own, strict=True)))
            if column is None or not values:
                continue
            image = name in request.images
            if field.parts:
                cells[:, number] = self._hold_pages(values, image)
            else:
                cells[:, number] = self._hold(values, image)
            if field.role == "image" and keys is None and not field.parts and all(map(_is_path, values)):
                keys = [posixpath.splitext(value or "")[0].removeprefix("./") for value in values]
            if field.role == "label":
                index.notes.classes = piece.classes.get(column, [])
                names = {value.strip() for value in values if isinstance(value, str)}
                self._labels.update(n for n in names if len(self._labels) < _MOST_NUMBERS or not is_numeric(n))
        for name in (name for name in piece.columns if name.lower() == "split"):
            found = {value for value in piece.columns[name] if isinstance(value, str) and value}
            index.notes.split_column = sorted({*index.notes.split_column, *found})[:_FIRST_PATHS]
        for row, cause in piece.faults.items():
            cells[row, -1] = index.hold(cause.encode(errors="replace"))
        index.add(keys, cells)

    def _hold(self, values: list[Any], image: bool) -> Array:
        contents, encodings = zip(*map(self._image if image else encoded, values), strict=True)
        return self._index.hold_all(Ragged.of_bytes(contents), np.array(encodings))

    def _hold_pages(self, values: list[Any], image: bool) -> Array:
        """The items of a list are the pages 0, 1 and so on."""
        lists = [[] if is_empty(value) else value if isinstance(value, list) else [value] for value in values]
        items = [item for own in lists for item in own]
        cells = iter(self._hold(items, image).tolist() if items else ())
        pages = [{str(page): next(cells) for page in range(len(own))} for own in lists]
        directories = Ragged.of_bytes([msgspec.msgpack.encode(own) if own else b"" for own in pages])
        return self._index.hold_all(directories, np.where(directories.lengths, Encoding.RAW, Encoding.MISSING))

    def _image(self, value: Any) -> tuple[bytes, int]:
        if isinstance(value, dict) and value.get("bytes") is None:  # Hugging Face's Image feature
            value = value.get("path")
        if not isinstance(value, str):
            return encoded(value)
        if not value.strip():
            return b"", Encoding.MISSING
        if len(paths := self._index.notes.paths) < _FIRST_PATHS and not os.path.isabs(value):
            paths.append(value[:1000])
        return value.encode(errors="surrogateescape"), Encoding.RAW | IN_FILE


def is_empty(value: Any) -> bool:
    """Whether a cell says "none", in one of the ways in which libraries write that."""
    if isinstance(value, dict):
        return all(item is None for item in value.values())
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, list | tuple) and not value) or (type(value) is float and isnan(value))


def first_filled(values: Iterable[Any]) -> Any:
    return next((value for value in values if not is_empty(value)), None)


def _is_path(value: Any) -> bool:
    return value is None or isinstance(value, str)


def _without_doubt(value: Any, comma: str) -> Any:
    return value.replace(",", comma) if isinstance(value, str) and AMBIGUOUS.fullmatch(value.strip()) else value


def encoded(value: Any) -> tuple[bytes, int]:
    """A cell's bytes, and their encoding."""
    if isinstance(value, str):
        return value.encode(errors="surrogatepass"), Encoding.RAW
    if isinstance(value, dict) and "bytes" in value:
        value = value["bytes"]
    if value is None:
        return b"", Encoding.MISSING
    if isinstance(value, bytes):
        return value, Encoding.RAW
    if isinstance(value, float):
        return np.float64(value).tobytes(), Encoding.FLOAT64
    numbers = value if isinstance(value, list) else [value]
    if numbers and all(isinstance(number, int) and abs(number) < 2**63 for number in numbers):
        return np.array(numbers, np.int64).tobytes(), Encoding.INT64
    return msgspec.json.encode(value, enc_hook=_in_json), Encoding.JSON


def _in_json(value: Any) -> Any:
    """An image inside a message only marks its place."""
    if isinstance(value, Image.Image):
        return None
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"it holds a {type(value).__name__}, which is no JSON value")
