"""What every format has in common: a count for each shard, and rows picked from them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from daliload.base.arrays import Array, in_pieces
from daliload.base.errors import DataError, listed
from daliload.base.identity import digest
from daliload.sources.content.sums import Sums
from daliload.sources.indexing.index import Notes
from daliload.sources.indexing.indexes import Indexes
from daliload.sources.indexing.rows import Rows
from daliload.sources.indexing.whole import Whole
from daliload.sources.inventory import LeftOut
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name, has_no_folder, parent

_WALKED = 8192  # samples at a time


class Dataset(Indexes):
    """An opened source: a layout's shards, as seen through a recipe's fields.

    A format is a subclass. It describes itself as `Described` asks, and implements `scan` and `wholes`.
    """

    is_versioned: ClassVar[bool] = True  # whether a change shows, so that what is found of it can be cached
    has_named_shards: ClassVar[bool] = True  # whether their names stay the same when the data moves
    has_columns: ClassVar[bool] = True  # Otherwise a filter finds its values in KEY.json.
    copied_at_once: ClassVar[int | None] = None  # the most samples in a chunk of `pack`, if each is much work
    classes_by_split = True  # whether each split declares its own list, if any does
    rows_class: ClassVar[type[Rows]] = Rows
    column_classes: Mapping[str, list[str]] = {}  # those that the columns declare, as far as `wholes` has come
    examined = False  # whether its layout has the fields and the classes

    def rows(self, shards: Array, rows: Array) -> Rows:
        """The samples at these places."""
        return self.rows_class(self, shards, rows)

    def rows_of(self, shard: int, numbers: Array) -> Rows:
        """These samples of one shard."""
        return self.rows(np.full(len(numbers), shard), numbers)

    def walk(self, shard: int) -> Iterator[Rows]:
        """All of a shard's samples, some at a time."""
        for numbers in in_pieces(np.arange(self.counts[shard]), _WALKED):
            yield self.rows_of(shard, numbers)

    def keys_of(self, shard: int) -> Iterator[str]:
        if self.numbers_its_rows(shard):
            return map(str, range(self.counts[shard]))
        return (key for rows in self.walk(shard) for key in rows.keys)

    def named_files(self, shard: int) -> list[str]:
        """The paths of all files that a shard's rows name for the fields."""
        paths: dict[str, None] = {}
        for rows in self.walk(shard):
            for name, field in self.fields.items():
                rows.all_pages(name) if field.parts else rows.members(name)
            paths |= rows.named_files
        return list(paths)

    def value_sums(self, notes: Notes) -> Sums:
        """Of what tells a shard's samples apart, beside their keys."""
        return notes.values

    @abstractmethod
    def wholes(self, number: int) -> Iterator[Whole]:
        """For a request that `copies`: each sample of a shard, in the order of its index."""

    def completed(self, whole: Whole) -> Whole:
        """The part of that work which is left to a worker."""
        return whole

    def folder(self) -> str | None:
        """The one that holds all shards, if there is one."""
        files = [shard.files[0] for shard in self.shards]
        if any(file.size is None or has_no_folder(file.url) for file in files):
            return None
        folders = {parent(file.url) for file in files}
        return folders.pop() if len(folders) == 1 else None

    def declaration(self) -> Any:
        """What the data says of all its samples, for a recipe that adapts to that."""
        return None

    def declared_classes(self) -> list[tuple[str, ...]]:
        """The lists of classes that the data itself gives, as far as that is known without a scan."""
        if self.layout.classes:
            return [self.layout.classes]
        return list(dict.fromkeys(tuple(notes.classes) for notes in self.seen.values() if notes.classes))

    def folders_of_files(self) -> list[str]:
        """The source's own folders, if its rows name files in those. They may hold others, which no row names."""
        return list(self.layout.described)

    def numbers_its_rows(self, number: int) -> bool:
        """Whether the keys of a shard are known to be 0, 1 and so on, which saves reading them."""
        return False

    def reopened(self, request: Request) -> Self:
        """The same shards and counts, through other fields. It reports nothing that this one does."""
        other = type(self)(request, self.layout)
        other.counts = self.counts
        other.damage = self.damage
        other._warned = self._warned
        return other

    def count(self, *, scan_all: bool = False) -> None:
        """Complete `counts`, scanning the shards that declare none and have no index yet."""
        unsure = {n for n, shard in enumerate(self.shards) if shard.samples is None or shard.changed}
        found = self.notes_of(range(len(self.shards)) if scan_all else sorted(unsure))
        for number in unsure:
            # A shard that has lost samples keeps its declared positions, so that the stream stays the same.
            self.counts[number] = max(self.counts[number], found[number].count)
        if not self.counts.any():
            self.seen |= found
            raise DataError(f"{self.label(0)} and the source's other shards hold no sample. {self._why_empty()}")
        for number, notes in found.items():
            self.report(number, notes)

    def _why_empty(self) -> str:
        for notes in self.seen.values():
            if notes.damage:
                return f"{notes.damage[0]}."
        if left_out := self.left_out_data():
            return left_out
        if stored := listed(dict.fromkeys(name for notes in self.seen.values() for name in notes.stored)):
            return f"The recipe reads nothing of what they have: {stored}."
        return "Check the path."

    def all_notes(self) -> list[Notes]:
        return list(self.notes_of(range(len(self.shards))).values())

    def first_notes(self) -> Notes:
        """Those of the first shard that holds anything. Needs no counts."""
        each = (self.notes_of([number])[number] for number in range(len(self.shards)))
        return next((notes for notes in each if notes.stored), None) or self.notes_of([0])[0]

    def split_values(self) -> set[str]:
        """Those of a column that tells the splits apart."""
        return {value for notes in self.seen.values() for value in notes.split_values}

    def left_out(self) -> LeftOut:
        return LeftOut([*self.layout.left_out, *(entry for notes in self.seen.values() for entry in notes.left_out)])

    def left_out_data(self) -> str:
        """For a refusal: what was left out and looks like data, which may be the cause."""
        return " ".join(f"Left out: {entry.explained}" for entry in list(self.left_out())[:3] if entry.data)

    def sizes(self) -> list[list[int | None]]:
        """The bytes of each shard's files, by which a resume notices that they were written anew."""
        return [[file.size for file in shard.files] for shard in self.shards]

    def lasting_name(self) -> str:
        """Tells it from other data sets, and stays the same from run to run, also when some of its files change."""
        return digest(self.layout.source, self.layout.split, int(self.counts.sum()))

    def identity(self) -> list[tuple[str, int]]:
        """What the order of samples depends on. It stays the same when the data moves, and so has no folder's name."""
        names = [base_name(shard.files[0].url) if self.has_named_shards else "" for shard in self.shards]
        return list(zip(names, self.counts.tolist(), strict=True))
