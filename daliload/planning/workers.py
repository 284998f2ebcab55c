"""Who computes the plans: this process, or forked ones. Either hands them out in the order of the steps."""

import mmap
import pickle
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.base.processes import settle_worker
from daliload.order.schedule import Schedule, Step
from daliload.planning.planner import Planner, for_another_process
from daliload.planning.plans import Plan

_PREFETCH = 2  # tickets that each worker holds


class Ticket(NamedTuple):
    """A request for one step's plan."""

    generation: int  # counts the seeks, so that what was planned before one can be told apart
    step: Step | None  # None beyond the horizon
    serial: int


class Result(NamedTuple):
    """An error travels as data, to be raised at its own step."""

    ticket: Ticket
    plan: Plan | None = None
    error: Exception | None = None


class Tickets:
    """The steps to plan, without end."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.generation = self._issued = 0
        self._step: Step | None = None
        self._cross_epochs = True

    def seek(self, step: Step, *, cross_epochs: bool) -> None:
        self.generation, self._step, self._cross_epochs = self.generation + 1, step, cross_epochs

    def __iter__(self) -> Iterator[Ticket]:
        return self

    def __next__(self) -> Ticket:
        step = self._step
        if step:
            following = self._schedule.after(step)
            self._step = following if self._cross_epochs or following.epoch == step.epoch else None
        self._issued += 1
        return Ticket(self.generation, step, self._issued)


def serve(
    planner: Planner, schedule: Schedule, ticket: Ticket, *, inline: bool | None = None, room: Array | None = None
) -> Result:
    """Plan a ticket's step. `inline` is None for this process, and otherwise as `for_another_process` takes it."""
    if ticket.step is None:
        return Result(ticket)
    try:
        plan = planner.plan(schedule, ticket.step, room=room)
        return Result(ticket, plan if inline is None else for_another_process(plan, inline=inline))
    except Exception as error:
        return Result(ticket, error=error if inline is None else _portable(error))


def _portable(error: Exception) -> Exception:
    text = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:  # A user's error class need not survive pickling.
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, DataError):
        copy.add_note(f"In a planning worker:\n{text}")
    return copy


class Workers(ABC):
    """Gives the result of each ticket, in order."""

    def __init__(self, planner: Planner, schedule: Schedule) -> None:
        self._planner, self._schedule = planner, schedule
        self.tickets = Tickets(schedule)

    @abstractmethod
    def _receive(self) -> Result: ...

    def next(self) -> Result:
        while (result := self._receive()).ticket.generation != self.tickets.generation:
            pass
        return result

    def close(self) -> None:  # noqa: B027
        """Release the processes, if there are any."""


class NoWorkers(Workers):
    def _receive(self) -> Result:
        return serve(self._planner, self._schedule, next(self.tickets))


class _Plans(Dataset[Result]):
    def __init__(self, planner: Planner, schedule: Schedule, rooms: Array) -> None:
        self._planner, self._schedule, self._rooms = planner, schedule, rooms

    def __getitem__(self, ticket: Ticket) -> Result:
        room = self._rooms[ticket.serial % len(self._rooms)]
        result = serve(self._planner, self._schedule, ticket, inline=False, room=room)
        if result.plan and np.may_share_memory(result.plan.bundle, room):
            result.plan.bundle = result.plan.bundle.shape
        return result


def _unchanged(result: Any) -> Any:
    return result


class ForkedWorkers(Workers):
    """A DataLoader over tickets: its workers are persistent, ordered and supervised.

    They write a plan's arrays into a ring of rooms in anonymous shared memory. Unlike the DataLoader's own tensors,
    that takes no copy, no fresh pages and no space in /dev/shm.
    """

    def __init__(self, planner: Planner, schedule: Schedule, count: int, held: int) -> None:
        """`held` is how many of the latest plans the caller may still be using."""
        super().__init__(planner, schedule)
        self._count, self._held = count, held
        self._results: Any = None

    def _receive(self) -> Result:
        if self._results is None:
            # Planning the first step here loads the kernels once, for the forks to inherit.
            first = serve(self._planner, self._schedule, next(self.tickets))
            self._start(first.plan.bundle.shape[1] + 64 if first.plan else 0)
            return first
        result: Result = next(self._results)
        if result.plan and isinstance(shape := result.plan.bundle, tuple):
            room = self._rooms[result.ticket.serial % len(self._rooms)]
            result.plan.bundle = room[: shape[0] * shape[1]].reshape(shape)
        return result

    def _start(self, row_bytes: int) -> None:
        count, size = _PREFETCH * self._count + self._held, (row_bytes * self._schedule.batch_size // 4096 + 1) * 4096
        self._rooms: Array = np.frombuffer(mmap.mmap(-1, count * size), np.uint8).reshape(count, size)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create|.*use of fork")
            loader = DataLoader(
                _Plans(self._planner, self._schedule, self._rooms),
                batch_size=None,
                sampler=self.tickets,
                num_workers=self._count,
                prefetch_factor=_PREFETCH,
                collate_fn=_unchanged,
                worker_init_fn=settle_worker,
                multiprocessing_context="fork",
                generator=torch.Generator(),  # so that the user's own seed is left alone
            )
            self._results = iter(loader)

    def close(self) -> None:
        results, self._results = self._results, None
        if results is not None:
            results._shutdown_workers()
