"""The workers and the pipeline that give an epoch's batches."""

import weakref
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from daliload.drop_in.torch_loader.deferring import Line, replaced
from daliload.drop_in.torch_loader.fetching import VIEW, Fetcher, ItemPlan, Lines
from daliload.drop_in.torch_loader.order import Batch, Chain
from daliload.drop_in.torch_loader.supply import ItemCaching, ItemSupply
from daliload.drop_in.torch_loader.workers import Pool, TorchWorkers, opened, parcel_for
from daliload.loader.stats import Waits
from daliload.loader.stream import Stream
from daliload.pipeline.cpu.compiling import compiling_ahead
from daliload.pipeline.setup import Setup


class WorkersAlone:
    """For a data set of which nothing is moved. A plan's `content` is its batch."""

    def __init__(self, pool: Pool, fetcher: Fetcher) -> None:
        self.waits = Waits()
        self._workers = TorchWorkers(pool, fetcher)
        self._next: Batch | None = None

    def get(self, batch: Batch) -> ItemPlan:
        if batch is not self._next:
            self._workers.tickets.seek(batch, cross_epochs=False)
        self.waits.reset()
        with self.waits.of("planning"):
            result = self._workers.next()
        self._next = batch.following
        if result.error is not None:
            raise result.error
        assert isinstance(result.plan, ItemPlan)
        return result.plan

    def close(self) -> None:
        self._workers.close()


class WorkersAndPipeline:
    """As `WorkersAlone`, with the images that DALI has made put into each batch."""

    def __init__(self, pool: Pool, fetcher: Fetcher, setup: Setup, caching: ItemCaching, *, pins: bool) -> None:
        self._pool = pool
        self._fetcher = fetcher
        self._setup = setup
        self._pins = pins
        self._stream = Stream(TorchWorkers(pool, fetcher), ItemSupply(Chain(), setup, caching), None)
        self._has_begun = False
        self.waits = self._stream.waits
        self.close = weakref.finalize(self, self._stream.close)

    def get(self, batch: Batch) -> ItemPlan:
        is_first = not self._has_begun and self._pool.count > 0
        self._has_begun = True
        with compiling_ahead(self._setup) if is_first else nullcontext():
            if is_first:
                self._fetcher.load_kernels()
            plan, tensors = self._stream.get(batch, lambda tensors: tensors)
        assert isinstance(plan, ItemPlan)
        try:
            return self._completed(batch, plan, tensors[VIEW])
        except Exception:
            batch.has_failed = True
            raise

    def _completed(self, batch: Batch, plan: ItemPlan, images: torch.Tensor) -> ItemPlan:
        if plan.rejected_rows:
            plan, images = self._with_real_rows(batch, plan, images)
        assert self._fetcher.parted.taken and self._fetcher.finding
        if self._fetcher.parted.taken.channels == 1:
            images = images[:, :1].contiguous()

        if plan.is_collated:
            plan.content = replaced(plan.content, Lines, partial(self._tensor_of, images))
            return plan
        images = images.cpu() if plan.has_real_images else images
        result_type = self._fetcher.finding.result_type
        items = replaced(plan.content, Line, lambda line: images[line.number].as_subclass(result_type))
        plan.content = self._fetcher.collated(items, batch.request)
        return plan

    def _tensor_of(self, images: torch.Tensor, lines: Lines) -> torch.Tensor:
        if lines.numbers != list(range(len(images))):
            images = images[lines.numbers]
        return images.pin_memory() if self._pins else images

    def _with_real_rows(self, batch: Batch, plan: ItemPlan, images: torch.Tensor) -> tuple[ItemPlan, torch.Tensor]:
        """The user's own loader has the last word on a file that DALI cannot decode."""
        task = partial(parcel_for, self._fetcher, batch.request, plan.rejected_rows, travels=self._pool.count > 0)
        again = opened(self._pool.once(task))
        if isinstance(again, Exception):
            raise again
        line_of: dict[Any, int] = {tuple(seat): line for line, seat in enumerate(plan.seats[VIEW].tolist())}
        return again, images[[line_of[tuple(seat)] for seat in again.seats[VIEW].tolist()]]
