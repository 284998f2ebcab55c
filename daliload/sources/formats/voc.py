"""VOC's boxes: an XML file for each image, in a folder beside the images' or among them."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from daliload.sources import kinds
from daliload.sources.content.annotations import class_names_in, read_voc
from daliload.sources.content.extensions import is_hidden, is_image
from daliload.sources.formats.annotated import (
    Annotated,
    Pairing,
    Places,
    as_spelt,
    first_annotations,
    lines_of,
    places_in,
)
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.locating.described import coco_files
from daliload.sources.locating.tree import Tree
from daliload.sources.locating.walk import files_under, files_version
from daliload.sources.pairing.members import as_members, by_stem
from daliload.sources.tables.coco import Subject
from daliload.sources.tables.pieces import Json, Reading

IMAGES = "JPEGImages"
_PAIRINGS = [
    Pairing(IMAGES, "Annotations", ("xml",)),
    Pairing("images", "annotations", ("xml",)),
    Pairing("images", "labels", ("xml",)),
    Pairing("", "", ("xml",)),
]


class Voc(Annotated):
    description = "images with VOC's boxes"
    annotation = kinds.OBJECTS

    @classmethod
    def _recognise_at(cls, tree: Tree, path: str) -> Layout | None:
        if not os.path.isdir(path) or coco_files(tree, tree.listing(path), Subject.OBJECTS):
            return None
        for pairing in (as_spelt(tree, path, pairing) for pairing in _PAIRINGS):
            places = places_in(tree, path, pairing)
            folders = [folder for of_split in places.values() for folder in of_split]
            files = [file for folder in folders for file in first_annotations(tree, folder, pairing)]
            if any(map(_record_in, files[:16])):
                classes = _classes(tree, [pairing.twin_of(folder) or folder for folder in folders])
                return cls._layout(tree, path, pairing, voc_lists(tree, path, pairing, "Main") or places, classes)
        return None

    @classmethod
    def _listed(cls, path: str, root: str, pairing: Pairing) -> list[str]:
        return voc_images(path, root, pairing)

    def _columns(self, annotation: str | None, reading: Reading) -> dict[str, Any]:
        if annotation is None:
            raise ValueError("it has no XML file; one without objects marks an image that has none")
        return {"objects": Json(msgspec.json.encode(read_voc(self._read(annotation))))}


def voc_lists(tree: Tree, root: str, pairing: Pairing, task: str) -> Places:
    """Each split's list for a task. Those of single classes, such as cat_train.txt, are no splits."""
    if pairing.images not in tree.listing(root).folders:
        return {}
    files = tree.listing(f"{root}/ImageSets/{task}").files
    lists = {os.path.basename(path).removesuffix(".txt"): [path] for path in files if path.endswith(".txt")}
    return {name: paths for name, paths in lists.items() if not _is_of_a_class(name, lists)}


def _is_of_a_class(name: str, lists: Places) -> bool:
    split = splits.split_of(name)
    return bool(split and not split.plain and name.rpartition("_")[2] in lists)


def voc_images(path: str, root: str, pairing: Pairing) -> list[str]:
    """A list has the images' names, without their extension."""
    folder = f"{root}/{pairing.images}"
    files = [(inside, whole, None) for inside, whole in files_under(folder, LeftOut()) if is_image(inside)]
    stored = by_stem(as_members(files, (), LeftOut()))
    images = []
    for line in lines_of(path):
        name = os.path.splitext(line)[0] if is_image(line) and line not in stored else line
        namesakes = sorted((member.path for member in stored.get(name, ())), key=lambda file: not file.endswith(".jpg"))
        images.append(namesakes[0] if namesakes else f"{folder}/{name}.jpg")
    return images


def _record_in(path: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return read_voc(file.read(1 << 26))
    return None


def _classes(tree: Tree, folders: list[str]) -> list[str]:
    """The names that the objects of all splits have, sorted."""
    storage = tree.request.storage
    name = "voc classes", folders, files_version(storage, folders)
    return storage.remembered(name, list[str], partial(_names_under, folders), slot=("voc classes", folders))


def _names_under(folders: list[str]) -> list[str]:
    files = [path for folder in folders for _, path in files_under(folder, LeftOut())]
    records = (_record_in(path) for path in files if path.lower().endswith(".xml") and not is_hidden(path))
    return sorted({name for record in records for name in class_names_in(record)})
