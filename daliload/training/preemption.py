"""SIGTERM and Slurm's warning: all ranks finish the same step, and a checkpoint is saved before they go."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as distributed

from daliload.base.parallel.processes import STOP_SIGNALS


class PreemptedError(Exception):
    """Every rank raises it at the same point."""


class Preemption:
    def __init__(self) -> None:
        self._received = 0
        # On the CPU, so that asking at every step does not wait for the GPU.
        self._group: Any = distributed.new_group(backend="gloo") if distributed.is_initialized() else None

    @contextmanager
    def noting_signals(self) -> Iterator[None]:
        """After a PreemptedError, this passes the signal on: submitit requeues its job, and otherwise the run ends."""
        previous = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        try:
            yield
            return
        except PreemptedError:
            if self._group:
                distributed.barrier(self._group)  # A launcher may kill the saving rank once another has gone.
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
        if callable(previous[signal.Signals(self._received)]):
            signal.raise_signal(self._received)
        raise SystemExit(128 + self._received)

    def check(self) -> None:
        """All ranks call this at the same points. It raises if any has had a signal."""
        received = torch.tensor(self._received)
        if self._group:
            distributed.all_reduce(received, distributed.ReduceOp.MAX, self._group)
        if received:
            self._received = int(received)
            raise PreemptedError

    def _note(self, number: int, _: Any) -> None:
        self._received = (
            number if number != signal.SIGTERM else self._received or number
        )  # submitit requeues on the others.
