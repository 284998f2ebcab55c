"""What a loader has handed out and skipped, and where the time went."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from daliload.base.errors import BadSample, DataError
from daliload.planning.plans import Plan

_log = logging.getLogger("daliload")
STAGES = ("reading", "planning", "decoding")
_FREE_FAILURES = 20
_REMEMBERED = 100_000  # bad samples, so that each is logged once
_NOTICEABLE = 0.05


class Skips:
    """Counts and logs bad samples, and gives up when they are too many."""

    def __init__(self, max_error_rate: float, samples: int) -> None:
        self._rate, self._samples = max_error_rate, samples
        self.count = self._read = self._lost_rows = 0
        self._lost: dict[str, BadSample] = {}  # for each shard that has lost samples, one of them
        self._remarked: set[tuple[str, str]] = set()
        self._seen: dict[tuple[str, str], BadSample] = {}

    def add(self, plan: Plan) -> None:
        for remark in plan.remarks:
            if (remark.field, remark.cause) not in self._remarked:
                self._remarked.add((remark.field, remark.cause))
                _log.warning("Using this sample, and others like it: %s", remark)
        for bad in plan.bad:
            if bad.lost_with_it:
                if self._lost.setdefault(bad.shard, bad) is bad:
                    _log.warning("Skipping %s. Stand-ins take the place of all %d.", bad, bad.lost_with_it)
            elif (bad.shard, bad.key) not in self._seen:
                _log.warning("Skipping %s", bad)
                self._seen[bad.shard, bad.key] = bad
                if len(self._seen) > _REMEMBERED:
                    del self._seen[next(iter(self._seen))]
        # A lost shard may fill the first steps, so it is held against the whole data set and not against those.
        if (lost := sum(bad.lost_with_it for bad in self._lost.values())) > _FREE_FAILURES + self._rate * self._samples:
            raise self._too_many(lost, self._samples, self._lost.values())
        count, read, lost_rows = self.count + plan.skipped, self._read + plan.tried, self._lost_rows + plan.lost
        if count - lost_rows > _FREE_FAILURES + self._rate * read:
            raise self._too_many(count, read, self._seen.values())
        self.count, self._read, self._lost_rows = count, read, lost_rows

    def _too_many(self, count: int, total: int, samples: Collection[BadSample]) -> DataError:
        return DataError(
            f"{count} of {total} samples are bad, more than max_error_rate={self._rate} allows. "
            + BadSample.summary(samples)
        )


class Waits:
    """How long the caller has waited for each stage."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)

    @contextmanager
    def of(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - started

    def add_for_workers(self, seconds: float, plan: Plan | None) -> None:
        """That wait is charged to the stages in the proportion in which the worker spent its time."""
        reading = plan.read_seconds / (plan.read_seconds + plan.plan_seconds) if plan else 0.0
        self.seconds["reading"] += seconds * reading
        self.seconds["planning"] += seconds * (1 - reading)


class Clock:
    """Counts the time from one batch to the next within an epoch. Its first batch is start-up, and kept apart."""

    def __init__(self) -> None:
        self._samples = self._batches = self._timed_samples = 0
        self._seconds = self._waited = self._startup = 0.0
        self._worked, self._blamed = dict.fromkeys(STAGES, 0.0), dict.fromkeys(STAGES, 0.0)
        self._handed_out = 0.0

    def add(self, plan: Plan, asked: float, waits: Mapping[str, float], *, first: bool) -> None:
        now = time.perf_counter()
        self._samples, self._batches = self._samples + plan.size, self._batches + 1
        for stage, seconds in zip(STAGES, (plan.read_seconds, plan.plan_seconds, waits["decoding"]), strict=True):
            self._worked[stage] += seconds
        if first:
            self._startup += now - asked
        else:
            self._timed_samples += plan.size
            self._seconds += now - self._handed_out
            self._waited += now - asked
            for stage in STAGES:
                self._blamed[stage] += waits[stage]
        self._handed_out = now

    def report(self, advice: Callable[[str], str]) -> dict[str, Any]:
        share = self._waited / self._seconds if self._seconds else 0.0
        stage = max(STAGES, key=self._blamed.__getitem__) if share >= _NOTICEABLE else None
        return {
            "samples": self._samples,
            "batches": self._batches,
            "samples_per_second": self._timed_samples / self._seconds if self._seconds else 0.0,
            "startup_seconds": self._startup,
            "wait_seconds": self._waited,
            "wait_share": share,
            "stage_seconds": dict(self._worked),
            "bottleneck": stage,
            "advice": advice(stage) if stage else None,
        }
