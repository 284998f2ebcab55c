"""Opens a source as its layout says, and completes the layout with what only its shards can tell."""

from dataclasses import replace
from itertools import chain

from daliload.base.errors import DataError, listed, spelt
from daliload.base.processes import uncollected
from daliload.sources.classes import find_labels
from daliload.sources.formats import FORMATS
from daliload.sources.formats.dataset import Dataset
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.locating.locate import locate
from daliload.sources.request import Request

_HINTS = {
    "image": "A table of URLs has to be downloaded first, as img2dataset does.",
    "label": "A label is a member, a column, a key of KEY.json, or a sample's folder. If each tar holds one class, "
    "unpack each into a folder of its name.",
}


@uncollected()
def open_dataset(request: Request) -> Dataset:
    """Find the shards, without reading any."""
    layout = locate(request)
    return FORMATS[layout.format](request, layout)


def counted(request: Request, *, scan_all: bool = False) -> Dataset:
    """With every shard's count, and the split that is read."""
    dataset = open_dataset(request)
    dataset.count(scan_all=scan_all)
    dataset.warn_of(dataset.left_out())
    layout, asked, seen = dataset.layout, request.source.split, dataset.seen.values()
    inside = list({name: None for notes in seen for name in notes.splits})
    split = layout.split or next((notes.split for notes in seen if notes.split), None)
    if not layout.split and split and any(notes.count and not notes.split for notes in seen):
        raise DataError(f"Only some shards of {layout.source} have folders for their splits. Read them apart.")
    if groups := split_groups(dataset):
        split, inside = splits.choose(groups, asked, f"The column `split` of {layout.source}")[0] or split, list(groups)
    if asked and not split and not asked.endswith("?") and asked != splits.ALL:
        raise splits.no_split(layout.source, asked)
    others = dict.fromkeys(inside if len(inside) > 1 else (), ()) | dict(layout.splits)
    dataset.settled = replace(layout, split=split, splits=others, samples=int(dataset.counts.sum()))
    return dataset


def split_groups(dataset: Dataset) -> dict[str, list[str]]:
    """The values of a column `split` by split, if `where` does not choose among them, and some are named as splits."""
    values, where = sorted(dataset.split_values()), dataset.source.conditions
    groups = splits.by_split(values)
    if any(dataset.names.split_column([own.column]) for group in where for own in group):
        return {}
    if asked := (dataset.source.split or "").removesuffix("?"):
        groups |= {value: [value] for value in groups.pop(splits.UNNAMED, ())}
    return (
        groups if groups.keys() - {splits.UNNAMED} and (len(groups) > 1 or (asked and not dataset.layout.split)) else {}
    )


def examine(dataset: Dataset, shard: int = 0) -> None:
    """Look for the fields and the classes, once. Where counts were declared, this reads `shard` alone if it can."""
    if dataset.examined:
        return
    for number in chain([shard], range(len(dataset.shards))) if len(dataset.seen) < len(dataset.shards) else ():
        if dataset.notes(number).stored:
            break
    seen = list(dataset.seen.values())
    dataset.labels, fields = find_labels(dataset, seen, open_dataset), {}
    stored = dict.fromkeys(name for notes in seen for name in notes.stored)
    for number, (name, field) in enumerate(dataset.fields.items()):
        fields[name] = next((notes.chosen[number] for notes in seen if notes.chosen and notes.chosen[number]), None)
        if field.role == "label" and dataset.labels.depth is not None:
            fields[name] = "its folder"
        if field.required and stored and not fields[name]:
            hint = "" if field.role == "image" and "url" not in map(str.lower, stored) else _HINTS.get(field.role or "")
            raise DataError(
                f"No sample of {dataset.label(0)} or the other shards has the field {name!r}"
                + (f" (under any of the names {listed(field.spellings, 8)})" if field.spellings != (name,) else "")
                + f". They have: {listed(stored, 40)}. Name the one to read, as in "
                f"{spelt('storage.modality_name_map', {list(stored)[-1]: field.spellings[0]})}, or choose the recipe "
                f"that fits the data. {hint or ''} {dataset.left_out_data()}".strip()
            )
    if dataset.request.needs_video:
        unread = [name for name in stored if name not in fields.values()]
        if parts := [name for name in unread if dataset.names.resolve(name) in dataset.request.conventions.segments]:
            raise DataError(
                f"{dataset.label(0)} has {listed(parts)}, and this recipe takes clips from whole videos. Cut the "
                "videos; or if "
                f"they are cut, pass {spelt('storage.modality_name_map', dict.fromkeys(parts, 'unused'))}."
            )
    dataset.settled, dataset.examined = replace(dataset.settled, fields=fields), True


def layout_of(dataset: Dataset) -> Layout:
    """With the account of the shards that have been read so far."""
    return replace(dataset.settled, classes=dataset.labels.classes, left_out=tuple(dataset.left_out()))
