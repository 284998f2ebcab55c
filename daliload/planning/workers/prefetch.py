"""Download the shards of this rank's current and next shuffle window before a worker asks for them."""

import logging
from collections.abc import Iterator

from daliload.base.parallel.threads import Threads
from daliload.order.schedule import Schedule, Step
from daliload.planning.parts import OpenPart
from daliload.planning.planner import Planner
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.storage.retrying import NetworkError

_log = logging.getLogger("daliload")
_THREADS = 4


class Prefetcher:
    """Follows the stream's position, and keeps a few threads downloading what comes next."""

    def __init__(self, planner: Planner, schedule: Schedule) -> None:
        self._planner = planner
        self._schedule = schedule
        self._windows: dict[tuple[int, int], tuple[int, list[int]]] = {}  # (part, lane): its end, the wanted shards
        self._keep: frozenset[str] = frozenset()
        self._threads = Threads(_THREADS, "daliload-prefetch")
        self._warned = False

    def advance(self, step: Step) -> None:
        """Note where the stream stands. Returns at once."""
        if not self._planner.remote:
            return
        for number, lane, end, shards in self._windows_at(step):
            if self._windows.get((number, lane), (None,))[0] != end:
                self._request(number, lane, end, shards, self._planner.order.passes[number].window_at(end)[0])

    def fetch_first(self, step: Step) -> None:
        """Download a step's own shards side by side, which planning would do one by one. Leaves no thread behind."""
        jobs = [(dataset, shard) for dataset, shard in self._planner.shards_of(self._schedule, step) if dataset.remote]
        size = sum(file.size or 0 for dataset, shard in jobs for file in dataset.shards[shard].files)
        if len(jobs) > 1 and size <= jobs[0][0].storage.downloads.limit:
            self._keep = frozenset(name for dataset, shard in jobs for name in dataset.cached_names(shard))
            with Threads(_THREADS, "daliload-prefetch") as threads:
                list(threads.map(self._fetch_now, jobs))

    def close(self) -> None:
        self._threads.close()

    def _windows_at(self, step: Step) -> Iterator[tuple[int, int, int, list[int]]]:
        """For each remote part and lane of a step: both their numbers, and its window's end and shards."""
        lanes = self._schedule.lanes
        positions = self._schedule.positions(step)[0]
        owners, inner = self._planner.order.blend.locate(positions)
        latest = {(number, at % lanes): at for number, at in zip(owners.tolist(), inner.tolist(), strict=True)}
        for (number, lane), at in latest.items():
            if self._planner.parts[number].dataset.remote:
                shards, end = self._planner.order.passes[number].window_at(at)
                yield number, lane, end, shards

    def _request(self, number: int, lane: int, end: int, current: list[int], following: list[int]) -> None:
        part = self._planner.parts[number]
        self._windows[number, lane] = (end, current)
        limit = part.dataset.storage.downloads.limit
        if self._size() > limit:
            self._warn(part)
            return
        self._windows[number, lane] = (end, current + following)
        if self._size() > limit:
            self._windows[number, lane] = (end, current)
        self._keep = frozenset(name for dataset, shard in self._wanted() for name in dataset.cached_names(shard))
        for shard in self._windows[number, lane][1]:
            self._threads.submit(self._fetch, (part.dataset, shard))

    def _wanted(self) -> set[tuple[Dataset, int]]:
        parts = self._planner.parts
        return {
            (parts[number].dataset, shard) for (number, _), (_, shards) in self._windows.items() for shard in shards
        }

    def _size(self) -> int:
        return sum(file.size or 0 for dataset, shard in self._wanted() for file in dataset.shards[shard].files)

    def _warn(self, part: OpenPart) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                "The shards of one shuffle window take %s bytes, and cache_size is %s, so they are downloaded again "
                "and again. Raise the source's cache_size, or lower shuffle_window.",
                *(f"{self._size():,}", f"{part.dataset.storage.downloads.limit:,}"),
            )

    def _fetch_now(self, job: tuple[Dataset, int]) -> None:
        """A request that has met its deadline gets no second one in planning, which meets all other faults again."""
        try:
            self._fetch(job)
        except NetworkError:
            raise
        except Exception:
            return

    def _fetch(self, job: tuple[Dataset, int]) -> None:
        """A shard that another rank is fetching is passed over, so the ranks of a node share the work.

        Whatever fails in the background fails again in the worker that needs the shard, and is raised at that step.
        """
        dataset, shard = job
        if self._keep.issuperset(dataset.cached_names(shard)):
            dataset.fetch_ahead(shard, self._keep)
