"""The classes of a data set. They have the same numbers in every split: the training split's come first."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from unicodedata import normalize

from daliload.base.errors import DataError, listed, spelt
from daliload.sources.content.extensions import is_hidden, is_image, is_video
from daliload.sources.content.values import THOUSANDS_OR_NOT, is_numeric
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Notes
from daliload.sources.labels import SEPARATORS, Labels, folded, is_missing, items_of, joined_classes
from daliload.sources.locating.splits import UNNAMED, is_plain_split, is_training
from daliload.sources.locating.walk import folders_in
from daliload.sources.request import Request

Opener = Callable[[Request], Dataset]
_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")
_MOST_NUMBERED = 1 << 20


def find_labels(dataset: Dataset, seen: Sequence[Notes], reopen: Opener) -> Labels:
    """`seen` are the notes of some shards. The others are scanned only if the names of the classes are needed."""
    request, given, where = dataset.request, dataset.request.classes, dataset.layout.source
    stored = dataset.layout.classes or next((tuple(notes.classes) for notes in seen if notes.classes), ())
    several, score = request.labelling.several, request.labelling.score
    labels = Labels(given or stored, stored, offset=dataset.source.label_offset or 0)
    if not (fields := dataset.names.with_role("label")):
        if dataset.source.label_offset:
            raise ValueError("label_offset cannot act, since the recipe reads no label. Leave it out.")
        return labels
    column = next((notes.chosen[fields[0]] for notes in seen if notes.chosen and notes.chosen[fields[0]]), None)
    if column in request.conventions.counted_from_one and dataset.source.label_offset is None:
        raise DataError(
            f"The labels in {column} of {where} may be counted from 1, as ImageNet's are. If so, pass "
            f"{spelt('storage.label_offset', -1)}; and else {spelt('storage.label_offset', 0)}."
        )
    has_names = any(notes.label_names for notes in seen)
    if column and not several and not has_names and not (score is None and any(notes.floats for notes in seen)):
        return replace(labels, named=not stored and any(map(is_numeric, given)), scores=bool(score))
    if not column and not any(notes.folders for notes in seen):
        return labels
    everything = seen if labels.classes and not several else dataset.all_notes()
    depth, own = _names_in(dataset, everything)
    are_scores = score or (score is None and column and _are_scores(request, column, own))
    if column and not (several or are_scores or labels.classes):
        _refuse_lists(where, own)
    if not (several or are_scores) and sum(notes.more_numbers for notes in everything) > 0:
        own = []  # Names among numbers are bad samples, so max_error_rate limits them.
    if several:
        labels = replace(labels, separator=_separator(several, own, labels.classes, where))
        rows = [list(map(folded, items_of(name, labels.separator))) for name in own]
        binary = len(set(map(len, rows))) == 1 and set().union(*rows) <= {"0", "1"}
        if binary and any(len(set(row)) < len(row) for row in rows):  # No list of labels names one twice.
            return replace(labels, vectors=True, classes=labels.classes or tuple(map(str, range(len(rows[0])))))
    elif column and not labels.classes and (are_scores or not own):
        commas = [name for name in own if _WITH_COMMA.fullmatch(name)]
        if commas and all(map(THOUSANDS_OR_NOT.fullmatch, commas)):
            raise DataError(f"In {where}, the comma in {commas[0]!r} may mark thousands. Write scores with a point.")
        fractions = commas or any(notes.fraction for notes in everything)
        return replace(labels, scores=bool(score or (score is None and fractions)), commas=bool(commas))
    if labels.classes:
        items = [item for name in own for item in items_of(name, labels.separator)] if several else own
        by_name = depth is not None or not all(map(is_numeric, items)) or (not stored and any(map(is_numeric, given)))
        return replace(labels, named=by_name, depth=depth)
    for number in (notes.number for notes in everything if notes.number and not several):
        raise DataError(
            f"In {where}, some labels are numbers, such as {number}, and others are not, such as {own[0]!r}. "
            f"Correct those, or list the classes in {spelt('storage.classes', [...])}."
        )
    classes = _of_all_splits(dataset, own, reopen, labels.separator if several else None, in_folders=not column)
    if not column and len(classes) < 2 and not dataset.layout.roots:
        return labels  # A tar of one folder has no labels.
    return _numbered(replace(labels, depth=depth), classes, dataset, own)


def _numbered(labels: Labels, names: list[str], dataset: Dataset, own: list[str]) -> Labels:
    """Names that are all numbers are those numbers. They are classes only where they leave no gap."""
    several, everything = dataset.request.labelling.several, {*own, *_top_folders(dataset)}
    if names and all(name.isdecimal() for name in names) and max(map(int, names)) < _MOST_NUMBERED:
        numbers = [int(name) + labels.offset for name in names]
        gapless = sorted(numbers) == list(range(len(names)))
        classes = map(str, range(max(numbers) + 1)) if several else sorted(names, key=int) if gapless else ()
        return replace(
            labels, classes=tuple(classes), changed_since=2 * (list(map(int, names)) != [*range(len(names))])
        )
    if names and all(name.isdecimal() for name in names):
        return replace(labels, changed_since=2)
    composed: dict[str, str] = {}  # A Mac writes an accent apart from its letter.
    names = [name for name in names if composed.setdefault(normalize("NFC", name), name) == name]
    _refuse_twins(names, dataset.layout.source)
    dropped = labels.depth == 0 and any(name < names[-1] for name in everything.difference(names))
    since = 2 if dropped else 1 if names[: len(own)] != own else 0
    return replace(labels, classes=tuple(names), named=True, changed_since=since)


def share_classes(datasets: Sequence[Dataset]) -> None:
    """Give a mixture's parts one list: the one that was given, else the first part's, and then what the others add."""
    free = [own for own in datasets if own.labels.classes and not own.request.labelling.classes]
    named = [own for own in free if own.labels.named or not all(map(str.isdecimal, own.labels.classes))]
    numbered = [own for own in free if own not in named and not own.labels.offset]
    if numbered and (unsettled := [own for own in named if not own.source.classes and not own.labels.offset]):
        raise DataError(
            f"The classes of {numbered[0].layout.source} are numbers, and those of {unsettled[0].layout.source} names. "
            f"Give each Source the same {spelt('storage.classes', [...])}, or one of them a label_offset."
        )
    parts = [own for own in named or free if not own.labels.offset]
    if len({own.labels.classes for own in parts}) < 2:
        return  # Two ids may have one name, and keep their numbers.
    classes = joined_classes([own.labels.classes for own in sorted(parts, key=lambda own: not own.source.classes)])
    for part in (part for part in parts if part.labels.classes != classes):
        if (given := part.source.classes) and tuple(given) != classes[: len(given)]:
            raise ValueError(
                f"The parts have different classes, {listed(given, 5)} among them. Give all the same list."
            )
        if not any(own.source.classes for own in parts):
            _refuse_twins(classes, "the mixture")
        part.labels = part.labels.among(classes)


def _refuse_twins(names: Sequence[str], where: str) -> None:
    twins = defaultdict(list)
    for name in names:
        twins[folded(name)].append(name)
    if spellings := [" and ".join(map(ascii, alike)) for alike in twins.values() if len(alike) > 1]:
        raise DataError(
            f"In {where}, some classes differ only in their spelling: {listed(spellings, 3)}. List the classes, as in "
            f"{spelt('storage.classes', [...])}. A spelling that is not in that list counts as the one that is."
        )


def _separator(several: bool | str, cells: list[str], classes: Sequence[str], where: str) -> str:
    """A pattern. Spaces part labels only where there is no other mark, and each word is also found elsewhere."""
    if isinstance(several, str):
        return re.escape(several)
    if any(re.search(SEPARATORS, cell) for cell in cells) or set(cells) <= set(classes):
        return SEPARATORS
    words = [own for cell in cells if len(own := items_of(cell, r"\s"))]
    counts = Counter(word for own in words for word in set(own))
    for own in (own for own in words if len(own) > 1 and not any(cell.startswith("[") for cell in cells)):
        if not all(counts[word] > 1 or word in classes or is_numeric(word) for word in own):
            raise DataError(
                f"In {where}, {' '.join(own)!r} may be one label or several. "
                "Name the separator: multi_label=' ' or ','."
            )
    return r"[,;|\s]"


def _are_scores(request: Request, column: str, names: list[str]) -> bool:
    """In any other column, 8,20 may as well be two labels."""
    return request.names.resolve(column) in request.conventions.scores and all(map(_WITH_COMMA.fullmatch, names))


def _refuse_lists(where: str, names: list[str]) -> None:
    lists = {frozenset(items_of(name, r"[,;|\s]")): name for name in names}
    for items, name in lists.items():
        parts = sum(items - {item} in lists for item in items) > 1 or all(frozenset([item]) in lists for item in items)
        if name[0] + name[-1] == "[]" or (len(items) > 1 and ("|" in name or parts or all(map(is_numeric, items)))):
            raise DataError(
                f"In {where}, the label {name!r} may be a list of several. If so, give the recipe "
                f"{spelt('multi_label', True)}. If "
                f"it is one class, list them all in {spelt('storage.classes', [...])}; and if its comma is a decimal "
                "one, give "
                f"the recipe {spelt('regression', True)}."
            )


def _of_all_splits(
    dataset: Dataset, own: list[str], reopen: Opener, separator: str | None, *, in_folders: bool
) -> list[str]:
    def items(names: Collection[str]) -> set[str]:
        found = {item for name in names for item in items_of(name, separator)} if separator else set(names)
        return found if in_folders else {name for name in found if not is_missing(name)}

    is_own_training = is_training(dataset.settled.split or "")
    training, later = items(own) if is_own_training else set(), items(own)
    # Looking into remote splits would download them, and only for names that come last.
    for split, request in () if dataset.remote and is_own_training else _other_splits(dataset):
        try:
            other = reopen(request)
            tops = _top_folders(other) if in_folders and other.layout.split else []
            plain = len(tops) > 1 and all(_has_an_image(f"{other.layout.roots[0].paths[0]}/{top}") for top in tops)
            names = items(tops if plain else _names_in(other, other.all_notes())[1])  # which saves indexing that split
        except DataError as error:
            if is_training(split):
                raise DataError(
                    f"The labels take their numbers from the training split, which cannot be read: {error} Or list the "
                    f"classes in {spelt('storage.classes', [...])}."
                ) from None
            continue
        if is_training(split):
            training |= names
        elif len(names) > 1 or not in_folders:  # The lone folder of test/images/ is no class.
            later |= names
    return sorted(training) + sorted(later - training)


def _other_splits(dataset: Dataset) -> Iterator[tuple[str, Request]]:
    layout, urls = dataset.settled, {shard.files[0].url for shard in dataset.shards}
    plain = replace(dataset.source, samples_per_shard=None, max_samples=None)
    for name, paths in layout.splits.items():
        if layout.beside and not urls.issuperset(paths):
            yield name, dataset.request.of(replace(plain, path=list(paths), split=None))
        elif (
            not layout.beside and name not in (layout.split, UNNAMED) and (paths or name not in dataset.split_values())
        ):
            yield name, dataset.request.of(replace(plain, split=name))


def _top_folders(dataset: Dataset) -> list[str]:
    return sorted({name for root in dataset.layout.roots for name in folders_in(root.paths[0])})


def _has_an_image(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return any((is_image(entry.name) or is_video(entry.name)) and not is_hidden(entry.name) for entry in entries)


def _names_in(dataset: Dataset, everything: Sequence[Notes]) -> tuple[int | None, list[str]]:
    """Which folder of a key is its class, if any is; and the sorted names that this data set's own labels have."""
    paths = [folder.split("/") for folder in {folder for notes in everything for folder in notes.folders}]
    if not paths or any(notes.label_names or notes.number for notes in everything):
        numbers = [number for notes in everything for number in (notes.largest,) if dataset.request.labelling.several]
        return None, sorted({name for notes in everything for name in notes.label_names}.union(filter(None, numbers)))
    levels = [{path[depth] for path in paths if len(path) > depth} for depth in range(max(map(len, paths)))]
    # An empty folder is a class without samples. One that holds other things is none.
    for folder, *_ in (root.paths for root in dataset.layout.roots if not any(notes.split for notes in everything)):
        others = set(folders_in(folder)) - levels[0]
        levels[0] |= {name for name in others if all(map(is_hidden, os.listdir(f"{folder}/{name}")))}
    # The first level that tells samples apart: `tar cf train.tar train` puts all under train/.
    telling = (depth for depth, names in enumerate(levels) if len(names) > 1 or names <= set(dataset.request.classes))
    first = next((depth for depth, names in enumerate(levels) if not all(map(is_plain_split, names))), 0)
    depth = next(telling, first if dataset.layout.roots and not any(n.split for n in everything) else len(levels) - 1)
    return depth, sorted(levels[depth])
