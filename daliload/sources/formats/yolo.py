"""YOLO's text files, with or without the YAML file that declares them, as Ultralytics and Darknet read those."""

import io
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from daliload.base.config import read_yaml
from daliload.base.errors import DataError, listed
from daliload.sources import kinds
from daliload.sources.content.extensions import is_image
from daliload.sources.content.values import open_text
from daliload.sources.formats.annotated import (
    Annotated,
    Pairing,
    Places,
    as_spelt,
    first_annotations,
    lines_of,
    places_in,
)
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.locating.described import coco_files
from daliload.sources.locating.tree import Tree
from daliload.sources.request import Request
from daliload.sources.tables.coco import Subject
from daliload.sources.tables.pieces import Json, Reading

_IN_LABELS = Pairing("images", "labels", ("txt",))
_BESIDE = Pairing("", "", ("txt",))
_YAML = (".yaml", ".yml")
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}  # by the YAML's key
_SLACK = 0.01  # by which a fraction may lie outside the image
_MOST_CLASSES = 100_000
_FIRST = 16


class Yolo(Annotated):
    description = "images with YOLO's labels"
    annotation = kinds.OBJECTS
    column = "objects"

    def __init__(self, request: Request, layout: Layout) -> None:
        super().__init__(request, layout)
        self.classes_by_split = self._details.options is None  # A YAML file declares them for all splits.

    @classmethod
    def _recognise_at(cls, tree: Tree, path: str) -> Layout | None:
        if declaration := _declaration(tree, path):
            try:
                content = read_yaml(declaration, as_text=True)
            except ValueError as error:  # It is part of the data.
                raise DataError(str(error)) from None
            places = _declared_places(content, declaration)
            classes = _declared_classes(content, declaration)
            return cls._layout(tree, os.path.dirname(declaration), _IN_LABELS, places, classes, "kpt_shape" in content)
        if not os.path.isdir(path) or coco_files(tree, tree.listing(path), Subject.OBJECTS):
            return None
        for pairing in (as_spelt(tree, path, _IN_LABELS), _BESIDE):
            places = places_in(tree, path, pairing)
            labels = [file for folders in places.values() for file in first_annotations(tree, folders[0], pairing)]
            # Text files may be captions, unless a recipe that needs objects finds them in labels/.
            are_labels = bool(pairing.images) and not tree.request.copies
            if labels and (are_labels or _look_like_labels(labels)):
                classes = _listed_classes(tree, path, pairing, places)
                if splits.UNNAMED in places:
                    places = _darknet_lists(tree, path) or places
                return cls._layout(tree, path, pairing, places, classes)
        return None

    @classmethod
    def _listed(cls, path: str, root: str, pairing: Pairing) -> list[str]:
        lines = [line.replace("\\", "/") for line in lines_of(path)]
        folder = os.path.dirname(path)
        # Darknet's paths start in the folder above its data.
        starts = [folder, root, os.path.dirname(folder), os.path.dirname(root), os.getcwd()]
        start = next((start for start in starts if _has_any(start, lines[:_FIRST])), folder)
        return [os.path.normpath(os.path.join(start, line)) for line in lines]

    def _columns(self, annotation: str | None, reading: Reading) -> dict[str, Any]:
        """A missing or empty file means no objects."""
        if annotation is None:
            return {"objects": Json(b"[]")}
        objects = _objects(self._read(annotation), has_keypoints=bool(self._details.options))
        return {"objects": Json(msgspec.json.encode({"box_format": "yolo", "objects": objects}))}

    def _annotates_an_image(self, path: str) -> bool:
        return super()._annotates_an_image(path) and not path.endswith("classes.txt")


def _has_any(folder: str, paths: list[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, path)) for path in paths)


def _objects(content: bytes, *, has_keypoints: bool) -> list[dict[str, Any]]:
    """Lines that are repeated count once."""
    texts = filter(None, map(str.split, open_text(io.BytesIO(content))))
    lines = dict.fromkeys(tuple(map(float, words)) for words in texts)
    if has_keypoints:
        boxes = {line[:5]: line[5:] for line in lines}
        return [_object(box) | {"keypoints": keypoints} for box, keypoints in boxes.items()]
    if len({len(line) > 6 for line in lines}) > 1:
        raise ValueError("it has both boxes and polygons")
    return list(map(_object, lines))


def _object(line: tuple[float, ...]) -> dict[str, Any]:
    label, *numbers = line
    if len(numbers) < 4 or len(numbers) % 2 or not label.is_integer():
        raise ValueError("a line is no whole class number with a box or a polygon")
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers):
        raise ValueError("a line has numbers that are no fractions of the image")
    if len(numbers) == 4:
        return {"category_id": int(label), "bbox": numbers}
    left = min(numbers[::2])
    right = max(numbers[::2])
    top = min(numbers[1::2])
    bottom = max(numbers[1::2])
    box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    return {"category_id": int(label), "bbox": box, "segmentation": [numbers]}


def _look_like_labels(paths: list[str]) -> bool:
    """Whether any of the first that are not empty has objects."""
    for path in [path for path in paths if 0 < os.path.getsize(path) < 1 << 24][:_FIRST]:
        try:
            with open(path, "rb") as file:
                if _objects(file.read(), has_keypoints=False):
                    return True
        except ValueError:
            continue
    return False


def _darknet_lists(tree: Tree, root: str) -> Places:
    """train.txt and valid.txt, with an image's path on each line."""
    stems = {path: os.path.basename(path)[:-4] for path in tree.listing(root).files if path.endswith(".txt")}
    named = {path: stem for path, stem in stems.items() if splits.is_plain_split(stem)}
    lists = {path: stem for path, stem in named.items() if (lines := lines_of(path)) and is_image(lines[0])}
    return splits.grouped(lists) if len(lists) > 1 else {}


def _listed_classes(tree: Tree, root: str, pairing: Pairing, places: Places) -> list[str]:
    """Those of a file with a name on each line, as labelImg and Darknet have. Each split may have its own."""
    asked = tree.request.source.split if splits.UNNAMED not in places else None
    lists = {}
    for folder in sorted(splits.choose(places, asked, root).names):
        beside = [os.path.dirname(file) for file in first_annotations(tree, folder, pairing)[:1]]
        near = [
            *beside,
            pairing.twin_of(folder) or folder,
            os.path.dirname(folder),
            f"{root}/{pairing.annotations}",
            root,
        ]
        files = (file for place in near if place.startswith(root) for file in tree.listing(place.rstrip("/")).files)
        if path := next(filter(_lists_classes, files), None):
            lists[tuple(lines_of(path))] = path
    if len(lists) > 1:
        raise DataError(f"{listed(lists.values())} list different classes. Read each split by itself.")
    return list(next(iter(lists), ()))


def _lists_classes(path: str) -> bool:
    return path.endswith(("/classes.txt", "/_darknet.labels", ".names"))


def _declaration(tree: Tree, path: str) -> str | None:
    if not os.path.isdir(path):
        return path if path.lower().endswith(_YAML) else None
    files = [file for file in tree.listing(path).files if file.lower().endswith(_YAML)]
    declarations = [file for file in files if _declares_data(file)]
    if len(declarations) > 1:
        raise DataError(f"{listed(declarations)} all declare a data set. Name one as the source.")
    return next(iter(declarations), None)


def _declares_data(path: str) -> bool:
    """A model's YAML file has `nc` too."""
    keys = {line.partition(":")[0].strip("\"' ") for line in lines_of(path)}
    return "names" in keys or ("nc" in keys and not keys.isdisjoint(_SPLITS))


def _declared_places(content: Mapping[str, Any], path: str) -> Places:
    """A `download` entry is never run."""
    places: Places = {}
    for key, split in _SPLITS.items():
        entry = content.get(key)
        if not entry or split in places:
            continue
        for name in entry if isinstance(entry, list) else [entry]:
            tried = _tried(str(name), content, os.path.dirname(path))
            if place := next(filter(os.path.exists, tried), None):
                places.setdefault(split, []).append(place)
            elif split == "train" or isinstance(entry, list):  # Exports name splits that they do not have.
                raise DataError(f"{path} names {name!r} for {key}, and {tried[0]} is missing. Correct its `path`.")
    if not places:
        raise DataError(f"{path} names no folder of images under train, val or test that exists. Correct it.")
    return places


def _tried(name: str, content: Mapping[str, Any], folder: str) -> list[str]:
    """A path as it is written; and then without its `../`, and without a `path` of the machine that it was made on."""
    name = name.replace("\\", "/")
    starts = [os.path.join(folder, os.path.expanduser(str(content.get("path") or ""))), folder]
    forms = [name, name.removeprefix("../")]
    return [os.path.normpath(os.path.join(start, form)) for start in starts for form in forms]


def _declared_classes(content: Mapping[str, Any], path: str) -> list[str]:
    names = content.get("names")
    count = str(content.get("nc", ""))
    if not names and count.isdecimal() and len(count) < 7 and int(count) <= _MOST_CLASSES:
        return [f"class_{number}" for number in range(int(count))]
    if isinstance(names, Mapping) and set(names) == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or count not in ("", str(len(names))):
        raise DataError(f"The `names` of {path} must be a list, or be numbered from 0, and be as many as `nc` says.")
    return list(map(str, names))
