"""Finds how a data set's labels are read. They are a column's numbers, names or lists, or the folders of its keys."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from daliload.base.errors import DataError, spelt
from daliload.sources import kinds
from daliload.sources.classes.across_splits import Opener, declared_classes, names_of_all_splits
from daliload.sources.classes.numbering import numbered, refuse_twins
from daliload.sources.classes.stored_names import StoredNames, stored_names
from daliload.sources.content.values import THOUSANDS_OR_NOT, is_numeric
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Notes
from daliload.sources.labels import SEPARATORS, Labels, folded, items_of

_WITH_COMMA = re.compile(r"[-+]?\d+,\d+")
_SEPARATORS_OR_SPACE = r"[,;|\s]"


def find_labels(dataset: Dataset, reopen: Opener) -> Labels:
    """From the shards that have been seen. The others are scanned only if the names of the classes are needed."""
    return _Finder(dataset, reopen).labels()


class _Finder:
    def __init__(self, dataset: Dataset, reopen: Opener) -> None:
        self._dataset = dataset
        self._reopen = reopen
        self._request = dataset.request
        self._labelling = dataset.request.labelling
        self._where = dataset.layout.source
        self._seen = list(dataset.seen.values())

    def labels(self) -> Labels:
        known = self._known()
        fields = self._dataset.names.of_kind(kinds.LABEL)
        if not fields:
            return self._of_objects(known)
        column = next(
            (notes.chosen[fields[0]] for notes in self._seen if notes.chosen and notes.chosen[fields[0]]), None
        )
        if column is None:
            return self._of_folders(known)
        self._check_first_number(column)
        if self._labelling.several:
            return self._of_lists(known, self._dataset.all_notes())
        return self._of_column(known, column)

    def _known(self) -> Labels:
        """What the user has set, and what the data declares."""
        dataset = self._dataset
        of_shards = (tuple(notes.classes) for notes in self._seen if notes.classes)
        stored = next(of_shards, None) or next(iter(dataset.declared_classes()), ())
        classes = self._request.classes or declared_classes(dataset, self._reopen)
        return Labels(classes, stored, offset=dataset.source.label_offset or 0)

    def _check_first_number(self, column: str) -> None:
        may_be_one = column in self._request.conventions.counted_from_one
        if may_be_one and self._dataset.source.label_offset is None:
            raise DataError(
                f"The labels in {column} of {self._where} may be counted from 1, as ImageNet's are. If so, pass "
                f"{spelt('storage.label_offset', -1)}; and else {spelt('storage.label_offset', 0)}."
            )

    def _of_objects(self, known: Labels) -> Labels:
        """For a recipe without a label. Its objects' classes may have been listed as its samples were."""
        if self._dataset.source.label_offset:
            raise ValueError("label_offset cannot act, since the recipe reads no label. Leave it out.")
        if self._has_classes_of_another_field():
            return Labels(self._request.classes)
        if known.classes or not any(notes.label_names for notes in self._seen):
            return known
        stored = stored_names(self._dataset, self._dataset.all_notes())
        names = names_of_all_splits(self._dataset, stored, self._reopen, None)
        refuse_twins(names, self._where)
        return replace(known, classes=tuple(names))

    def _has_classes_of_another_field(self) -> bool:
        """Where samples have a `cls`, their manifest names its values, and not those of objects or label maps."""
        is_dense = self._request.reads(kinds.LABEL_MAP) or self._request.reads(kinds.OBJECTS)
        return is_dense and not self._dataset.has_columns and any("cls" in notes.stored for notes in self._seen)

    def _of_folders(self, known: Labels) -> Labels:
        if not any(notes.folders for notes in self._seen):
            return known
        if self._labelling.several:
            return self._of_lists(known, self._dataset.all_notes())
        return self._of_names(known, stored_names(self._dataset, self._notes_for(known)))

    def _of_column(self, known: Labels, column: str) -> Labels:
        """One label for each sample."""
        score = self._labelling.score
        has_names = any(notes.label_names for notes in self._seen)
        may_be_scores = score is None and any(notes.floats for notes in self._seen)
        if not has_names and not may_be_scores:
            return replace(known, named=self._are_numbers_names(known), scores=bool(score))
        all_notes = self._notes_for(known)
        stored = stored_names(self._dataset, all_notes)
        are_scores = bool(score) or (score is None and self._are_scores(column, stored.names))
        if not are_scores and not known.classes:
            self._refuse_lists(stored.names)
        if not are_scores and sum(notes.more_numbers for notes in all_notes) > 0:
            stored = stored._replace(names=[])  # Names among numbers are bad samples, so max_error_rate limits them.
        if known.classes:
            return self._of_names(known, stored)
        if are_scores or not stored.names:
            return self._of_numbers(known, stored.names, all_notes)
        if number := next((notes.number for notes in all_notes if notes.number), None):
            raise DataError(
                f"In {self._where}, some labels are numbers, such as {number}, and others are not, such as "
                f"{stored.names[0]!r}. Correct those, or list the classes in {spelt('storage.classes', [...])}."
            )
        return self._of_names(known, stored)

    def _of_numbers(self, known: Labels, others: list[str], all_notes: Sequence[Notes]) -> Labels:
        """Classes or scores. `others` are the labels that are no plain numbers."""
        commas = list(filter(_WITH_COMMA.fullmatch, others))
        if commas and all(map(THOUSANDS_OR_NOT.fullmatch, commas)):
            raise DataError(
                f"In {self._where}, the comma in {commas[0]!r} may mark thousands. Write scores with a point."
            )
        are_scores = self._labelling.score
        if are_scores is None:
            are_scores = bool(commas) or any(notes.fraction for notes in all_notes)
        return replace(known, scores=are_scores, commas=bool(commas))

    def _of_lists(self, known: Labels, all_notes: Sequence[Notes]) -> Labels:
        """Several labels for each sample."""
        stored = stored_names(self._dataset, all_notes)
        known = replace(known, separator=self._separator(stored.names, known.classes))
        lists = [list(map(folded, items_of(cell, known.separator))) for cell in stored.names]
        if _are_vectors(lists):
            return replace(known, vectors=True, classes=known.classes or tuple(map(str, range(len(lists[0])))))
        return self._of_names(known, stored)

    def _of_names(self, known: Labels, stored: StoredNames) -> Labels:
        separator = known.separator if self._labelling.several else None
        in_folders = stored.depth is not None
        if known.classes:
            by_name = in_folders or not all(map(is_numeric, stored.items(separator))) or self._are_numbers_names(known)
            return replace(known, named=by_name, depth=stored.depth)
        names = names_of_all_splits(self._dataset, stored, self._reopen, separator)
        if in_folders and len(names) < 2 and not self._dataset.is_loose:
            return known  # A tar of one folder has no labels.
        if in_folders and self._labelling.doubts_numbered_folders and self._dataset.source.label_offset is None:
            self._refuse_numbered_folders(names)
        return numbered(replace(known, depth=stored.depth), names, self._dataset, stored.names)

    def _refuse_numbered_folders(self, names: Collection[str]) -> None:
        if not all(map(str.isdecimal, names)):
            return
        if list(map(int, sorted(names))) != list(range(len(names))):
            raise DataError(
                f"The class folders of {self._where} are named by numbers. DALI's reader ignores those, and numbers "
                "the folders in their order as texts. For its labels, list them so in "
                f"{spelt('storage.classes', [...])}. To take the folders' own numbers, pass "
                f"{spelt('storage.label_offset', 0)}."
            )

    def _notes_for(self, known: Labels) -> Sequence[Notes]:
        return self._seen if known.classes else self._dataset.all_notes()

    def _are_numbers_names(self, known: Labels) -> bool:
        """With `classes=[-1, 1]`, the stored 1 is the name of a class, and not its number."""
        return not known.stored and any(map(is_numeric, self._request.classes))

    def _are_scores(self, column: str, names: list[str]) -> bool:
        """In any other column, 8,20 may as well be two labels."""
        is_named_so = self._request.names.resolve(column) in self._request.conventions.scores
        return is_named_so and all(map(_WITH_COMMA.fullmatch, names))

    def _separator(self, cells: list[str], classes: Sequence[str]) -> str:
        """A pattern. Spaces part labels only where there is no other mark, and each word is also found elsewhere."""
        if isinstance(self._labelling.several, str):
            return re.escape(self._labelling.several)
        if any(re.search(SEPARATORS, cell) for cell in cells) or set(cells) <= set(classes):
            return SEPARATORS
        if any(cell.startswith("[") for cell in cells):
            return _SEPARATORS_OR_SPACE
        phrases = [items_of(cell, r"\s") for cell in cells]
        counts = Counter(word for words in phrases for word in set(words))
        for words in phrases:
            if len(words) > 1 and not all(counts[word] > 1 or word in classes or is_numeric(word) for word in words):
                raise DataError(
                    f"In {self._where}, {' '.join(words)!r} may be one label or several. "
                    "Name the separator: multi_label=' ' or ','."
                )
        return _SEPARATORS_OR_SPACE

    def _refuse_lists(self, names: list[str]) -> None:
        as_lists = {frozenset(items_of(name, _SEPARATORS_OR_SPACE)): name for name in names}
        for items, name in as_lists.items():
            if _may_be_a_list(name, items, as_lists.keys()):
                raise DataError(f"In {self._where}, the label {name!r} may be a list of several. {self._list_advice()}")

    def _list_advice(self) -> str:
        advice = []
        if "multi_label" in self._labelling.settings:
            advice.append(f"If it is a list of classes, give the recipe {spelt('multi_label', True)}.")
        advice.append(f"If it is one class, list them all in {spelt('storage.classes', [...])}.")
        if "regression" in self._labelling.settings:
            advice.append(f"If its comma is a decimal one, give the recipe {spelt('regression', True)}.")
        else:
            advice.append("For any other target, write a recipe that reads it as a plain Field.")
        return " ".join(advice)


def _are_vectors(lists: list[list[str]]) -> bool:
    """Whether each has a 0 or a 1 for every class. No list of labels names one twice."""
    are_binary = len(set(map(len, lists))) == 1 and set().union(*lists) <= {"0", "1"}
    return are_binary and any(len(set(items)) < len(items) for items in lists)


def _may_be_a_list(name: str, items: frozenset[str], others: Collection[frozenset[str]]) -> bool:
    if name.startswith("[") and name.endswith("]"):
        return True
    if len(items) < 2:
        return False
    if "|" in name or all(map(is_numeric, items)):
        return True
    each_is_a_label = all(frozenset([item]) in others for item in items)
    shorter_ones = sum(items - {item} in others for item in items)
    return each_is_a_label or shorter_ones > 1
