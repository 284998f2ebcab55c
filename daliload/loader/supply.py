"""How a plan's images reach DALI: read by a thread of the training process, and fed with the plan."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.base.parallel.threads import Threads, is_in_background
from daliload.loader.caching import Caching
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.culprits import Culprits
from daliload.pipeline.inputs.reader import ImageReader, Tally
from daliload.pipeline.probe import Failures
from daliload.pipeline.runner import Runner
from daliload.pipeline.setup import Setup, is_encoded
from daliload.pipeline.tensors import assemble
from daliload.pixels.views import Input
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.stand_ins import Banned
from daliload.planning.workers.base import Succession, Ticket
from daliload.sources.content.soundness import is_jpeg

_LAST_READ = 3.0  # seconds for which closing waits. A read that takes longer hangs, or waits for a download.


class NeedsAForkError(Exception):
    """This work is left to the training thread.

    A fork from another thread destroys the training thread's local objects in the child, and can hang in one of them.
    """


@dataclass
class Work:
    """A batch on its way through DALI. Without a plan it is a blank, which keeps DALI's queue full."""

    ticket: Ticket
    bundle: Array
    table: Array
    images: dict[Input, list[Array]]  # for each line, its encoded bytes or its region's pixels
    plan: Plan | None = None
    error: Exception | None = None
    banned: dict[tuple[int, int, int], tuple[str, str]] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    feeds: dict[str, Any] = field(default_factory=dict)  # for a user's own graph


class Supply(ABC):
    """Reads a plan's images, and has the plan made again if one of them fails."""

    seeks = True  # whether a running pipeline can go on at any step
    crosses_epochs = False  # whether the next epoch's first batches are begun before this one has ended

    def __init__(self, schedule: Succession, setup: Setup, caching: Caching) -> None:
        self.schedule = schedule
        self.setup = setup
        self.caching = caching
        self._culprits = Culprits(setup)
        self._thread = Threads(1, "daliload-reader")
        self._cache = caching.open() if setup.columns.views else None
        self._reader = ImageReader(setup, self._cache)

    @abstractmethod
    def describe(self, step: Any) -> str:
        """For a message."""

    @abstractmethod
    def _planned_again(self, step: Any, plan: Plan, banned: Banned) -> Plan:
        """Without the `banned` images, on which the decoder fails. If there are none, a file could not be read."""

    def start_pipeline(self, step: Step) -> Runner:
        """A pipeline whose first batch is that of `step`."""
        return Runner(self.setup)

    def fit(self, work: Work) -> bool:
        """Whether the pipeline has to be built again.

        That is for more images than it takes, for the first to be turned, and for an input's first in another form.
        """
        before = setup = self.setup
        if len(work.table) > setup.batch_size:
            setup = replace(setup, batch_size=2 * len(work.table))
        if not setup.turns and setup.columns.turns(work.table):
            setup = replace(setup, turns=True)
        for wanted, images in work.images.items():
            if wanted not in setup.with_encoded and any(map(is_encoded, images)):
                setup = replace(setup, with_encoded=setup.with_encoded | {wanted})
            if wanted not in setup.with_pixels and not all(map(is_encoded, images)):
                setup = replace(setup, with_pixels=setup.with_pixels | {wanted})
        self.setup = setup
        return setup is not before

    def reserve_for(self, work: Work) -> None:
        """Have the next pipeline on a GPU reserve its decoder's memory for the inputs that have JPEGs in this batch."""
        if not self.setup.gpu or not work.plan:
            return
        for wanted, members in work.plan.images.items():
            starts = work.images.get(wanted) or members.read_ends(2, 0).rows()
            if any(is_encoded(start) and is_jpeg(start) for start in starts):
                self.setup = replace(self.setup, with_jpegs=self.setup.with_jpegs | {wanted})

    def work_for(self, ticket: Ticket, plan: Plan) -> Work:
        """Read a plan's images."""
        try:
            work = self._read(ticket, plan)
        except DataError:
            # A download has been evicted or an index damaged since a worker saw it. A plan made here can restore it,
            # and otherwise says what has changed.
            work = self._read(ticket, self._planned_again(ticket.step, plan, {}))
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
        return self._thread.submit(task)

    def blank(self, ticket: Ticket, error: Exception | None = None) -> Work:
        lines = 1 if self.seeks else self.setup.batch_size
        return Work(ticket, np.zeros((lines, 1), np.uint8), self.setup.columns.blank(lines), {}, error=error)

    def assemble(self, plan: Plan, outputs: dict[str, torch.Tensor]) -> dict[str, Any]:
        """The batch that the recipe described."""
        return assemble(plan, outputs, self.setup.columns)

    def close(self) -> None:
        self._thread.close(_LAST_READ)
        self._reader.close()

    def _images(self, work: Work) -> dict[Input, list[Array]]:
        assert work.plan
        return work.images or {wanted: members.rows() for wanted, members in work.plan.images.items()}

    def _without(self, work: Work, found: Failures) -> Work:
        assert work.plan and work.ticket.step
        banned = dict(work.banned)
        for line, (field_name, cause) in found.items():
            row, slot = work.plan.seats[field_name][line].tolist()
            banned[row, work.plan.attempts[row], slot] = field_name, cause
        plan = self._planned_again(work.ticket.step, work.plan, banned)
        return replace(self._read(work.ticket, plan), banned=banned)

    def _read(self, ticket: Ticket, plan: Plan) -> Work:
        work = Work(ticket, plan.bundle, plan.table.copy(), {}, plan)
        if self._cache:
            self._cache.idle_since = self.caching.idle_since(self.schedule, ticket.step)
        for wanted, members in plan.images.items():
            work.images[wanted] = self._reader.read(wanted, members, work.table, work.tally)
        self.caching.add(plan, work.tally, self.setup)
        return work


class IndexedSupply(Supply):
    """The loader's `reader="indexed"`. A subclass may take the images from elsewhere."""

    schedule: Schedule

    def __init__(self, planner: Planner, schedule: Schedule, setup: Setup, caching: Caching) -> None:
        super().__init__(schedule, setup, caching)
        self.planner = planner
        # An epoch's last batches must not wait for the next one's downloads, which go on in the background.
        self.crosses_epochs = self.seeks and not planner.remote

    def describe(self, step: Step) -> str:
        return self.planner.describe(self.schedule, step)

    def _planned_again(self, step: Step, plan: Plan, banned: Banned) -> Plan:
        if self.planner.apart and is_in_background():
            raise NeedsAForkError
        return self.planner.plan_again(self.schedule, step, banned)
