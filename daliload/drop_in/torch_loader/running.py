"""The workers and the pipeline that give an epoch's batches."""

import math
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from daliload.base.parallel.releasing import released_with
from daliload.drop_in.torch_loader.devices import Devices
from daliload.drop_in.torch_loader.fetching import Fetcher
from daliload.drop_in.torch_loader.moving.deferring import Line, replaced
from daliload.drop_in.torch_loader.ordering.loads import Load, Loads
from daliload.drop_in.torch_loader.ordering.order import Batch
from daliload.drop_in.torch_loader.outcomes import VIEW, Lines, LoadPlan, Outcome
from daliload.drop_in.torch_loader.supply import ItemCaching, ItemSupply
from daliload.drop_in.torch_loader.transport import unpacked
from daliload.drop_in.torch_loader.workers import Pool, TorchWorkers, parcel_for
from daliload.loader.stats import Waits
from daliload.loader.stream import Stream
from daliload.pipeline.cpu.compiling import compiling_ahead
from daliload.pipeline.setup import Setup
from daliload.pipeline.tensors import with_own_storage

_MOST_PIXELS = 2**20  # in a load of several batches
_MOST_IMAGES = 1024
_MOST_BATCHES = 16  # in a load without images


class Running(ABC):
    """`get(batch)` is quick for the batch after the last one, and starts anew for any other."""

    waits: Waits  # during the last `get`

    def __init__(self, loads: Loads, devices: Devices) -> None:
        self._loads = loads
        self._devices = devices
        self._load: Load | None = None
        self._waiting: dict[Batch, Outcome] = {}  # those of that load that have not been asked for

    def get(self, batch: Batch) -> Outcome:
        """An error of the user's code is in the outcome. After any other, this cannot be used again."""
        self.waits.reset()
        if batch not in self._waiting:
            self._load = self._load_from(batch)
            plan = self._plan(self._load)
            self._loads.adapt(self._load.batches, plan.plan_seconds)
            self._waiting = dict(zip(self._load.batches, plan.outcomes, strict=True))
            plan.outcomes = []
        outcome = self._completed(batch, self._waiting.pop(batch))
        outcome.content = self._devices.placed(outcome.content)
        return outcome

    def end_epoch(self) -> None:  # noqa: B027
        """After its last batch."""

    def takes_over(self, pool: Pool, fetcher: Fetcher, devices: Devices) -> bool:
        """Whether it will serve another epoch with these, which spares building a pipeline."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _plan(self, load: Load) -> LoadPlan: ...

    def _completed(self, batch: Batch, outcome: Outcome) -> Outcome:
        return outcome

    def _load_from(self, batch: Batch) -> Load:
        if self._load and self._load.batches[0].order is batch.order:
            following = self._loads.following(self._load)
            if following and following.batches[0] is batch:
                return following
        return Load(batch, 1)


class WorkersAlone(Running):
    """For a data set of which nothing is moved. As in torch, nothing is read ahead without workers."""

    def __init__(self, pool: Pool, fetcher: Fetcher, devices: Devices) -> None:
        super().__init__(Loads(_MOST_BATCHES if pool.count else 1), devices)
        self.waits = Waits()
        self._workers = TorchWorkers(pool, fetcher, self._loads)
        self._previous: Load | None = None

    def end_epoch(self) -> None:
        self._workers.next()  # torch's iterator ends its workers when it is exhausted.

    def close(self) -> None:
        self._workers.close()

    def _plan(self, load: Load) -> LoadPlan:
        if self._previous is None or load is not self._previous.next_load:
            self._workers.tickets.seek(load, cross_epochs=False)
        with self.waits.of("planning"):
            plan = self._workers.next().plan
        self._previous = load
        assert isinstance(plan, LoadPlan)
        return plan


class WorkersAndPipeline(Running):
    """Puts the images that DALI has made into each batch. `setup` is for one batch; `groups` allows larger loads."""

    def __init__(
        self, pool: Pool, fetcher: Fetcher, devices: Devices, setup: Setup, caching: ItemCaching, *, groups: bool
    ) -> None:
        images = min(_MOST_PIXELS // math.prod(fetcher.columns.views[VIEW].shape), _MOST_IMAGES)
        most = max(images // setup.batch_size, 1) if groups else 1
        super().__init__(Loads(most), devices)
        self._pool = pool
        self._fetcher = fetcher
        self._setup = replace(setup, batch_size=most * setup.batch_size)
        supply = ItemSupply(self._loads, self._setup, caching)
        self._workers = TorchWorkers(pool, fetcher, self._loads)
        self._stream = Stream(self._workers, supply, None)
        self._release = released_with(self, self._stream.close)
        self.waits = self._stream.waits
        self._latest: tuple[LoadPlan, torch.Tensor] | None = None

    def takes_over(self, pool: Pool, fetcher: Fetcher, devices: Devices) -> bool:
        if not fetcher.finding or devices != self._devices or fetcher.columns.views != self._setup.columns.views:
            return False
        self._pool = pool
        self._fetcher = fetcher
        self._workers.use(pool, fetcher)
        return True

    def close(self) -> None:
        self._release()

    def _plan(self, load: Load) -> LoadPlan:
        forks_now = self._latest is None and self._pool.count > 0
        with compiling_ahead(self._setup) if forks_now else nullcontext():
            if forks_now:
                self._fetcher.load_kernels()
            plan, tensors = self._stream.get(load, lambda tensors: tensors)
        assert isinstance(plan, LoadPlan)
        self._latest = plan, tensors[VIEW]
        return plan

    def _completed(self, batch: Batch, outcome: Outcome) -> Outcome:
        assert self._latest and self._fetcher.parted.taken
        plan, images = self._latest
        if not plan.rejected_rows.isdisjoint(outcome.rows) and not outcome.error:
            outcome, lines = self._with_real_rows(batch, outcome, plan)
            images = images[lines]
        elif len(outcome.lines) < len(images):
            images = with_own_storage(images[outcome.lines.start : outcome.lines.stop])
        if self._fetcher.parted.taken.channels == 1:
            images = images[:, :1].contiguous()

        if not outcome.error:
            try:
                outcome.content = self._content(batch, outcome, images)
            except Exception as error:  # the user's `collate_fn`
                outcome.error = error
        return outcome

    def _content(self, batch: Batch, outcome: Outcome, images: torch.Tensor) -> Any:
        assert self._fetcher.finding
        if outcome.is_collated:
            return replaced(outcome.content, Lines, lambda lines: self._pinned(_rows(images, lines.numbers)))
        if outcome.has_real_images:
            images = images.cpu()
        result_type = self._fetcher.finding.result_type
        items = replaced(outcome.content, Line, lambda line: images[line.number].as_subclass(result_type))
        content = self._fetcher.collated(items, batch.request)
        return content if images.is_cuda else self._pinned(content)

    def _pinned(self, content: Any) -> Any:
        is_on_gpu = isinstance(content, torch.Tensor) and content.is_cuda
        return pin_memory(content) if self._devices.pins and not is_on_gpu else content

    def _with_real_rows(self, batch: Batch, outcome: Outcome, plan: LoadPlan) -> tuple[Outcome, list[int]]:
        """The user's own loader has the last word on a file that DALI cannot decode. Also the other images' lines."""
        first = outcome.rows.start
        rejected = [row - first for row in plan.rejected_rows if row in outcome.rows]
        task = partial(parcel_for, self._fetcher, [batch.request], rejected, travels=self._pool.count > 0)
        again = unpacked(self._pool.once(task))
        (repaired,) = again.outcomes
        line_of = {(row - first, slot): line for line, (row, slot) in enumerate(plan.seats[VIEW].tolist())}
        return repaired, [line_of[row, slot] for row, slot in again.seats[VIEW][: len(repaired.lines)].tolist()]


def _rows(images: torch.Tensor, numbers: list[int]) -> torch.Tensor:
    return images if numbers == list(range(len(images))) else images[numbers]
