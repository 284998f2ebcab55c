"""COCO's files: its instances, its captions, and Karpathy's split of those. Each is one JSON object."""

import mmap
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from daliload.base.errors import DataError
from daliload.sources.labels import UNUSED
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

_Whole = TypeVar("_Whole")
_MOST_IDS, _IMAGES_A_PIECE = 100_000, 1024


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: Any = None
    width: Any = None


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


class _Owned(msgspec.Struct, gc=False):
    image_id: int | str


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _Instances(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[msgspec.Raw] = []  # which stay in the file's pages until their image's turn


def coco_pieces(path: str, reading: Reading) -> Iterator[Piece] | None:
    """None for any other file."""
    if reading.request.names.with_role("objects") and (instances := _instances(path, reading)):
        return _instance_pieces(instances, reading)
    if karpathy := _as_whole(path, _Karpathy):
        rows = list(map(_karpathy_row, karpathy.images))
        columns = {name: [row[name] for row in rows] for name in ("file_name", "split", "caption")}
        return iter([Piece(len(rows), list(columns), columns)] if rows else [])
    coco = _as_whole(path, _Coco)
    return _coco_pieces(coco, reading) if coco else None


def _instance_pieces(coco: _Instances, reading: Reading) -> Iterator[Piece]:
    """A row for each image, in the order of their ids."""
    names = {own.id: str(own.name) for own in coco.categories}
    if len(names) < len(coco.categories) or not all(0 <= number < _MOST_IDS for number in names):
        raise DataError(f"The ids of the categories of {reading.label} must differ, and be from 0 to {_MOST_IDS:,}.")
    classes = [names.get(number, f"{UNUSED}{number}") for number in range(max(names, default=-1) + 1)]
    found, owner, uses = (
        defaultdict(list),
        msgspec.json.Decoder(_Owned, strict=False),
        Counter(own.id for own in coco.images),
    )
    for place, annotation in enumerate(coco.annotations):
        try:
            found[owner.decode(annotation).image_id].append(annotation)
        except msgspec.ValidationError as error:
            raise DataError(
                f"Annotation {place} of {reading.label} belongs to no image ({error}). Correct it."
            ) from None
    images = [*coco.images, *(_Image(number, "") for number in found if number not in uses)]
    images.sort(key=lambda image: (isinstance(image.id, str), image.id))
    for start in range(0, len(images), _IMAGES_A_PIECE):
        own = images[start : start + _IMAGES_A_PIECE]
        records = [
            {"image_id": one.id, "height": one.height, "width": one.width, "annotations": found[one.id]} for one in own
        ]
        columns: dict[str, Any] = {
            "file_name": [one.file_name for one in own],
            "objects": list(map(msgspec.json.encode, records)),
        }
        columns |= {name: [record[name] for record in records] for name in ("image_id", "height", "width")}
        faults = {
            row: f"`images` has the id {one.id!r} {uses[one.id]} times"
            for row, one in enumerate(own)
            if uses[one.id] != 1
        }
        yield Piece(len(own), list(columns), columns, faults, {"objects": classes})


def _karpathy_row(image: _Captioned) -> dict[str, Any]:
    """Everyone trains on `restval` too, which is the rest of COCO's own validation images."""
    return {
        "file_name": posixpath.join(image.filepath, image.filename),
        "split": "train" if image.split == "restval" else image.split,
        "caption": [sentence.raw for sentence in image.sentences],
    }


def _as_whole(path: str, kind: type[_Whole]) -> _Whole | None:
    with suppress(ValueError, RecursionError):
        return _decoded(path, kind)
    return None


def _instances(path: str, reading: Reading) -> _Instances | None:
    try:
        return _decoded(path, _Instances)
    except (ValueError, RecursionError) as error:
        is_object = os.path.getsize(path) and reading.label.lower().endswith(".json") and _mapped(path)[:1] != b"["
        if is_object and all(_mapped(path).find(key) >= 0 for key in (b'"images"', b'"annotations"')):
            raise DataError(f"{reading.label} cannot be read as COCO's instances: {error}. Correct that.") from None
        return None


def _decoded(path: str, kind: type[_Whole]) -> _Whole:
    content = _mapped(path)
    return msgspec.json.decode(memoryview(content)[max(content.find(b"{", 0, 4), 0) :], type=kind, strict=False)


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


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
