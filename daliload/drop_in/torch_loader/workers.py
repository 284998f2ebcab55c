"""torch's own worker processes, so that `worker_init_fn`, `get_worker_info` and the other arguments act as ever."""

import gc
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils import data

from daliload.base.waiting import TIMEOUT, wait_for
from daliload.drop_in.torch_loader.fetching import Fetcher, ItemPlan
from daliload.drop_in.torch_loader.order import Chain, Request
from daliload.drop_in.torch_loader.transport import pickled, put_into_shared_memory, take_from_shared_memory
from daliload.planning.workers.base import Result, Ticket, Tickets, Workers, portable


class _Tasks(data.Dataset[Any]):
    def __init__(self, task: Callable[[Any], Any], dataset: Any) -> None:
        self.task = task
        self.dataset = dataset

    def __getitem__(self, request: Any) -> Any:
        return self.task(request)


def _start_worker(users_function: Callable[[int], None] | None, number: int) -> None:
    # Collecting inherited garbage could destroy a DALI pipeline whose threads did not survive the fork.
    gc.freeze()
    info: Any = data.get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if users_function:
        users_function(number)


def _unchanged(result: Any) -> Any:
    return result


def _call(task: Callable[[], Any], _: Any) -> Any:
    return task()


class Pool:
    """Runs tasks where the user's DataLoader would fetch its items."""

    def __init__(self, loader: data.DataLoader[Any], seed: int) -> None:
        self.count = loader.num_workers
        self._dataset = loader.dataset
        self._seed = seed
        self._for_any_task: dict[str, Any] = {
            "timeout": loader.timeout,
            "multiprocessing_context": loader.multiprocessing_context,
            "worker_init_fn": partial(_start_worker, loader.worker_init_fn),
        }
        self._for_batches: dict[str, Any] = {
            "num_workers": loader.num_workers,
            "prefetch_factor": loader.prefetch_factor,
            "persistent_workers": loader.persistent_workers,
            "pin_memory": loader.pin_memory,
        }

    def results(self, task: Callable[[Any], Any], requests: Iterable[Any]) -> Iterable[Any]:
        """Each `iter` of it goes through the requests anew."""
        return self._loader(task, requests, **self._for_batches)

    def once(self, task: Callable[[], Any]) -> Any:
        """In a worker of its own, if there are any: a file that it opened here would be shared by all later forks."""
        (result,) = self._loader(partial(_call, task), [None], num_workers=min(self.count, 1))
        return result

    def _loader(self, task: Callable[[Any], Any], requests: Iterable[Any], **options: Any) -> Iterable[Any]:
        with warnings.catch_warnings(action="ignore"):  # Building the user's own has given them.
            return data.DataLoader(
                _Tasks(task, self._dataset),
                batch_size=None,
                sampler=requests,
                collate_fn=_unchanged,
                generator=torch.Generator().manual_seed(self._seed & 2**63 - 1),
                **self._for_any_task,
                **options,
            )


@dataclass
class _Envelope:
    """torch's thread for pinning memory does not look into it."""

    plan: ItemPlan | None = None
    error: Exception | None = None
    memory: torch.Tensor | None = None
    items: bytes | None = None


class Parcel(NamedTuple):
    content: Any
    envelope: _Envelope


def parcel_for(fetcher: Fetcher, request: Request, real_rows: Iterable[int] = (), *, travels: bool) -> Parcel:
    """An error travels as data, to be raised at its own batch."""
    try:
        plan = fetcher.plan(request, set(real_rows), own_process=travels)
        content, plan.content = plan.content, None
        if not travels:
            return Parcel(content, _Envelope(plan))
        plan.images = {wanted: members.portable() for wanted, members in plan.images.items()}
        memory = put_into_shared_memory(plan)
        if plan.is_collated:
            return Parcel(content, _Envelope(plan, memory=memory))
        return Parcel(None, _Envelope(plan, memory=memory, items=pickled(content)))
    except Exception as error:
        return Parcel(None, _Envelope(error=portable(error) if travels else error))


def opened(parcel: Parcel) -> ItemPlan | Exception:
    content, envelope = parcel
    if envelope.plan is None:
        assert envelope.error is not None
        return envelope.error
    if envelope.memory is not None:
        take_from_shared_memory(envelope.plan, envelope.memory)
    envelope.plan.content = content if envelope.items is None else pickle.loads(envelope.items)
    return envelope.plan


class _Requests:
    """Those of the tickets, up to the epoch's end."""

    def __init__(self, tickets: Tickets) -> None:
        self._tickets = tickets
        self.sent: deque[Ticket] = deque()

    def __iter__(self) -> Iterator[Request]:
        while (ticket := next(self._tickets)).step is not None:
            self.sent.append(ticket)
            yield ticket.step.request


class TorchWorkers(Workers):
    """Unless they are persistent, each seek starts new processes."""

    def __init__(self, pool: Pool, fetcher: Fetcher) -> None:
        super().__init__(Chain())
        self.count = pool.count
        self._requests = _Requests(self.tickets)
        self._loader = pool.results(partial(parcel_for, fetcher, travels=pool.count > 0), self._requests)
        self._parcels: Iterator[Parcel] = iter(())
        self._generation = self.tickets.generation

    def wait(self, who: str, ticket: Ticket, ready: Callable[[float], object], **advice: str) -> None:
        wait_for(ready, TIMEOUT, lambda: f"{who} for {ticket.step}")

    def close(self) -> None:
        """torch ends its processes when their iterator is dropped."""
        self._loader = ()
        self._parcels = iter(())

    def _receive(self) -> Result:
        if self._generation != self.tickets.generation:
            self._generation = self.tickets.generation
            self._parcels = iter(())
            self._requests.sent.clear()
            self._parcels = iter(self._loader)
        parcel = next(self._parcels, None)
        if parcel is None:
            return Result(next(self.tickets))
        ticket = self._requests.sent.popleft()
        outcome = opened(parcel)
        if isinstance(outcome, Exception):
            ticket.step.has_failed = True
            return Result(ticket, error=outcome)
        return Result(ticket, outcome)
