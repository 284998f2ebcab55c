"""The plan of a step, as a pure function that any process can compute."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from daliload.base.arrays import Address, Array
from daliload.base.errors import listed
from daliload.base.processes import in_a_fork
from daliload.order.blend import BLOCK, Blend
from daliload.order.schedule import Schedule, Step
from daliload.pixels.table import Columns
from daliload.pixels.views import Crops, View
from daliload.planning.drafts import Draft
from daliload.planning.parts import Banned, OpenPart, Spots, settle_labels
from daliload.planning.pixels import describe_pixels
from daliload.planning.plans import ABSENT, Plan, bundle_arrays
from daliload.recipes.preset import may_start_threads
from daliload.recipes.signature import signature
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.opening import examine

_Result = TypeVar("_Result")


class Planner:
    """Finds a step's samples in the order, has each part's recipe draft its rows, and joins the drafts."""

    def __init__(
        self,
        parts: Sequence[OpenPart],
        blend: Blend,
        *,
        seed: int,
        skip: bool,
        with_info: bool,
        forks: bool,
        leaves_out: bool,
    ) -> None:
        """`forks`: whether workers may be forked from this process. `leaves_out`: stand-ins and padding get no row."""
        self.parts, self.blend = parts, blend
        self._seed, self._skip, self._with_info = seed, skip, with_info
        self.columns = Columns(_shared_views(parts))
        self.group_size = _shared_group_size(parts)
        self._packs = any(part.recipe.capacity is not None for part in parts)
        self.remote = any(part.dataset.remote for part in parts)
        # Rows that meet in a paired step or in `finish` are cut from the finished batch instead.
        meet = any(step.paired for view in self.columns.views.values() for step in view.steps)
        self._replans = leaves_out and not meet and not (self.group_size > 1 and parts[0].recipe.row_wise)
        self._leaves_out = leaves_out
        self.decodes_video = any(view.frames for view in self.columns.views.values())
        self.apart = forks and (self.decodes_video or any(may_start_threads(part.recipe) for part in parts))
        self._template: dict[Address, Any] = {}  # for a mixture: each key's value where a part lacks it

    def safely(self, task: Callable[[], _Result]) -> _Result:
        """For whatever calls a recipe outside the workers."""
        return in_a_fork(task) if self.apart else task()

    def plan_again(self, schedule: Schedule, step: Step, banned: Banned | None = None) -> Plan:
        """In the training process, for a step whose images could not be read or decoded."""
        if not self.apart:
            return for_this_process(self.plan(schedule, step, banned))
        return in_a_fork(lambda: for_another_process(self.plan(schedule, step, banned), inline=False))

    def prepare(self, schedule: Schedule, step: Step, *, local_only: bool = False) -> None:
        """Look for the recipes' fields, and learn a mixture's keys. Reads only shards that this rank needs soon."""
        if self._template or (local_only and self.remote):
            return
        soon = schedule.positions(step)[0][0] + schedule.lanes * np.arange(BLOCK if len(self.parts) > 1 else 1)
        owners, inner = self.blend.locate(soon)
        firsts = [np.append(inner[owners == n], soon[0] % schedule.lanes)[:1] for n in range(len(self.parts))]
        for part, first in zip(self.parts, firsts, strict=True):
            examine(part.dataset, int(part.passes.locate(first, np.zeros(1, np.int64))[0][0]))
        settle_labels(self.parts)
        if len(self.parts) > 1 and not self.parts[0].group:
            spots = [Spots(soon[:1], first, schedule.groups(soon[:1])) for first in firsts]
            self._template = self.safely(lambda: self._keys_of_all(spots))

    def _keys_of_all(self, examples: Sequence[Spots]) -> dict[Address, Any]:
        template: dict[Address, Any] = {}
        for part, spots in zip(self.parts, examples, strict=True):
            for address, value in part.draft(self._seed, spots, {}, skip=True).values.items():
                _add_to_template(template, address, value, part.recipe.absent("/".join(address)))
        return template

    def shards_of(self, schedule: Schedule, step: Step) -> list[tuple[Dataset, int]]:
        """Those that a step reads on this rank, unless it needs stand-ins."""
        owners, inner = self.blend.locate(schedule.positions(step)[0])
        found = []
        for number, part in enumerate(self.parts):
            own = inner[owners == number]
            found += [
                (part.dataset, shard) for shard in np.unique(part.passes.locate(own, np.zeros_like(own))[0]).tolist()
            ]
        return found

    def describe(self, schedule: Schedule, step: Step | None) -> str:
        """A step and its shards, for a message. Those that have not been downloaded come first."""
        if step is None:
            return "the epoch's end"
        shards = sorted(self.shards_of(schedule, step), key=lambda found: found[0].is_at_hand(found[1]))
        names = listed([dataset.label(shard) for dataset, shard in shards], 8)
        return f"epoch {step.epoch} at sample {step.offset:,}, which reads {names},"

    def progress(self) -> list[int]:
        """Changes as long as downloads get bytes."""
        return [part.dataset.storage.downloads.progress() for part in self.parts if part.dataset.remote]

    def plan(self, schedule: Schedule, step: Step, banned: Banned | None = None, room: Array | None = None) -> Plan:
        started = time.perf_counter()
        positions, padding = self._positions(schedule, step)
        drafts, attempts = list(self._drafts(schedule, positions, banned or {}).values()), np.zeros_like(positions)
        for rows, draft in drafts:
            attempts[rows] = draft.attempts
        fillers, kept, shown = padding | (attempts > 0), np.arange(len(positions)), drafts
        if self._replans and fillers.any():
            kept = kept[:1] if fillers.all() else kept[~fillers]  # DALI takes no empty batch.
            shown = list(self._drafts(schedule, positions, banned or {}, kept).values())
        plan = _build_plan(self._values(shown, fillers[kept]), shown, self.columns, len(kept), room)
        for seats in plan.seats.values():
            seats[:, 0] = kept[seats[:, 0]]
        plan.attempts, plan.fillers = attempts.tolist(), fillers[kept].tolist()
        plan.bad = [bad for _, draft in drafts for bad in draft.bad]
        plan.skipped = sum(int(draft.skipped[~padding[rows]].sum()) for rows, draft in drafts)
        plan.tried = sum(draft.tried for _, draft in drafts)
        plan.lost = sum(int(draft.lost[~padding[rows]].sum()) for rows, draft in drafts)
        plan.plan_seconds = time.perf_counter() - started - plan.read_seconds
        return plan

    def _positions(self, schedule: Schedule, step: Step) -> tuple[Array, Array]:
        positions, padding = schedule.positions(step)
        if self.parts[0].group:  # A batch then has one part.
            owners, inner = self.blend.locate(positions)
            padding |= self.parts[owners[0]].repeated(inner)
        return positions, padding

    def _values(self, drafts: list[tuple[Array, Draft]], fillers: Array) -> dict[Address, Any]:
        values = self._merged(drafts, len(fillers)) if self._template else dict(drafts[0][1].values)
        if self._with_info:
            keys = {row: own for rows, draft in drafts for row, own in zip(rows, self._keys(draft), strict=True)}
            values[("__key__",)] = [keys[row] for row in range(len(fillers))]
            values[("__filler__",)] = fillers
            if self.decodes_video:
                values[("__frames__",)] = self._frame_numbers(drafts, len(fillers))
        return values

    def _frame_numbers(self, drafts: list[tuple[Array, Draft]], count: int) -> Array:
        """Those of the first view that has frames; -1 in the rows of a part without it."""
        name, view = next((name, view) for name, view in self.columns.views.items() if view.frames)
        numbers = np.full((count, *view.time_axes), -1)
        for rows, draft in drafts:
            if crops := draft.values.get(tuple(name.split("/"))):
                numbers[rows] = crops.frames.reshape(-1, *view.time_axes)
        return numbers

    def explain(self, schedule: Schedule, step: Step) -> list[dict[str, Any]]:
        """What `Loader.explain` gives, with each part as its number."""
        positions, padding = self._positions(schedule, step)
        found = {}
        for number, (rows, draft) in self._drafts(schedule, positions, {}).items():
            crops = {name: _crops_by_row(draft, name, view) for name, view in self.parts[number].recipe.views.items()}
            keys = self._keys(draft)
            for own, row in enumerate(rows.tolist()):
                found[row] = {
                    "key": keys[own],
                    "shard": draft.samples.shard(int(draft.seats.rows.searchsorted(own))),
                    "part": number,
                    "position": int(positions[row]),
                    "crops": {name: by_row[own] for name, by_row in crops.items()},
                    "stand_in": bool(draft.attempts[own]),
                    "padding": bool(padding[row]),
                }
        ordered = [found[row] for row in range(len(positions))]
        return [row for row in ordered if not (self._leaves_out and (row["stand_in"] or row["padding"]))]

    def _keys(self, draft: Draft) -> list[Any]:
        """Each row's key; under packing, a list of them."""
        if not self._packs:
            return draft.samples.keys
        keys: list[list[str]] = [[] for _ in draft.attempts]
        for row, key in zip(draft.seats.rows.tolist(), draft.samples.keys, strict=True):
            keys[row].append(key)
        return keys

    def _drafts(
        self, schedule: Schedule, positions: Array, banned: Banned, kept: Array | None = None
    ) -> dict[int, tuple[Array, Draft]]:
        """By the number of each part that has any of the `kept` positions: its rows among those, and its draft."""
        (owners, inner), groups, drafts = self.blend.locate(positions), schedule.groups(positions), {}
        kept = np.arange(len(positions)) if kept is None else kept
        for number, part in enumerate(self.parts):
            if len(places := (owners[kept] == number).nonzero()[0]):
                rows = kept[places]
                own = {
                    (int(rows.searchsorted(row)), n, slot): why for (row, n, slot), why in banned.items() if row in rows
                }
                spots = Spots(positions[rows], inner[rows], groups[rows])
                drafts[number] = places, part.draft(self._seed, spots, own, skip=self._skip)
        return drafts

    def _merged(self, drafts: list[tuple[Array, Draft]], count: int) -> dict[Address, Any]:
        values: dict[Address, Any] = {}
        for address, filler in self._template.items():
            if isinstance(filler, Crops):
                values[address] = filler
            elif isinstance(filler, list):
                values[address] = filler * count
                for rows, draft in drafts:
                    for row, value in zip(rows, draft.values.get(address, ()), strict=False):
                        values[address][row] = value
            else:
                values[address] = np.empty((count, *filler.shape[1:]), filler.dtype)
                for rows, draft in drafts:
                    values[address][rows] = draft.values.get(address, filler)
        return values


def _crops_by_row(draft: Draft, name: str, view: View) -> list[Any]:
    """For each row its crop or None; of a view with pieces, a list of them."""
    crops: Crops = draft.values[tuple(name.split("/"))]
    found: list[list[dict[str, Any]]] = [[] for _ in draft.attempts]
    present, flips = (np.broadcast_to(flags, len(crops.box)) for flags in (crops.present, crops.flip))
    for number, row in enumerate(draft.seats.rows[draft.owners(crops, view.field)].tolist()):
        if present[number]:
            size = {} if crops.size is None else {"size": crops.size[number].tolist()}
            size |= {} if crops.frames is None else {"frames": crops.frames[number].tolist()}
            found[row].append({"box": crops.box[number].tolist(), "flip": bool(flips[number]), **size})
    return found if view.pieces or view.clips > 1 else [own[0] if own else None for own in found]


def _build_plan(
    values: dict[Address, Any], drafts: Sequence[tuple[Array, Draft]], columns: Columns, count: int, room: Array | None
) -> Plan:
    pixels = describe_pixels(drafts, columns, count)
    arrays = {address: value for address, value in values.items() if isinstance(value, np.ndarray)}
    arrays |= {(ABSENT, name): absent for name, absent in pixels.absent.items()}
    return Plan(
        sum(len(draft.samples) for _, draft in drafts),
        pixels.table,
        pixels.images,
        pixels.seats,
        pixels.leading,
        *bundle_arrays(arrays, len(pixels.table), room),
        lists={address: value for address, value in values.items() if isinstance(value, list)},
        order=list(values),
        remarks=[remark for _, draft in drafts for remark in draft.reading.remarks],
        read_seconds=sum(draft.reading.seconds for _, draft in drafts),
    )


def for_this_process(plan: Plan) -> Plan:
    """A region may be a view of a user's array, which may be filled anew while this batch is on its way."""
    for wanted, members in plan.images.items():
        plan.images[wanted] = replace(members, decoded={line: own.copy() for line, own in members.decoded.items()})
    return plan


def for_another_process(plan: Plan, *, inline: bool) -> Plan:
    """Image bytes travel as (file, offset, size), or `inline` where the receiver may not find that file."""
    plan.images = {wanted: members.held() if inline else members.portable() for wanted, members in plan.images.items()}
    return plan


def _shared_views(parts: Sequence[OpenPart]) -> dict[str, View]:
    views: dict[str, View] = {}
    for part in parts:
        for name, view in part.recipe.views.items():
            if views.setdefault(name, view) != view:
                raise ValueError(
                    f"The mixture's recipes differ in their view {name!r}: {views[name]} and {view}. "
                    "Give them the same size, interpolation and normalisation."
                )
    fields = [view.field for view in views.values()]
    if shared := [view.field for view in views.values() if view.pieces and fields.count(view.field) > 1]:
        raise ValueError(f"The mixture shows {shared[0]!r} in a view with pieces and in another. Rename one field.")
    return views


def _shared_group_size(parts: Sequence[OpenPart]) -> int:
    """A group may span parts, so they must all treat it alike."""
    first = parts[0].recipe
    if any(part.group for part in parts):
        if len({part.group for part in parts}) > 1:
            raise ValueError("A recipe of this mixture has buckets. Give all parts such a recipe, with one group_size.")
        return 1
    if any(part.recipe.group_size > 1 for part in parts):
        for part in parts[1:]:
            if part.recipe is not first and signature(part.recipe) != signature(first):
                raise ValueError(
                    "A recipe of this mixture works on groups of rows, as Mixup does, and a group may span parts. "
                    "Give all parts the same recipe."
                )
    return first.group_size


def _add_to_template(template: dict[Address, Any], address: Address, value: Any, absent: Any) -> None:
    def form(filler: Any) -> str:
        return f"{filler.dtype}{list(filler.shape[1:])}" if isinstance(filler, np.ndarray) else type(filler).__name__

    filler = value
    if isinstance(value, np.ndarray):
        filler = np.full_like(value, absent)
    elif isinstance(value, list):
        filler = [absent or ""]
    if form(template.setdefault(address, filler)) != form(filler):
        raise ValueError(
            f"The mixture's recipes differ in {'/'.join(address)!r}: {form(template[address])} and {form(filler)}. "
            "Give them the same lengths and sizes."
        )
