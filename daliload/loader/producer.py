"""Gives the batch of any step: opens the data, and starts and stops the stream for this rank."""

import logging
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from daliload.base.arrays import Array
from daliload.loader import placement
from daliload.loader.dali_reader import ReaderSupply, check_reader
from daliload.loader.phases import Phase
from daliload.loader.settings import Settings
from daliload.loader.state import States, blend_of
from daliload.loader.stream import PLANS_HELD, Stream
from daliload.loader.supply import Supply
from daliload.order.blend import Blend
from daliload.order.passes import Passes
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.runner import Setup
from daliload.planning.exclusion import check_excluded
from daliload.planning.forked_workers import ForkedWorkers
from daliload.planning.losses import Ledger
from daliload.planning.mixture import Mixture, Part
from daliload.planning.parts import OpenPart, open_part, settle_labels
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.prefetch import Prefetcher
from daliload.planning.ray_workers import RayWorkers
from daliload.planning.workers import NoWorkers, Workers
from daliload.recipes.base import Recipe
from daliload.sources.key_lists import KeyList
from daliload.sources.layout import Layout
from daliload.sources.opening import examine, layout_of

_log = logging.getLogger("daliload")


class _Running(NamedTuple):
    stream: Stream
    schedule: Schedule
    device: torch.device
    release: Callable[[], Any]


class Producer:
    """Rank and device are looked up anew until the stream runs: a launcher may start its ranks after this is built."""

    def __init__(self, source: Any, recipe: Recipe | None, settings: Settings, devices: int) -> None:
        """`devices` is how many of a node's GPUs one rank drives."""
        self._settings, self._devices = settings, devices
        self._running: _Running | None = None
        placement.find_device(settings.device)
        placement.find_rank(settings.rank, settings.world_size)
        mixture = isinstance(source, Mixture)
        if mixture and settings.epoch_size is None:
            raise ValueError("A Mixture has no natural end. Give epoch_size, the samples of an epoch over all ranks.")
        parts = source.parts if mixture else [Part(source)]
        self._excluded = None if settings.exclude is None else KeyList("exclude", settings.exclude)
        self._names, self._repeats = (
            [part.name for part in parts],
            [settings.repeats * int(part.repeats) for part in parts],
        )
        opened = [self._open(part, number, recipe) for number, part in enumerate(parts)]
        settle_labels(opened)
        if self._excluded:
            check_excluded(self._excluded, [part.dataset for part in opened])
        if settings.reader == "dali":
            check_reader(opened[0], settings, mixture=mixture)
        self._weights = weights = [float(part.weight) for part in parts]
        blend = Blend(weights, seed=settings.seed, lanes=settings.lanes)
        self._planner = Planner(opened, blend, seed=settings.seed, skip=settings.skip, with_info=settings.with_info)
        self.recipe = _own_recipe(parts, opened, recipe)
        self.num_samples = sum(
            own.selection.samples if own.selection else int(own.dataset.counts.sum()) for own in opened
        )
        self.ledger = Ledger(settings.max_error_rate, self.num_samples, [part.losses for part in opened])
        self._take_measure()
        self.phase = self.states.first_phase
        self._planner.prepare(self.schedule, Step(0, 0), local_only=True)
        for part in opened:
            _log.info("%s", layout_of(part.dataset).summary)

    def _take_measure(self) -> None:
        settings, parts = self._settings, self._planner.parts
        self.epoch_size = settings.epoch_size or parts[0].passes.size
        rows = sum(int((part.selection or part.dataset).counts.sum()) for part in parts)
        self._samples_a_row = self.num_samples / rows
        order = {name: getattr(settings, name) for name in ("seed", "shuffle", "shuffle_window", "lanes")}
        sizes = {"epoch_size": self.epoch_size, "repeats": self._repeats, "weights": self._weights}
        self.states = States(parts, self._names, **order, **sizes)

    def make_room_for(self, state: Any) -> None:
        """Under a filter or packing, a shard that has been cut since this state gets its rows back, for stand-ins."""
        for part, record, earlier in self.states.other_selections(state):
            if part.selection and part.selection.restore(earlier.outline, earlier.selection):
                self.close()
                part.passes = self._passes(
                    part.selection.counts, record.repeats, self.phase.parts[record.number].number
                )
                self._take_measure()

    def account_for(self, plan: Plan, step: Step) -> None:
        schedule = self.schedule
        self.ledger.add(plan, int(schedule.start_of(step) * self._samples_a_row) // schedule.world_size)

    def _open(self, part: Part, number: int, recipe: Recipe | None) -> OpenPart:
        settings = self._settings
        opened = open_part(part, recipe, strict=not settings.skip, timeout=settings.timeout)
        opened.losses.check(opened.dataset.layout.source, settings.max_error_rate, strict=not settings.skip)
        return OpenPart(*opened, self._passes(opened.counts, self._repeats[number], number), self._excluded)

    def _passes(self, counts: Array, repeats: int, number: int) -> Passes:
        settings = self._settings
        order = {"seed": settings.seed, "window": settings.shuffle_window, "lanes": settings.lanes}
        return Passes(counts, shuffle=settings.shuffle, repeats=repeats, part=number, **order)

    def enter(self, phase: Phase, step: Step) -> None:
        """From this step on, give the batches of this phase."""
        group, lanes = self._planner.group_size, self._settings.lanes
        if group > 1 and step.offset % (group * lanes) and step.offset < self.epoch_size:
            raise ValueError(
                f"The state stands at sample {step.offset:,} of its epoch, within one of this recipe's groups, which "
                f"begin every {group * lanes} samples. Use a state at such a sample, or at an epoch's end."
            )
        if phase.start and self._settings.fixed_epoch:
            raise ValueError("With fixed_epoch every epoch is the first, so a run cannot change its parts or weights.")
        if phase.order != self.phase.order:
            self.close()
            self._planner.blend = blend_of(phase, self._weights, self._settings.seed, self._settings.lanes)
            for part, record in zip(self._planner.parts, phase.parts, strict=True):
                counts = part.selection.counts if part.selection else part.dataset.counts
                part.passes = self._passes(counts, record.repeats, record.number)
        self.phase = phase

    def explain(self, step: Step, rank: int | None) -> list[dict[str, Any]]:
        schedule = self.schedule
        if rank is not None:
            schedule = replace(schedule, rank=placement.find_rank(rank, schedule.world_size)[0])
        self._check_in_phase(step)
        self._planner.prepare(schedule, step)
        rows = self._planner.explain(schedule, step)
        return [row | {"part": self._names[row["part"]] or row["part"]} for row in rows]

    def _check_in_phase(self, step: Step) -> None:
        if (start := self.schedule.start_of(step)) < self.phase.start:
            raise ValueError(
                f"That step begins at position {start:,}, in an earlier phase: these parts and weights hold from "
                f"{self.phase.start:,} on. Use a loader of the earlier ones, with a state of that phase."
            )

    @property
    def layouts(self) -> list[Layout]:
        for part in self._planner.parts:
            examine(part.dataset)
        settle_labels(self._planner.parts)
        return [layout_of(part.dataset) for part in self._planner.parts]

    @property
    def device(self) -> torch.device:
        return self._running.device if self._running else placement.find_device(self._settings.device)

    @property
    def schedule(self) -> Schedule:
        if self._running:
            return self._running.schedule
        settings = self._settings
        rank, world_size = placement.find_rank(settings.rank, settings.world_size)
        schedule = Schedule(
            epoch_size=self.epoch_size,
            batch_size=settings.batch_size,
            drop_last=settings.drop_last,
            rank=rank,
            world_size=world_size,
            lanes=settings.lanes,
            shift=self.phase.shift,
            fixed_epoch=settings.fixed_epoch,
            group_size=(group := self._planner.group_size),
        )
        if group > 1 and (settings.batch_size % group or schedule.global_batch % (settings.lanes * group)):
            fix = f"Make batch_size a multiple of {group}"
            if settings.lanes > 1:
                fix += (
                    f", and the batch of all ranks (now {schedule.global_batch}) a multiple of {settings.lanes * group}"
                )
            if "group_size" in getattr(self.recipe, "__dataclass_fields__", ()):
                fix += ", or lower the recipe's group_size"
            raise ValueError(f"This recipe works on groups of {group} rows. {fix}.")
        if not schedule.steps_from(0):
            unit = "samples" if self.recipe.capacity is None else "packed rows"
            raise ValueError(
                f"An epoch has {self.epoch_size} {unit}, fewer than one global batch of {settings.batch_size} x "
                f"{world_size} ranks. Lower batch_size, raise epoch_size, or pass drop_last=False."
            )
        if settings.reader == "dali" and not settings.drop_last and self.epoch_size % schedule.global_batch:
            raise ValueError('reader="dali" cannot give a short last batch. Pass drop_last=True, or reader="indexed".')
        return schedule

    def get(self, step: Step) -> tuple[Plan, dict[str, Any], dict[str, float]]:
        """The plan, the batch, and the seconds waited for each stage."""
        self._check_in_phase(step)
        try:
            self._running = self._running or self._start(step)
            plan, batch = self._running.stream.get(step, self.recipe.finish)
        except BaseException:
            self.close()  # Whatever broke, the next call starts afresh at the same step.
            raise
        return plan, batch, self._running.stream.waits.seconds

    def advice(self, stage: str) -> str:
        """The setting to change if the caller waits for this stage."""
        workers, threads, cores = self._resources()
        more_workers = f"raise num_workers (now {workers})"
        if stage == "planning":
            return more_workers if workers < cores else f'{more_workers}, or plan on other nodes with engine="ray"'
        if stage == "reading":
            return "raise lanes or cache_size" if self._planner.remote else f"{more_workers}, or use a faster disk"
        if not self._planner.columns.views:
            return "raise batch_size, since handing over a batch has a fixed cost"
        if self.device.type == "cuda":
            return f"tune hw_decoder_load and num_threads (now {threads}) with `daliload bench sweep=true`"
        return f"raise num_threads (now {threads})" if threads < cores else "use a GPU, or more cores and num_threads"

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            running.release()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": None}

    def _resources(self) -> tuple[int, int, int]:
        """Workers, threads, and the cores that this rank has for them."""
        settings, cores = self._settings, placement.cores_of_rank(self.schedule.world_size, self._devices)
        workers, threads = placement.default_resources(
            cores, decodes=bool(self._planner.columns.views), gpu=self.device.type == "cuda"
        )
        if settings.num_workers is not None:
            workers = settings.num_workers
        elif settings.engine == "ray":
            workers = max(workers, 1)
        return workers, settings.num_threads or threads, cores

    def _start(self, step: Step) -> _Running:
        settings, planner, schedule, device = self._settings, self._planner, self.schedule, self.device
        count, threads, _ = self._resources()
        place = f"rank {schedule.rank} of {schedule.world_size}"
        _log.info("Loading on %s with num_workers=%d and num_threads=%d, as %s.", device, count, threads, place)
        nodes = placement.node_count(schedule.world_size, self._devices)
        if planner.remote and nodes > 1 and settings.lanes == 1:
            _log.warning("Every node downloads every shard. With lanes=%d, each would fetch only its own.", nodes)
        # Ray's actors download to their own nodes.
        prefetcher = None if settings.engine == "ray" else Prefetcher(planner, schedule)
        if prefetcher and planner.remote:
            prefetcher.fetch_first(step)
        planner.prepare(schedule, step)
        workers: Workers
        if settings.engine == "ray":
            workers = RayWorkers(planner, schedule, settings.timeout, count, settings.ray_options)
        elif count:
            workers = ForkedWorkers(planner, schedule, settings.timeout, count, PLANS_HELD)
        else:
            workers = NoWorkers(planner, schedule, settings.timeout)
        setup = Setup(planner.columns, settings.batch_size, device, threads, settings.decoder)
        supply = (ReaderSupply if settings.reader == "dali" else Supply)(planner, schedule, setup)
        stream = Stream(workers, supply, prefetcher)
        return _Running(stream, schedule, device, weakref.finalize(self, stream.close))


def _own_recipe(parts: Sequence[Part], opened: Sequence[OpenPart], given: Recipe | None) -> Recipe:
    """The loader's, as the first part without one of its own has adapted it. Without any: the first part's."""
    adapted = (own.recipe for part, own in zip(parts, opened, strict=True) if part.recipe is None)
    return next(adapted, given or opened[0].recipe)
