"""Planning workers as Ray actors, which may run on other machines."""

from collections import deque
from typing import Any

from daliload.base.parallel.cluster import connect
from daliload.order.schedule import Schedule
from daliload.planning.planner import Planner
from daliload.planning.workers.base import PlannerWorkers, Result, Ticket, serve
from daliload.planning.workers.prefetch import Prefetcher

_RETRIES = 5  # for one step, so that a step that kills every actor ends in an error


class _Actor:
    def __init__(self, planner: Planner, schedule: Schedule) -> None:
        self._planner = planner
        self._schedule = schedule
        self._prefetcher = Prefetcher(planner, schedule)

    def serve(self, ticket: Ticket) -> Result:
        if ticket.step:
            self._prefetcher.advance(ticket.step)
        return serve(self._planner, self._schedule, ticket, inline=True)


class RayWorkers(PlannerWorkers):
    """A plan depends on its step alone, so Ray can run it again on a restarted actor."""

    def __init__(
        self, planner: Planner, schedule: Schedule, timeout: float, count: int, options: dict[str, Any]
    ) -> None:
        super().__init__(planner, schedule, timeout)
        self._ray = connect()
        self.count = count
        defaults = {"num_cpus": 0, "scheduling_strategy": "SPREAD", "max_restarts": -1, "max_task_retries": _RETRIES}
        actor = self._ray.remote(**defaults | options)(_Actor)
        self._shared = self._ray.put(planner)  # A restart needs it again, and Ray keeps it only while we do.
        self._actors = deque(actor.remote(self._shared, schedule) for _ in range(count))
        self._pending: deque[Any] = deque()

    def _receive(self) -> Result:
        while len(self._pending) <= 2 * len(self._actors):
            ticket = next(self.tickets)
            self._pending.append((ticket, self._actors[0].serve.remote(ticket)))
            self._actors.rotate()
        ticket, promised = self._pending.popleft()
        self.wait("The actor", ticket, lambda seconds: self._ray.wait([promised], timeout=seconds)[0])
        result: Result = self._ray.get(promised)
        if result.plan:
            # Ray's arrays are read-only views of its object store, which DALI refuses.
            result.plan.bundle = result.plan.bundle.copy()
            result.plan.table = result.plan.table.copy()
        return result

    def close(self) -> None:
        while self._actors and self._ray.is_initialized():
            self._ray.kill(self._actors.pop())
