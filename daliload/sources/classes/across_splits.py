"""One list of classes for all splits: the training split's, and then what the others add."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from daliload.base.errors import DataError, spelt
from daliload.sources import kinds
from daliload.sources.classes.stored_names import StoredNames, stored_names, top_folders
from daliload.sources.content.extensions import is_hidden
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.labels import is_missing, joined_classes
from daliload.sources.locating.splits import UNNAMED, is_training, split_of
from daliload.sources.request import Request

Opener = Callable[[Request], Dataset]


def declared_classes(dataset: Dataset, reopen: Opener) -> tuple[str, ...]:
    """From the lists that the splits declare, which may differ. Empty if this data set declares none."""
    own = dataset.declared_classes()
    has_classes = dataset.request.reads(kinds.LABEL) or dataset.request.reads(kinds.OBJECTS)
    if not (own and has_classes and dataset.classes_by_split):
        return joined_classes(own)
    lists = {}
    for split, request in _other_splits(dataset):
        try:
            other = reopen(request.of(replace(request.source, skip_missing=True)))
        except DataError:  # What is no data set declares nothing.
            continue
        try:
            lists[split] = other.declared_classes()
        except DataError as error:
            if is_training(split):
                raise _without_training(error) from None
    lists.setdefault(dataset.settled.split or "", own)
    return joined_classes([names for split in sorted(lists, key=_in_order) for names in lists[split]] + own)


def names_of_all_splits(dataset: Dataset, own: StoredNames, reopen: Opener, separator: str | None) -> list[str]:
    """The training split's names, sorted; and then the others, sorted."""
    in_folders = own.depth is not None

    def classes_among(stored: StoredNames) -> set[str]:
        return {name for name in stored.items(separator) if in_folders or not is_missing(name)}

    later = classes_among(own)
    training = set(later) if is_training(dataset.settled.split or "") else set()
    for split, request in _other_splits(dataset):
        try:
            names = classes_among(_names_of(reopen(request), in_folders=in_folders))
        except DataError as error:
            if is_training(split):
                raise _without_training(error) from None
            continue
        if is_training(split):
            training |= names
        elif len(names) > 1 or not in_folders:  # The lone folder of test/images/ is no class.
            later |= names
    return sorted(training) + sorted(later - training)


def _without_training(error: DataError) -> DataError:
    return DataError(
        f"The labels take their numbers from the training split, which cannot be read: {error} Or list the "
        f"classes in {spelt('storage.classes', [...])}."
    )


def _in_order(name: str) -> tuple[int, str]:
    """Of the splits' lists. `val` and `validation` have one place."""
    split = split_of(name)
    if not split:
        return 2, name
    return (0 if split.kind == "train" else 1), split.kind


def _names_of(dataset: Dataset, *, in_folders: bool) -> StoredNames:
    """Plain class folders show their names without being indexed."""
    folders = top_folders(dataset) if in_folders and dataset.layout.split else []
    if len(folders) > 1 and all(_holds_a_medium(dataset, name) for name in folders):
        return StoredNames(folders, 0)
    return stored_names(dataset, dataset.all_notes())


def _holds_a_medium(dataset: Dataset, name: str) -> bool:
    with os.scandir(f"{dataset.layout.roots[0].paths[0]}/{name}") as entries:
        return any(dataset.request.is_medium(entry.name) and not is_hidden(entry.name) for entry in entries)


def _other_splits(dataset: Dataset) -> Iterator[tuple[str, Request]]:
    layout = dataset.settled
    if dataset.remote and is_training(layout.split or ""):
        return  # Looking into remote splits would download them, and only for names that come last.
    urls = {shard.files[0].url for shard in dataset.shards}
    source = replace(dataset.source, samples_per_shard=None, max_samples=None, subset=None)
    for name, paths in layout.splits.items():
        if layout.beside:
            if not urls.issuperset(paths):
                yield name, dataset.request.of(replace(source, path=list(paths), split=None))
            continue
        is_in_a_column = not paths and name in dataset.split_values()  # whose labels have all been seen
        if name not in (layout.split, UNNAMED) and not is_in_a_column:
            yield name, dataset.request.of(replace(source, split=name))
