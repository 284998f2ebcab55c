"""What every format has in common: a count for each shard, and rows picked from them."""

from typing import ClassVar, Self

from daliload.base.arrays import Array
from daliload.base.errors import DataError, listed
from daliload.base.identity import digest
from daliload.sources.formats.index import Notes
from daliload.sources.formats.indexes import Indexes
from daliload.sources.formats.rows import Rows
from daliload.sources.inventory import LeftOut
from daliload.sources.request import Request
from daliload.sources.storage.urls import base_name


class Dataset(Indexes):
    """An opened source: a layout's shards, as seen through a recipe's fields. A format implements `scan`."""

    is_versioned: ClassVar[bool] = True  # whether a change shows, so that what is found of it can be cached
    rows_class: ClassVar[type[Rows]] = Rows
    examined = False  # whether its layout has the fields and the classes

    def rows(self, shards: Array, rows: Array) -> Rows:
        """The samples at these places."""
        return self.rows_class(self, shards, rows)

    def reopened(self, request: Request) -> Self:
        """The same shards and counts, through other fields. It reports nothing that this one does."""
        other = type(self)(request, self.layout)
        other.counts, other.damage, other._warned = self.counts, self.damage, self._warned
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
            damage = [f"{damage}." for notes in found.values() for damage in notes.damage]
            stored = listed(dict.fromkeys(name for notes in found.values() for name in notes.stored))
            fix = f"The recipe reads nothing of what they have: {stored}." if stored else "Check the path."
            cause = damage[0] if damage else self.left_out_data() or fix
            raise DataError(f"{self.label(0)} and the source's other shards hold no sample. {cause}")
        for number, notes in found.items():
            self.report(number, notes)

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
        named = self.layout.format not in ("folders", "paired", "objects")
        return [
            (base_name(own.files[0].url) * named, n) for own, n in zip(self.shards, self.counts.tolist(), strict=True)
        ]
