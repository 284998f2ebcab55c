"""Opens a source as its layout says, and completes the layout with what only its shards can tell."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from daliload.base.errors import DataError, listed, spelt
from daliload.base.parallel.processes import uncollected
from daliload.sources import kinds
from daliload.sources.classes.finding import find_labels
from daliload.sources.classes.sharing import follow_earlier
from daliload.sources.formats import FORMATS, asked_for
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.index import Notes
from daliload.sources.labels import Labels
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.locating.locate import locate
from daliload.sources.locating.split_lists import refuse_unread
from daliload.sources.locating.tree import Tree
from daliload.sources.request import Request
from daliload.sources.wanted import SPLIT

_OWN_DATA = (
    "If this data set has a layout of its own, give it as a data set in Python: torchvision's for it, a DataFrame, or "
    "any object with __len__ and __getitem__."
)
_MOST_SEARCHED = 8  # shards, for a name that the first ones lack


def tree_for(request: Request) -> Tree:
    asked = asked_for(request.source.format)
    return Tree(request, FORMATS if asked is None or asked in FORMATS else (asked, *FORMATS), asked)


@uncollected()
def open_dataset(request: Request) -> Dataset:
    """Find the shards, without reading any."""
    layout = locate(tree_for(request))
    return cast(type[Dataset], layout.reader)(request, layout)


def counted(request: Request, *, scan_all: bool = False) -> Dataset:
    """With every shard's count, and the split that is read."""
    dataset = open_dataset(request)
    dataset.count(scan_all=scan_all)
    layout = dataset.layout
    refuse_unread(
        [path for notes in dataset.seen.values() for path in notes.split_lists], request.source, layout.source
    )
    dataset.warn_of(dataset.left_out())
    split, inside = _splits_inside(dataset)
    asked = request.source.split
    if asked and splits.is_demanded(asked) and not split:
        raise splits.no_split(layout.source, asked)
    others: dict[str, tuple[str, ...]] = dict.fromkeys(inside, ()) if len(inside) > 1 else {}
    dataset.settled = replace(
        layout, split=split, splits=others | dict(layout.splits), samples=int(dataset.counts.sum())
    )
    return dataset


def _splits_inside(dataset: Dataset) -> tuple[str | None, list[str]]:
    """The split that is read, and all that lie within the shards: in their folders, or in a column."""
    layout = dataset.layout
    seen = dataset.seen.values()
    split = layout.split or next((notes.split for notes in seen if notes.split), None)
    if split and not layout.split and any(notes.count and not notes.split for notes in seen):
        raise DataError(f"Only some shards of {layout.source} have folders for their splits. Read them apart.")
    if groups := split_groups(dataset):
        choice = splits.choose(groups, dataset.source.split, f"The column `split` of {layout.source}")
        return choice.split or split, list(groups)
    return split, list(dict.fromkeys(name for notes in seen for name in notes.splits))


def split_groups(dataset: Dataset) -> dict[str, list[str]]:
    """The values of a column `split` by split, if `where` does not choose among them, and some are named as splits."""
    filtered = [condition.column for group in dataset.source.conditions for condition in group]
    if dataset.names.split_column(filtered):
        return {}
    groups = splits.by_split(sorted(dataset.split_values()))
    asked = splits.asked_of(dataset.source.split)
    if asked:  # Any value can be asked for.
        groups |= {value: [value] for value in groups.pop(splits.UNNAMED, ())}
    if groups.keys() <= {splits.UNNAMED}:
        return {}
    has_to_choose = len(groups) > 1 or (asked and not dataset.layout.split)
    return groups if has_to_choose else {}


def examine(dataset: Dataset, shard: int = 0) -> None:
    """Look for the fields and the classes, once. Where counts were declared, this reads `shard` alone if it can."""
    if dataset.examined:
        return
    if len(dataset.seen) < len(dataset.shards):
        for number in [shard, *range(len(dataset.shards))]:
            notes = dataset.notes(number)
            if notes.stored and notes.count:  # A shard that is cut within its first sample shows only some members.
                break
    dataset.labels = _labels_of(dataset)
    follow_earlier(dataset, dataset.request.labelling.earlier)
    fields = _stored_fields(dataset)
    if not dataset.request.copies:
        _check_fields(dataset, fields)
        _check_texts(dataset, fields)
        _check_segments(dataset, fields)
    _check_renames(dataset)
    dataset.settled = replace(dataset.settled, fields=fields)
    dataset.examined = True


def _labels_of(dataset: Dataset) -> Labels:
    try:
        return find_labels(dataset, open_dataset)
    except DataError:
        copies = dataset.request.copies
        if copies and not (copies.needs_labels or dataset.source.classes or dataset.source.label_offset):
            return Labels()  # They may be lists or scores. The copy has them as they are, and its recipe will say.
        raise


def layout_of(dataset: Dataset) -> Layout:
    """With the account of the shards that have been read so far."""
    return replace(dataset.settled, classes=dataset.labels.classes, left_out=tuple(dataset.left_out()))


def _stored_fields(dataset: Dataset) -> dict[str, str | None]:
    """Each field's column or member."""
    choices = [notes.chosen for notes in dataset.seen.values() if notes.chosen]
    fields = {}
    for number, (name, field) in enumerate(dataset.fields.items()):
        fields[name] = next((chosen[number] for chosen in choices if chosen[number]), None)
        if field.kind == kinds.LABEL and dataset.labels.depth is not None:
            fields[name] = "its folder"
    return fields


def _stored(dataset: Dataset) -> list[str]:
    """The names of its members or columns."""
    return list(dict.fromkeys(name for notes in dataset.seen.values() for name in notes.stored))


def _json_keys(dataset: Dataset) -> list[str]:
    return list(dict.fromkeys(name for notes in dataset.seen.values() for name in notes.json_keys))


def _what_is_stored(dataset: Dataset) -> str:
    keys = _json_keys(dataset)
    in_json = f"; and in KEY.json: {listed(keys, 40)}" if keys else ""
    return f"They have: {listed(_stored(dataset), 40)}{in_json}."


def _check_fields(dataset: Dataset, fields: dict[str, str | None]) -> None:
    """Which of the stored names is meant cannot be known, so the message proposes none."""
    stored = _stored(dataset)
    for name, field in dataset.fields.items():
        if not field.required or not stored or fields[name]:
            continue
        spellings = "" if field.spellings == (name,) else f" (under any of the names {listed(field.spellings, 8)})"
        advice = [
            f"No sample of {dataset.label(0)} or the other shards has the field {name!r}{spellings}.",
            _what_is_stored(dataset),
            f"If one of those is it, pass {spelt('storage.modality_name_map', {'NAME': field.spellings[0]})}.",
        ]
        if field.kind.leads and "url" in map(str.lower, stored):
            advice.append("A table of URLs has to be downloaded first, as img2dataset does.")
        if field.kind == kinds.LABEL and dataset.is_archive:
            advice.append("If each tar holds one class, unpack each into a folder of its name.")
        raise DataError(" ".join([*advice, _OWN_DATA, dataset.left_out_data()]).strip())


def _check_texts(dataset: Dataset, fields: dict[str, str | None]) -> None:
    """One caption may be empty. If all are, the text is elsewhere."""
    names = list(dataset.fields)
    for number in dataset.names.of_kind(kinds.TEXT):
        name = names[number]
        if not (dataset.fields[name].required and fields[name]) or dataset.counts.sum() < 2:
            continue
        if not _any_shard(dataset, partial(_is_filled, number)):
            raise DataError(
                f"The field {name!r} is read from {fields[name]} of {dataset.label(0)}, and that is empty in every "
                f"sample. {_what_is_stored(dataset)} If another has the text, pass "
                f"{spelt('storage.modality_name_map', {'NAME': dataset.fields[name].spellings[0]})}."
            )


def _is_filled(number: int, notes: Notes) -> bool:
    return number in notes.filled


def _check_segments(dataset: Dataset, fields: dict[str, str | None]) -> None:
    lead = dataset.request.lead
    unread = [name for name in (*_stored(dataset), *_json_keys(dataset)) if name not in fields.values()]
    not_renamed = [name for name in unread if name.lower() not in dataset.names.renames]
    segments = dataset.request.conventions.segment_columns(not_renamed)
    if not lead.timed or not segments or dataset.source.segment:
        return
    advice = "Cut them"
    if lead.in_frames:
        advice = (
            f"Name the start and the end with {spelt('storage.segment', [..., ...])}, and give "
            f"{spelt('storage.segment_unit', 'seconds')} or 'frames'"
        )
    plural = "videos" if lead.in_frames else "files"
    raise DataError(
        f"{dataset.label(0)} has {listed(segments)}, and this recipe reads whole {plural}. "
        f"{advice}; or if they are cut, pass {spelt('storage.modality_name_map', dict.fromkeys(segments, 'unused'))}."
    )


def _check_renames(dataset: Dataset) -> None:
    """One map may serve several recipes and sets. So an idle entry passes if it is for no field, and another acts."""
    names = dataset.names
    idle = [old for old in names.renames if not _any_shard(dataset, partial(_has, dataset, old))]
    for old in idle:
        is_needed = names.matches(old) or names.renames[old] == SPLIT
        if is_needed or (len(idle) == len(names.renames) and names.renames[old] != "unused"):
            raise DataError(
                f"modality_name_map renames {old!r}, which no sample of {dataset.label(0)} has. "
                f"{_what_is_stored(dataset)} Correct that name, or leave it out."
            )


def _has(dataset: Dataset, name: str, notes: Notes) -> bool:
    left_out = [os.path.basename(entry.example) for entry in dataset.layout.left_out]
    own_folders = [os.path.basename(path) for root in dataset.layout.roots for path in root.paths]
    own_folders.append(os.path.basename(os.path.dirname(dataset.label(0))))
    stored = [*notes.stored, *notes.json_keys, *dataset.layout.modalities, *left_out, *own_folders]
    return name in (spelling.strip().lower() for spelling in stored)


def _any_shard(dataset: Dataset, test: Callable[[Notes], bool]) -> bool:
    """Before a refusal, a few more shards are looked into than those that have been seen."""
    spread = range(0, len(dataset.shards), len(dataset.shards) // _MOST_SEARCHED + 1)
    return any(map(test, list(dataset.seen.values()))) or any(test(dataset.notes(number)) for number in spread)
