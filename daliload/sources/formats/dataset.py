"""What every format has in common: shards with counts, a cached index for each, and rows picked from them."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import ClassVar

import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.errors import DataError, listed
from daliload.base.files import atomic, locked
from daliload.base.processes import parallel_map, usable_cores
from daliload.sources.formats.index import MAGIC, Index, Notes, read_notes
from daliload.sources.formats.rows import Rows
from daliload.sources.locating.discovery import Found, Shard
from daliload.sources.locating.manifest import declared_counts
from daliload.sources.request import Request
from daliload.sources.storage.storage import digest
from daliload.sources.storage.urls import base_name, is_remote, shown

_log = logging.getLogger("daliload")
_WORTH_A_POOL = 256 << 20


class Dataset(ABC):
    """An opened source: its shards, as seen through a recipe's fields. Holds no open file, so it forks and pickles.

    A format is a subclass that sets `name` and `file_names`, and implements `scan`. One that reads a Python object
    implements `takes` and `locate` in place of `file_names`.
    """

    name: ClassVar[str]  # as `Source(format=...)` spells it
    file_names: ClassVar[re.Pattern[str] | None] = None  # of its shards
    named_only: ClassVar[re.Pattern[str] | None] = None  # of files that are its shards only if the source names them
    describes_images: ClassVar[bool] = False  # whether such a file beside loose images may be a mere note on them
    holds_values: ClassVar[bool] = False  # whether the index holds the samples themselves, and not their places
    rows_class: ClassVar[type[Rows]] = Rows

    def __init__(self, request: Request, found: Found) -> None:
        self.source, self.storage, self.fields, self.names = (
            request.source,
            request.storage,
            request.fields,
            request.names,
        )
        self.conventions, self._strict = request.conventions, request.strict
        self.shards = shards = found.shards
        self.remote = any(is_remote(shard.files[0].url) for shard in shards)
        self._reading = digest(MAGIC, type(self).__name__, list(self.fields.values()), self.source.modality_name_map)
        self._verified: dict[int, int] = {}
        self._locations: dict[int, list[str]] = {}
        self._reported: set[int] = set()
        self._scanned: list[int] = []
        self.counts = np.zeros(len(shards), np.int64)

    @classmethod
    def takes(cls, thing: object) -> bool:
        """Whether a source that is a Python object, and no path, is of this format."""
        return False

    @classmethod
    def locate(cls, request: Request) -> Found:
        """The shards of an object that it `takes`."""
        return Found()

    @property
    def cell_count(self) -> int:
        """The cells of an index row, beside its key."""
        return len(self.fields)

    @abstractmethod
    def scan(self, shard: Shard) -> Index:
        """Read a shard and describe it."""

    def rows(self, shards: Array, rows: Array) -> Rows:
        """The samples at these places."""
        return self.rows_class(self, shards, rows)

    def declared(self) -> list[int | None]:
        """Each shard's count, where that is known without a scan."""
        if self.source.samples_per_shard:
            return [self.source.samples_per_shard] * len(self.shards)
        return declared_counts(self.storage, [shard.files[0] for shard in self.shards])

    def count(self, *, scan_all: bool = False) -> None:
        """Fill `counts`, scanning the shards that declare none and have no index yet."""
        declared = self.declared()
        self._scanned = [number for number, count in enumerate(declared) if count is None or scan_all]
        notes = {number: read_notes(self._index_path(number), verify=False) for number in self._scanned}
        notes |= self._build_all([number for number, found in notes.items() if found is None])
        for number, count in enumerate(declared):
            found = notes.get(number)
            self.counts[number] = found.count if count is None and found else count or 0
            if found:
                self._report(number, found)
        if len(notes) == len(self.shards):
            self._check_fields(filter(None, notes.values()))
        if not self.counts.any():
            raise DataError(f"{self.label(0)} and the source's other shards hold no sample. Check the path.")

    def check_fields(self, number: int) -> None:
        """Where counts were declared, nothing has been read yet: look for the fields in one shard."""
        if len(self._scanned) < len(self.shards):
            self._check_fields([self.notes(number)])

    def notes(self, number: int) -> Notes:
        """The notes of a shard's index, which is built if it is absent or damaged."""
        notes = read_notes(self._index_path(number), verify=True) or self._build(number)
        self._report(number, notes)
        return notes

    def first_notes(self) -> Notes:
        """Those of the first shard that holds anything. Needs no counts."""
        for number in range(len(self.shards)):
            notes = read_notes(self._index_path(number), verify=False) or self._build(number)
            if notes.stored:
                break
        return notes

    def indexed_count(self, number: int) -> int:
        """The samples that a shard really has."""
        if number not in self._verified:
            self._verified[number] = self.notes(number).count
        return self._verified[number]

    def locations(self, number: int) -> list[str]:
        """The paths of a shard's files, and last of its index. A remote one may have to be restored."""
        if self.remote or number not in self._locations:
            files = self.shards[number].files
            self._locations[number] = [*map(self.storage.location, files), self._index_path(number)]
        return self._locations[number]

    def restore(self, number: int, slot: int, needed: int) -> str:
        """Bring back one of `locations` after a read up to byte `needed` fell short."""
        files = self.shards[number].files
        self._locations.pop(number, None)
        if slot == len(files):
            self.notes(number)
            return self._index_path(number)
        self.storage.discard_if_damaged(files[slot], needed)
        return self.storage.fetch(files[slot])

    def cached_names(self, number: int) -> list[str]:
        """What a remote shard takes up among the downloads."""
        return [self._index_name(number)] if self.holds_values else [digest(file) for file in self.shards[number].files]

    def fetch_ahead(self, number: int, keep: Collection[str]) -> None:
        if not (self.holds_values and self.storage.downloads.use(self._index_name(number))):
            for file in self.shards[number].files:
                self.storage.fetch(file, keep)
        if not os.path.exists(self._index_path(number)):
            self._build(number)

    def label(self, number: int, slot: int = 0) -> str:
        """A shard's file, for messages."""
        return shown(self.shards[number].files[slot].url)

    def identity(self) -> list[tuple[str, int]]:
        """What the order of samples depends on. It stays the same when the data moves."""
        return [(base_name(shard.files[0].url), int(n)) for shard, n in zip(self.shards, self.counts, strict=True)]

    def _index_name(self, number: int) -> str:
        return digest(self._reading, self.shards[number])

    def _index_path(self, number: int) -> str:
        name = self._index_name(number)
        if self.holds_values and self.remote:
            self.storage.downloads.use(name)
            return self.storage.downloads.path(name)
        return f"{self.storage.cache}/indexes/{name}"

    def _build(self, number: int) -> Notes:
        path = Path(self._index_path(number))
        with locked(self.storage.lock_for(path.name)):
            if notes := read_notes(str(path), verify=True):
                return notes  # Another rank was faster.
            index = self.scan(self.shards[number])
            if self.holds_values and self.remote:
                index.write(content := BytesIO())
                path.unlink(missing_ok=True)
                self.storage.discard(self.shards[number].files[0])
                self.storage.downloads.store(path.name, content.tell(), [content.getvalue()])
            else:
                path.parent.mkdir(exist_ok=True)
                with atomic(path) as file:
                    index.write(file)
            return index.notes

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

    def _report(self, number: int, notes: Notes) -> None:
        if notes.damage and self._strict:
            raise DataError(f'{notes.damage[0]}. Copy it again, or pass on_error="skip" to use its whole samples.')
        if number in self._reported:
            return
        self._reported.add(number)
        for damage in notes.damage:
            _log.warning("%s; keeping its %d whole samples.", damage, notes.count)
        for warning in notes.warnings:
            _log.warning("%s", warning)
        if notes.count > self.counts[number]:
            _log.warning(
                "%s has %d samples but is declared to have %d; the rest are never read. "
                "Correct the manifest or samples_per_shard.",
                *(self.label(number), notes.count, self.counts[number]),
            )

    def _check_fields(self, all_notes: Iterable[Notes]) -> None:
        present = np.zeros(len(self.fields), bool)
        stored: dict[str, None] = {}
        for notes in all_notes:
            present |= np.array(notes.present, bool)
            stored |= dict.fromkeys(notes.stored)
        for (name, field), found in zip(self.fields.items(), present, strict=True):
            if field.required and not found and stored:
                raise DataError(
                    f"No sample of {self.label(0)} or the other shards has the field {name!r}"
                    + (f" (under any of the names {listed(field.spellings, 8)})" if field.spellings != (name,) else "")
                    + f". They have: {listed(stored, 40)}. Check the source, choose the recipe that fits it "
                    "(image_text takes captions, and loca images alone), or rename a field with "
                    "Source(..., modality_name_map={stored: wanted})."
                )
