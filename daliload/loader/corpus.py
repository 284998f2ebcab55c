"""All that a loader reads: its parts with their order, their losses, and the phase of the run."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daliload.base.errors import spelt
from daliload.loader import placement
from daliload.loader.dali_reader import check_reader
from daliload.loader.settings import Settings
from daliload.loader.states.phases import Phase
from daliload.loader.states.saved import States, blend_of
from daliload.order.blend import Blend
from daliload.order.buckets import BucketPasses
from daliload.order.cells import CellPasses
from daliload.order.passes import Passes
from daliload.order.schedule import BucketSchedule, Schedule, Step
from daliload.planning.losses import Ledger
from daliload.planning.mixture import Mixture, Part
from daliload.planning.parts import Opened, OpenPart, open_part, settle_labels
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.scans.buckets import cells_of
from daliload.planning.scans.exclusion import check_excluded
from daliload.recipes.base import Recipe, earlier_classes, note_classes
from daliload.sources.key_lists import KeyList
from daliload.sources.layout import Layout
from daliload.sources.opening import examine, layout_of

_log = logging.getLogger("daliload")


class Corpus:
    def __init__(self, source: Any, recipe: Recipe | None, settings: Settings) -> None:
        self._settings, ranks = settings, placement.find_rank(settings.rank, settings.world_size)
        mixture = isinstance(source, Mixture)
        if mixture and settings.evaluation:
            raise ValueError(
                "A Mixture draws by weight, so it cannot give each sample once. Evaluate each part by itself."
            )
        given = recipe
        self._earlier_classes = earlier_classes(given)
        if settings.evaluation and isinstance(recipe, Recipe):
            name, recipe = type(recipe).__name__, recipe.for_evaluation()
            if not isinstance(recipe, Recipe):
                raise ValueError(f"{name}.for_evaluation must return a recipe, not {recipe!r}.")
        if mixture and settings.epoch_size is None:
            raise ValueError("A Mixture has no natural end. Give epoch_size, the samples of an epoch over all ranks.")
        parts = source.parts if mixture else [Part(source)]
        self._excluded = None if settings.exclude is None else KeyList("exclude", settings.exclude)
        self._names = [part.name for part in parts]
        self._repeats = [settings.repeats * int(part.repeats) for part in parts]
        self._unset_group = settings.batch_size  # for buckets whose recipe gives none
        opened = [self._open(part, number, recipe) for number, part in enumerate(parts)]
        settle_labels(opened)
        if self._excluded:
            check_excluded(self._excluded, [part.dataset for part in opened])
        if settings.reader == "dali":
            check_reader(opened[0], settings, mixture=mixture)
        self._weights = weights = [float(part.weight) for part in parts]
        blend = Blend(weights, seed=settings.seed, lanes=settings.lanes, group=opened[0].group or 1)
        self.planner = Planner(
            opened,
            blend,
            seed=settings.seed,
            skip=settings.skip,
            with_info=settings.with_info,
            forks=settings.forks,
            leaves_out=settings.leaves_out,
        )
        self.recipe = _own_recipe(parts, opened, recipe)
        self.num_samples = sum(
            own.selection.samples if own.selection else int(own.dataset.counts.sum()) for own in opened
        )
        self.ledger = Ledger(settings.max_error_rate, self.num_samples, [part.losses for part in opened])
        self._take_measure()
        self.phase = self.states.first_phase
        self.planner.prepare(self.schedule(*ranks), Step(0, 0), local_only=True)
        if not settings.evaluation:
            note_classes([given, self.recipe], opened[0].dataset.labels.classes)
        for part in opened:
            _log.info("%s", layout_of(part.dataset).summary)

    def _take_measure(self) -> None:
        settings, parts = self._settings, self.planner.parts
        self.epoch_size = settings.epoch_size or parts[0].passes.size
        if parts[0].group and self.epoch_size % (unit := parts[0].group * settings.lanes):
            raise ValueError(f"With buckets, epoch_size must be a multiple of group_size x lanes, which is {unit}.")
        rows = sum(int((part.selection or part.dataset).counts.sum()) for part in parts)
        self._samples_a_row = self.num_samples / rows
        order = {name: getattr(settings, name) for name in ("seed", "shuffle", "shuffle_window", "lanes")}
        sizes = {"epoch_size": self.epoch_size, "repeats": self._repeats, "weights": self._weights}
        self.states = States(parts, self._names, **order, **sizes)

    def make_room_for(self, state: Any) -> bool:
        """Whether the order has changed, to be this state's: by its buckets' groups, or as a cut shard got its rows."""
        changed, parts = False, self.planner.parts
        unset = parts[0].group and all(part.recipe.group_size == 1 for part in parts)
        if unset and (group := self.states.group_of(state)) not in (0, parts[0].group):
            self._check_batch(group)
            changed, self._unset_group = True, group
            for part, record in zip(parts, self.phase.parts, strict=True):
                part.passes = self._passes(part, record.repeats, record.number)
            self.planner.blend = blend_of(self.phase, self._weights, self._settings.seed, self._settings.lanes, group)
            self._take_measure()
        for part, record, earlier in self.states.other_selections(state):
            if (
                part.selection
                and not (part.group or part.weights)
                and part.selection.restore(earlier.outline, earlier.selection)
            ):
                changed, number = True, self.phase.parts[record.number].number
                part.passes = self._passes(part, record.repeats, number)
                self._take_measure()
        return changed

    def account_for(self, plan: Plan, schedule: Schedule, step: Step) -> None:
        self.ledger.add(plan, int(schedule.start_of(step) * self._samples_a_row) // schedule.world_size)

    def _open(self, part: Part, number: int, recipe: Recipe | None) -> OpenPart:
        settings = self._settings
        options: dict[str, Any] = {"strict": not settings.skip, "timeout": settings.timeout, "forks": settings.forks}
        opened = open_part(part, recipe, earlier_classes=self._earlier_classes, **options)
        if settings.evaluation and opened.weights:
            raise ValueError("An evaluation gives each sample once, so weights cannot act on it. Leave them out.")
        opened.losses.check(opened.dataset.layout.source, settings.max_error_rate, strict=not settings.skip)
        return OpenPart(*opened, self._passes(opened, self._repeats[number], number), self._excluded)

    def _passes(self, part: Opened | OpenPart, repeats: int, number: int) -> Passes:
        settings, recipe, counts = self._settings, part.recipe, (part.selection or part.dataset).counts
        order: dict[str, Any] = {"seed": settings.seed, "window": settings.shuffle_window, "lanes": settings.lanes}
        order |= {"shuffle": settings.shuffle, "repeats": repeats, "part": number}
        if not recipe.buckets and not part.weights:
            return Passes(counts, **order)
        cells = cells_of(counts, recipe, part.selection, part.weights)
        if not recipe.buckets:
            return CellPasses(cells, **order)
        group = self._unset_group if recipe.group_size == 1 else recipe.group_size
        aspects = np.array([width / height for width, height in recipe.buckets])
        return BucketPasses(cells, aspects, group, rigid=not recipe.fits_any_bucket, **order)

    def _check_batch(self, group: int) -> None:
        if group % self._settings.batch_size:
            raise ValueError(f"Groups of {group} rows share a bucket, so batch_size must divide {group}.")

    def enter(self, phase: Phase, step: Step) -> bool:
        """From this step on, give the batches of this phase. Returns whether its order is another."""
        group, lanes = self.planner.group_size, self._settings.lanes
        if group > 1 and step.offset % (group * lanes) and step.offset < self.epoch_size:
            raise ValueError(
                f"The state stands at sample {step.offset:,} of its epoch, within one of this recipe's groups, which "
                f"begin every {group * lanes} samples. Use a state at such a sample, or at an epoch's end."
            )
        if (shared := self.planner.parts[0].group) and phase.start % (shared * lanes):
            raise ValueError(
                f"With buckets, a mix can change only at a multiple of {shared * lanes} samples. Use such a state."
            )
        if phase.start and self._settings.fixed_epoch:
            raise ValueError("With fixed_epoch every epoch is the first, so a run cannot change its parts or weights.")
        if changed := phase.order != self.phase.order:
            self.planner.blend = blend_of(phase, self._weights, self._settings.seed, lanes, shared or 1)
            for part, record in zip(self.planner.parts, phase.parts, strict=True):
                part.passes = self._passes(part, record.repeats, record.number)
        self.phase = phase
        return changed

    def check_in_phase(self, schedule: Schedule, step: Step) -> None:
        if (start := schedule.start_of(step)) < self.phase.start:
            raise ValueError(
                f"That step begins at position {start:,}, in an earlier phase: these parts and weights hold from "
                f"{self.phase.start:,} on. Use a loader of the earlier ones, with a state of that phase."
            )

    @property
    def layouts(self) -> list[Layout]:
        for part in self.planner.parts:
            examine(part.dataset)
        settle_labels(self.planner.parts)
        return [layout_of(part.dataset) for part in self.planner.parts]

    def explain(self, schedule: Schedule, step: Step) -> list[dict[str, Any]]:
        self.check_in_phase(schedule, step)
        self.planner.prepare(schedule, step)
        rows = self.planner.safely(lambda: self.planner.explain(schedule, step))
        return [row | {"part": self._names[row["part"]] or row["part"]} for row in rows]

    def schedule(self, rank: int, world_size: int) -> Schedule:
        settings = self._settings
        kind: Any = Schedule
        if (first := self.planner.parts[0]).group:
            self._check_batch(first.group)
            if world_size % settings.lanes:
                raise ValueError(
                    f"With buckets a batch lies in one lane, so the ranks must be a multiple of lanes={settings.lanes}."
                )
            kind = partial(BucketSchedule, used=settings.epoch_size or first.passes.used)
        schedule: Schedule = kind(
            epoch_size=self.epoch_size,
            batch_size=settings.batch_size,
            drop_last=settings.drop_last,
            rank=rank,
            world_size=world_size,
            lanes=settings.lanes,
            shift=self.phase.shift,
            fixed_epoch=settings.fixed_epoch,
            even=settings.leaves_out,
            group_size=(group := self.planner.group_size),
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
                f"{world_size} ranks. Lower batch_size, raise epoch_size, or pass {spelt('drop_last', False)}."
            )
        if settings.reader == "dali" and not settings.drop_last and self.epoch_size % schedule.global_batch:
            raise ValueError(
                f'reader="dali" cannot give a short last batch. Pass {spelt("drop_last", True)}, or reader="indexed".'
            )
        return schedule


def _own_recipe(parts: Sequence[Part], opened: Sequence[OpenPart], given: Recipe | None) -> Recipe:
    """The loader's, as the first part without one of its own has adapted it. Without any: the first part's."""
    adapted = (own.recipe for part, own in zip(parts, opened, strict=True) if part.recipe is None)
    return next(adapted, given or opened[0].recipe)
