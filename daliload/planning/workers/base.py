"""Who computes the plans: this process, or others. All hand them out in the order of the steps."""

import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.base.parallel.waiting import wait_for
from daliload.base.secrecy import scrubbed
from daliload.order.schedule import Schedule
from daliload.planning.planner import Planner, for_another_process, for_this_process
from daliload.planning.plans import Plan


class Succession(Protocol):
    """A `Schedule`, or whatever else tells each step's successor. A step has an `epoch`."""

    def after(self, step: Any) -> Any: ...


class Ticket(NamedTuple):
    """A request for one step's plan."""

    generation: int  # counts the seeks, so that what was planned before one can be told apart
    step: Any  # None beyond the horizon
    serial: int


class Result(NamedTuple):
    """An error travels as data, to be raised at its own step."""

    ticket: Ticket
    plan: Plan | None = None
    error: Exception | None = None


class Tickets:
    """The steps to plan, without end."""

    def __init__(self, schedule: Succession) -> None:
        self._schedule = schedule
        self.generation = self._issued = 0
        self._step: Any = None
        self._is_issued = False
        self._cross_epochs = True

    def seek(self, step: Any, *, cross_epochs: bool) -> None:
        self.generation += 1
        self._step = step
        self._cross_epochs = cross_epochs
        self._is_issued = False

    def __iter__(self) -> Iterator[Ticket]:
        return self

    def __next__(self) -> Ticket:
        # A successor is found only when it is needed, since a user's sampler may depend on that moment.
        if self._step and self._is_issued:
            following = self._schedule.after(self._step)
            self._step = following if self._cross_epochs or following.epoch == self._step.epoch else None
        self._is_issued = True
        self._issued += 1
        return Ticket(self.generation, self._step, self._issued)


def serve(
    planner: Planner, schedule: Schedule, ticket: Ticket, *, inline: bool | None = None, room: Array | None = None
) -> Result:
    """Plan a ticket's step. `inline` is None for this process, and otherwise as `for_another_process` takes it."""
    if ticket.step is None:
        return Result(ticket)
    try:
        plan = planner.plan(schedule, ticket.step, room=room)
        return Result(ticket, for_this_process(plan) if inline is None else for_another_process(plan, inline=inline))
    except Exception as error:
        return Result(ticket, error=error if inline is None else portable(error))


def portable(error: Exception) -> Exception:
    """For another process, with this one's traceback."""
    text = "".join(traceback.format_exception(error))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:  # A user's error class need not survive pickling.
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(copy, DataError):
        copy.add_note(f"In a planning worker:\n{scrubbed(text)}")
    return copy


class Workers(ABC):
    """Gives the result of each ticket, in order."""

    def __init__(self, schedule: Succession) -> None:
        self.tickets = Tickets(schedule)
        self.count = 0  # of processes

    @abstractmethod
    def _receive(self) -> Result: ...

    @abstractmethod
    def wait(self, who: str, ticket: Ticket, ready: Callable[[float], object], **advice: str) -> None:
        """For some work on a ticket, as `wait_for` does."""

    def next(self) -> Result:
        while (result := self._receive()).ticket.generation != self.tickets.generation:
            pass
        return result

    def close(self) -> None:  # noqa: B027
        """Release the processes, if there are any."""


class PlannerWorkers(Workers):
    """Their plans are a `Planner`'s."""

    def __init__(self, planner: Planner, schedule: Schedule, timeout: float) -> None:
        super().__init__(schedule)
        self._planner = planner
        self._schedule = schedule
        self._timeout = timeout

    def wait(self, who: str, ticket: Ticket, ready: Callable[[float], object], **advice: str) -> None:
        def subject() -> str:
            return f"{who} for {self._planner.describe(self._schedule, ticket.step)}"

        wait_for(ready, self._timeout, subject, self._planner.progress, **advice)


class NoWorkers(PlannerWorkers):
    def _receive(self) -> Result:
        return serve(self._planner, self._schedule, next(self.tickets))
