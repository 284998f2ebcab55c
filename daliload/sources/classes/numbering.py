"""From the names of all classes to their numbers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import normalize

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.classes.stored_names import top_folders
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.labels import Labels, folded

_MOST_NUMBERED = 1 << 20


def numbered(labels: Labels, names: list[str], dataset: Dataset, own_names: list[str]) -> Labels:
    """`names` are those of all splits, in order, and `own_names` those of this data set."""
    if names and all(name.isdecimal() for name in names):
        return _as_their_numbers(labels, names, several=bool(dataset.request.labelling.several))
    # A Mac writes an accent apart from its letter.
    spellings = {normalize("NFC", name): name for name in reversed(names)}
    names = [name for name in names if spellings[normalize("NFC", name)] == name]
    refuse_twins(names, dataset.layout.source)
    return replace(labels, classes=tuple(names), named=True, changed_since=_changed(labels, names, dataset, own_names))


def refuse_twins(names: Sequence[str], where: str) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[folded(name)].append(name)
    if twins := [" and ".join(map(ascii, alike)) for alike in spellings.values() if len(alike) > 1]:
        raise DataError(
            f"In {where}, some classes differ only in their spelling: {listed(twins, 3)}. List the classes, as in "
            f"{spelt('storage.classes', [...])}. A spelling that is not in that list counts as the one that is."
        )


def _as_their_numbers(labels: Labels, names: list[str], *, several: bool) -> Labels:
    """Names that are all numbers are those numbers. They are classes only where they leave no gap."""
    stored = list(map(int, names))
    changed_since = 0 if stored == list(range(len(names))) else 2
    if max(stored) >= _MOST_NUMBERED:
        return replace(labels, changed_since=changed_since)
    numbers = [number + labels.offset for number in stored]
    classes: list[str] = []
    if several:
        classes = list(map(str, range(max(numbers) + 1)))
    elif sorted(numbers) == list(range(len(names))):
        classes = sorted(names, key=int)
    return replace(labels, classes=tuple(classes), changed_since=changed_since)


def _changed(labels: Labels, names: list[str], dataset: Dataset, own_names: list[str]) -> int:
    """As `Labels.changed_since`."""
    no_classes = {*own_names, *top_folders(dataset)}.difference(names)
    if labels.depth == 0 and any(name < names[-1] for name in no_classes):
        return 2  # Every folder was a class then.
    if names[: len(own_names)] != own_names:
        return 1  # Each split was numbered by itself then.
    return 0
