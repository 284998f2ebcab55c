"""A look at a source's columns, for recipes that pick their own fields."""

from collections.abc import Sequence

from daliload.base.errors import DataError
from daliload.recipes.fields import CONVENTIONS, Field
from daliload.sources.opening import open_dataset
from daliload.sources.request import Request
from daliload.sources.source import Source


def survey(source: Source, known: Sequence[str]) -> tuple[str, list[str]]:
    hints = {name: Field(name, required=False) for name in known}
    dataset = open_dataset(Request(source, hints, CONVENTIONS, strict=False).through({}))
    notes = dataset.first_notes()
    if not notes.stored:
        raise DataError(f"{dataset.label(0)} has no rows. {' '.join(notes.damage) or 'Check that it was saved whole'}.")
    return dataset.label(0), list(dict.fromkeys(map(dataset.names.resolve, notes.stored)))
