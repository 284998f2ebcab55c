"""The loader's side of the cache of decoded images: which of them are no longer needed, and whether to advise it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.base.identity import digest
from daliload.order.passes import Passes
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.cpu.reduction import factors_of
from daliload.pipeline.inputs.cache import ImageCache, decoded_bytes
from daliload.pipeline.inputs.reader import Tally
from daliload.pipeline.inputs.space import charge, room_on_disk
from daliload.pipeline.setup import Setup
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.sources.content.soundness import is_jpeg

_SURVEYED = 1024  # samples, from which the size of all decoded images is estimated
_ALL_SCALES = 1 / 4 + 1 / 16 + 1 / 64  # of a large photo's pixels
_MARGIN = 1.1


class Reuse:
    """Since when one part's images that will be used again soon have all been used."""

    def __init__(self) -> None:
        self.since = 0  # in nanoseconds; 0 keeps every image
        self._began: dict[Hashable, int] = {}  # when each open window was first met, or each recent pass

    def go_to(self, passes: Passes, positions: Array, nodes: int) -> None:
        if passes.repeats > 1:
            now = time.time_ns()
            # All uses of a sample lie in one window. So what the open windows have not used can make room for them.
            self._began = {window: self._began.get(window, now) for window in passes.windows_at(positions)}
            self.since = min(self._began.values())
        else:
            self.go_to_pass(int(positions.min()) // passes.size, nodes)

    def go_to_pass(self, turn: int, nodes: int) -> None:
        # Replacing one image with another gains nothing, unless the first has left the data. That is so if several
        # passes have not used it. Of each pass, a node sees only its share.
        now = time.time_ns()
        recent = range(turn - 2 * nodes, turn + 1)
        self._began = {number: self._began.get(number, now if number == turn else 0) for number in recent}
        self.since = self._began[recent[0]]


class Caching(ABC):
    def __init__(self, num_samples: int, limit: int) -> None:
        self.nodes = 1
        self._num_samples = num_samples
        self._limit = limit
        self._cache: ImageCache | None = None
        self._taken_by_others: int | None = None  # listed once, since a progress line asks for advice again and again
        self._hits = self._misses = 0
        self._surveyed_samples = self._surveyed_bytes = 0

    @property
    @abstractmethod
    def _folder(self) -> Path: ...

    @abstractmethod
    def _lasting_name(self) -> str:
        """Tells this data from any other, in every run."""

    @abstractmethod
    def idle_since(self, schedule: Any, step: Any) -> int:
        """At this step, an image that has not been used since then may make room for another."""

    def open(self) -> ImageCache | None:
        if not self._limit:
            return None
        self._cache = ImageCache(self._folder / "images", self._lasting_name(), self._limit)
        self._taken_by_others = None
        return self._cache

    def add(self, plan: Plan, tally: Tally, setup: Setup) -> None:
        """Count a batch that has been read."""
        self._hits += tally.from_cache
        self._misses += tally.cacheable - tally.from_cache
        if self._surveyed_samples < _SURVEYED:
            self._surveyed_samples += plan.size
            self._surveyed_bytes += _cacheable_bytes(plan, setup)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": None}

    def report(self) -> dict[str, int]:
        return {"cache_hits": self._hits, "cache_misses": self._misses} if self._limit else {}

    def advice(self) -> str | None:
        """For a caller who waits for decoding. None unless a larger cache would help, and the disk has room for it."""
        if not self._surveyed_bytes:
            return None
        needed = self._surveyed_bytes / self._surveyed_samples * self._num_samples
        if self._cache and self._taken_by_others is None:
            self._taken_by_others = self._cache.bytes_of_others()
        needed += self._taken_by_others or 0
        if needed <= self._limit or _MARGIN * needed - self._limit > room_on_disk(self._folder):
            return None
        size = f"{math.ceil(_MARGIN * needed / 10**9)}GB"
        return f"decode each image once, with a Decoder that has {spelt('cache_bytes', size)}"


class PartsCaching(Caching):
    """For a `Loader`'s sources."""

    def __init__(self, planner: Planner, num_samples: int, limit: int) -> None:
        super().__init__(num_samples, limit)
        self._planner = planner
        self._reuses = [Reuse() for _ in planner.parts]

    @property
    def _folder(self) -> Path:
        return self._planner.parts[0].dataset.storage.cache

    def _lasting_name(self) -> str:
        return digest(*(part.dataset.lasting_name() for part in self._planner.parts))

    def idle_since(self, schedule: Schedule, step: Step) -> int:
        planner = self._planner
        owners, inner = planner.order.blend.locate(schedule.positions(step)[0])
        for number in np.unique(owners).tolist():
            self._reuses[number].go_to(planner.order.passes[number], inner[owners == number], self.nodes)
        return min(reuse.since for reuse in self._reuses)


def _cacheable_bytes(plan: Plan, setup: Setup) -> int:
    """What a plan's images would take of the cache."""
    total = 0
    for wanted, members in plan.images.items():
        sizes = decoded_bytes(wanted.channels, setup.columns.stored_sizes(plan.table, wanted))
        sizes = np.where(factors_of(setup, wanted, plan.table) > 1, sizes * _ALL_SCALES, sizes)
        cacheable = members.size > 0
        if setup.gpu:
            cacheable &= [not is_jpeg(start) for start in members.read_ends(2, 0).rows()]
        total += sum(charge(int(size)) for size in sizes[cacheable])
    return total
