"""The names that one data set's own labels have."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from daliload.sources.content.extensions import is_hidden
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Notes
from daliload.sources.labels import items_of
from daliload.sources.locating.splits import is_plain_split
from daliload.sources.locating.walk import folders_in


class StoredNames(NamedTuple):
    names: list[str]  # sorted
    depth: int | None = None  # which folder of a key has them; None if they are stored as values

    def items(self, separator: str | None) -> set[str]:
        """With a separator, each name is a list of several."""
        if separator is None:
            return set(self.names)
        return {item for name in self.names for item in items_of(name, separator)}


def stored_names(dataset: Dataset, all_notes: Sequence[Notes]) -> StoredNames:
    has_values = any(notes.label_names or notes.number for notes in all_notes)
    if has_values or not any(notes.folders for notes in all_notes):
        return _of_values(dataset, all_notes)
    return _of_folders(dataset, all_notes)


def top_folders(dataset: Dataset) -> list[str]:
    return sorted({name for root in dataset.layout.roots for name in folders_in(root.paths[0])})


def _of_values(dataset: Dataset, all_notes: Sequence[Notes]) -> StoredNames:
    names = {name for notes in all_notes for name in notes.label_names}
    if dataset.request.labelling.several:  # A lone number is a list of one, and the largest says how many there are.
        names |= {notes.largest for notes in all_notes if notes.largest}
    return StoredNames(sorted(names))


def _of_folders(dataset: Dataset, all_notes: Sequence[Notes]) -> StoredNames:
    paths = [folder.split("/") for notes in all_notes for folder in notes.folders]
    levels = [{path[depth] for path in paths if len(path) > depth} for depth in range(max(map(len, paths)))]
    # Otherwise the top folders are a tar's, or splits.
    has_classes_on_top = dataset.is_loose and not any(notes.split for notes in all_notes)
    if has_classes_on_top:
        levels[0] |= _empty_folders(dataset, levels[0])
    depth = _telling_level(levels, dataset.request.classes)
    if depth is None:
        depth = _first_below_splits(levels) if has_classes_on_top else len(levels) - 1
    return StoredNames(sorted(levels[depth]), depth)


def _empty_folders(dataset: Dataset, filled: set[str]) -> set[str]:
    """An empty folder is a class without samples. One that holds other things is none."""
    empty = set()
    for root in dataset.layout.roots:
        for name in set(folders_in(root.paths[0])) - filled:
            if all(map(is_hidden, os.listdir(f"{root.paths[0]}/{name}"))):
                empty.add(name)
    return empty


def _telling_level(levels: list[set[str]], classes: Sequence[str]) -> int | None:
    """The first that tells samples apart, since `tar cf train.tar train` puts them all under train/."""
    return next((depth for depth, names in enumerate(levels) if len(names) > 1 or names <= set(classes)), None)


def _first_below_splits(levels: list[set[str]]) -> int:
    return next((depth for depth, names in enumerate(levels) if not all(map(is_plain_split, names))), 0)
