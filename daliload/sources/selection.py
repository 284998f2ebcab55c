"""A selection is a table, for each shard, from rows to stored samples.

A filter drops samples, and packing puts several in a row. The order sees only each shard's count of rows.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError
from daliload.base.identity import digest
from daliload.base.processes import parallel_map, usable_cores
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown

VERSION = 1
CUT = "cut"  # among a table's counts: the declared samples that its shard has lost
_GROUPS = 16
_Kind = TypeVar("_Kind")
_WORTH_A_POOL = 5000  # samples
_HELD = 256  # tables in memory: those of some shuffle windows


class Summary(msgspec.Struct):
    rows: int = 0
    samples: int = 0
    digest: str = ""  # of the table; empty if it keeps every sample in a row of its own
    counts: dict[str, int] = {}  # whatever its maker has to report
    examples: dict[str, str] = {}  # for some of those counts


class Table(msgspec.Struct):
    summary: Summary
    numbers: bytes  # uint32: the stored samples, row after row
    lengths: bytes  # uint32: how many each row has
    marks: bytes = b""  # a number for each row, such as its bucket

    @classmethod
    def of(
        cls, rows: Ragged, stored: int, counts: dict[str, int], examples: dict[str, str], marks: bytes = b""
    ) -> "Table":
        """`stored` is how many samples the shard has."""
        numbers = rows.values.astype("<u4").tobytes()
        lengths = rows.lengths.astype("<u4").tobytes()
        unchanged = len(rows.lengths) == stored and np.array_equal(rows.values, np.arange(stored))
        name = digest(numbers, marks) if marks else "" if unchanged else digest(numbers, lengths)
        return cls(Summary(len(rows.lengths), len(rows.values), name, counts, examples), numbers, lengths, marks)

    @property
    def rows(self) -> Ragged:
        bounds = np.concatenate([[0], np.frombuffer(self.lengths, "<u4").cumsum(dtype=np.int64)])
        return Ragged(np.frombuffer(self.numbers, "<u4").astype(np.int64), bounds)


class _Saved(msgspec.Struct):
    """A file beside the shards."""

    version: int
    tables: dict[str, Table]  # by a shard's name, size and count


class Selection:
    """`make(shard)` gives a shard's table, from nothing but that shard and what `settings` is a digest of.

    It may select `within` another selection. Unless `in_parallel`, one shard is made at a time.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: str,
        make: Callable[[int], Table],
        title: str,
        *,
        within: "Selection | None" = None,
        in_parallel: bool = True,
    ) -> None:
        self.settings = settings
        self._within = within
        self._in_parallel = in_parallel
        self._dataset = dataset
        self._make = make
        self._held: dict[int, Ragged] = {}
        self._filled: dict[int, int] = {}
        self._restored: list[tuple[int, str]] = []
        self._saved = self._read_saved()
        if not dataset.is_versioned:  # Nothing of it can be cached, so its tables stay in memory.
            self._saved = {self._portable_name(shard): make(shard) for shard in range(len(dataset.shards))}
        self.summaries = self._summaries(title)
        self.counts = np.array([summary.rows for summary in self.summaries], np.int64)
        self.samples = sum(summary.samples for summary in self.summaries)
        digests = [summary.digest for summary in self.summaries]
        self.digest = digest(digests)[:8] if any(digests) else ""

    def total(self, name: str) -> tuple[int, str]:
        """One of the counts that the tables report, with an example."""
        example = next((own.examples[name] for own in self.summaries if name in own.examples), "")
        return sum(summary.counts.get(name, 0) for summary in self.summaries), example

    def outline(self) -> list[tuple[int, str]]:
        """For each of a few groups of shards: its rows, and a digest of its tables."""
        return self._restored or self._outline()

    def _outline(self) -> list[tuple[int, str]]:
        groups = (self.summaries[first::_GROUPS] for first in range(min(_GROUPS, len(self.summaries))))
        return [(sum(own.rows for own in group), digest([own.digest for own in group])[:4]) for group in groups]

    def restore(self, outline: list[tuple[int, str]], name: str) -> bool:
        """Take on an earlier outline and digest, if only shards that have been cut since stand in the way.

        Each gets its rows back, with a lost sample in those that it has no others for.
        """
        own = self._outline()
        filled = {}
        if len(own) != len(outline):
            return False
        for first in (first for first in range(len(own)) if own[first] != outline[first]):
            cut = [shard for shard in range(first, len(self.summaries), _GROUPS) if self._is_cut(shard)]
            lacking = outline[first][0] - own[first][0]
            if len(cut) != 1 or not 0 <= lacking <= self._dataset.counts[cut[0]]:
                return False
            filled[cut[0]] = lacking
        if filled:
            self._filled = filled
            self._held = {}
            self.digest = name
            self._restored = outline
            self.counts = np.array([own.rows + filled.get(shard, 0) for shard, own in enumerate(self.summaries)])
        return bool(filled)

    def table(self, shard: int) -> Ragged:
        if (rows := self._held.get(shard)) is None:
            rows = self._table(shard).rows
            if lacking := self._filled.get(shard):
                lost = np.full(lacking, self._dataset.counts[shard] - 1)
                ends = np.arange(lacking) + 1 + rows.bounds[-1]
                rows = Ragged(np.concatenate([rows.values, lost]), np.concatenate([rows.bounds, ends]))
            self._held = {**dict(list(self._held.items())[-_HELD:]), shard: rows}
        return rows

    def marks(self, shard: int, dtype: str) -> Array:
        return np.frombuffer(self._table(shard).marks, dtype)

    def stored(self, shards: Array, rows: Array) -> tuple[Array, Ragged]:
        """The stored samples of these rows, and the shard of each."""
        tables = {shard: self.table(shard) for shard in set(shards.tolist())}
        own = zip(map(tables.__getitem__, shards.tolist()), rows.tolist(), strict=True)
        found = Ragged.of_arrays([table.values[table.bounds[row] : table.bounds[row + 1]] for table, row in own])
        return shards.repeat(found.lengths), found

    def save(self) -> str:
        """Write the tables beside the shards, where other machines find them without reading any. Returns where."""
        if not (url := self._saved_url()):
            raise ValueError("A selection can be saved only beside shards that lie in a folder.")
        if self._within:
            self._within.save()
        tables = {self._portable_name(shard): self._table(shard) for shard in range(len(self._dataset.shards))}
        self._dataset.storage.write_small(url, msgspec.msgpack.encode(_Saved(VERSION, self._saved | tables)))
        return shown(url)

    def _is_cut(self, shard: int) -> bool:
        return any(own.summaries[shard].counts.get(CUT) for own in (self, self._within) if own)

    def _summaries(self, title: str) -> list[Summary]:
        dataset = self._dataset
        found = [self._known_summary(shard) for shard in range(len(dataset.shards))]
        missing = [shard for shard, summary in enumerate(found) if summary is None]
        # Ranks that start together begin at different shards, and so share the work.
        start = os.getpid() * 7919 % max(len(missing), 1)
        missing = missing[start:] + missing[:start]
        pooled = self._in_parallel and dataset.counts[missing].sum() > _WORTH_A_POOL
        workers = min(usable_cores(), len(missing)) if pooled else 1
        made = parallel_map(self._summary, missing, workers)
        for shard, summary in zip(
            missing, tqdm(made, title, len(missing), False, delay=1, disable=None, unit="shard"), strict=True
        ):
            found[shard] = summary
        return [summary for summary in found if summary]

    def _known_summary(self, shard: int) -> Summary | None:
        if table := self._saved.get(self._portable_name(shard)):
            return table.summary
        return self._summary(shard) if self._dataset.storage.remembers(("summary", self._name(shard))) else None

    def _summary(self, shard: int) -> Summary:
        return self._cached("summary", shard, Summary, lambda: self._table(shard).summary)

    def _table(self, shard: int) -> Table:
        return self._saved.get(self._portable_name(shard)) or self._cached(
            "table", shard, Table, partial(self._make, shard)
        )

    def _cached(self, what: str, shard: int, kind: type[_Kind], make: Callable[[], _Kind]) -> _Kind:
        return self._dataset.storage.remembered((what, self._name(shard)), kind, make)

    def _name(self, shard: int) -> str:
        return digest(VERSION, self.settings, self._dataset.index_name(shard), int(self._dataset.counts[shard]))

    def _portable_name(self, shard: int) -> str:
        files = self._dataset.shards[shard].files
        return f"{base_name(files[0].url)} {[file.size for file in files]} {self._dataset.counts[shard]}"

    def _saved_url(self) -> str | None:
        files = [shard.files[0] for shard in self._dataset.shards]
        if (
            any(file.size is None or has_no_folder(file.url) for file in files)
            or len({parent(f.url) for f in files}) > 1
        ):
            return None
        return f"{parent(files[0].url)}/.selection-{self.settings}"

    def _read_saved(self) -> dict[str, Table]:
        """Only for remote shards: a local one's own time says more surely whether it has changed."""
        url = self._saved_url()
        content = self._dataset.storage.read_small(url) if url and self._dataset.remote else None
        if content is None:
            return {}
        try:
            saved = msgspec.msgpack.decode(content, type=_Saved)
        except msgspec.DecodeError:
            saved = None
        if saved is None or saved.version != VERSION:
            raise DataError(f"{shown(url or '')} is damaged, or needs a newer daliload. Delete it, or upgrade.")
        return saved.tables
