"""JSON Lines, a JSON list of objects, and COCO's captions in their own form and in Karpathy's."""

import json
import mmap
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TextIO, TypeVar

import msgspec

from daliload.base.errors import DamageError, DataError
from daliload.sources.tables.pieces import HOLE, PIECE_BYTES, PIECE_ROWS, Piece, Reading

# Python and pandas write a missing value as NaN, which JSON does not have.
_LENIENT = json.JSONDecoder(parse_constant=lambda _: None)
_BETWEEN = re.compile(r"\s*,?\s*")
_LONGEST_ITEM = 1 << 27
_Whole = TypeVar("_Whole")


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Annotation(msgspec.Struct):
    image_id: int | str
    caption: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]


class _Sentence(msgspec.Struct):
    raw: str


class _Captioned(msgspec.Struct):
    filename: str
    split: str
    sentences: list[_Sentence]
    filepath: str = ""


class _Karpathy(msgspec.Struct):
    images: list[_Captioned]
    dataset: str


def read_json(path: str, reading: Reading) -> Iterator[Piece]:
    if karpathy := _as_whole(path, _Karpathy):
        yield from _pieces(((_karpathy_row(image), 400) for image in karpathy.images), reading)
        return
    if coco := _as_whole(path, _Coco):
        yield from _coco_pieces(coco, reading)
        return
    with reading.text(path) as text:
        is_array = text.read(1000).lstrip().startswith("[")
        text.seek(0)
        yield from _pieces(_items(text, reading) if is_array else _lines(text, reading), reading)


def is_list(path: str) -> bool:
    with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read(1000).lstrip().startswith("[")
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
                held, at = held[start:] + more, 0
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
        elif line.strip() and not (reading.cut and not line.endswith("\n")):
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
    items, first_fault, sound = iter(items), None, False
    while True:
        rows: list[dict[str, Any]] = []
        faults, size = {}, 0
        for row, length in items:
            if isinstance(row, str):
                faults[len(rows)], first_fault = row, first_fault or row
            rows.append({} if isinstance(row, str) else row)
            if (size := size + length) > PIECE_BYTES or len(rows) == PIECE_ROWS:
                break
        if not rows:
            break
        sound, names = sound or len(faults) < len(rows), list(dict.fromkeys(name for row in rows for name in row))
        yield Piece(len(rows), names, {name: [row.get(name) for row in rows] for name in reading.wanted(names)}, faults)
    if first_fault and not sound:
        raise DataError(f"{reading.label} is not JSON Lines: {first_fault}. Write one object a line, in UTF-8.")


def _karpathy_row(image: _Captioned) -> dict[str, Any]:
    """Everyone trains on `restval` too, which is the rest of COCO's own validation images."""
    return {
        "file_name": posixpath.join(image.filepath, image.filename),
        "split": "train" if image.split == "restval" else image.split,
        "caption": [sentence.raw for sentence in image.sentences],
    }


def _as_whole(path: str, kind: type[_Whole]) -> _Whole | None:
    with suppress(ValueError, RecursionError), open(path, "rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return msgspec.json.decode(memoryview(content)[max(content.find(b"{", 0, 4), 0) :], type=kind)
    return None


def _coco_pieces(coco: _Coco, reading: Reading) -> Iterator[Piece]:
    """A row for each image, with all its captions, in the order of torchvision's `CocoCaptions`."""
    captions, names = defaultdict(list), {image.id: image.file_name for image in coco.images}
    for annotation in coco.annotations:
        captions[annotation.image_id].append(annotation.caption)
    for name in (name for number, name in names.items() if number not in captions):
        reading.left_out.add(name, "without a caption")
    numbers = sorted(captions, key=lambda number: (isinstance(number, str), number))
    for start in range(0, len(numbers), PIECE_ROWS):
        own = numbers[start : start + PIECE_ROWS]
        faults = {row: f"`images` has no id {number!r}" for row, number in enumerate(own) if number not in names}
        columns = {"id": own, "file_name": list(map(names.get, own)), "caption": [captions[number] for number in own]}
        yield Piece(len(own), list(columns), columns, faults)
