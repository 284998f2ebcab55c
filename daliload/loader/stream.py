"""Keeps DALI's queue full, and hands out its batches."""

import os
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from daliload.base.errors import DataError
from daliload.loader.read_ahead import AHEAD, ReadAhead
from daliload.loader.stats import Waits
from daliload.loader.supply import Supply, Work
from daliload.order.schedule import Step
from daliload.pipeline.cuda.streams import OwnStream
from daliload.pipeline.runner import FED, Runner, release_memory
from daliload.pipeline.tensors import assemble
from daliload.planning.plans import Plan
from daliload.planning.workers.base import Workers
from daliload.planning.workers.prefetch import Prefetcher

# The plans whose arrays may be in use at once: those that have been fed, those that are read ahead, and the last one
# that was handed out.
PLANS_HELD = FED + AHEAD + 1


class Stream:
    """`get(step)` is quick for the step after the last one, and is a seek for any other. An error ends a stream."""

    def __init__(self, workers: Workers, supply: Supply, prefetcher: Prefetcher | None) -> None:
        self.waits = Waits()  # during the last `get`
        self._supply, self._prefetcher = supply, prefetcher
        self._works = ReadAhead(workers, supply, self.waits)
        self._fed: deque[Work] = deque()
        self._last: Work | None = None  # A GPU may still be copying from its arrays.
        self._runner: Runner | None = None
        self._next: Step | None = None
        self._process, self._own_stream = os.getpid(), OwnStream(supply.setup.device)
        # An epoch's last batches must not wait for the next one's downloads, which go on in the background.
        self._cross_epochs = supply.seeks and not supply.planner.remote

    def get(self, step: Step, finish: Callable[[dict[str, Any]], Any]) -> tuple[Plan, dict[str, Any]]:
        """The batch is complete, with all that `finish` has queued on a GPU."""
        self.waits.reset()
        if step != self._next:
            self._seek(step)
        while (outputs := self._advance(step)) is None:
            pass
        assert self._last and self._last.plan
        self._supply.verify(self._last.plan, outputs)
        following = self._supply.schedule.after(step)
        self._next = following if self._cross_epochs or following.epoch == step.epoch else None
        # `outputs` outlives this block, so their memory is not reused while it reads them.
        with self._own_stream.completing():
            with self.waits.of("decoding"):
                batch = assemble(self._last.plan, outputs, self._supply.setup.columns)
            batch = finish(batch)
        self._own_stream.hand_over(batch)
        return self._last.plan, batch

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # In a fork, the threads and workers are not ours to wait for.
        if self._prefetcher:
            self._prefetcher.close()
        self._stop_runner()
        self._works.close()
        self._fed.clear()
        self._last = None
        release_memory(self._supply.setup)

    def _seek(self, step: Step) -> None:
        if not self._supply.seeks:
            self._stop_runner()
            self._fed.clear()
        self._works.seek(step, cross_epochs=self._cross_epochs)

    def _advance(self, step: Step) -> dict[str, torch.Tensor] | None:
        """Take one batch out of DALI. None if it dates from before a seek, or has to be decoded again."""
        while len(self._fed) < FED:
            self._fed.append(self._works.next())
            self._feed(self._fed[-1])
        if self._prefetcher:  # Its threads start once the workers have been forked.
            self._prefetcher.advance(step)
        work = self._fed[0]
        stale = self._works.is_stale(work)
        if work.error and not stale:
            raise work.error
        if not self._runner:
            for waiting in self._fed:
                self._supply.fit(waiting.table)
            self._runner = self._supply.start_pipeline(step)
            for waiting in self._fed:
                self._feed(waiting)
        try:
            with self.waits.of("decoding"):
                outputs = self._runner.run()
        except RuntimeError:
            self._stop_runner()
            if stale:
                self._fed.popleft()
            elif repaired := self._supply.repaired(work):
                self._fed[0] = repaired
            else:
                raise
            self._screen_waiting()
            return None
        self._last = self._fed.popleft()
        return None if stale else outputs

    def _screen_waiting(self) -> None:
        """Those behind a batch that has failed were read before anything was suspected."""
        for place, work in enumerate(self._fed):
            if place and work.plan:
                try:
                    self._fed[place] = self._supply.screened(work)
                except DataError as error:
                    self._fed[place] = self._supply.blank(work.ticket, error)

    def _feed(self, work: Work) -> None:
        if self._supply.fit(work.table):
            self._stop_runner()
        if self._runner:
            self._runner.feed(work.bundle, work.table, work.encoded)

    def _stop_runner(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            runner.close()
