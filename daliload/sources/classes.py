"""The classes of a data set. They have the same numbers in every split: the training split's come first."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from unicodedata import normalize

from daliload.base.errors import DataError, listed
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Notes
from daliload.sources.formats.labels import Labels
from daliload.sources.locating.siblings import siblings_of
from daliload.sources.locating.splits import UNNAMED, is_training
from daliload.sources.source import Source

_log = logging.getLogger("daliload")
Opener = Callable[[Source], Dataset]


def find_labels(dataset: Dataset, seen: Sequence[Notes], reopen: Opener) -> Labels:
    """`seen` are the notes of some shards. The others are scanned only if the names of the classes are needed."""
    given = dataset.source.classes or dataset.declared_classes or next((n.classes for n in seen if n.classes), [])
    if not dataset.names.with_role("label"):
        return Labels(given)
    if dataset.source.label_offset is None and (writers := [n.counted_from_one for n in seen if n.counted_from_one]):
        _log.warning(
            "The labels of %s start at 1, and most models' at 0. Pass Source(..., label_offset=-1), or label_offset=0 "
            "to keep them.",
            writers[0],
        )
    named = any(notes.label_names for notes in seen)
    if _has_own_labels(seen) and (given or not named):
        return Labels(given, named=named)
    if not _has_own_labels(seen) and not any(notes.folders for notes in seen):
        return Labels(given)
    depth, own = _names_in(dataset, given)
    if unknown := [name for name in own if name not in given] if given else []:
        _log.warning("The samples of %s are bad, since `classes` does not name them.", listed(unknown, 5))
    classes = given or numbered(dataset, own, lambda source: _names_beside(reopen(source), depth is not None))
    if not given:
        _warn_of_twins(classes)
    if depth is not None and len(classes) < 2 and dataset.top_folders() is None:
        return Labels()  # A tar of one folder has no labels.
    dataset.renumbered |= depth is not None and not given and list(classes[: len(own)]) != own
    return Labels(classes, depth=depth, named=named)


def numbered(dataset: Dataset, own: Collection[str], names_in: Callable[[Source], Collection[str]]) -> list[str]:
    """The class names of all splits, in the order of their numbers. `own` are those of this data set."""
    own_split, others = _other_splits(dataset)
    training = set(own) if is_training(own_split or "") else set()
    rest = [set(own)]
    for split, source in others:
        # Looking into remote splits would download them, and only for names that come last.
        if dataset.remote and is_training(own_split or ""):
            break
        try:
            names = set(names_in(source))
        except DataError as error:
            if is_training(split):
                _log.warning("The labels are numbered without the training split, which cannot be read: %s", error)
            continue
        if is_training(split):
            training |= names
        else:
            rest.append(names)
    # The lone folder of test/images/ is no class.
    later = set(own).union(*(names for names in rest if len(names) > 1))
    return sorted(training) + sorted(later - training)


def _warn_of_twins(classes: Sequence[str]) -> None:
    """`cat`, `Cat` and `cat.` are three classes, which is rarely meant. A lone letter's case is."""
    groups = defaultdict(list)
    for name in classes:
        plain = " ".join(normalize("NFKC", name).rstrip(".").replace("_", " ").split())
        groups[plain.casefold() if len(plain) > 1 else plain or name].append(name)
    if twins := [" and ".join(map(ascii, names)) for names in groups.values() if len(names) > 1]:
        _log.warning(
            "These classes differ only in their spelling: %s. Spell each in one way, or confirm them with "
            "Source(..., classes=[...]).",
            listed(twins, 3),
        )


def _other_splits(dataset: Dataset) -> tuple[str | None, Iterator[tuple[str, Source]]]:
    source, inside = dataset.source, [dataset.notes(0)] if not dataset.has_declared_counts else []
    plain = replace(source, samples_per_shard=None, max_samples=None)
    own = dataset.found.split or next((notes.split for notes in inside), None)
    names = dict.fromkeys([*dataset.found.other_splits, *(name for notes in inside for name in notes.other_splits)])
    if names or dataset.takes(source.path):
        return own, ((name, replace(plain, split=name)) for name in names if name != UNNAMED)
    word, beside = siblings_of(source.patterns[0], dataset.storage)
    # A source that merges splits has the training split's numbering too.
    merged = len(source.patterns) > 1 and any(path in source.patterns for paths in beside.values() for path in paths)
    if merged and word and is_training(word):
        beside, word = {word: source.patterns[:1], **beside}, None
    return word or own, ((name, replace(plain, path=paths, split=None)) for name, paths in beside.items())


def _has_own_labels(seen: Sequence[Notes]) -> bool:
    return 2 * sum(notes.labelled for notes in seen) > sum(notes.count for notes in seen)


def _names_beside(dataset: Dataset, in_folders: bool) -> list[str]:
    tops = dataset.top_folders()
    if in_folders and tops is not None and len(tops) > 1 and (dataset.found.split or not dataset.source.split):
        return tops  # which saves indexing that split
    return _names_in(dataset, ())[1]


def _names_in(dataset: Dataset, given: Collection[str]) -> tuple[int | None, list[str]]:
    """Which folder of a key is its class, if any is; and the sorted names of this data set's own classes."""
    everything = dataset.all_notes()
    if _has_own_labels(everything):
        return None, sorted({name for notes in everything for name in notes.label_names})
    paths = [folder.split("/") for folder in {folder for notes in everything for folder in notes.folders}]
    tops = None if any(notes.split for notes in everything) else dataset.top_folders()
    if not paths or (tops and len(tops) > 1):
        return 0, tops or []
    levels = [sorted({path[depth] for path in paths if len(path) > depth}) for depth in range(max(map(len, paths)))]
    # The first level that tells samples apart: `tar cf train.tar train` puts all under train/.
    for depth, names in enumerate(levels):
        if len(names) > 1 or names[0] in given:
            return depth, names
    return (0, tops) if tops else (len(levels) - 1, levels[-1])
