"""VOC's boxes: an XML file for each image, in a folder beside the images' or among them."""

import os
from contextlib import suppress
from typing import Any

from daliload.sources import kinds
from daliload.sources.content.annotations import read_voc
from daliload.sources.formats.annotated import (
    Annotated,
    Pairing,
    Places,
    as_spelt,
    first_annotations,
    places_in,
)
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.locating.described import coco_files
from daliload.sources.locating.tree import Tree
from daliload.sources.tables.coco import Subject
from daliload.sources.tables.pieces import Reading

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
    column = "objects"

    @classmethod
    def _recognise_at(cls, tree: Tree, path: str) -> Layout | None:
        if not os.path.isdir(path) or coco_files(tree, tree.listing(path), Subject.OBJECTS):
            return None
        for pairing in (as_spelt(tree, path, pairing) for pairing in _PAIRINGS):
            places = places_in(tree, path, pairing)
            folders = [folder for of_split in places.values() for folder in of_split]
            files = [file for folder in folders for file in first_annotations(tree, folder, pairing)]
            if any(map(_record_in, files[:16])):
                return cls._layout(tree, path, pairing, voc_lists(tree, path, pairing, "Main") or places)
        return None

    def _columns(self, annotation: str | None, reading: Reading) -> dict[str, Any]:
        if annotation is None:
            raise ValueError("it has no XML file; one without objects marks an image that has none")
        return {"objects": read_voc(self._read(annotation))}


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


def _record_in(path: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return read_voc(file.read(1 << 26))
    return None
