"""How a plan's images reach DALI: read by a thread of the training process, and fed with the plan."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.cpu.reduction import read_reduced
from daliload.pipeline.cuda.widening import read_widened
from daliload.pipeline.culprits import Culprits
from daliload.pipeline.probe import Failures
from daliload.pipeline.runner import Runner
from daliload.pipeline.setup import Setup
from daliload.pixels.table import BLANK_IMAGE
from daliload.pixels.views import Input
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.workers.base import Ticket
from daliload.sources.content.soundness import is_jpeg


@dataclass
class Work:
    """A batch on its way through DALI. Without a plan it is a blank, which keeps DALI's queue full."""

    ticket: Ticket
    bundle: Array
    table: Array
    encoded: list[list[Array]]  # for each input, each line's image
    plan: Plan | None = None
    error: Exception | None = None
    banned: dict[tuple[int, int, int], tuple[str, str]] = field(default_factory=dict)


class Supply:
    """The loader's `reader="indexed"`. A subclass may take the images from elsewhere."""

    seeks = True  # whether a running pipeline can go on at any step

    def __init__(self, planner: Planner, schedule: Schedule, setup: Setup) -> None:
        self.planner, self.schedule, self.setup = planner, schedule, setup
        self._culprits = Culprits(setup)
        self._reader = ThreadPoolExecutor(1, "daliload-reader")
        self._decoders = ThreadPoolExecutor(setup.num_threads, "daliload-decoder")

    def start_pipeline(self, step: Step) -> Runner:
        """A pipeline whose first batch is that of `step`."""
        return Runner(self.setup)

    def fit(self, table: Array) -> bool:
        """Whether the pipeline has to be built again: for more images than it takes, or the first to be turned."""
        before = self.setup
        if len(table) > before.batch_size:
            self.setup = replace(self.setup, batch_size=2 * len(table))
        if not before.turns and before.columns.turns(table):
            self.setup = replace(self.setup, turns=True)
        return self.setup is not before

    def reserve_for(self, work: Work) -> None:
        """Have the next pipeline on a GPU reserve its decoder's memory for the inputs that have JPEGs in this batch."""
        if not self.setup.gpu or not work.plan:
            return
        for number, (wanted, members) in enumerate(work.plan.images.items()):
            starts = work.encoded[number] if work.encoded else members.read_ends(2, 0).rows()
            if any(map(is_jpeg, starts)):
                self.setup = replace(self.setup, with_jpegs=self.setup.with_jpegs | {wanted})

    def work_for(self, ticket: Ticket, plan: Plan) -> Work:
        """Read a plan's images."""
        try:
            work = self._read(ticket, plan)
        except DataError:
            # A download has been evicted or an index damaged since a worker saw it. A plan made here can restore it,
            # and otherwise says what has changed.
            assert ticket.step
            work = self._read(ticket, self.planner.plan_again(self.schedule, ticket.step))
        return self.screened(work)

    def screened(self, work: Work) -> Work:
        """Once the decoder has rejected an image: with stand-ins for those that it can be foreseen to reject."""
        while self._culprits.active and (found := self._culprits.foreseen(work.table, self._images(work))):
            work = self._without(work, found)
        return work

    def repaired(self, work: Work) -> Work | None:
        """After the decoder has failed: with stand-ins for the samples that are to blame. None if none is."""
        found = self._culprits.blamed(work.table, self._images(work))
        return self.screened(self._without(work, found)) if found else None

    def in_background(self, task: Callable[[], Work]) -> Future[Work]:
        return self._reader.submit(task)

    def blank(self, ticket: Ticket, error: Exception | None = None) -> Work:
        columns, rows = self.setup.columns, 1 if self.seeks else self.setup.batch_size
        images = [np.frombuffer(bytearray(BLANK_IMAGE), np.uint8)] * rows
        encoded = [images] * len(columns.regions)
        return Work(ticket, np.zeros((rows, 1), np.uint8), columns.blank(rows), encoded, error=error)

    def verify(self, plan: Plan, outputs: dict[str, torch.Tensor]) -> None:
        """Raise if DALI has not decoded the plan's images."""

    def close(self) -> None:
        for threads in (self._reader, self._decoders):
            threads.shutdown(wait=False, cancel_futures=True)

    def _images(self, work: Work) -> dict[Input, list[Array]]:
        assert work.plan
        encoded = work.encoded or [members.read().rows() for members in work.plan.images.values()]
        return dict(zip(work.plan.images, encoded, strict=True))

    def _without(self, work: Work, found: Failures) -> Work:
        assert work.plan and work.ticket.step
        banned = dict(work.banned)
        for line, (field_name, cause) in found.items():
            row, slot = work.plan.seats[field_name][line].tolist()
            banned[row, work.plan.attempts[row], slot] = field_name, cause
        return replace(
            self._read(work.ticket, self.planner.plan_again(self.schedule, work.ticket.step, banned)), banned=banned
        )

    def _read(self, ticket: Ticket, plan: Plan) -> Work:
        if self.setup.gpu:
            table, encoded = plan.table, [read_widened(members, self._decoders) for members in plan.images.values()]
        else:
            table = plan.table.copy()
            encoded = [read_reduced(self.setup, *images, table, self._decoders) for images in plan.images.items()]
        return Work(ticket, plan.bundle, table, encoded, plan)
