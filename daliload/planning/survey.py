"""A look at a source's content, for recipes that pick their own fields."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from daliload.base.errors import DataError, RejectedError
from daliload.recipes.base import Survey
from daliload.recipes.fields import CONVENTIONS, Field
from daliload.recipes.samples import Samples
from daliload.sources.classes import numbered
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.tables.pieces import kind_of, tally
from daliload.sources.opening import open_dataset
from daliload.sources.source import Source


class SourceSurveyor:
    def __init__(self, source: Source) -> None:
        self._source = source
        self.renumbered = False  # whether another split has moved the numbers of the classes

    def survey(self) -> Survey:
        dataset = open_dataset(self._source, {}, CONVENTIONS, strict=False)
        notes = dataset.first_notes()
        if not notes.stored:
            raise DataError(
                f"{dataset.label(0)} has no rows. {' '.join(notes.damage) or 'Check that it was saved whole'}."
            )
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        # Where the counts need a scan anyway, a column's type comes from all shards.
        for own in dataset.all_notes() if notes.kinds and None in dataset.declared().counts else [notes]:
            for name, kinds in own.kinds.items():
                counts[name].update(kinds)
        found = {name: counts[name] if notes.kinds else tally(self._first_values(name)) for name in notes.stored}
        return Survey(dataset.label(0), {dataset.names.resolve(name): kind_of(kinds) for name, kinds in found.items()})

    def classes(self, field: Field) -> list[str]:
        if self._source.classes:
            return list(self._source.classes)
        dataset = _open(self._source, field)
        own = sorted(_names(dataset))
        classes = numbered(dataset, own, lambda source: _names(_open(source, field)))
        self.renumbered = classes[: len(own)] != own
        return classes

    def _first_values(self, name: str) -> list[Any]:
        dataset = _open(self._source, Field(name, required=False))
        shard = int(dataset.counts.argmax())
        return _values(dataset, shard, np.arange(min(dataset.counts[shard], 200)))


def _open(source: Source, field: Field) -> Dataset:
    dataset = open_dataset(source, {"value": field}, CONVENTIONS, strict=False)
    dataset.count()
    return dataset


def _names(dataset: Dataset) -> set[str]:
    """The distinct values of a data set's one field. GLUE marks a missing label with a hyphen."""
    names: set[str] = set()
    for shard, count in enumerate(dataset.counts.tolist()):
        for start in range(0, count, 8192):
            values = _values(dataset, shard, np.arange(start, min(count, start + 8192)))
            names |= {str(value).strip() for value in values if isinstance(value, str | int | float)}
    return names - {"", "-"}


def _values(dataset: Dataset, shard: int, rows: Any) -> list[Any]:
    """Those that can be read. The loader reports the others when it meets them."""
    while len(rows):
        selected = dataset.rows(np.full(len(rows), shard), rows)
        try:
            if faults := selected.faults():
                raise RejectedError(faults)
            return Samples(selected, ()).values("value")
        except RejectedError as error:
            rows = np.delete(rows, list(error.rows))
    return []
