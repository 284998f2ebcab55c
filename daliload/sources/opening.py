"""Opens a source as the format that it has, and makes sure that it holds what is wanted."""

from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from daliload.base.errors import DataError, listed
from daliload.sources.classes import find_labels
from daliload.sources.formats import FORMATS
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Notes
from daliload.sources.locating.discovery import discover
from daliload.sources.request import Request
from daliload.sources.source import Source
from daliload.sources.wanted import Conventions, Fields

_NO_IMAGE = "A table of URLs has to be downloaded first, as img2dataset does."
_NO_LABEL = (
    "A label is a member, a column, a key of KEY.json, or a sample's folder. If each tar holds one class, unpack each "
    "into a folder of its name."
)


def open_dataset(
    source: Source, fields: Fields, conventions: Conventions, *, strict: bool, shown: Collection[str] = ()
) -> Dataset:
    """Find the shards, without reading any. `Request` explains the arguments."""
    request = Request(source, fields, conventions, strict=strict, shown=shown)
    own = next((format for format in FORMATS if format.takes(source.path)), None)
    format, found = (own, own.locate(request)) if own else discover(request, FORMATS)
    if source.max_samples and not found.roots:
        raise ValueError(
            "max_samples is for folders of loose files. With shards, narrow the pattern or set epoch_size."
        )
    return format(request, found)


def examine(dataset: Dataset, shard: int = 0) -> None:
    """Look for the fields and the classes, once. Where counts were declared, this reads `shard` alone if it can."""
    if dataset.examined:
        return
    seen = dataset.seen_notes()
    for number in chain([shard], range(len(dataset.shards))) if len(seen) < len(dataset.shards) else ():
        seen.append(dataset.notes(number))
        if seen[-1].stored:
            break
    request = dataset.request
    dataset.labels = find_labels(
        dataset, seen, lambda source: open_dataset(source, request.fields, request.conventions, strict=False)
    )
    _check_fields(dataset, seen)
    dataset.examined = True


def _check_fields(dataset: Dataset, seen: Sequence[Notes]) -> None:
    present = np.zeros(len(dataset.fields), bool)
    for notes in seen:
        present |= notes.present[: len(present)] or False
    stored = dict.fromkeys(name for notes in seen for name in notes.stored)
    for (name, field), found in zip(dataset.fields.items(), present, strict=True):
        in_folders = field.role == "label" and dataset.labels.depth is not None
        if field.required and stored and not found and not in_folders:
            hints = [_NO_IMAGE] if field.role == "image" and "url" in map(str.lower, stored) else []
            raise DataError(
                f"No sample of {dataset.label(0)} or the other shards has the field {name!r}"
                + (f" (under any of the names {listed(field.spellings, 8)})" if field.spellings != (name,) else "")
                + f". They have: {listed(stored, 40)}. Check the source, choose the recipe that fits it "
                "(image_text takes captions, and dino images alone), or rename a field with "
                "Source(..., modality_name_map={stored: wanted}). "
                + " ".join([*hints, _NO_LABEL if field.role == "label" else "", dataset.left_out_data()]).strip()
            )
