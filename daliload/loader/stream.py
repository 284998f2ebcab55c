"""Keeps DALI's queue full, and hands out its batches."""

import logging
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
from daliload.pipeline.cuda import memory
from daliload.pipeline.cuda.streams import own_stream
from daliload.pipeline.runner import FED, Runner
from daliload.planning.plans import Plan
from daliload.planning.workers.base import Workers
from daliload.planning.workers.prefetch import Prefetcher

_log = logging.getLogger("daliload")
Finish = Callable[[dict[str, Any]], Any]
# The plans whose arrays may be in use at once: those that have been fed, those that are read ahead, and the last one
# that was handed out.
PLANS_HELD = FED + AHEAD + 1


class GpuPipelineError(RuntimeError):
    """DALI has failed on a GPU's batch, and none of its images is to blame."""


class Stream:
    """`get(step)` is quick for the step after the last one, and is a seek for any other.

    An error ends a stream. On a GPU, one that may be a lack of memory first gets a second try.
    """

    def __init__(self, workers: Workers, supply: Supply, prefetcher: Prefetcher | None) -> None:
        self.waits = Waits()  # during the last `get`
        self._supply = supply
        self._prefetcher = prefetcher
        self._works = ReadAhead(workers, supply, self.waits)
        self._fed: deque[Work] = deque()
        self._last: Work | None = None  # A GPU may still be copying from its arrays.
        self._runner: Runner | None = None
        self._next: Step | None = None
        self._process = os.getpid()
        self._own_stream = own_stream(supply.setup.device, "finishing")
        self._second_tries = 0

    def get(self, step: Any, finish: Finish) -> tuple[Plan, dict[str, Any]]:
        """The batch is complete, with all that `finish` has queued on a GPU."""
        self.waits.reset()
        try:
            return self._produce(step, finish)
        except (RuntimeError, MemoryError) as error:
            # DALI does not always say that it lacked memory, so its other failures get a second try too.
            if not self._supply.setup.gpu or not (memory.is_shortage(error) or isinstance(error, GpuPipelineError)):
                raise
        # Outside the handler, whose error keeps the first try's memory in use.
        return self._produce_with_all_memory(step, finish)

    def close(self) -> None:
        if os.getpid() != self._process:
            return  # In a fork, the threads and workers are not ours to wait for.
        if self._prefetcher:
            self._prefetcher.close()
        self._stop_runner()
        self._works.close()
        self._fed.clear()
        self._last = None
        if self._supply.setup.gpu:
            memory.release_dalis_pool()

    def _produce(self, step: Step, finish: Finish) -> tuple[Plan, dict[str, Any]]:
        if step != self._next:
            self._seek(step)
        while (outputs := self._advance(step)) is None:
            pass
        assert self._last and self._last.plan
        following = self._supply.schedule.after(step)
        self._next = following if self._supply.crosses_epochs or following.epoch == step.epoch else None
        # `outputs` outlives this block, so their memory is not reused while it reads them.
        with self._own_stream.completing():
            with self.waits.of("decoding"):
                batch = self._supply.assemble(self._last.plan, outputs)
            batch = finish(batch)
        self._own_stream.hand_over(batch)
        return self._last.plan, batch

    def _produce_with_all_memory(self, step: Step, finish: Finish) -> tuple[Plan, dict[str, Any]]:
        """On a GPU, with a new pipeline that can also have what lay idle in torch's cache."""
        device = self._supply.setup.device
        self._stop_runner()
        self._fed.clear()
        self._next = None
        memory.release_all_pools(device)
        try:
            produced = self._produce(step, finish)
        except (RuntimeError, MemoryError) as error:
            if memory.is_shortage(error):
                raise memory.shortage_error(device) from error
            if isinstance(error, GpuPipelineError):
                error.add_note(memory.failure_note(device, self._supply.describe(step)))
            raise
        # The model's next step needs its memory back, and a running pipeline would keep its largest buffers.
        self._stop_runner()
        memory.release_dalis_pool()
        self._second_tries += 1
        if self._second_tries.bit_count() == 1:  # ever more seldom
            _log.warning(
                "Batches that needed a second try on %s, with torch's cache freed: %d so far. That is slow. "
                "A lower batch_size or smaller photos would avoid that.",
                device,
                self._second_tries,
            )
        return produced

    def _seek(self, step: Step) -> None:
        if not self._supply.seeks:
            self._stop_runner()
            self._fed.clear()
        self._works.seek(step, cross_epochs=self._supply.crosses_epochs)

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
        runner = self._runner or self._start_runner(step)
        try:
            with self.waits.of("decoding"):
                outputs = runner.run()
        except RuntimeError as error:
            self._stop_runner()
            if self._supply.setup.gpu and memory.is_shortage(error):
                raise
            if stale:
                self._fed.popleft()
            elif repaired := self._supply.repaired(work):
                self._fed[0] = repaired
            elif self._supply.setup.gpu:
                raise GpuPipelineError(*error.args) from error
            else:
                raise
            self._screen_waiting()
            return None
        self._last = self._fed.popleft()
        return None if stale else outputs

    def _start_runner(self, step: Step) -> Runner:
        for waiting in self._fed:
            self._supply.fit(waiting)
            self._supply.reserve_for(waiting)
        self._runner = runner = self._supply.start_pipeline(step)
        for waiting in self._fed:
            self._feed(waiting)
        return runner

    def _screen_waiting(self) -> None:
        """Those behind a batch that has failed were read before anything was suspected."""
        for place, work in enumerate(self._fed):
            if place and work.plan:
                try:
                    self._fed[place] = self._supply.screened(work)
                except DataError as error:
                    self._fed[place] = self._supply.blank(work.ticket, error)

    def _feed(self, work: Work) -> None:
        if self._supply.fit(work):
            self._stop_runner()
        if self._runner:
            self._runner.feed(work.bundle, work.table, work.images, work.feeds)

    def _stop_runner(self) -> None:
        runner = self._runner
        self._runner = None
        if runner:
            runner.close()
