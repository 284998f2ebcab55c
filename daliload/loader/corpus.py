"""All that a loader reads: its parts, their losses, and the course that the run is on."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from daliload.loader import placement
from daliload.loader.dali_reader import check_reader
from daliload.loader.settings import Settings
from daliload.loader.states.course import Course, Mix
from daliload.loader.states.phases import Phase
from daliload.loader.states.saved import SavedState, read_state
from daliload.loader.states.states import States
from daliload.order.schedule import Schedule, Step
from daliload.planning import rules
from daliload.planning.losses import Ledger
from daliload.planning.mixture import Mixture, Part
from daliload.planning.parts import OpenPart, open_part, settle_labels
from daliload.planning.planner import Planner
from daliload.planning.plans import Plan
from daliload.planning.selecting.exclusion import check_excluded
from daliload.planning.selecting.making import never_cached
from daliload.planning.selecting.sorted_shards import refuse_if_sorted
from daliload.planning.stand_ins import Drafter
from daliload.recipes.base import Recipe, earlier_classes, note_classes
from daliload.sources.key_lists import KeyList
from daliload.sources.layout import Layout
from daliload.sources.opening import examine, layout_of
from daliload.sources.source import as_source

_log = logging.getLogger("daliload")
Resuming = Callable[[States, SavedState], tuple[Step, Phase]]


class Corpus:
    def __init__(self, source: Any, given_recipe: Recipe | None, settings: Settings) -> None:
        self._settings = settings
        ranks = placement.find_rank(settings.rank, settings.world_size)
        parts = _parts_of(source, settings)
        self._names = [part.name for part in parts]
        recipe = _for_evaluation(given_recipe) if settings.evaluation else given_recipe
        excluded = None if settings.exclude is None else KeyList("exclude", settings.exclude)

        opened = [self._open(part, recipe, earlier_classes(given_recipe)) for part in parts]
        settle_labels(opened)
        loaders_recipe = _loaders_recipe(parts, opened, recipe)
        self.recipe = loaders_recipe or opened[0].recipe
        rules.check_mixed([part.recipe for part in opened], loaders_recipe)
        if excluded:
            check_excluded(excluded, [part.dataset for part in opened])
        if settings.reader == "dali":
            check_reader(opened[0], settings, excluded, mixture=isinstance(source, Mixture))

        self.num_samples = sum(part.selection.samples for part in opened)
        self._samples_a_row = self.num_samples / sum(int(part.selection.counts.sum()) for part in opened)
        rows_come_together = not settings.shuffle and any(part.arrangement.spans for part in opened)
        least_read = self.num_samples // ranks[1] if rows_come_together else 0
        self.ledger = Ledger(settings.max_error_rate, self.num_samples, [part.losses for part in opened], least_read)
        self._first_course = self.course = _first_course(parts, opened, settings)
        self.planner = Planner(
            opened,
            self.course.order,
            Drafter(settings.seed, settings.skip, excluded),
            with_info=settings.with_info,
            forks=settings.forks,
            leaves_out=settings.leaves_out,
        )
        self.planner.prepare(self.course.schedule(*ranks), Step(0, 0), local_only=True)

        if not settings.evaluation:
            note_classes([given_recipe, self.recipe], opened[0].dataset.labels.classes)
        for part in opened:
            _log.info("%s", layout_of(part.dataset).summary)

    def course_for(self, state: Mapping[str, Any], resume: Resuming) -> tuple[Course, Step]:
        """Where a state stands, and on which course. A state that does not fit is refused, and nothing changes."""
        saved = read_state(state)
        course = self._first_course.fitted_to(saved)
        step, phase = resume(course.states, saved)
        return course.in_phase(phase, step), step

    def follow(self, course: Course) -> None:
        self.course = course
        self.planner.parts = course.parts
        self.planner.order = course.order

    def account_for(self, plan: Plan, schedule: Schedule, step: Step) -> None:
        samples_before = int(schedule.start_of(step) * self._samples_a_row)
        self.ledger.add(plan, samples_before // schedule.world_size)

    def check_in_phase(self, schedule: Schedule, step: Step) -> None:
        start = schedule.start_of(step)
        if start < self.course.phase.start:
            raise ValueError(
                f"That step begins at position {start:,}, in an earlier phase: these parts and weights hold from "
                f"{self.course.phase.start:,} on. Use a loader of the earlier ones, with a state of that phase."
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

    def _open(self, part: Part, recipe: Recipe | None, classes: tuple[str, ...]) -> OpenPart:
        settings = self._settings
        strict = not settings.skip
        opened = open_part(
            part, recipe, strict=strict, timeout=settings.timeout, forks=settings.forks, earlier_classes=classes
        )
        with never_cached(opened.selection.scan):
            opened.losses.check(opened.dataset.layout.source, settings.max_error_rate, strict=strict)
        if settings.shuffle and not settings.window_is_given and settings.reader != "dali":
            refuse_if_sorted(opened.dataset, settings.shuffle_window)
        return opened


def _parts_of(source: Any, settings: Settings) -> Sequence[Part]:
    is_mixture = isinstance(source, Mixture)
    parts = source.parts if is_mixture else [Part(source)]
    if settings.evaluation:
        rules.check_evaluated([as_source(part.source) for part in parts], is_mixture=is_mixture)
    if is_mixture and settings.epoch_size is None:
        raise ValueError("A Mixture has no natural end. Give epoch_size, the samples of an epoch over all ranks.")
    return parts


def _for_evaluation(recipe: Any) -> Any:
    """What is no recipe is refused as its part is opened."""
    if not isinstance(recipe, Recipe):
        return recipe
    evaluating = recipe.for_evaluation()
    if not isinstance(evaluating, Recipe):
        raise ValueError(f"{type(recipe).__name__}.for_evaluation must return a recipe, not {evaluating!r}.")
    return evaluating


def _loaders_recipe(parts: Sequence[Part], opened: Sequence[OpenPart], given: Recipe | None) -> Recipe | None:
    """As the first part without one of its own has adapted it."""
    for part, open_one in zip(parts, opened, strict=True):
        if part.recipe is None:
            return open_one.recipe
    return given


def _first_course(parts: Sequence[Part], opened: Sequence[OpenPart], settings: Settings) -> Course:
    mix = Mix(
        names=[part.name for part in parts],
        weights=[float(part.weight) for part in parts],
        repeats=[settings.repeats * int(part.repeats) for part in parts],
    )
    arrangement = opened[0].arrangement
    bucket_run = (arrangement.bucket_run or settings.batch_size) if arrangement.bucket_count else 0
    return Course(opened, mix, settings, bucket_run)
