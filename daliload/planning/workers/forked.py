"""Planning workers as forked processes. A plan depends on its step alone, so one that dies is simply replaced."""

import fcntl
import logging
import mmap
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import Pipe

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.base.parallel.processes import kill_tree, settle_worker
from daliload.order.schedule import Schedule
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.workers.base import PlannerWorkers, Result, Ticket, serve
from daliload.planning.workers.rooms import Room

_log = logging.getLogger("daliload")
PREFETCH = 2  # tickets that each worker holds
# Room for images that are in no file, such as decoded ones. Only the pages that are written take memory.
_FOR_IMAGES = 2**32
_NO_RESERVE = 0x4000  # MAP_NORESERVE
_LIVES = 3  # that one step may cost
_STALLED = (
    "Either its storage hangs, or the recipe does: a library whose threads were started in the training process may "
    "wait for them forever in a worker. Planning without workers shows which."
)


class _Process:
    """Answers the tickets that it is sent, in order."""

    def __init__(self, answer: Callable[[Ticket], Result]) -> None:
        tickets, self._tickets = Pipe(False)
        self.results, results = Pipe(False)
        parent = os.getpid()
        with suppress(OSError):  # so that a worker need not wait until its result is taken
            fcntl.fcntl(results.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._id = os.fork()
        if not self._id:
            try:
                settle_worker(parent)
                while True:
                    results.send(answer(tickets.recv()))
            except Exception:
                _log.exception("A planning worker has failed.")
            finally:
                os._exit(1)
        tickets.close()
        results.close()
        self.pending: deque[Ticket] = deque()

    def send(self, ticket: Ticket) -> None:
        self.pending.append(ticket)
        with suppress(BrokenPipeError):  # Its death shows when its result is due.
            self._tickets.send(ticket)

    def end(self) -> int:
        """Returns its exit status; below 0 for a signal."""
        kill_tree(self._id)
        self._tickets.close()
        self.results.close()
        with suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self._id, 0)[1])
        return 0


class ForkedWorkers(PlannerWorkers):
    """They write a plan's arrays into a ring of rooms in anonymous shared memory, which needs no /dev/shm."""

    def __init__(
        self, planner: Planner, schedule: Schedule, timeout: float, count_for: Callable[[Plan | None], int], held: int
    ) -> None:
        """`count_for(first plan)` gives their number. `held` is how many of the latest plans may still be in use."""
        super().__init__(planner, schedule, timeout)
        self._count_for = count_for
        self._held = held
        self._processes: deque[_Process] = deque()

    def close(self) -> None:
        while self._processes:
            self._processes.pop().end()

    def _receive(self) -> Result:
        if not self._processes:
            # A preset plans this step here, which loads the kernels once, for the forks to inherit.
            inline = False if self._planner.apart else None
            first = self._planner.safely(
                partial(serve, self._planner, self._schedule, next(self.tickets), inline=inline)
            )
            row_bytes = first.plan.bundle.size // len(first.plan.fillers) + 64 if first.plan else 0
            self.count = self._count_for(first.plan)
            self._start(row_bytes)
            return first
        result = self._next_result()
        self._processes[0].send(next(self.tickets))
        self._processes.rotate(-1)
        if result.plan:
            self._room(result.ticket).take(result.plan)
        return result

    def _start(self, row_bytes: int) -> None:
        count = PREFETCH * self.count + self._held
        for_arrays = (row_bytes * self._schedule.batch_size // mmap.PAGESIZE + 1) * mmap.PAGESIZE
        for_images = _FOR_IMAGES if self._planner.columns.views else 0
        try:
            memory = mmap.mmap(-1, count * (for_arrays + for_images), mmap.MAP_SHARED | _NO_RESERVE)
        except OSError:  # The system counts what is never touched too.
            memory = mmap.mmap(-1, count * for_arrays)
        self._rooms: Array = np.frombuffer(memory, np.uint8).reshape(count, -1)
        self._processes.extend(_Process(self._answer) for _ in range(self.count))
        for process in list(self._processes) * PREFETCH:
            process.send(next(self.tickets))

    def _room(self, ticket: Ticket) -> Room:
        return Room(self._rooms[ticket.serial % len(self._rooms)])

    def _answer(self, ticket: Ticket) -> Result:
        room = self._room(ticket)
        result = serve(self._planner, self._schedule, ticket, inline=False, room=room.memory)
        if result.plan:
            room.put(result.plan)
        return result

    def _next_result(self) -> Result:
        ticket = self._processes[0].pending[0]
        for life in range(1, _LIVES + 1):
            process = self._processes[0]
            self.wait("The worker", ticket, process.results.poll, advice=_STALLED)
            with suppress(EOFError, OSError):
                result: Result = process.results.recv()
                process.pending.popleft()
                return result
            status = process.end()
            step = self._planner.describe(self._schedule, ticket.step)
            _log.warning("The worker for %s has died with status %d. Another takes its place.", step, status)
            self._processes[0] = _Process(self._answer)
            if life == _LIVES:  # That ticket is given up.
                process.pending.popleft()
            for waiting in process.pending:
                self._processes[0].send(waiting)
        fix = "It may need too much memory, or crash a library; num_workers=0 shows which."
        return Result(ticket, error=DataError(f"Planning {step} has killed {_LIVES} workers. {fix}"))
