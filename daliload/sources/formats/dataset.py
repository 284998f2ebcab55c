"""What every format has in common: shards with counts, a cached index for each, and rows picked from them."""

import logging
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, ClassVar, Self

import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.errors import DamageError, DataError, listed, printable
from daliload.base.files import atomic, locked
from daliload.base.processes import parallel_map, usable_cores
from daliload.sources.content.members import UNSTAMPED, Location, Stamp
from daliload.sources.formats.index import MAGIC, Index, Notes, read_notes
from daliload.sources.formats.labels import Labels
from daliload.sources.formats.rows import Rows
from daliload.sources.locating.found import Folder, Found, Shard
from daliload.sources.locating.inventory import Inventory, LeftOut
from daliload.sources.locating.manifest import Declared, read_declarations
from daliload.sources.request import Request
from daliload.sources.storage.storage import digest
from daliload.sources.storage.urls import base_name, is_remote, parent, shown

_log = logging.getLogger("daliload")
_WORTH_A_POOL = 256 << 20


class Dataset(ABC):
    """An opened source: its shards, as seen through a recipe's fields. Holds no open file, so it forks and pickles.

    A format is a subclass that sets `name`, `layout` and `file_names`, and implements `scan`. One that reads a Python
    object implements `takes` and `locate` in place of `file_names`.
    """

    name: ClassVar[str]  # as `Source(format=...)` spells it
    layout: ClassVar[str]  # as the inventory calls it
    file_names: ClassVar[re.Pattern[str] | None] = None  # of its shards
    named_only: ClassVar[re.Pattern[str] | None] = None  # of files that are its shards only if the source names them
    accounts_for_folder: ClassVar[bool] = False  # whether it reports the unused files of a folder that it claims
    holds_values: ClassVar[bool] = False  # whether the index holds the samples themselves, and not their places
    is_versioned: ClassVar[bool] = True  # whether a change shows, so that what is found of it can be cached
    rows_class: ClassVar[type[Rows]] = Rows

    def __init__(self, request: Request, found: Found) -> None:
        self.request, self.found, self.shards = request, found, found.shards
        self.source, self.storage, self.fields, self.names = (
            request.source,
            request.storage,
            request.fields,
            request.names,
        )
        self.remote = any(is_remote(shard.files[0].url) for shard in self.shards)
        self.counts = np.zeros(len(self.shards), np.int64)
        self.labels, self.examined = Labels(), False  # `examine` settles them.
        self.renumbered = False  # whether another split has moved its classes' numbers
        self.declared_classes: list[str] = []
        self.has_declared_counts = False
        self.damage: list[str] = []
        self._declared = Declared([])
        self._seen: dict[int, Notes] = {}
        self._extents: dict[int, tuple[int, int]] = {}
        self._stamps: dict[int, Stamp] = {}  # of the indexes, as they were verified
        self._locations: dict[int, tuple[list[str], Array]] = {}
        self._said: set[object] = set()

    def __getstate__(self) -> dict[str, object]:
        """Another machine has a cache of its own."""
        return {**self.__dict__, "_extents": {}, "_stamps": {}, "_locations": {}}

    @classmethod
    def takes(cls, thing: object) -> bool:
        """Whether a source that is a Python object, and no path, is of this format."""
        return False

    @classmethod
    def locate(cls, request: Request) -> Found:
        """The shards of an object that it `takes`."""
        return Found()

    @classmethod
    def claim(cls, request: Request, folder: Folder) -> list[str]:
        """The shards of a folder that has an index of this format's own."""
        return []

    @classmethod
    def holds_samples(cls, request: Request, url: str) -> bool:
        """False for a file of this format that only describes the images beside it."""
        return True

    @property
    def cell_count(self) -> int:
        """The cells of an index row, beside its key."""
        return len(self.fields)

    @abstractmethod
    def scan(self, shard: Shard, index: Index) -> None:
        """Read a shard, and describe it in the index."""

    def reopened(self, request: Request) -> Self:
        """The same shards and counts, through other fields. It reports nothing that this one does."""
        other = type(self)(request, self.found)
        other.counts, other.has_declared_counts, other._said = self.counts, self.has_declared_counts, self._said
        return other

    def rows(self, shards: Array, rows: Array) -> Rows:
        """The samples at these places."""
        return self.rows_class(self, shards, rows)

    def declared(self) -> Declared:
        """What is known of the shards without a scan."""
        if self.source.samples_per_shard:
            return Declared([self.source.samples_per_shard] * len(self.shards))
        return read_declarations(self.storage, self.shards, whole_folders=self.found.whole_folders)

    def root(self, number: int) -> str:
        """The folder in which the relative paths of a shard start."""
        return ""

    def top_folders(self) -> list[str] | None:
        """For loose files: the folders that may be classes, the empty ones too."""
        return None

    def count(self, *, scan_all: bool = False) -> None:
        """Fill `counts`, scanning the shards that declare none and have no index yet."""
        self._declared = declared = self.declared()
        self.declared_classes, self.has_declared_counts = declared.classes, None not in declared.counts
        self.counts[:] = [count or 0 for count in declared.counts]
        numbers = [n for n, count in enumerate(declared.counts) if count is None or scan_all or n in declared.resized]
        found = self._notes_of(numbers)
        for number, notes in found.items():
            # A shard that has lost samples keeps its declared positions, so that the stream stays the same.
            if declared.counts[number] is None or number in declared.resized:
                self.counts[number] = max(self.counts[number], notes.count)
        if not self.counts.any():
            self._seen |= found
            damage = [damage for notes in found.values() for damage in notes.damage]
            raise DataError(
                f"{self.label(0)} and the source's other shards hold no sample. "
                + (f"{damage[0]}." if damage else self.left_out_data() or self._what_is_stored())
            )
        for absence in declared.absent:
            self._report_damage(absence, "going on without the others")
        for number, notes in found.items():
            self._report(number, notes)

    def notes(self, number: int) -> Notes:
        """The notes of a shard's index, which is built if it is absent or damaged."""
        notes = self._stored_notes(number, verify=True) or self._build(number)
        self._report(number, notes)
        return notes

    def seen_notes(self) -> list[Notes]:
        """Those of the shards that have been looked into."""
        return list(self._seen.values())

    def all_notes(self) -> list[Notes]:
        """Scans every shard that has no index."""
        unseen = self._notes_of([number for number in range(len(self.shards)) if number not in self._seen])
        return [*self._seen.values(), *unseen.values()]

    def first_notes(self) -> Notes:
        """Those of the first shard that holds anything. Needs no counts."""
        for number in range(len(self.shards)):
            if (notes := self._notes_of([number])[number]).stored:
                break
        return notes

    def extent(self, number: int) -> tuple[int, int]:
        """The samples that a shard really has, and where its index has their cells."""
        if number not in self._extents:
            notes = self.notes(number)
            self._extents[number], self._stamps[number] = (notes.count, notes.rows_at), UNSTAMPED
            with suppress(FileNotFoundError):
                self._stamps[number] = Stamp.of(os.stat(self._index_path(number)))
        return self._extents[number]

    def left_out(self) -> LeftOut:
        left_out = LeftOut(self.found.left_out)
        left_out.merge(entry for notes in self._seen.values() for entry in notes.left_out)
        return left_out

    def left_out_data(self) -> str:
        """For a refusal: what was left out and looks like data, which may be the cause."""
        return " ".join(f"Left out: {entry.explained}" for entry in list(self.left_out())[:3] if entry.data)

    def inventory(self) -> Inventory:
        folders = self.found.roots[0][0] if self.found.roots else self.shards[0].folders
        layout = f"{self.layout} for each of {', '.join(folders)}" if folders else self.layout
        if self.labels.depth is not None:
            layout += f" in {len(self.labels.classes):,} class folders"
        return Inventory(
            self.label(0) if len(self.shards) == 1 else parent(self.label(0)),
            layout,
            self.found.split or next((notes.split for notes in self._seen.values()), None),
            len(self.shards),
            int(self.counts.sum()),
            sum(notes.files for notes in self._seen.values()),
            len(self.shards) - len(self._seen),
            list(self.left_out()),
        )

    def log_inventory(self) -> None:
        """One line on what was found, and a warning for each kind of data that is left out."""
        _log.info("%s", self.inventory())
        self._said.add(Inventory)
        self._warn_of(self.left_out())

    def locations(self, number: int) -> tuple[list[str], Array]:
        """The paths of a shard's files, and last of its index; and their stamps. Any may have to be restored."""
        if self.remote or number not in self._locations:
            self.extent(number)
            found = [
                *map(self.storage.location, self.shards[number].files),
                (self._index_path(number), self._stamps[number]),
            ]
            self._locations[number] = [path for path, _ in found], np.array([stamp for _, stamp in found], np.int64)
        return self._locations[number]

    def restore(self, number: int, slot: int, needed: int) -> Location:
        """Bring back one of `locations` after a read up to byte `needed` has failed."""
        files = self.shards[number].files
        self._locations.pop(number, None)
        if slot == len(files):
            self._extents.pop(number, None)
            self.extent(number)
            return self._index_path(number), self._stamps[number]
        self.storage.discard_if_damaged(files[slot], needed)
        self.storage.fetch(files[slot])
        return self.storage.location(files[slot])

    def cached_names(self, number: int) -> list[str]:
        """What a remote shard takes up among the downloads."""
        return [self.index_name(number)] if self.holds_values else [digest(file) for file in self.shards[number].files]

    def is_at_hand(self, number: int) -> bool:
        return not self.remote or all(os.path.exists(self.storage.downloads.path(n)) for n in self.cached_names(number))

    def fetch_ahead(self, number: int, keep: Collection[str]) -> None:
        """Raises BlockingIOError if another process is at it."""
        if not (self.holds_values and self.storage.downloads.use(self.index_name(number))):
            for file in self.shards[number].files:
                self.storage.fetch(file, keep)
        if not os.path.exists(self._index_path(number)):
            self._build(number)

    def label(self, number: int, slot: int = 0) -> str:
        """A shard's file, for messages."""
        return shown(self.shards[number].files[slot].url)

    def sizes(self) -> list[list[int | None]]:
        """The bytes of each shard's files, by which a resume notices that they were written anew."""
        return [[file.size for file in shard.files] for shard in self.shards]

    def identity(self) -> list[tuple[str, int]]:
        """What the order of samples depends on. It stays the same when the data moves."""
        return [(base_name(shard.files[0].url), int(n)) for shard, n in zip(self.shards, self.counts, strict=True)]

    @cached_property
    def _reading(self) -> str:
        """All that an index depends on, beside its shard."""
        source = self.source
        settings = source.modality_name_map, source.companions, source.classes, source.split, self.found.split
        wanted = list(self.fields.values()), self.request.images, self.request.conventions
        return digest(MAGIC, type(self).__name__, wanted, settings, self.has_declared_counts)

    def index_name(self, number: int) -> str:
        return digest(self._reading, self.shards[number])

    def _index_path(self, number: int) -> str:
        name = self.index_name(number)
        if self.holds_values and self.remote:
            self.storage.downloads.use(name)
            return self.storage.downloads.path(name)
        return f"{self.storage.cache}/indexes/{name}"

    def _stored_notes(self, number: int, *, verify: bool) -> Notes | None:
        return read_notes(self._index_path(number), verify=verify)

    def _notes_of(self, numbers: list[int]) -> dict[int, Notes]:
        found = {number: self._stored_notes(number, verify=False) for number in numbers}
        built = self._build_all([number for number, notes in found.items() if notes is None])
        return {number: notes or built[number] for number, notes in found.items()}

    def _build(self, number: int) -> Notes:
        path = Path(self._index_path(number))
        with locked(self.storage.lock_for(path.name)), self.storage.writing():
            if notes := read_notes(str(path), verify=True):
                return notes  # Another rank was faster.
            if not (self.holds_values and self.remote):
                path.parent.mkdir(exist_ok=True)
                with atomic(path) as file:
                    return self._scan_into(file, self.shards[number])
            # Such an index takes its download's place in the bounded cache.
            with tempfile.TemporaryFile(dir=self.storage.cache) as file:
                notes = self._scan_into(file, self.shards[number])
                path.unlink(missing_ok=True)
                self.storage.discard(self.shards[number].files[0])
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                self.storage.downloads.store(path.name, size, iter(partial(file.read, 1 << 22), b""))
            return notes

    def _scan_into(self, file: BinaryIO, shard: Shard) -> Notes:
        with tempfile.SpooledTemporaryFile(1 << 22, dir=str(self.storage.cache)) as scratch:
            index = Index(file, scratch)
            try:
                self.scan(shard, index)
                for damage in filter(None, map(self.storage.damage_of, shard.files)):
                    index.notes.damage = index.notes.damage or [damage]
            except DamageError as error:
                index.restart()
                index.notes.damage, index.notes.unreadable = [str(error)], True
            return index.finish()

    def _build_all(self, numbers: list[int]) -> dict[int, Notes]:
        if not numbers:
            return {}
        # Ranks that start together begin at different shards, and so share the work.
        start = os.getpid() * 7919 % len(numbers)
        numbers = numbers[start:] + numbers[:start]
        size = sum(file.size or 0 for number in numbers for file in self.shards[number].files)
        workers = usable_cores() if size > _WORTH_A_POOL or len(numbers) > 256 else 1
        with ThreadPoolExecutor(4) as downloaders:
            built = (
                downloaders.map(self._build, numbers)
                if self.remote
                else parallel_map(self._build, numbers, min(workers, len(numbers), 16))
            )
            progress = tqdm(built, "Indexing shards", len(numbers), leave=False, delay=1, disable=None, unit="shard")
            return dict(zip(numbers, progress, strict=True))

    def _what_is_stored(self) -> str:
        stored = dict.fromkeys(name for notes in self._seen.values() for name in notes.stored)
        return f"The recipe reads nothing of what they have: {listed(stored)}." if stored else "Check the path."

    def _report(self, number: int, notes: Notes) -> None:
        for damage in notes.damage or self._declared.resized.get(number, []):
            self._report_damage(
                damage, "going on without it" if notes.unreadable else f"keeping its {notes.count} whole samples"
            )
        if number in self._seen:
            return
        self._seen[number] = notes
        for warning in notes.warnings:
            # Many shards have the same, but for their numbers.
            if self._is_news(re.sub(r"\S*[\d/]\S*", "", warning)):
                _log.warning("%s", printable(warning))
        if Inventory in self._said:
            self._warn_of(LeftOut(notes.left_out))
        if notes.count > self.counts[number]:
            _log.warning(
                "%s has %d samples but is declared to have %d; the rest are never read. "
                "Correct the manifest or samples_per_shard.",
                *(printable(self.label(number)), notes.count, self.counts[number]),
            )

    def _report_damage(self, damage: str, outcome: str) -> None:
        if self.request.strict:
            raise DataError(f'{damage}. Copy it again, or pass on_error="skip" to go on with what is whole.')
        if self._is_news(damage):
            self.damage.append(damage)
            _log.warning("%s; %s.", printable(damage), outcome)

    def _warn_of(self, left_out: LeftOut) -> None:
        for entry in left_out:
            if entry.data and self._is_news((entry.cause, entry.extension)):
                _log.warning("Left out: %s", entry.explained)

    def _is_news(self, thing: object) -> bool:
        known = thing in self._said
        self._said.add(thing)
        return not known
