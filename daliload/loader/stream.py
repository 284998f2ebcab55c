"""Keeps plans flowing from the workers, through the image reader, into DALI."""

import os
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from daliload.arrays import Array
from daliload.loader.stats import STAGES
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.probe import undecodable
from daliload.pipeline.runner import DEPTH, Runner, Setup
from daliload.pipeline.tensors import assemble
from daliload.planning.planner import Planner
from daliload.planning.prefetch import Prefetcher
from daliload.planning.workers import Result, Workers
from daliload.plans import BLANK_IMAGE, Plan


@dataclass
class Work:
    """A batch on its way through DALI. Without a plan it is a blank, which keeps DALI's queue full."""

    result: Result
    encoded: list[list[Array]] = field(default_factory=list)
    banned: dict[tuple[int, int], tuple[str, str]] = field(default_factory=dict)
    blank: tuple[Array, Array] | None = None


class Stream:
    """`get(step)` is quick for the step after the last one, and is a seek for any other. An error ends a stream."""

    def __init__(self, planner: Planner, schedule: Schedule, setup: Setup, workers: Workers, *, prefetch: bool) -> None:
        self._planner, self._schedule, self._setup, self._workers = planner, schedule, setup, workers
        self._prefetcher = Prefetcher(planner, schedule) if prefetch else None
        self._reader = ThreadPoolExecutor(1, "daliload-reader")
        self._reading: Future[Work] | None = None
        self._fed: deque[Work] = deque()
        self._last: Work | None = None  # A GPU may still be copying from its arrays.
        self._runner: Runner | None = None
        self._next: Step | None = None
        self._process = os.getpid()
        # Looking into the next epoch would download shards that a run which ends here never needs.
        self._cross_epochs = not planner.remote
        self.waits = dict.fromkeys(STAGES, 0.0)  # during the last `get`

    def get(self, step: Step) -> tuple[Plan, dict[str, Any]]:
        self.waits = dict.fromkeys(STAGES, 0.0)
        if step != self._next:
            self._seek(step)
        while (outputs := self._advance(step)) is None:
            pass
        assert self._last and self._last.result.plan
        following = self._schedule.after(step)
        self._next = following if self._cross_epochs or following.epoch == step.epoch else None
        with self._waiting("decoding"):
            return self._last.result.plan, assemble(self._last.result.plan, outputs, self._setup.columns)

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # In a fork, the threads and workers are not ours to wait for.
        if self._prefetcher:
            self._prefetcher.close()
        self._stop_runner()
        self._reader.shutdown(wait=False, cancel_futures=True)
        self._workers.close()
        self._fed.clear()
        self._reading = self._last = None

    def _seek(self, step: Step) -> None:
        self._workers.tickets.seek(step, cross_epochs=self._cross_epochs)
        self._reading = None

    def _advance(self, step: Step) -> dict[str, torch.Tensor] | None:
        """Take one batch out of DALI. None if it dates from before a seek, or has to be decoded again."""
        if self._prefetcher and self._fed:  # Its threads start once the workers have been forked.
            self._prefetcher.advance(step)
        while len(self._fed) <= DEPTH:
            self._fed.append(self._next_work())
            if self._runner:
                self._feed(self._fed[-1])
        work = self._fed[0]
        stale = work.result.ticket.generation != self._workers.tickets.generation
        if work.result.error and not stale:
            raise work.result.error
        if not self._runner:
            self._runner = self._start_runner()
            for waiting in self._fed:
                self._feed(waiting)
        try:
            with self._waiting("decoding"):
                outputs = self._runner.run()
        except RuntimeError:
            self._stop_runner()
            if stale:
                self._fed.popleft()
            elif not self._replace_undecodable(work):
                raise
            return None
        self._last = self._fed.popleft()
        return None if stale else outputs

    def _start_runner(self) -> Runner:
        return Runner(self._setup)

    def _stop_runner(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()

    def _next_work(self) -> Work:
        """The next plan with its images, while those of the one after it are read in the background."""
        if not self._setup.columns.views:
            return Work(self._next_result())
        reading = self._reading or self._reader.submit(self._read, self._next_result())
        self._reading = self._reader.submit(self._read, self._next_result())
        with self._waiting("reading"):
            return reading.result()

    def _next_result(self) -> Result:
        started = time.perf_counter()
        result = self._workers.next()
        waited, plan = time.perf_counter() - started, result.plan
        # A wait for the workers is charged to the stages in the proportion in which they spent their time.
        reading = plan.read_seconds / (plan.read_seconds + plan.plan_seconds) if plan else 0.0
        self.waits["reading"] += waited * reading
        self.waits["planning"] += waited * (1 - reading)
        return result

    def _read(self, result: Result) -> Work:
        try:
            return Work(
                result, [members.read().rows() for members in result.plan.images.values()] if result.plan else []
            )
        except Exception as error:
            return Work(Result(result.ticket, error=error))

    def _feed(self, work: Work) -> None:
        assert self._runner
        with self._waiting("decoding"):
            if plan := work.result.plan:
                self._runner.feed(plan.packed, plan.table, work.encoded)
                return
            rows, columns = self._blank_rows(), self._setup.columns
            work.blank = work.blank or (np.zeros((rows, 1), np.uint8), columns.blank(rows))
            work.encoded = work.encoded or [[np.frombuffer(bytearray(BLANK_IMAGE), np.uint8)] * rows] * len(
                columns.regions
            )
            self._runner.feed(*work.blank, work.encoded)

    def _blank_rows(self) -> int:
        return 1

    def _replace_undecodable(self, work: Work) -> bool:
        """Plan the step again without the samples that fail the decoder. False if no sample is to blame."""
        plan, ticket = work.result.plan, work.result.ticket
        assert plan and ticket.step
        found = undecodable(
            self._setup, plan.table, {wanted: members.read().rows() for wanted, members in plan.images.items()}
        )
        if found:
            banned = work.banned | {(row, plan.attempts[row]): reason for row, reason in found.items()}
            self._fed[0] = self._read(Result(ticket, self._planner.plan(self._schedule, ticket.step, banned)))
            self._fed[0].banned = banned
        return bool(found)

    @contextmanager
    def _waiting(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.waits[stage] += time.perf_counter() - started
