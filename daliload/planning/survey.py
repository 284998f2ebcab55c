"""A look at a source's columns, for recipes that pick their own fields."""

from collections.abc import Mapping, Sequence
from typing import Any

from daliload.base.errors import DataError
from daliload.recipes.fields import CONVENTIONS, Field
from daliload.sources.opening import open_dataset
from daliload.sources.request import Request
from daliload.sources.source import Source


class SourceSurvey:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(self, known: Sequence[str]) -> tuple[str, list[str]]:
        hints = {name: Field(name, required=False) for name in known}
        dataset = open_dataset(Request(self._source, hints, CONVENTIONS, strict=False).through({}))
        notes = dataset.first_notes()
        if not notes.stored:
            cause = " ".join(notes.damage) or "Check that it was saved whole"
            raise DataError(f"{dataset.label(0)} has no rows. {cause}.")
        return dataset.label(0), list(dict.fromkeys(map(dataset.names.resolve, notes.stored)))

    def declaration(self, fields: Mapping[str, Field]) -> tuple[str, Any]:
        dataset = open_dataset(Request(self._source, fields, CONVENTIONS, strict=False))
        return dataset.layout.source, dataset.declaration()
