"""The cached index of each shard of a layout: built when it is needed, and brought back when the cache has lost it."""

import json
import logging
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, ClassVar

import msgspec
import numpy as np
import psutil
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.errors import DamageError, DataError, printable, spelt
from daliload.base.files import locked
from daliload.base.identity import digest, identity
from daliload.base.parallel.processes import parallel_map, uncollected, usable_cores
from daliload.base.parallel.properties import cached_property
from daliload.base.parallel.threads import Threads
from daliload.sources.content.members import UNSTAMPED, Location, Stamp
from daliload.sources.indexing.index import MAGIC, Index, Notes, read_notes
from daliload.sources.inventory import Entry
from daliload.sources.labels import Labels
from daliload.sources.layout import Described, Layout, Shard
from daliload.sources.request import Request
from daliload.sources.storage.urls import is_remote, shown

_log = logging.getLogger("daliload")
_WORTH_ONE_FILE = 256  # shards
_WORTH_A_RECORD = 1 << 20  # bytes
_WORTH_A_POOL = 256 << 20


@lru_cache(64)
def _as_stored(labels: Labels, stored: tuple[str, ...]) -> Labels:
    return replace(labels, stored=stored)


class Indexes(Described, ABC):
    """Holds no open file, so it forks and pickles."""

    bounded = False  # whether an index holds so much of its shard that it counts towards `cache_size`
    has_paths: ClassVar[bool] = True  # whether a shard's URL tells it from those of any other data set

    def __init__(self, request: Request, layout: Layout) -> None:
        self.request = request
        self.source = request.source
        self.storage = request.storage
        self.fields = request.fields
        self.names = request.names
        self.layout = layout
        self.shards = layout.shards
        self.remote = any(is_remote(shard.files[0].url) for shard in self.shards)
        self.counts = np.array([shard.samples or 0 for shard in self.shards], np.int64)
        self.declares_counts = all(shard.samples is not None for shard in self.shards)
        self.settled = layout  # as opening completes it
        self.labels = Labels()
        self.seen: dict[int, Notes] = {}  # of the shards that have been looked into
        self.damage: dict[str, None] = {}
        self.verdicts: dict[str, object] = {}  # what readers have worked out once about the whole data set
        # Is called with a remote shard's number before its index takes its download's place.
        self.while_downloaded: Callable[[int], None] | None = None
        self._extents: dict[int, tuple[int, int, Stamp]] = {}
        self._locations: dict[int, tuple[list[str], Array]] = {}
        self._warned: set[tuple[str, str]] = set()

    def __getstate__(self) -> dict[str, object]:
        """Another machine has a cache of its own."""
        return {**self.__dict__, "_extents": {}, "_locations": {}}

    @abstractmethod
    def scan(self, shard: Shard, index: Index) -> None:
        """Read a shard, and describe it in the index."""

    @property
    def cell_count(self) -> int:
        """The cells of an index row, beside its key."""
        return len(self.fields)

    def root(self, number: int) -> str:
        """The folder in which the relative paths of a shard start."""
        return ""

    def label(self, number: int, slot: int = 0) -> str:
        """A shard's file, for messages."""
        return shown(self.shards[number].files[slot].url)

    def labels_of(self, number: int) -> Labels:
        """As `labels`, for a shard that may declare other numbers for the same classes."""
        stored = tuple(self.seen[number].classes) if number in self.seen else ()
        if not stored or stored == self.labels.stored:
            return self.labels
        return _as_stored(self.labels, stored)

    def notes(self, number: int) -> Notes:
        """The notes of a shard's index, which is built if it is absent or damaged."""
        notes = self._stored_notes(number, verify=True) or self._build(number)
        self.report(number, notes)
        return notes

    def notes_of(self, numbers: Sequence[int]) -> dict[int, Notes]:
        """Scans those that have no index, in parallel. It reports nothing of them."""
        if len(numbers) > _WORTH_ONE_FILE:
            slot = "notes", self._reading, self.layout.source
            name = "notes", self._reading, [self.shards[number].identity for number in numbers]
            if known := self.storage.remembered(name, bytes, partial(self._stored_together, numbers), bool, slot):
                with uncollected():
                    return dict(zip(numbers, msgspec.convert(json.loads(known), list[Notes]), strict=True))
        found = {number: self.seen.get(number) or self._stored_notes(number, verify=False) for number in numbers}
        built = self._build_all([number for number, notes in found.items() if notes is None])
        return {number: notes or built[number] for number, notes in found.items()}

    def extent(self, number: int) -> tuple[int, int, Stamp]:
        """The samples that a shard really has, where its index has their cells, and which file that index is."""
        if number not in self._extents:
            notes = self.notes(number)
            stamp = UNSTAMPED
            with suppress(FileNotFoundError):
                stamp = Stamp.of(os.stat(self._index_path(number)))
            self._extents[number] = notes.count, notes.rows_at, stamp
        return self._extents[number]

    def locations(self, number: int) -> tuple[list[str], Array]:
        """The paths of a shard's files, and last of its index; and their stamps. Any may have to be restored."""
        if self.bounded or number not in self._locations or (self._locations[number][1] < 0).any():
            index = self._index_path(number), self.extent(number)[2]
            found = [*map(self.storage.location, self.shards[number].files), index]
            self._locations[number] = [path for path, _ in found], np.array([stamp for _, stamp in found], np.int64)
        return self._locations[number]

    def restore(self, number: int, slot: int, needed: int) -> Location:
        """Bring back one of `locations` after a read up to byte `needed` has failed."""
        files = self.shards[number].files
        self._locations.pop(number, None)
        if slot == len(files):
            self._extents.pop(number, None)
            return self._index_path(number), self.extent(number)[2]
        self.storage.discard_if_damaged(files[slot], needed)
        self.storage.fetch(files[slot])
        return self.storage.location(files[slot])

    def cached_names(self, number: int) -> list[str]:
        """What a remote shard takes up among the downloads."""
        return [self.index_name(number)] if self.bounded else [digest(file) for file in self.shards[number].files]

    def is_at_hand(self, number: int) -> bool:
        return not self.remote or all(os.path.exists(self.storage.downloads.path(n)) for n in self.cached_names(number))

    def fetch_ahead(self, number: int, keep: Collection[str]) -> None:
        """Raises BlockingIOError if another process is at it."""
        if not (self.bounded and self.storage.downloads.use(self.index_name(number))):
            for file in self.shards[number].files:
                self.storage.fetch(file, keep)
        if not os.path.exists(self._index_path(number)):
            self._build(number)

    def index_name(self, number: int) -> str:
        return digest(self._reading, *self.shards[number].identity)

    def report(self, number: int, notes: Notes) -> None:
        """Warn of a shard's damage and of what it leaves out, once; or refuse it."""
        for damage in notes.damage or filter(None, [self.shards[number].changed]):
            if self.request.strict:
                raise DataError(
                    f"{damage}. Copy it again, or pass {spelt('on_error', 'skip')} to go on with what is whole."
                )
            if damage not in self.damage:
                self.damage[damage] = None
                outcome = "going on without it" if notes.unreadable else f"keeping its {notes.count} whole samples"
                _log.warning("%s; %s.", printable(damage), outcome)
        if notes.count > self.counts[number]:
            raise DataError(
                f"{self.label(number)} has {notes.count:,} samples, and is declared to have {self.counts[number]:,}. "
                "Correct or delete the manifest or _info.json beside it, or samples_per_shard."
            )
        if (first := self.seen.setdefault(number, notes)) is notes:
            self.warn_of(notes.left_out)
        elif first.keys != notes.keys:
            raise DataError(
                f"{self.label(number)} has changed since the loader started. Restore it, then resume the run."
            )

    def warn_of(self, left_out: Iterable[Entry]) -> None:
        for entry in left_out:
            if entry.data and (entry.cause, entry.extension) not in self._warned:
                self._warned.add((entry.cause, entry.extension))
                _log.warning("Left out: %s", entry.explained)

    @cached_property
    def _reading(self) -> str:
        """All that an index depends on, beside its shard."""
        source = self.source
        request = self.request
        settings = source.modality_name_map, source.companions, request.classes, source.split, self.layout.split
        limits = source.max_member_bytes, request.field_count, bool(request.labelling.several), self.declares_counts
        wanted = list(self.fields.values()), self.names.fields, request.header.fields, request.copies
        return digest(MAGIC, identity(type(self), source.format), wanted, request.conventions, settings, limits)

    def _index_path(self, number: int) -> str:
        name = self.index_name(number)
        if self.bounded:
            self.storage.downloads.use(name)
            return self.storage.downloads.path(name)
        return f"{self.storage.cache}/indexes/{name}"

    def _stored_notes(self, number: int, *, verify: bool) -> Notes | None:
        path = self._index_path(number)
        with suppress(FileNotFoundError):
            if verify and os.path.getsize(path) > _WORTH_A_RECORD:
                verify = not self._is_sound(path, lambda: bool(read_notes(path, verify=True)))
        return read_notes(path, verify=verify)

    def _is_sound(self, path: str, check: Callable[[], bool]) -> bool:
        """A large index is checked once for all processes, until it is written to or the machine restarts."""
        name = "sound", path, Stamp.of(os.stat(path))[:3], psutil.boot_time()
        return self.storage.remembered(name, bool, check, slot=("sound", path))

    def _stored_together(self, numbers: Sequence[int]) -> bytes:
        """Their notes as JSON, which one read brings back; or nothing, if any has no index yet."""
        found = list(takewhile(bool, (self._stored_notes(number, verify=False) for number in numbers)))
        return json.dumps(msgspec.to_builtins(found)).encode() if len(found) == len(numbers) else b""

    def _build(self, number: int) -> Notes:
        path = Path(self._index_path(number))
        hold = self.storage.downloads.turn if self.remote else locked
        with hold(self.storage.lock_for(path.name)), self.storage.writing():
            if notes := read_notes(str(path), verify=True):
                return notes  # Another rank was faster.
            if not self.bounded:
                with self.storage.publishing(path) as file:
                    notes = self._scan_into(file, self.shards[number])
            else:
                notes = self._build_bounded(number, path)
            if self.has_paths and not self.remote:
                shard = self.shards[number]
                self.storage.supersede((self._reading, [file.url for file in shard.files], shard.part), path)
            with suppress(FileNotFoundError):
                if path.stat().st_size > _WORTH_A_RECORD:
                    self._is_sound(str(path), lambda: True)
            return notes

    def _build_bounded(self, number: int, path: Path) -> Notes:
        """Such an index takes its download's place."""
        with tempfile.TemporaryFile(dir=self.storage.cache) as file:
            notes = self._scan_into(file, self.shards[number])
            path.unlink(missing_ok=True)
            if self.remote and self.while_downloaded:
                self.while_downloaded(number)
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
                index.notes.damage = [str(error)]
                index.notes.unreadable = True
            return index.finish()

    def _build_all(self, numbers: list[int]) -> dict[int, Notes]:
        if not numbers:
            return {}
        # Ranks that start together begin at different shards, and so share the work.
        start = os.getpid() * 7919 % len(numbers)
        numbers = numbers[start:] + numbers[:start]
        size = sum(file.size or 0 for number in numbers for file in self.shards[number].files)
        workers = min(usable_cores(), len(numbers), 16) if size > _WORTH_A_POOL or len(numbers) > 256 else 1
        with Threads(4, "daliload-index") as downloaders:
            built = (
                downloaders.map(self._build, numbers) if self.remote else parallel_map(self._build, numbers, workers)
            )
            progress = tqdm(built, "Indexing shards", len(numbers), leave=False, delay=1, disable=None, unit="shard")
            return dict(zip(numbers, progress, strict=True))
