"""JSON Lines, and a JSON list of objects."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TextIO

import msgspec

from daliload.base.errors import DamageError, DataError
from daliload.sources.content.values import open_text
from daliload.sources.tables.coco import coco_pieces
from daliload.sources.tables.pieces import HOLE, PIECE_BYTES, PIECE_ROWS, Piece, Reading

# Python and pandas write a missing value as NaN, which JSON does not have.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None)
_BETWEEN = re.compile(r"\s*,?\s*")
_LONGEST_ITEM = 1 << 27


def read_json(path: str, reading: Reading) -> Iterator[Piece]:
    if pieces := coco_pieces(path, reading):
        yield from pieces
        return
    with reading.text(path) as text:
        is_array = text.read(1000).lstrip().startswith("[")
        text.seek(0)
        yield from _pieces(_items(text, reading) if is_array else _lines(text, reading), reading)


def is_list(path: str) -> bool:
    with suppress(OSError, UnicodeDecodeError), open(path, "rb") as file:
        return open_text(file).read(1000).lstrip().startswith("[")
    return False


def _items(text: TextIO, reading: Reading) -> Iterator[tuple[Any, int]]:
    """Each item of a list, with its length. Only some are held at a time."""
    held = text.read(PIECE_BYTES)
    at = held.index("[") + 1
    while True:
        start = next(_BETWEEN.finditer(held, at)).end()
        if held.startswith("]", start) and not (held[start + 1 :] + text.read(4096)).strip():
            return
        try:
            item, at = _LENIENT.raw_decode(held, start)
        except (ValueError, RecursionError) as error:
            more = text.read(max(PIECE_BYTES, len(held) - start)) if len(held) - start < _LONGEST_ITEM else ""
            if more:
                held = held[start:] + more
                at = 0
            elif HOLE in held or not held.rstrip().endswith("]"):
                raise DamageError(f"{reading.label} is incomplete: its JSON list is cut off") from None
            else:
                raise DataError(f"{reading.label} is neither JSON Lines nor a JSON list of objects: {error}.") from None
        else:
            yield item if isinstance(item, dict) else f"{held[start:at][:20]!r} is no JSON object", at - start


def _lines(text: TextIO, reading: Reading) -> Iterator[tuple[Any, int]]:
    """Each line's object, or why it has none; with its length."""
    for number, line in enumerate(text, 1):
        if HOLE in line:
            reading.report_hole()
        elif line.strip():
            try:
                row = _decoded(line)
            except (ValueError, RecursionError) as error:
                row = error
            yield row if isinstance(row, dict) else f"line {number} is no JSON object: {row!s:.80}", len(line)


def _decoded(line: str) -> Any:
    try:
        return msgspec.json.decode(line)  # which is several times as fast
    except msgspec.DecodeError:
        return _LENIENT.decode(line)


def _pieces(items: Iterable[tuple[Any, int]], reading: Reading) -> Iterator[Piece]:
    """Each item is a row, or the text that says why it is none; with its length in the file."""
    first_fault = None
    has_a_row = False
    for batch in _batches(items):
        faults = {number: item for number, item in enumerate(batch) if isinstance(item, str)}
        first_fault = first_fault or next(iter(faults.values()), None)
        has_a_row = has_a_row or len(faults) < len(batch)
        yield Piece.of_rows([{} if isinstance(item, str) else item for item in batch], reading, faults)
    if first_fault and not has_a_row:
        raise DataError(f"{reading.label} is not JSON Lines: {first_fault}. Write one object a line, in UTF-8.")


def _batches(items: Iterable[tuple[Any, int]]) -> Iterator[list[Any]]:
    batch = []
    size = 0
    for item, length in items:
        batch.append(item)
        size += length
        if size > PIECE_BYTES or len(batch) == PIECE_ROWS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
