"""The tables of all of a source's shards: from a saved selection, from the cache, or scanned now."""

import os
from functools import partial

import msgspec
from tqdm import tqdm

from daliload.base.errors import DataError
from daliload.base.parallel.processes import in_a_fork, parallel_map, usable_cores
from daliload.planning.measuring import tables
from daliload.planning.measuring.key import files_key, shard_key
from daliload.planning.measuring.saved import SavedSelection, save_selection
from daliload.planning.measuring.scanner import Scanner
from daliload.planning.measuring.tables import Summary, Table
from daliload.sources.indexing.dataset import Dataset

_WORTH_A_POOL = 5000  # samples


class _Entry(msgspec.Struct):
    """What the cache has of a shard, beside its table."""

    summary: Summary
    named_files: list[bytes]
    files_key: str


class Scan:
    """`forks`: whether workers may be forked from this process, so that a user's code must not run in it."""

    def __init__(self, dataset: Dataset, scanner: Scanner, *, forks: bool) -> None:
        self.measures = scanner.measures
        self._dataset = dataset
        self._scanner = scanner
        self._key = scanner.key
        self._runs_apart = forks and scanner.may_start_threads
        self._saved = SavedSelection(dataset, scanner)
        self._in_memory = dict(self._saved.tables)
        self.summaries = self._all_summaries()

    def total(self, name: str) -> int:
        """One of the counts that the summaries have."""
        return sum(summary.counts.get(name, 0) for summary in self.summaries)

    @property
    def samples_with_rows(self) -> int:
        """Of the stored ones."""
        return self.total(tables.SPANNED) or sum(summary.samples for summary in self.summaries)

    def example(self, name: str) -> str:
        return next((summary.examples[name] for summary in self.summaries if name in summary.examples), "")

    def names_from(self, prefix: str) -> list[str]:
        """What follows it in the names of the counts."""
        names = {name for summary in self.summaries for name in summary.counts if name.startswith(prefix)}
        return sorted(name.removeprefix(prefix) for name in names)

    def table(self, shard: int) -> Table:
        if shard in self._in_memory:
            return self._in_memory[shard]
        name = self._table_name(shard, self.summaries[shard])
        return self._dataset.storage.remembered(name, Table, partial(self._scanned_again, shard))

    def check_before_reading(self, shard: int) -> None:
        self._saved.check(shard)

    def save(self) -> str:
        """Write the tables beside the shards, where other machines find them without reading any. Returns where."""
        for shard in self._saved.tables:
            self._saved.check(shard)
        return save_selection(self._dataset, self._key, self.table)

    def forget_faults(self) -> None:
        """After a refusal. Its cause may lie in what no key knows, such as a missing library or a permission."""
        has_no_rows = not any(summary.rows for summary in self.summaries)
        for shard, summary in enumerate(self.summaries):
            is_faulty = summary.counts.get(tables.BAD) or summary.counts.get(tables.UNJUDGED)
            if has_no_rows or is_faulty or self.measures.value:
                self._dataset.storage.forget(self._entry_name(shard))

    def _all_summaries(self) -> list[Summary]:
        known = {shard: table.summary for shard, table in self._in_memory.items()}
        shards = range(len(self._dataset.shards))
        for shard in shards:
            if shard not in known and (entry := self._recalled(shard)):
                known[shard] = entry.summary
        if missing := [shard for shard in shards if shard not in known]:
            scanned = in_a_fork(partial(self._scan_all, missing)) if self._runs_apart else self._scan_all(missing)
            for shard, result in scanned.items():
                if isinstance(result, Table):
                    self._in_memory[shard] = result
                known[shard] = result.summary if isinstance(result, Table) else result
        return [known[shard] for shard in shards]

    def _scan_all(self, shards: list[int]) -> dict[int, Summary | Table]:
        # Ranks that start together begin at different shards, and so share the work.
        start = os.getpid() * 7919 % len(shards)
        shards = shards[start:] + shards[:start]
        cores = usable_cores()
        if len(shards) < cores:  # They cannot keep all cores busy, so each is scanned in parallel.
            results = map(partial(self._scanned, workers=cores), shards)
        else:
            is_much = self._dataset.counts[shards].sum() > _WORTH_A_POOL
            results = parallel_map(self._scanned, shards, cores if is_much else 1)  # type: ignore[assignment]
        progress = tqdm(results, "Scanning", len(shards), leave=False, delay=1, disable=None, unit="shard")
        return dict(zip(shards, progress, strict=True))

    def _scanned(self, shard: int, workers: int = 1) -> Summary | Table:
        """The whole table of a data set that cannot be cached, and otherwise its summary."""
        if not self._dataset.is_versioned:
            return self._scanner.scan(shard, workers).table
        entry = self._dataset.storage.remembered(
            self._entry_name(shard), _Entry, partial(self._new_entry, shard, workers), partial(self._holds, shard)
        )
        return entry.summary

    def _new_entry(self, shard: int, workers: int) -> _Entry:
        table, named_files = self._scanner.scan(shard, workers)
        self._dataset.storage.remembered(self._table_name(shard, table.summary), Table, lambda: table)
        return _Entry(table.summary, list(map(os.fsencode, named_files)), files_key(self._dataset, shard, named_files))

    def _recalled(self, shard: int) -> _Entry | None:
        if not self._dataset.is_versioned:
            return None
        entry: _Entry | None = self._dataset.storage.recalled(self._entry_name(shard), _Entry)
        return entry if entry and self._holds(shard, entry) else None

    def _holds(self, shard: int, entry: _Entry) -> bool:
        return entry.files_key == files_key(self._dataset, shard, entry.named_files)

    def _scanned_again(self, shard: int) -> Table:
        """For a table that the cache has lost."""
        scan = partial(self._scanner.scan, shard)
        table = (in_a_fork(scan) if self._runs_apart else scan()).table
        if self._table_name(shard, table.summary) != self._table_name(shard, self.summaries[shard]):
            self._dataset.storage.forget(self._entry_name(shard))
            raise DataError(
                f"The samples of {self._dataset.label(shard)} have changed since the loader started. Restore them, "
                "then resume the run."
            )
        return table

    def _entry_name(self, shard: int) -> object:
        return "scan", self._key, shard_key(self._dataset, shard)

    def _table_name(self, shard: int, summary: Summary) -> object:
        return self._entry_name(shard), summary.digest, summary.values_digest
