"""A look at a source's content, for recipes that pick their own fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daliload.base.errors import DataError, RejectedError
from daliload.recipes.base import Survey
from daliload.recipes.fields import CONVENTIONS, Field
from daliload.recipes.samples import Samples
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.text_tables import kind_of
from daliload.sources.opening import open_dataset
from daliload.sources.source import Source


class SourceSurveyor:
    def __init__(self, source: Source) -> None:
        self._source = source

    def survey(self) -> Survey:
        dataset = open_dataset(self._source, {}, CONVENTIONS, strict=False)
        notes = dataset.first_notes()
        if not notes.stored:
            raise DataError(f"{dataset.label(0)} has no rows. Check that it was saved or downloaded whole.")
        kinds = notes.kinds or {name: kind_of(self._first_values(name)) for name in notes.stored}
        return Survey(dataset.label(0), {dataset.names.resolve(name): kind for name, kind in kinds.items()})

    def distinct(self, field: Field) -> Iterator[Any]:
        dataset = self._open(field)
        seen: set[Any] = set()
        for shard, count in enumerate(dataset.counts.tolist()):
            for start in range(0, count, 8192):
                values = _values(dataset, shard, np.arange(start, min(count, start + 8192)))
                found = {value for value in values if isinstance(value, str | int | float)}
                yield from found - seen
                seen |= found

    def _first_values(self, name: str) -> list[Any]:
        dataset = self._open(Field(name, required=False))
        shard = int(dataset.counts.argmax())
        return _values(dataset, shard, np.arange(min(dataset.counts[shard], 200)))

    def _open(self, field: Field) -> Dataset:
        dataset = open_dataset(self._source, {"value": field}, CONVENTIONS, strict=False)
        dataset.count()
        return dataset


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
