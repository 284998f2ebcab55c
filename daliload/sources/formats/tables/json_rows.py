"""JSON Lines, a JSON list of objects, and COCO's captions."""

import codecs
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from daliload.base.errors import DamageError, DataError
from daliload.sources.formats.tables.pieces import HOLE, PIECE_BYTES, PIECE_ROWS, Piece, Reading
from daliload.sources.formats.tables.text import encoding_of, lines_of

_ROW = msgspec.json.Decoder(dict[str, Any])
_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NOT_FINITE = re.compile(rb"NaN|-?Infinity")
_TEXT_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|' + _NOT_FINITE.pattern)


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    caption: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


def read_json(path: str, reading: Reading) -> Iterator[Piece]:
    if not os.path.getsize(path):
        return
    if encoding_of(path) == "utf-16":
        content: Any = "".join(lines_of(path, reading)).encode()
    else:
        with open(path, "rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = len(codecs.BOM_UTF8) if content[:3] == codecs.BOM_UTF8 else 0
    whole = memoryview(content)[start:]
    if re.match(rb"\s*\[", whole):
        try:
            items = _items(whole)
        except _ERRORS as error:
            if "truncated" in str(error) or re.search(HOLE.encode(), whole):
                raise DamageError(f"{reading.label} is incomplete: its JSON list is cut off") from None
            raise DataError(f"{reading.label} is neither JSON Lines nor a JSON list of objects: {error}.") from None
        yield from _pieces(((f"item {number}", item) for number, item in enumerate(items, 1)), reading)
    elif coco := _as_coco(whole):
        yield from _coco_pieces(coco, reading)
    else:
        lines = content.splitlines() if isinstance(content, bytes) else _lines(path, start, cut=reading.cut)
        yield from _pieces(((f"line {number}", line) for number, line in enumerate(lines, 1) if line.strip()), reading)


def is_list(path: str) -> bool:
    with suppress(OSError), open(path, encoding=encoding_of(path), errors="replace") as file:
        return file.read(1000).lstrip().startswith("[")
    return False


def _items(content: memoryview) -> list[msgspec.Raw]:
    try:
        return msgspec.json.decode(content, type=list[msgspec.Raw])
    except msgspec.DecodeError:
        if not _NOT_FINITE.search(content):
            raise
    return msgspec.json.decode(_without_nan(content), type=list[msgspec.Raw])


def _row(item: Any) -> dict[str, Any]:
    try:
        return _ROW.decode(item)
    except msgspec.DecodeError:
        return _ROW.decode(_without_nan(item))


def _without_nan(content: Any) -> bytes:
    """Python and pandas write a missing value as NaN, which JSON does not have."""
    return _TEXT_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", content)


def _lines(path: str, start: int, *, cut: bool) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        for line in file:
            if cut and not line.endswith((b"\n", b"\r")):
                return
            yield from line.splitlines() if b"\r" in line else (line,)


def _pieces(items: Iterable[tuple[str, Any]], reading: Reading) -> Iterator[Piece]:
    items, first_fault, sound = iter(items), None, False
    while True:
        rows: list[dict[str, Any]] = []
        faults, size = {}, 0
        for place, item in items:
            try:
                rows.append(_row(item))
            except _ERRORS as error:
                if HOLE.encode() in bytes(item):
                    reading.report_hole(place)
                    continue
                faults[len(rows)] = f"{place} is no JSON object: {error}"
                first_fault = first_fault or faults[len(rows)]
                rows.append({})
            if (size := size + len(item)) > PIECE_BYTES or len(rows) == PIECE_ROWS:
                break
        if not rows:
            break
        sound = sound or len(faults) < len(rows)
        names = dict.fromkeys(name for row in rows for name in row)
        yield Piece(len(rows), {name: [row.get(name) for row in rows] for name in names}, faults)
    if first_fault and not sound:
        raise DataError(f"{reading.label} is not JSON Lines: {first_fault}. Write one object a line, in UTF-8.")


def _as_coco(content: memoryview) -> _Coco | None:
    with suppress(*_ERRORS):
        return msgspec.json.decode(content, type=_Coco)
    return None


def _coco_pieces(coco: _Coco, reading: Reading) -> Iterator[Piece]:
    """A row for each image, with all its captions, in the order of torchvision's `CocoCaptions`."""
    captions, names = defaultdict(list), {image.id: image.file_name for image in coco.images}
    for annotation in coco.annotations:
        captions[annotation.image_id].append(annotation.caption)
    if reading.index:
        for name in (name for number, name in names.items() if number not in captions):
            reading.index.left_out.add(name, "without a caption")
    numbers = sorted(captions, key=lambda number: (isinstance(number, str), number))
    for start in range(0, len(numbers), PIECE_ROWS):
        own = numbers[start : start + PIECE_ROWS]
        faults = {row: f"`images` has no id {number!r}" for row, number in enumerate(own) if number not in names}
        columns = {"id": own, "file_name": list(map(names.get, own)), "caption": [captions[number] for number in own]}
        yield Piece(len(own), columns, faults)  # type: ignore[arg-type]
