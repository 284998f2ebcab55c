"""torch's own worker processes, so that `worker_init_fn`, `get_worker_info` and the other arguments act as ever."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils import data

from daliload.base.parallel.waiting import TIMEOUT, wait_for
from daliload.drop_in.torch_loader.fetching import Fetcher
from daliload.drop_in.torch_loader.ordering.loads import Loads
from daliload.drop_in.torch_loader.ordering.order import Request
from daliload.drop_in.torch_loader.transport import Parcel, packed, unpacked
from daliload.planning.workers.base import Result, Ticket, Tickets, Workers


class _Tasks(data.Dataset[Any]):
    def __init__(self, task: Callable[[Any], Any], dataset: Any) -> None:
        self.task = task
        self.dataset = dataset

    def __getitem__(self, request: Any) -> Any:
        return self.task(request)


def _start_worker(users_function: Callable[[int], None] | None, number: int) -> None:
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


def parcel_for(
    fetcher: Fetcher, requests: Sequence[Request], real_rows: Sequence[int] = (), *, travels: bool
) -> Parcel:
    return packed(fetcher.plan(requests, real_rows, own_process=travels), travels=travels)


class _Requests:
    """Those of the tickets, up to the epoch's end."""

    def __init__(self, tickets: Tickets) -> None:
        self._tickets = tickets
        self.sent: deque[Ticket] = deque()

    def __iter__(self) -> Iterator[list[Request]]:
        while (ticket := next(self._tickets)).step is not None:
            self.sent.append(ticket)
            yield [batch.request for batch in ticket.step.batches]


class TorchWorkers(Workers):
    """Unless they are persistent, each seek starts new processes."""

    def __init__(self, pool: Pool, fetcher: Fetcher, loads: Loads) -> None:
        super().__init__(loads)
        self._requests = _Requests(self.tickets)
        self._parcels: Iterator[Parcel] = iter(())
        self._generation = self.tickets.generation
        self.use(pool, fetcher)

    def use(self, pool: Pool, fetcher: Fetcher) -> None:
        """From the next seek on."""
        self.count = pool.count
        self._loader = pool.results(partial(parcel_for, fetcher, travels=pool.count > 0), self._requests)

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
        return Result(self._requests.sent.popleft(), unpacked(parcel))
