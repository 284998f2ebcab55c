"""A course is all that decides which sample stands at a position. A state gives a new one, and changes none."""

import copy
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from daliload.base.errors import spelt
from daliload.loader.settings import Settings
from daliload.loader.states.phases import Phase, blend_of
from daliload.loader.states.records import Records
from daliload.loader.states.saved import SavedState
from daliload.loader.states.states import States
from daliload.order.schedule import BucketSchedule, Schedule, Step
from daliload.planning.ordering import Order, Shuffling, passes_of
from daliload.planning.parts import OpenPart
from daliload.planning.selecting.cuts import mended


class Mix(NamedTuple):
    """What the user has set for each part."""

    names: list[str | None]
    weights: list[float]
    repeats: list[int]


class Course:
    """`bucket_run` is how many positions share a bucket, and 0 without buckets. `phase` is by default the first."""

    def __init__(
        self, parts: Sequence[OpenPart], mix: Mix, settings: Settings, bucket_run: int, phase: Phase | None = None
    ) -> None:
        self.parts = parts
        self.bucket_run = bucket_run
        self._mix = mix
        self._settings = settings
        self._group_size = parts[0].arrangement.group_size
        self._records = Records(parts, mix.names, mix.repeats, bucket_run)
        self.phase = phase or self._records.first_phase
        self.order = self._order_in(self.phase)
        self.epoch_size: int = settings.epoch_size or self.order.passes[0].size
        if bucket_run and self.epoch_size % (unit := bucket_run * settings.lanes):
            raise ValueError(
                f"With buckets, epoch_size must be a multiple of the rows that share one x lanes, which is {unit}."
            )
        order = {name: getattr(settings, name) for name in ("seed", "shuffle", "shuffle_window", "lanes")}
        order |= {"epoch_size": self.epoch_size, "repeats": mix.repeats, "weights": mix.weights}
        self.states = States(self._records, order)

    def fitted_to(self, saved: SavedState) -> "Course":
        """With what a state decides: the run of buckets that have none set, and the rows of shards cut since."""
        bucket_run = self.bucket_run
        if bucket_run and self.parts[0].arrangement.bucket_run is None:
            bucket_run = self._records.bucket_run_in(saved.phase) or bucket_run
        parts = list(self.parts)
        for place, earlier in self._records.with_other_selections(saved.phase):
            if selection := mended(parts[place].selection, earlier):
                parts[place] = replace(parts[place], selection=selection)
        if bucket_run == self.bucket_run and all(new is old for new, old in zip(parts, self.parts, strict=True)):
            return self
        return Course(parts, self._mix, self._settings, bucket_run)

    def in_phase(self, phase: Phase, step: Step) -> "Course":
        """For a run that goes on at this step."""
        self._check_can_enter(phase, step)
        course = copy.copy(self)
        course.phase = phase
        if phase.order != self.phase.order:
            course.order = self._order_in(phase)
        return course

    def has_order_of(self, other: "Course") -> bool:
        are_the_same_rows = all(a.selection is b.selection for a, b in zip(self.parts, other.parts, strict=True))
        return are_the_same_rows and self.bucket_run == other.bucket_run and self.phase.order == other.phase.order

    def schedule(self, rank: int, world_size: int) -> Schedule:
        settings = self._settings
        kind: Any = Schedule
        if self.bucket_run:
            kind = partial(BucketSchedule, used=settings.epoch_size or self.order.passes[0].used)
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
            group_size=self._group_size,
        )
        self._check_groups(schedule)
        self._check_buckets(schedule)
        self._check_last_batch(schedule)
        return schedule

    def _order_in(self, phase: Phase) -> Order:
        settings = self._settings
        shuffling = Shuffling(settings.seed, settings.shuffle, settings.shuffle_window, settings.lanes)
        passes = [
            passes_of(part, shuffling, number=record.number, repeats=record.repeats, bucket_run=self.bucket_run)
            for part, record in zip(self.parts, phase.parts, strict=True)
        ]
        return Order(blend_of(phase, self._mix.weights, settings.seed, settings.lanes), passes)

    def _check_can_enter(self, phase: Phase, step: Step) -> None:
        lanes = self._settings.lanes
        between_groups = self._group_size * lanes
        if self._group_size > 1 and step.offset % between_groups and step.offset < self.epoch_size:
            raise ValueError(
                f"The state stands at sample {step.offset:,} of its epoch, within one of this recipe's groups, which "
                f"begin every {between_groups} samples. Use a state at such a sample, or at an epoch's end."
            )
        if self.bucket_run:
            self._check_batch_divides_run()
            if phase.start % (between_runs := self.bucket_run * lanes):
                raise ValueError(
                    f"With buckets, a mix can change only at a multiple of {between_runs} samples. Use such a state."
                )
        if phase.start and self._settings.fixed_epoch:
            raise ValueError("With fixed_epoch every epoch is the first, so a run cannot change its parts or weights.")

    def _check_groups(self, schedule: Schedule) -> None:
        size = self._group_size
        in_all_lanes = size * schedule.lanes
        if size == 1 or not (schedule.batch_size % size or schedule.global_batch % in_all_lanes):
            return
        fix = f"Make batch_size a multiple of {size}"
        if schedule.lanes > 1:
            fix += f", and the batch of all ranks (now {schedule.global_batch}) a multiple of {in_all_lanes}"
        recipe = self.parts[0].recipe
        if is_dataclass(recipe) and any(setting.name == "group_size" for setting in fields(recipe)):
            fix += ", or lower the recipe's group_size"
        if self.bucket_run:
            fix += ". If those rows need only share a bucket, set the recipe's bucket_run in place of group_size"
        raise ValueError(f"This recipe works on groups of {size} rows. {fix}.")

    def _check_buckets(self, schedule: Schedule) -> None:
        if not self.bucket_run:
            return
        self._check_batch_divides_run()
        if schedule.world_size % schedule.lanes:
            raise ValueError(
                f"With buckets a batch lies in one lane, so the ranks must be a multiple of lanes={schedule.lanes}."
            )

    def _check_batch_divides_run(self) -> None:
        if self.bucket_run % self._settings.batch_size:
            raise ValueError(f"{self.bucket_run} rows share a bucket, so batch_size must divide {self.bucket_run}.")

    def _check_last_batch(self, schedule: Schedule) -> None:
        if not schedule.steps_from(0):
            unit = "packed rows" if self.parts[0].arrangement.packs else "samples"
            raise ValueError(
                f"An epoch has {self.epoch_size} {unit}, fewer than one global batch of {schedule.batch_size} x "
                f"{schedule.world_size} ranks. Lower batch_size, raise epoch_size, or pass {spelt('drop_last', False)}."
            )
        is_short = not schedule.drop_last and self.epoch_size % schedule.global_batch
        if is_short and self._settings.reader == "dali":
            raise ValueError(
                f'reader="dali" cannot give a short last batch. Pass {spelt("drop_last", True)}, or reader="indexed".'
            )
