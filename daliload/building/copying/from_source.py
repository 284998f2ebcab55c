"""`pack` for a source. It finds nothing itself: it copies what a loader would read there, and loses what that would."""

import os
import pickle
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from daliload.base.errors import DataError, listed, spelt
from daliload.building.copying.copies import Copier, Copy, columns_in_copy, stored_key
from daliload.building.copying.readings import Opener
from daliload.building.episodes import STEPS
from daliload.building.job import Options, Split, write_splits
from daliload.planning.losses import FREE_FAILURES, Losses
from daliload.planning.mixture import Mixture
from daliload.planning.selecting.making import never_cached, select
from daliload.sources import kinds
from daliload.sources.classes.sharing import share_classes
from daliload.sources.classes.stored_names import stored_names
from daliload.sources.content.extensions import TABLE_EXTENSIONS, UNREADABLE_IMAGES, extension_of, is_hidden
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.indexing.whole import Whole
from daliload.sources.inventory import LeftOut
from daliload.sources.labels import Labels
from daliload.sources.locating.declared import Column, Manifest
from daliload.sources.locating.walk import files_under
from daliload.sources.opening import split_groups
from daliload.sources.source import Source, as_source
from daliload.sources.storage.urls import is_remote
from daliload.sources.wanted import Fields

_ANOTHER_SPLIT = "another split"


class Packed(NamedTuple):
    manifests: dict[str, Manifest]
    left_out: LeftOut
    members: set[str]  # what the first sample's members and columns are called


def pack_source(source: Any, out: str | os.PathLike[str], options: Options, layout: str | Fields = "auto") -> Packed:
    """`source` may also be a dict of sources, by split."""
    datasets, layout_name = _opened(source, out, layout, strict=options.on_error == "raise")
    _drop_lone_folders(list(datasets.values()))
    most_at_once = min(dataset.copied_at_once or options.chunk_size for dataset in datasets.values())
    options = replace(options, chunk_size=min(options.chunk_size, most_at_once))
    copies = {name: _SplitCopy(dataset, layout_name, options) for name, dataset in datasets.items()}
    _check_that_splits_hold_all(list(copies.values()))
    manifests = write_splits({name: copy.as_split() for name, copy in copies.items()}, out, options)
    entries = {entry for dataset in datasets.values() for entry in dataset.left_out()}
    entries.update(_unnamed_files(list(copies.values())))
    all_are_copied = len(datasets) > 1
    left_out = [entry for entry in entries if not (all_are_copied and entry.cause == _ANOTHER_SPLIT)]
    return Packed(manifests, LeftOut(sorted(left_out, key=repr)), next(iter(copies.values())).first_names)


def _opened(
    given: Any, out: str | os.PathLike[str], layout: str | Fields, *, strict: bool
) -> tuple[dict[str, Dataset], str]:
    if isinstance(given, Mixture):
        raise ValueError("A Mixture draws by weight, so it has no one copy. Pack each of its parts.")
    if not isinstance(given, Mapping) or as_source(given).is_object:
        source = as_source(given)
        _check_outside(source, out)
        opener = Opener(source, layout, strict=strict)
        return opener.datasets(), opener.layout
    datasets = {}
    for name, part in given.items():
        source = as_source(part)
        _check_outside(source, out)
        opened = Opener(source, layout, strict=strict).datasets()
        if len(opened) > 1:
            raise DataError(f"The source of {name!r} holds the splits {listed(opened)}. Give it a `split`.")
        (datasets[name],) = opened.values()
    share_classes([datasets[name] for name in sorted(datasets, key=lambda name: name != "train")])
    return datasets, layout if isinstance(layout, str) else "fields"


def _check_outside(source: Source, out: str | os.PathLike[str]) -> None:
    for pattern in [] if source.is_object else source.patterns:
        folder = Path(pattern).expanduser()
        if not is_remote(pattern) and Path(out).expanduser().resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{spelt('out', os.fspath(out))} lies inside the source. Choose a folder beside it.")


def _drop_lone_folders(datasets: list[Dataset]) -> None:
    """The only folder of test/images/ is no class, unless another split has one of that name."""
    for dataset in datasets:
        if dataset.labels.depth is None:
            continue
        folders = set(stored_names(dataset, dataset.all_notes()).names)
        known = {name for other in datasets if other is not dataset for name in other.labels.classes}
        if len(folders) == 1 and known and folders.isdisjoint(known):
            dataset.labels = Labels()


def _unnamed_files(copies: list["_SplitCopy"]) -> LeftOut:
    """The images and tables in the folders of a table or of annotations that have gone into no split."""
    used = {path for copy in copies for path in copy.used_files}
    used |= {shard.files[0].url for copy in copies for shard in copy.dataset.shards}
    left_out = LeftOut()
    if any(copy.leaves_out_on_purpose for copy in copies):
        return left_out
    request = copies[0].dataset.request
    for folder in {folder for copy in copies for folder in copy.dataset.folders_of_files()}:
        for inside, path in files_under(folder, LeftOut()):
            may_be_data = request.is_medium(path) or extension_of(path) in (
                "json",
                *TABLE_EXTENSIONS,
                *UNREADABLE_IMAGES,
            )
            if may_be_data and not is_hidden(inside) and used.isdisjoint([path, os.path.dirname(path)]):
                left_out.add_stray(path, "in no row of the tables or annotations", lost=False)
    return left_out


def _check_that_splits_hold_all(copies: list["_SplitCopy"]) -> None:
    """A row whose column `split` is empty is in none."""
    first = copies[0].dataset
    is_whole = len(copies) > 1 and not first.source.where and first.source.keys is None
    share_shards = all(copy.dataset.shards == first.shards and split_groups(copy.dataset) for copy in copies)
    if is_whole and share_shards and (others := int(first.counts.sum()) - sum(copy.count for copy in copies)) > 0:
        raise DataError(
            f"{others:,} rows of {first.layout.source} are in none of its splits. Give them one; or pack each split by "
            f"itself, as with {spelt('storage.split', 'train')}."
        )


class _SplitCopy:
    def __init__(self, dataset: Dataset, layout: str, options: Options) -> None:
        self.dataset = dataset
        self._layout = layout
        self._options = options
        self._selection = select(dataset)
        self._losses = Losses.of(self._selection)
        with never_cached(self._selection.scan):
            self._losses.check(dataset.layout.source, options.max_error_rate, strict=options.on_error == "raise")
        self.count = self._selection.samples
        self._copied = 0
        self._columns: dict[str, None] = {}
        self._label_column: str | None = None
        self._first = self._first_whole()
        self.used_files: set[str] = set()
        self.leaves_out_on_purpose = bool(options.max_examples_per_split or dataset.source.where)
        self.leaves_out_on_purpose |= dataset.source.keys is not None

    @property
    def first_names(self) -> set[str]:
        """Those by which a preset knows that it suits the samples."""
        first = self._first
        if first.episode:
            return {STEPS}
        if first.lead is None and not any(self.dataset.request.is_medium(f".{name}") for name in first.members):
            return {name.partition(".")[0] for name in first.members if "." in name}  # as 4M's tokens are named
        names = {name.partition(".")[0] for name in first.members} | set(first.row or ())
        names |= {Path(str(file)).suffix[1:].lower() for file in first.files.values() if isinstance(file, Path)}
        names.add("image")
        if "text" in names:
            names.add("txt")
        has_a_caption = not names.isdisjoint(("txt", "caption"))
        is_in_a_folder = self.dataset.labels.depth is not None
        if first.label is not None and not (is_in_a_folder and (has_a_caption or self._layout == "files")):
            names.add("cls")
        return names

    def as_split(self) -> Split:
        options = self._options
        return Split(
            inputs=self._inputs,
            process=Copier(self.dataset, self._layout, stores_mp4=options.shrinker is not None),
            name="as_example",
            total=self.count,
            classes=self._classes(),
            per_modality=options.per_modality or self._has_a_member_for_each_modality(),
            fingerprint=self._fingerprint,
            complete=self._complete,
        )

    def _first_whole(self) -> Whole:
        for _, whole in zip(range(32), self._wholes(), strict=False):
            with suppress(Exception):  # the user's own code, whose faults are reported as the samples are copied
                if not (completed := self.dataset.completed(whole)).fault:
                    return completed
        return Whole("")

    def _has_a_member_for_each_modality(self) -> bool:
        folders = [name.partition(".")[0] for name in self._first.members if "." in name]
        return bool(self.dataset.layout.modalities) and 0 < len(set(folders)) == len(self._first.members)

    def _wholes(self) -> Iterator[Whole]:
        starts = (self.dataset.counts.cumsum() - self.dataset.counts).tolist()
        for shard in range(len(self.dataset.shards)):
            kept = set(self._selection.samples_of(shard).tolist()) if self._selection.scan else None
            self.dataset.notes(shard)  # which reports its damage
            for row, whole in enumerate(self.dataset.wholes(shard)):
                if kept is None or row in kept:
                    whole.shard = shard
                    whole.number = starts[shard] + row
                    yield whole

    def _inputs(self) -> Iterator[Copy]:
        """A key that has been used gets a number. A table's rows keep their own within their JSON."""
        used: dict[int, int] = {}  # by a key's hash: how often
        notes_files = bool(self.dataset.folders_of_files()) or self.dataset.is_loose
        self._copied = 0
        self._note_columns(self._first)
        for whole in self._wholes():
            key = base = stored_key(whole.key)
            while (hashed := xxhash.xxh3_64_intdigest(key.encode())) in used:
                used[hashed] += 1
                key = f"{base}_{used[hashed]}"
            used[hashed] = 1
            self._note_columns(whole)
            if notes_files:
                self.used_files.update(_files_of(whole))
            self._copied += 1
            yield Copy(key, whole)

    def _note_columns(self, whole: Whole) -> None:
        if whole.row is not None and not whole.row.keys() <= self._columns.keys():
            self._columns |= dict.fromkeys(whole.row)
        self._label_column = self._label_column or whole.label_column

    def _fingerprint(self, inputs: list[Any]) -> str:
        """Tells whether an earlier run's chunk is of the same samples. Nothing can tell that of a Python data set."""
        if not self.dataset.is_versioned:
            return uuid.uuid4().hex
        labels = self.dataset.labels
        declared = filter(None, [self.dataset.declaration()])
        return xxhash.xxh3_128_hexdigest(pickle.dumps((inputs, labels.classes, labels.offset, *declared)))

    def _classes(self) -> list[str]:
        labels = self.dataset.labels
        if labels.depth is not None and self._layout == "files":
            return []
        if labels.offset and not all(map(str.isdecimal, labels.classes)) and labels.named:
            return []  # The numbers have moved away from their names.
        return list(labels.classes)

    def _classes_were_found(self) -> bool:
        labels = self.dataset.labels
        return bool(labels.classes) and not labels.stored and not self.dataset.request.classes and labels.depth is None

    def _complete(self, manifest: Manifest) -> None:
        """With the columns, and with all that has been lost on the way."""
        names = columns_in_copy(self.dataset, tuple(self._columns))
        manifest.columns = {names.get(name, name): self._column(name) for name in self._columns}
        if manifest.episodes:
            declared = self.dataset.declaration()
            manifest.episodes |= {"fps": declared.fps, "statistics": declared.statistics}
        manifest.found = self._classes_were_found()
        bad = len(manifest.skipped)
        cut = 0 if self._options.max_examples_per_split else self.count - self._copied
        lost = sum(loss.samples for loss in self._losses.found)
        rate = self._options.max_error_rate
        if bad + cut + lost > FREE_FAILURES + rate * self._losses.total and bad + cut:
            causes = [f"{failure['input']}: {failure['cause']}" for failure in manifest.skipped] + [
                *self.dataset.damage
            ]
            raise DataError(
                f"{bad + cut + lost:,} of the {self._losses.total:,} samples of {self.dataset.layout.source} would be "
                f"lost, more than {spelt('max_error_rate', rate)} allows. The causes begin with {listed(causes, 3)}."
            )
        causes = [loss.cause for loss in self._losses.found]
        if cut:
            causes.append(f"its shards hold {cut:,} samples fewer than they are declared to")
        manifest.skipped += [{"input": "the source", "cause": cause} for cause in causes]

    def _column(self, name: str) -> Column:
        dataset = self.dataset
        if name == self._label_column:
            # A single label has been given its number, while a list of them is copied as it is stored.
            is_a_list = isinstance(self._first.label, list | tuple) or getattr(self._first.label, "ndim", 0) > 0
            column = _declared(self._classes(), dataset.labels.stored if is_a_list else ())
            column.found = self._classes_were_found()
            return column
        stored = tuple(dataset.column_classes.get(name, ()))
        is_dense = name in kinds.OBJECTS.names or name in kinds.LABEL_MAP.names
        if is_dense and name != "label" and dataset.labels.classes and not self._label_column:
            return _declared(dataset.labels.classes, stored or dataset.labels.stored)
        return Column(list(stored))


def _declared(classes: Sequence[str], stored: Sequence[str]) -> Column:
    return Column(list(classes), [] if list(stored) == list(classes) else list(stored))


def _files_of(whole: Whole) -> list[str]:
    values = [*whole.members.values(), *whole.files.values(), *(whole.row or {}).values()]
    return [os.path.normpath(value) for value in values if isinstance(value, Path)]
