"""COCO's files: its instances, its captions, and Karpathy's split of those. Each is one JSON object."""

import json
import mmap
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any, TypeVar

import msgspec

from daliload.base.errors import DataError
from daliload.sources import kinds
from daliload.sources.content.values import BOM
from daliload.sources.labels import UNUSED
from daliload.sources.tables.pieces import PIECE_ROWS, Json, Piece, Reading

_Whole = TypeVar("_Whole")
_Id = int | float | str
_MOST_IDS = 100_000
_IMAGES_A_PIECE = 1024
_UNREADABLE = (ValueError, RecursionError)


class Subject(Enum):
    """What a JSON file says of its images."""

    NOTHING = "nothing"
    OBJECTS = "objects"
    CAPTIONS = "captions"


class _Image(msgspec.Struct):
    id: _Id
    file_name: str
    height: Any = None
    width: Any = None


class _Caption(msgspec.Struct):
    image_id: _Id
    caption: str


class _Captions(msgspec.Struct):
    images: list[msgspec.Raw]
    annotations: list[_Caption]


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
    image_id: _Id


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _Categories(msgspec.Struct):
    categories: list[_Category]


class _Instances(_Categories):
    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw] = []  # which stay in the file's pages until their image's turn


def subject_of(path: str) -> Subject:
    """By the keys that a file has, which are found without parsing it."""
    if not os.path.getsize(path):
        return Subject.NOTHING
    content = _mapped(path)

    def has(*keys: str) -> bool:
        return all(content.find(f'"{key}"'.encode()) >= 0 for key in keys)

    if content[:1000].removeprefix(BOM).lstrip().startswith(b"[") or not has("images"):
        return Subject.NOTHING
    if has("file_name", "categories") and (has("bbox") or not has("caption")):
        return Subject.OBJECTS
    return Subject.CAPTIONS if has("file_name", "annotations", "caption") or has("sentences") else Subject.NOTHING


def declared_classes(path: str, label: str) -> list[str]:
    """Those of a file of instances, without reading its annotations. Empty for any other file."""
    if subject_of(path) != Subject.OBJECTS:
        return []
    try:
        return _classes(_decoded(path, _Categories), label)
    except _UNREADABLE as error:
        raise _not_instances(label, error) from None


def coco_pieces(path: str, reading: Reading) -> Iterator[Piece] | None:
    """None for any other file."""
    request = reading.request
    if not os.path.getsize(path) or not _is_one_object(path):
        return None
    if request.reads(kinds.OBJECTS) or (request.copies and subject_of(path) == Subject.OBJECTS):
        try:
            return _instance_pieces(_decoded(path, _Instances), reading)
        except _UNREADABLE as error:
            if subject_of(path) == Subject.OBJECTS:
                raise _not_instances(reading.label, error) from None
    with suppress(*_UNREADABLE):
        rows = list(map(_karpathy_row, _decoded(path, _Karpathy).images))
        return iter([Piece.of_rows(rows, reading, {})] if rows else [])
    with suppress(*_UNREADABLE):
        return _caption_pieces(_decoded(path, _Captions), reading)
    return None


def _is_one_object(path: str) -> bool:
    """JSON Lines begin with an object too, but another begins on their second line."""
    with open(path, "rb") as file:
        first = file.readline(1 << 20).removeprefix(BOM).strip()
        return not (first.endswith(b"}") and file.read(100).lstrip().startswith(b"{"))


def _not_instances(label: str, error: Exception) -> DataError:
    return DataError(f"{label} cannot be read as COCO's instances: {error}. Correct that.")


def _classes(coco: _Categories, label: str) -> list[str]:
    """The name of each id."""
    names = {category.id: str(category.name) for category in coco.categories}
    if len(names) < len(coco.categories) or not all(0 <= number < _MOST_IDS for number in names):
        raise DataError(f"The ids of the categories of {label} must differ, and be from 0 to {_MOST_IDS:,}.")
    return [names.get(number, f"{UNUSED}{number}") for number in range(max(names, default=-1) + 1)]


def _as_id(stored: _Id) -> int | str:
    """Some tools write an id as a number in one place, and as a text in another."""
    if isinstance(stored, float):
        return int(stored) if stored.is_integer() else str(stored)
    if isinstance(stored, str) and stored.isdecimal() and len(stored) < 19 and str(int(stored)) == stored:
        return int(stored)
    return stored


class _Images:
    """A file's `images`."""

    def __init__(self, entries: list[msgspec.Raw], reading: Reading) -> None:
        decode = msgspec.json.Decoder(_Image, strict=False).decode
        self.all = list(map(decode, entries))
        self._further: dict[int | str, dict[str, Any]] = {}
        self._stored_ids: dict[_Id, _Id] = {}
        for image, entry in zip(self.all, entries, strict=True):
            self._stored_ids[_as_id(image.id)] = image.id
            image.id = _as_id(image.id)
            if reading.request.copies:
                self._further[image.id] = msgspec.json.decode(entry)

    def order(self, number: _Id) -> tuple[bool, _Id]:
        """Images come by their ids as those are stored: numbers, and then texts."""
        stored = self._stored_ids.get(number, number)
        return isinstance(stored, str), stored

    def further(self, number: Any) -> dict[str, Any]:
        """For a copy: all else that is said of an image, such as its licence."""
        return {"coco_image": self._further[number]} if number in self._further else {}


def _instance_pieces(coco: _Instances, reading: Reading) -> Iterator[Piece]:
    """A row for each image, in the order of their ids."""
    classes = _classes(coco, reading.label)
    listed = _Images(coco.images, reading)
    annotations = _by_image(coco.annotations, reading.label)
    uses = Counter(image.id for image in listed.all)
    images = [*listed.all, *(_Image(number, "") for number in annotations if number not in uses)]
    images.sort(key=lambda image: listed.order(image.id))

    def piece_of(images: list[_Image]) -> Piece:
        rows = [_instance_row(image, annotations[image.id]) | listed.further(image.id) for image in images]
        piece = Piece.of_rows(rows, reading, {})
        piece.classes = {"objects": classes}
        for row, image in enumerate(images):
            if uses[image.id] != 1:
                piece.faults[row] = f"`images` has the id {image.id!r} {uses[image.id]} times"
        return piece

    return (piece_of(images[start : start + _IMAGES_A_PIECE]) for start in range(0, len(images), _IMAGES_A_PIECE))


def _by_image(annotations: list[msgspec.Raw], label: str) -> dict[_Id, list[msgspec.Raw]]:
    decode = msgspec.json.Decoder(_Owned).decode
    groups: dict[_Id, list[msgspec.Raw]] = defaultdict(list)
    for place, annotation in enumerate(annotations):
        try:
            owner = decode(annotation).image_id
        except msgspec.ValidationError as error:
            raise DataError(f"Annotation {place} of {label} belongs to no image ({error}). Correct it.") from None
        groups[owner if type(owner) is int else _as_id(owner)].append(annotation)
    return groups


def _instance_row(image: _Image, annotations: list[msgspec.Raw]) -> dict[str, Any]:
    facts = {"image_id": image.id, "height": image.height, "width": image.width}
    record = facts | {"is_coco": True, "annotations": annotations}
    return {"file_name": image.file_name, "objects": Json(msgspec.json.encode(record))} | facts


def _karpathy_row(image: _Captioned) -> dict[str, Any]:
    """Everyone trains on `restval` too, which is the rest of COCO's own validation images."""
    return {
        "file_name": posixpath.join(image.filepath, image.filename),
        "split": "train" if image.split == "restval" else image.split,
        "caption": [sentence.raw for sentence in image.sentences],
    }


def _caption_pieces(coco: _Captions, reading: Reading) -> Iterator[Piece]:
    """A row for each image, with all its captions, in the order of torchvision's `CocoCaptions`."""
    listed = _Images(coco.images, reading)
    names = {image.id: image.file_name for image in listed.all}
    captions = defaultdict(list)
    for annotation in coco.annotations:
        captions[_as_id(annotation.image_id)].append(annotation.caption)
    for number, name in names.items():
        if number not in captions:
            reading.left_out.add(name, "without a caption")

    def piece_of(numbers: list[int | str]) -> Piece:
        rows = [{"id": n, "file_name": names.get(n), "caption": captions[n]} | listed.further(n) for n in numbers]
        faults = {row: f"`images` has no id {number!r}" for row, number in enumerate(numbers) if number not in names}
        return Piece.of_rows(rows, reading, faults)

    numbers = sorted(captions, key=listed.order)
    return (piece_of(numbers[start : start + PIECE_ROWS]) for start in range(0, len(numbers), PIECE_ROWS))


def _decoded(path: str, kind: type[_Whole]) -> _Whole:
    content = _mapped(path)
    document = memoryview(content)[len(BOM) if content[: len(BOM)] == BOM else 0 :]
    try:
        return msgspec.json.decode(document, type=kind, strict=False)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        # Python writes a missing number as NaN, which JSON does not have. Its own parser reads that, but slowly.
        lenient = json.loads(content[:], parse_constant=lambda _: None)
        return msgspec.json.decode(msgspec.json.encode(lenient), type=kind, strict=False)


def _mapped(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
