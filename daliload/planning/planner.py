"""The plan of a step, as a pure function that any process can compute."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daliload.base.arrays import Address, Array
from daliload.base.errors import listed
from daliload.base.parallel.processes import in_a_fork
from daliload.order.blend import BLOCK
from daliload.order.schedule import Schedule, Step
from daliload.pixels.table import Columns
from daliload.planning.drafts import Draft
from daliload.planning.explaining import described_rows, keys_by_row
from daliload.planning.merging import Template
from daliload.planning.ordering import Order
from daliload.planning.parts import OpenPart, settle_labels
from daliload.planning.pixels import describe_pixels
from daliload.planning.plans import ABSENT, Plan, bundle_arrays
from daliload.planning.rules import check_declared, shared_views
from daliload.planning.stand_ins import Banned, Drafter, Spots
from daliload.recipes.clips import decodes_while_planning, info_of_crops
from daliload.recipes.preset import may_start_threads
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.opening import examine

_Result = TypeVar("_Result")


class _Share(NamedTuple):
    """One part's rows of a batch."""

    part: int
    rows: Array
    draft: Draft


class Planner:
    """Finds a step's samples in the order, has each part's recipe draft its rows, and joins the drafts.

    Args:
        forks: Whether workers may be forked from this process.
        leaves_out: Whether stand-ins and padding get no row.
    """

    def __init__(
        self,
        parts: Sequence[OpenPart],
        order: Order,
        drafter: Drafter,
        *,
        with_info: bool,
        forks: bool,
        leaves_out: bool,
    ) -> None:
        self.parts = parts
        self.order = order
        self._drafter = drafter
        self._with_info = with_info
        self._leaves_out = leaves_out
        recipes = [part.recipe for part in parts]
        self.columns = Columns(shared_views(recipes))
        self.remote = any(part.dataset.remote for part in parts)
        self.decodes = decodes_while_planning(self.columns.views)
        self.apart = forks and (self.decodes or any(map(may_start_threads, recipes)))
        self._packs = any(part.arrangement.packs for part in parts)
        self._template: Template | None = None

    def safely(self, task: Callable[[], _Result]) -> _Result:
        """For whatever calls a recipe outside the workers."""
        return in_a_fork(task) if self.apart else task()

    def prepare(self, schedule: Schedule, step: Step, *, local_only: bool = False) -> None:
        """Look for the recipes' fields, and learn a mixture's keys. Reads only shards that this rank needs soon."""
        if self._template or (local_only and self.remote):
            return
        examples = self._first_spots(schedule, step)
        for part, passes, spots in zip(self.parts, self.order.passes, examples, strict=True):
            shards, _ = passes.locate(spots.inner, np.zeros(1, np.int64))
            examine(part.dataset, int(shards[0]))
        settle_labels(self.parts)
        if len(self.parts) > 1:
            values, declared = zip(*self.safely(lambda: self._examples_of_each_part(examples)), strict=True)
            check_declared(declared)
            recipes = [part.recipe for part in self.parts]
            parts_meet = not self.parts[0].arrangement.bucket_count
            self._template = Template(list(zip(recipes, values, strict=True)), parts_meet=parts_meet)

    def plan(self, schedule: Schedule, step: Step, banned: Banned | None = None, room: Array | None = None) -> Plan:
        started = time.perf_counter()
        positions, is_padding = self._positions(schedule, step)
        kept = np.arange(len(positions))
        shares = self._shares(schedule, positions, kept, banned or {})
        attempts = np.zeros_like(positions)
        for _, rows, draft in shares:
            attempts[rows] = draft.attempts
        is_filler = is_padding | (attempts > 0)

        shown = shares
        if is_filler.any() and self._plans_real_rows_alone:
            kept = kept[:1] if is_filler.all() else kept[~is_filler]  # DALI takes no empty batch.
            shown = self._shares(schedule, positions, kept, banned or {})
        plan = self._built(shown, is_filler[kept], room)
        for seats in plan.seats.values():
            seats[:, 0] = kept[seats[:, 0]]

        plan.attempts = attempts.tolist()
        for _, rows, draft in shares:
            is_real = ~is_padding[rows]
            plan.bad += draft.bad
            plan.tried += draft.tried
            plan.skipped += int(draft.skipped[is_real].sum())
            plan.lost += int(draft.lost[is_real].sum())
            if draft.reading.shortened is not None:
                plan.cut += int((draft.reading.shortened & ~is_filler[rows][draft.seats.rows]).sum())
        plan.plan_seconds = time.perf_counter() - started - plan.read_seconds
        return plan

    def plan_again(self, schedule: Schedule, step: Step, banned: Banned | None = None) -> Plan:
        """In the training process, for a step whose images could not be read or decoded."""
        if not self.apart:
            return for_this_process(self.plan(schedule, step, banned))
        return in_a_fork(lambda: for_another_process(self.plan(schedule, step, banned), inline=False))

    def explain(self, schedule: Schedule, step: Step) -> list[dict[str, Any]]:
        """What `Loader.explain` gives, with each part as its number."""
        positions, is_padding = self._positions(schedule, step)
        explained = {}
        for part, rows, draft in self._shares(schedule, positions, np.arange(len(positions)), {}):
            descriptions = described_rows(draft, self.parts[part].recipe.views, packs=self._packs)
            for row, description in zip(rows.tolist(), descriptions, strict=True):
                place = {"part": part, "position": int(positions[row]), "padding": bool(is_padding[row])}
                explained[row] = description | place
        in_order = [explained[row] for row in range(len(positions))]
        if self._leaves_out:
            return [row for row in in_order if not row["stand_in"] and not row["padding"]]
        return in_order

    def shards_of(self, schedule: Schedule, step: Step) -> list[tuple[Dataset, int]]:
        """Those that a step reads on this rank, unless it needs stand-ins."""
        places = self.order.shards_at(schedule.positions(step)[0])
        return [(self.parts[part].dataset, shard) for part, shard in places]

    def describe(self, schedule: Schedule, step: Step | None) -> str:
        """A step and its shards, for a message. Those that have not been downloaded come first."""
        if step is None:
            return "the epoch's end"
        shards = sorted(self.shards_of(schedule, step), key=lambda place: place[0].is_at_hand(place[1]))
        names = listed([dataset.label(shard) for dataset, shard in shards], 8)
        return f"epoch {step.epoch} at sample {step.offset:,}, which reads {names},"

    def progress(self) -> list[int]:
        """Changes as long as downloads get bytes."""
        return [part.dataset.storage.downloads.progress() for part in self.parts if part.dataset.remote]

    @property
    def _plans_real_rows_alone(self) -> bool:
        """Rows that meet in a paired step or in `finish` are cut from the finished batch instead."""
        first = self.parts[0]
        meet_in_a_step = any(step.paired for view in self.columns.views.values() for step in view.steps)
        may_meet_in_finish = first.arrangement.group_size > 1 and first.recipe.row_wise
        return self._leaves_out and not meet_in_a_step and not may_meet_in_finish

    def _first_spots(self, schedule: Schedule, step: Step) -> list[Spots]:
        """For each part, the first row that this rank's lane has of it from a step on; or else any of that lane."""
        first = schedule.positions(step)[0][:1]
        ahead = BLOCK if len(self.parts) > 1 else 1
        owners, inner = self.order.blend.locate(first[0] + schedule.lanes * np.arange(ahead))
        spots = []
        for part in range(len(self.parts)):
            of_part = inner[owners == part][:1]
            spots.append(Spots(first, of_part if len(of_part) else first % schedule.lanes, schedule.groups(first)))
        return spots

    def _examples_of_each_part(self, examples: Sequence[Spots]) -> list[tuple[dict[Address, Any], dict[str, str]]]:
        """What its recipe makes of one row, and declares of it."""
        drafter = self._drafter._replace(skip=True)
        of_each = zip(self.parts, self.order.passes, examples, strict=True)
        drafts = [drafter.draft(part, passes, spots, {}) for part, passes, spots in of_each]
        return [(draft.values, draft.reading.declared) for draft in drafts]

    def _positions(self, schedule: Schedule, step: Step) -> tuple[Array, Array]:
        positions, is_padding = schedule.positions(step)
        return positions, is_padding | self.order.repeated(positions)

    def _shares(self, schedule: Schedule, positions: Array, kept: Array, banned: Banned) -> list[_Share]:
        """For a batch of the `kept` ones among a step's positions."""
        owners, inner = self.order.blend.locate(positions)
        groups = schedule.groups(positions)
        shares = []
        for number, (part, passes) in enumerate(zip(self.parts, self.order.passes, strict=True)):
            rows = np.flatnonzero(owners[kept] == number)
            if len(rows):
                places = kept[rows]
                spots = Spots(positions[places], inner[places], groups[places])
                shares.append(_Share(number, rows, self._drafter.draft(part, passes, spots, _among(banned, places))))
        return shares

    def _built(self, shares: list[_Share], is_filler: Array, room: Array | None) -> Plan:
        count = len(is_filler)
        if self._template:
            values = self._template.merged([(rows, draft.values) for _, rows, draft in shares], count)
        else:
            values = dict(shares[0].draft.values)
        if self._with_info:
            values |= self._info(shares, is_filler)
        drafts = [share.draft for share in shares]
        pixels = describe_pixels([(rows, draft) for _, rows, draft in shares], self.columns, count)
        arrays = {address: value for address, value in values.items() if isinstance(value, np.ndarray)}
        arrays |= {(ABSENT, name): absent for name, absent in pixels.absent.items()}
        return Plan(
            sum(len(draft.samples) for draft in drafts),
            pixels.table,
            pixels.images,
            pixels.seats,
            pixels.leading,
            *bundle_arrays(arrays, len(pixels.table), room),
            lists={address: value for address, value in values.items() if isinstance(value, list)},
            order=list(values),
            fillers=is_filler.tolist(),
            remarks=[remark for draft in drafts for remark in draft.reading.remarks],
            read_seconds=sum(draft.reading.seconds for draft in drafts),
        )

    def _info(self, shares: list[_Share], is_filler: Array) -> dict[Address, Any]:
        keys: list[Any] = [None] * len(is_filler)
        info: dict[Address, Any] = {("__key__",): keys, ("__filler__",): is_filler}
        for _, rows, draft in shares:
            for row, key in zip(rows.tolist(), keys_by_row(draft, packs=self._packs), strict=True):
                keys[row] = key
            for name, values in info_of_crops(self.columns.views, draft.crops, len(rows)).items():
                info.setdefault((name,), np.empty((len(keys), *values.shape[1:]), values.dtype))[rows] = values
        return info


def _among(banned: Banned, places: Array) -> Banned:
    """Those that lie at these places of the step, by their number among them."""
    return {
        (int(places.searchsorted(place)), attempt, slot): reason
        for (place, attempt, slot), reason in banned.items()
        if place in places
    }


def for_this_process(plan: Plan) -> Plan:
    """A region may be a view of a user's array, which may be filled anew while this batch is on its way."""
    for wanted, members in plan.images.items():
        copies = {line: region.copy() for line, region in members.decoded.items()}
        plan.images[wanted] = replace(members, decoded=copies)
    return plan


def for_another_process(plan: Plan, *, inline: bool) -> Plan:
    """Image bytes travel as (file, offset, size), or `inline` where the receiver may not find that file."""
    plan.images = {wanted: members.held() if inline else members.portable() for wanted, members in plan.images.items()}
    return plan
