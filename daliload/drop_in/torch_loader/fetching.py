"""One batch's work in a worker: its items, and for a moved transform the plan of their images."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random, fold, fold_pairs
from daliload.drop_in.compose.program import Program
from daliload.drop_in.compose.splitting import Split, split
from daliload.drop_in.torch_loader.deferring import Deferral, Line, Stored
from daliload.drop_in.torch_loader.items import Items
from daliload.drop_in.torch_loader.order import Request
from daliload.drop_in.torch_loader.probing import Candidate, Finding, candidate_in
from daliload.drop_in.torch_loader.twins import rerouted, with_leaves
from daliload.pixels.table import BLANK_IMAGE, Columns
from daliload.pixels.views import Crops
from daliload.planning.drafts import Choices, Seats
from daliload.planning.pixels import describe_pixels
from daliload.planning.plans import Plan, bundle_arrays
from daliload.recipes.values import Reading
from daliload.sources.content.images import Images, inspect_images
from daliload.sources.content.members import Files, Members
from daliload.sources.source import Source

VIEW = "image"
_NO_TABLE = np.empty((0, 0), np.float32)
_COLLATING = -1  # a counter beside those of an item's images
_PILLOWS_BITS = 8  # Pillow clips deeper grey levels, so such a file is left to it.


@dataclass
class Lines:
    """Stands in a collated batch for the tensor of these images."""

    numbers: list[int]


_COLLATING_LINES = default_collate_fn_map | {Line: lambda lines, **_: Lines([line.number for line in lines])}


@dataclass
class ItemPlan(Plan):
    """With the batch itself, which has `Lines` for its images; or else with its items, which each have a `Line`."""

    content: Any = None
    is_collated: bool = True
    has_real_images: bool = False  # whether the workers have transformed some items themselves
    rejected_rows: frozenset[int] = frozenset()  # DALI could not decode their images, and shows blanks


class _Cropped(NamedTuple):
    images: Images
    crops: Crops
    unfit: list[int]  # the images that DALI cannot show as torch would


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

    def plan(self, request: Request, real_rows: Collection[int] = (), *, own_process: bool) -> ItemPlan:
        """`real_rows` keep their transform in any case. Without its `own_process`, it puts the generators back."""
        started = time.perf_counter()
        items = self._items
        items.bad = []
        with nullcontext() if own_process else items.generators.borrowed():
            plan = self._plan_moved(request, real_rows) if self.finding else self._plan_real(request)
        plan.size = plan.tried = len(request.indices)
        plan.bad = items.bad
        plan.skipped = len(items.bad)
        plan.plan_seconds = time.perf_counter() - started
        return plan

    def collated(self, items: Any, request: Request) -> Any:
        """In the training process."""
        with self._items.generators.borrowed():
            return self._collated(items, request)

    def load_kernels(self) -> None:
        """Forks inherit them. Each would otherwise load them anew, in every epoch."""
        keys = fold_pairs(np.zeros(1, np.int64), np.zeros(1, np.int64))
        self._plan_images(self._cropped([BLANK_IMAGE], keys), [(0, 0)])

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
        assert self.finding and self.parted.taken
        deferral = Deferral(self.parted.taken)
        transform = deferral.transform_for(self.parted.head)
        loader = deferral.load if self.finding.by_path else None
        moved = set(map(id, self._candidate.leaves))

        def twin_of(leaf: Any) -> Any:
            return rerouted(leaf, self._candidate.route, transform, loader) if id(leaf) in moved else leaf

        twin = with_leaves(self.dataset, twin_of)
        return lambda index: deferral.fetch(twin, index)

    def _collated(self, items: Any, request: Request) -> Any:
        if self.collate_fn is not default_collate:
            self._items.generators.seed(fold(request.keys[0], _COLLATING))
        return self.collate_fn(items if self.batched else items[0])

    def _plan_real(self, request: Request) -> ItemPlan:
        return ItemPlan(0, _NO_TABLE, {}, {}, {}, content=self._collated(self._items.real(request), request))

    def _plan_moved(self, request: Request, real_rows: Collection[int]) -> ItemPlan:
        """An item whose image DALI cannot show as torch would is fetched again, with the real transform."""
        fetched = self._items.each(request, self._fetch_deferred)
        unmovable = {*real_rows, *(row for row, own in enumerate(fetched) if own is None)}
        while True:
            for row in sorted(unmovable):
                fetched[row] = self._items.real_item(request, row), []
            seats = [(row, slot) for row, (_, lines) in enumerate(fetched) for slot in range(len(lines))]
            stored = [image for _, lines in fetched for _, image in lines]
            if not seats:  # DALI takes no empty batch.
                seats, stored = [(0, 0)], [np.zeros((*self._program.form.size, 3), np.uint8)]
            rows, slots = np.array(seats).T.copy()
            cropped = self._cropped(stored, fold_pairs(request.keys[rows], slots))
            unmovable = {row for row in rows[cropped.unfit].tolist() if fetched[row][1]}
            if not unmovable:
                break

        plan = self._plan_images(cropped, seats)
        for number, (line, _) in enumerate(pair for _, lines in fetched for pair in lines):
            line.number = number
        items = [item for item, _ in fetched]
        counts = {len(lines) for _, lines in fetched}
        plan.has_real_images = len(counts) > 1 or counts == {0}
        plan.is_collated = self.collate_fn is default_collate and not plan.has_real_images
        plan.content = collate(items, collate_fn_map=_COLLATING_LINES) if plan.is_collated else items
        plan.attempts = [0] * len(items)
        return plan

    def _cropped(self, stored: Sequence[Stored], keys: Array) -> _Cropped:
        images = _inspected(stored)
        crops, unfit = self._program.crops(images.sizes, Random(0, keys))
        return _Cropped(images, crops, sorted({*images.faults, *unfit}))

    def _plan_images(self, cropped: _Cropped, seats: Sequence[tuple[int, int]]) -> ItemPlan:
        count = len(seats)
        choices = Choices(Seats.alone(count), {(VIEW,): cropped.crops}, Reading({VIEW: cropped.images}), {})
        pixels = describe_pixels([(np.arange(count), choices)], self.columns, count)
        bundle, _ = bundle_arrays({}, count)
        seated = {VIEW: np.array(seats)}
        return ItemPlan(0, pixels.table, pixels.images, seated, pixels.leading, bundle, order=[(VIEW,)])


def _inspected(stored: Sequence[Stored]) -> Images:
    """Pixels need no look, since their form has been checked."""
    pixels = {line: image for line, image in enumerate(stored) if isinstance(image, np.ndarray)}
    files = {line: image for line, image in enumerate(stored) if line not in pixels}
    sizes = np.ones((len(stored), 2), np.int64)
    placed = []
    faults = {}
    if pixels:
        sizes[list(pixels)] = [image.shape[:2] for image in pixels.values()]
        placed.append((np.array(list(pixels)), Members.of_decoded(list(pixels.values()))))
    if files:
        lines = np.array(list(files))
        settings: dict[str, Any] = {"max_pixels": Image.MAX_IMAGE_PIXELS or Source.max_pixels, "bits": _PILLOWS_BITS}
        found = inspect_images(_members_of(list(files.values())), indices=False, upright=False, **settings)
        sizes[lines] = np.maximum(found.sizes, 1)
        faults = {int(lines[number]): cause for number, cause in found.faults.items()}
        placed.append((lines, found.members))
    return Images(Members.placed(placed, len(stored)), sizes, np.ones(len(stored), np.int64), faults)


def _members_of(files: Sequence[Any]) -> Members:
    """Each is a path or a file's content. One that cannot be read is empty, and so a fault."""
    held = Members.in_memory(Ragged.of_bytes([own if isinstance(own, bytes) else b"" for own in files]))
    numbers, offsets, sizes = held.file.copy(), held.offset.copy(), held.size.copy()
    paths: list[str] = []
    for line, own in enumerate(files):
        if isinstance(own, str) and os.access(own, os.R_OK) and os.path.isfile(own):
            numbers[line] = len(paths)
            offsets[line] = 0
            sizes[line] = os.path.getsize(own)
            paths.append(os.path.abspath(own))
    return Members(Files(paths), numbers, offsets, sizes, held.encoding, held.data)
