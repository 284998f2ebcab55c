"""What a loader has handed out, and where the time went."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from daliload.planning.plans import Plan

STAGES = ("reading", "planning", "decoding")
_NOTICEABLE = 0.05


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

    def add(self, seconds: float, spent: Mapping[str, float]) -> None:
        """A wait for some work is charged to the stages as that work `spent` its time, or else to the first."""
        total = sum(spent.values())
        shares = {stage: own / total for stage, own in spent.items()} if total else {next(iter(spent)): 1.0}
        for stage, share in shares.items():
            self.seconds[stage] += seconds * share


class Clock:
    """Counts the time from one batch to the next within an epoch. Its first batch is start-up, and kept apart."""

    def __init__(self) -> None:
        self._samples = self._batches = self._timed_samples = 0
        self._seconds = self._waited = self._startup = 0.0
        self._worked = dict.fromkeys(STAGES, 0.0)
        self._blamed = dict.fromkeys(STAGES, 0.0)
        self._handed_out = 0.0

    def add(self, plan: Plan, asked: float, waits: Mapping[str, float], *, first: bool) -> None:
        now = time.perf_counter()
        self._samples += plan.size
        self._batches += 1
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
