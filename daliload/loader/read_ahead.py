"""Takes plans from the workers, and has each one's images read while DALI works on those before it."""

import time
from concurrent.futures import Future, wait
from functools import partial

from daliload.loader.stats import Waits
from daliload.loader.supply import NeedsAForkError, Supply, Work
from daliload.order.schedule import Step
from daliload.planning.workers.base import Result, Workers

AHEAD = 1  # plans that have been taken from the workers, and not yet handed on


class ReadAhead:
    """Stays one plan ahead of its caller."""

    def __init__(self, workers: Workers, supply: Supply, waits: Waits) -> None:
        self._workers = workers
        self._supply = supply
        self._waits = waits
        self._reading: tuple[Result, Future[Work]] | None = None

    def seek(self, step: Step, *, cross_epochs: bool) -> None:
        self._workers.tickets.seek(step, cross_epochs=cross_epochs)
        self._reading = None

    def is_stale(self, work: Work) -> bool:
        """Whether it dates from before a seek."""
        return work.ticket.generation != self._workers.tickets.generation

    def next(self) -> Work:
        if not self._supply.setup.columns.views:
            return self._work_for(self._next_result())
        result, reading = self._reading or self._start_reading()
        self._reading = self._start_reading()
        started = time.perf_counter()
        self._workers.wait("Reading the images", result.ticket, lambda seconds: wait([reading], seconds).done)
        work = reading.result()
        if isinstance(work.error, NeedsAForkError):
            work = self._work_for(result)
        spent = {"reading": work.tally.reading_seconds, "decoding": work.tally.decoding_seconds}
        self._waits.add(time.perf_counter() - started, spent)
        return work

    def close(self) -> None:
        self._supply.close()
        self._workers.close()
        self._reading = None

    def _start_reading(self) -> tuple[Result, Future[Work]]:
        result = self._next_result()
        return result, self._supply.in_background(partial(self._work_for, result))

    def _next_result(self) -> Result:
        started = time.perf_counter()
        result = self._workers.next()
        spent = {"planning": 0.0}
        if result.plan:
            spent = {"planning": result.plan.plan_seconds, "reading": result.plan.read_seconds}
        self._waits.add(time.perf_counter() - started, spent)
        return result

    def _work_for(self, result: Result) -> Work:
        """An error travels as a blank, to be raised at its own step."""
        if not result.plan:
            return self._supply.blank(result.ticket, result.error)
        try:
            return self._supply.work_for(result.ticket, result.plan)
        except Exception as error:
            return self._supply.blank(result.ticket, error)
