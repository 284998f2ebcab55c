"""A worker's share: the items of a load's batches, and for a moved transform the plan of their images."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from daliload.base.arrays import Array
from daliload.base.draws import fold_pairs
from daliload.base.errors import DataError
from daliload.base.parallel.processes import uncollected
from daliload.base.parallel.properties import cached_property
from daliload.drop_in.compose.program import Program
from daliload.drop_in.compose.splitting import Split, split
from daliload.drop_in.torch_loader.images import CroppedImages
from daliload.drop_in.torch_loader.items import Items
from daliload.drop_in.torch_loader.moving.deferring import KEPT_PLACEHOLDER, Deferral, Line, RealImageNeeded, Stored
from daliload.drop_in.torch_loader.moving.probing import Candidate, Finding, candidate_in
from daliload.drop_in.torch_loader.moving.twins import rerouted, with_leaves
from daliload.drop_in.torch_loader.ordering.order import Request
from daliload.drop_in.torch_loader.outcomes import NO_TABLE, VIEW, Lines, LoadPlan, Outcome
from daliload.pixels.table import BLANK_IMAGE, Columns

_Row = tuple[Any, list[tuple[Line, Stored]]]  # an item, and its images


@dataclass
class _Unfinished:
    """A batch of a moved transform. It has no rows if it has failed."""

    request: Request
    outcome: Outcome
    rows: list[_Row]


@dataclass
class Fetcher:
    """All that a worker needs. It is pickled for workers that are not forks."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    skip: bool
    finding: Finding | None = None  # None leaves the whole transform to the workers.

    @cached_property
    def parted(self) -> Split:
        assert self.finding
        return split(self._candidate.steps, self.finding.traces)

    @cached_property
    def columns(self) -> Columns:
        return Columns({VIEW: self._program.view(VIEW)})

    def plan(self, requests: Sequence[Request], real_rows: Collection[int] = (), *, own_process: bool) -> LoadPlan:
        """`real_rows` keep their transform in any case. Without its `own_process`, it puts the generators back."""
        started = time.perf_counter()
        with nullcontext() if own_process else self._items.generators.borrowed():
            plan = self._plan_moved(requests, real_rows) if self.finding else self._plan_real(requests)
        plan.plan_seconds = time.perf_counter() - started
        for outcome in plan.outcomes:
            outcome.seconds = plan.plan_seconds / len(requests)
        return plan

    def collated(self, items: Any, request: Request) -> Any:
        """In the training process."""
        with self._items.generators.borrowed():
            return self._collated(items, request)

    def load_kernels(self) -> None:
        """Forks inherit them. Each would otherwise load them anew, in every epoch."""
        zeros = np.zeros(1, np.int64)
        CroppedImages([BLANK_IMAGE], fold_pairs(zeros, zeros), self._program).plan(self.columns, np.zeros((1, 2), int))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def _items(self) -> Items:
        return Items(self.dataset, skip=self.skip, batched=self.batched)

    @cached_property
    def _candidate(self) -> Candidate:
        candidate = candidate_in(self.dataset)
        assert isinstance(candidate, Candidate)
        return candidate

    @property
    def _program(self) -> Program:
        assert self.parted.program
        return self.parted.program

    @cached_property
    def _fetch_deferred(self) -> Callable[[Any], Any]:
        assert self.finding
        deferral = Deferral(self.parted, self._candidate.leaves[0])
        loader = deferral.load if self.finding.by_path else None
        moved = set(map(id, self._candidate.leaves))

        def twin_of(leaf: Any) -> Any:
            return rerouted(leaf, self._candidate.route, deferral.transform, loader) if id(leaf) in moved else leaf

        twin = with_leaves(self.dataset, twin_of)
        return lambda index: deferral.fetch(twin, index)

    @contextmanager
    def _recorded_in(self, outcome: Outcome) -> Iterator[None]:
        """The block's bad items, and its error."""
        self._items.bad = outcome.bad
        try:
            yield
        except RealImageNeeded:  # The real transform gives no placeholder.
            outcome.error = DataError(KEPT_PLACEHOLDER)
        except Exception as error:  # the user's own code
            outcome.error = error

    def _collated(self, items: Any, request: Request) -> Any:
        if self.collate_fn is not default_collate:
            self._items.generators.seed(~int(request.keys[0]))
        return self.collate_fn(items if self.batched else items[0])

    def _plan_real(self, requests: Sequence[Request]) -> LoadPlan:
        outcomes = [Outcome(len(request.indices)) for request in requests]
        for request, outcome in zip(requests, outcomes, strict=True):
            with self._recorded_in(outcome):
                outcome.content = self._collated(self._items.real(request), request)
        return LoadPlan(0, NO_TABLE, {}, {}, {}, outcomes=outcomes)

    @uncollected()
    def _plan_moved(self, requests: Sequence[Request], real_rows: Collection[int]) -> LoadPlan:
        """An item whose image DALI cannot show as torch would is fetched again, with the real transform."""
        batches = []
        end = 0
        for request in requests:
            start, end = end, end + len(request.indices)
            outcome = Outcome(len(request.indices), rows=range(start, end))
            batches.append(_Unfinished(request, outcome, self._items.each(request, self._fetch_deferred)))

        unfit_rows = set(real_rows)
        while True:
            for batch in batches:
                self._fetch_really(batch, unfit_rows)
            stored, keys, seats = self._images_of(batches)
            images = CroppedImages(stored, keys, self._program)
            unfit_rows = set(seats[images.unfit, 0].tolist()) - {end}
            if not unfit_rows:
                break

        plan = images.plan(self.columns, seats)
        plan.outcomes = [self._finished(batch) for batch in batches]
        plan.attempts = [0] * (end + 1)
        return plan

    def _fetch_really(self, batch: _Unfinished, unfit_rows: Collection[int]) -> None:
        """Those rows, and the ones that could not be deferred."""
        with self._recorded_in(batch.outcome):
            for number, row in enumerate(batch.rows):
                if row is None or batch.outcome.rows[number] in unfit_rows:
                    batch.rows[number] = self._items.real_item(batch.request, number), []
        if batch.outcome.error:
            batch.rows = []

    def _images_of(self, batches: Sequence[_Unfinished]) -> tuple[list[Stored], Array, Array]:
        """All of them, with their keys and seats. Also tells each `Line` and each batch where its own are."""
        stored: list[Stored] = []
        seats = []
        for batch in batches:
            first = len(stored)
            for row, (_, images) in zip(batch.outcome.rows, batch.rows, strict=False):
                for slot, (line, image) in enumerate(images):
                    line.number = len(stored) - first
                    stored.append(image)
                    seats.append((row, slot))
            batch.outcome.lines = range(first, len(stored))
        if not stored:  # DALI takes no empty batch, so a blank sits in a row beyond the last.
            stored.append(np.zeros((*self._program.form.size, 3), np.uint8))
            seats.append((batches[-1].outcome.rows.stop, 0))

        rows, slots = np.array(seats).T.copy()
        item_keys = np.concatenate([*(batch.request.keys[: batch.outcome.size] for batch in batches), [0]])
        return stored, fold_pairs(item_keys[rows], slots), np.column_stack([rows, slots])

    def _finished(self, batch: _Unfinished) -> Outcome:
        outcome = batch.outcome
        if outcome.error:
            return outcome
        items = [item for item, _ in batch.rows]
        counts = {len(images) for _, images in batch.rows}
        outcome.has_real_images = len(counts) > 1 or counts == {0}
        outcome.is_collated = self.collate_fn is default_collate and not outcome.has_real_images
        with self._recorded_in(outcome):
            outcome.content = _collated_with_lines(items) if outcome.is_collated else items
        return outcome


def _collated_with_lines(items: list[Any]) -> Any:
    def joined(lines: list[Line], **_: Any) -> Lines:
        return Lines([line.number for line in lines])

    return collate(items, collate_fn_map=default_collate_fn_map | {Line: joined})
