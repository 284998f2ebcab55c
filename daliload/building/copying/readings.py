"""Opens a source for `pack`, as a loader would: each of its splits, with the fields that its layout has."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from daliload.base.errors import DataError, check_choice, listed, spelt
from daliload.recipes.fields import CAPTION, CONVENTIONS, LABEL, Field
from daliload.sources import kinds
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.labels import Labels
from daliload.sources.layout import Layout
from daliload.sources.locating import splits
from daliload.sources.opening import counted, examine, split_groups, tree_for
from daliload.sources.request import Copying, Request
from daliload.sources.source import Source
from daliload.sources.storage.urls import base_name
from daliload.sources.wanted import Fields

_ANY = {"image": Field.of(kinds.IMAGE_OR_VIDEO), "label": LABEL}
# What a loader finds depends on what its recipe reads. These are the fields of each value of `layout`.
LAYOUTS = {
    "auto": _ANY,
    "classes": _ANY,
    "files": _ANY,
    "modalities": _ANY,
    "videos": {"video": Field.video(), "label": LABEL},
    "captions": {"image": Field.image(), "caption": CAPTION},
    "objects": {"image": Field.image(), "objects": Field.objects()},
    "label_maps": {"image": Field.image(), "label_map": Field.label_map()},
}
_DECIDING = (kinds.LABEL, kinds.OBJECTS, kinds.LABEL_MAP)
_SHARD_ENDING = re.compile(r"([-_]\d|\.).*")  # as in test_a-0001.tar
_ANNOTATED = ("objects", "label_maps")


class Opener:
    """`layout` is one of `LAYOUTS`, or a recipe's fields. `strict` refuses a damaged shard."""

    def __init__(self, source: Source, layout: str | Fields, *, strict: bool) -> None:
        if source.weights is not None:
            raise ValueError("weights cannot act on a copy, which has each sample once. Give them to the loader.")
        self._source = source
        self._strict = strict
        self._layouts: dict[str, Fields] = dict(LAYOUTS)
        if isinstance(layout, Mapping):
            # Of those, only the ones that decide what a sample is. All else is copied in any case.
            deciding = {name: field for name, field in layout.items() if field.kind.leads or field.kind in _DECIDING}
            self._layouts["fields"] = deciding or _ANY
            self.layout = "fields"
        else:
            check_choice("layout", layout, LAYOUTS)
            self.layout = (layout == "auto" and self._annotated_layout()) or layout

    def datasets(self) -> dict[str, Dataset]:
        """By the name of each one's folder: all that the source has, or the one that it asks for."""
        asked = splits.asked_of(self._source.split)
        if asked == splits.ALL:
            return {"train": self._open(asked)}
        if asked:
            return {asked: self._open(f"{asked}?")}  # It names the copy of a source that has no splits.
        opened = self._all()
        return opened | self._unannotated(opened)

    def _all(self) -> dict[str, Dataset]:
        try:
            dataset = self._open(None)
        except splits.SeveralSplitsError as error:
            return self._each(error.groups)
        layout = dataset.settled
        if (
            not layout.split
            and not layout.beside
            and len(layout.splits) > 1
            and not all(map(splits.is_training, layout.splits))
        ):
            return self._each(layout.splits)  # They have the same files.
        return {layout.split or self._own_split() or "train": dataset}

    def _unannotated(self, opened: dict[str, Dataset]) -> dict[str, Dataset]:
        """The splits that no table or annotation describes, such as COCO's test2017/."""
        tree = tree_for(self._request("auto", None))
        roots = {folder for dataset in opened.values() for folder in dataset.folders_of_files()}
        if not all(dataset.settled.split for dataset in opened.values()):
            return {}
        others: dict[str, Dataset] = {}
        for root in sorted(roots):
            for top in (root, tree.listing(root).folders.get("images", root)):
                for name, path in tree.listing(top).folders.items():
                    split = splits.split_of(name)
                    if split and split.plain and not _is_among(name, [*opened, *others]) and tree.has_media(path):
                        others[split.word] = self._as_files(path)
        return others

    def _as_files(self, folder: str) -> Dataset:
        (dataset,) = Opener(Source(folder), "files", strict=self._strict).datasets().values()
        if dataset.labels.depth is not None:
            dataset.labels = Labels()  # Its folders are not the classes that the other splits' annotations have.
        return dataset

    def _each(self, groups: splits.Groups) -> dict[str, Dataset]:
        opened: dict[str, Dataset] = {}
        names = self._names_of(groups)
        for name in names:  # A split's own shards may show further ones.
            dataset = opened[name] = self._open(name)
            inner = [*split_groups(dataset), *(split for notes in dataset.seen.values() for split in notes.splits)]
            names += [split for split in dict.fromkeys(inner) if not _is_among(split, names)]
        return opened

    def _names_of(self, groups: splits.Groups) -> list[str]:
        """What has no split in its name is the training data, unless there is other. It is then a split itself."""
        names: list[str] = []
        for name, paths in groups.items():
            if name != splits.UNNAMED:
                names += _variants_of(name, paths)
        if splits.UNNAMED in groups and not any(map(splits.is_training, names)):
            return ["train", *names]
        return names + list(dict.fromkeys(self._unnamed(groups)))

    def _unnamed(self, groups: splits.Groups) -> Iterator[str]:
        tree = tree_for(self._request(self.layout, None))
        for path in groups.get(splits.UNNAMED, ()):
            is_a_key = "/" in path and not os.path.isabs(path) and "://" not in path
            if is_a_key:
                raise DataError(
                    f"{path!r} lies in none of the splits {listed(groups.keys() - {splits.UNNAMED})}. Move it into "
                    f"one, or pack each by itself, as with {spelt('storage.split', 'train')}."
                )
            yield tree.stem_of(path)

    def _own_split(self) -> str | None:
        """That which the source's own name spells."""
        if self._source.is_object:
            return None
        groups = splits.by_split([base_name(pattern.rstrip("/")) for pattern in self._source.patterns])
        plain = all(splits.is_plain_split(name.partition(".")[0]) for names in groups.values() for name in names)
        return next(iter(groups)) if len(groups) == 1 and plain else None

    def _open(self, split: str | None) -> Dataset:
        dataset = counted(self._request(self.layout, split), scan_all=False)
        examine(dataset)
        return dataset

    def _request(self, layout: str, split: str | None) -> Request:
        copies = Copying(
            by_modality=layout == "modalities", needs_labels=layout == "classes", any_kind=layout == "auto"
        )
        source = replace(self._source, split=split)
        return Request(source, self._layouts[layout], CONVENTIONS, strict=self._strict, copies=copies)

    def _annotated_layout(self) -> str | None:
        """Only a recipe that reads annotations finds those that lie in files of their own."""
        if self._source.is_object:
            return None
        layouts = {name: layout for name in _ANNOTATED if (layout := self._recognised(name))}
        if not layouts:
            return None
        modalities = self._modalities()
        if len(modalities) > 2 and list(layouts) == ["label_maps"]:
            return "modalities"  # A recipe finds its maps there too.
        names = [*layouts, "modalities"] if len(modalities) > 2 and "objects" in layouts else list(layouts)
        if len(names) > 1:
            raise DataError(
                f"{next(iter(layouts.values())).source} can be read in several ways, whose samples may differ. Pack "
                f"each into a folder of its own: {listed(spelt('layout', name) for name in names)}."
            )
        return names[0]

    def _recognised(self, layout: str) -> Layout | None:
        tree = tree_for(self._request(layout, splits.ALL))
        return next(filter(None, (format.recognise(tree) for format in tree.formats)), None)

    def _modalities(self) -> list[str]:
        tree = tree_for(self._request("auto", None))
        path = os.path.abspath(os.path.expanduser(self._source.patterns[0]))
        modalities = tree.modalities_among(tree.listing(path))
        return modalities if "JPEGImages" not in modalities else []


def _variants_of(split: str, paths: Sequence[str]) -> list[str]:
    """A loader merges test_a and test_b as `test`, and finds each by its own name. So their copies stay apart."""
    if splits.is_training(split) or not all(map(os.path.isabs, paths)):
        return [split]
    names = [base_name(path) if os.path.isdir(path) else _SHARD_ENDING.sub("", base_name(path)) for path in paths]
    variants = list(dict.fromkeys(names))
    are_apart = len(variants) > 1 and split not in variants
    return variants if are_apart else [split]


def _is_among(split: str, names: list[str]) -> bool:
    """`valid` is `val`."""
    if split == splits.UNNAMED or split in names:
        return True
    kinds_of = {other.kind for other in map(splits.split_of, names) if other and other.plain}
    spelling = splits.split_of(split)
    return bool(spelling and (spelling.plain or spelling.kind == "train") and spelling.kind in kinds_of)
