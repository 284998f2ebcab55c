"""One source, opened with its recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from daliload.planning import rules
from daliload.planning.losses import Losses
from daliload.planning.mixture import Part
from daliload.planning.selecting.making import select
from daliload.planning.selecting.selection import Selection
from daliload.planning.survey import SourceSurvey
from daliload.recipes.abilities import Adaptive, Labelled, arrangement_of
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.contract.checks import as_recipe, check_declarations
from daliload.recipes.fields import CONVENTIONS
from daliload.sources.classes.sharing import share_classes
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.opening import counted, examine
from daliload.sources.request import Request
from daliload.sources.source import Source, as_source
from daliload.sources.wanted import Labelling


@dataclass(frozen=True)
class OpenPart:
    """A mixture's part, or a plain source."""

    dataset: Dataset
    recipe: Recipe
    arrangement: Arrangement
    selection: Selection
    losses: Losses


def open_part(
    part: Part,
    recipe: Any,
    *,
    strict: bool,
    scan_all: bool = False,
    timeout: float | None = None,
    forks: bool = True,
    earlier_classes: tuple[str, ...] = (),
) -> OpenPart:
    """`recipe` is the loader's, for a part that has none of its own."""
    source = as_source(part.source)
    if timeout and not source.timeout:
        source = replace(source, timeout=timeout)
    recipe = as_recipe(part.recipe or recipe)
    is_adaptive = isinstance(recipe, Adaptive)
    if is_adaptive:
        recipe = recipe.adapted(SourceSurvey(source))
    check_declarations(recipe)
    arrangement = arrangement_of(recipe)
    request = _request(source, recipe, earlier_classes, strict=strict)
    rules.check_alone(request, recipe, arrangement)

    dataset = counted(request, scan_all=scan_all)
    # A rank that knows a remote source's counts waits with this until it knows a shard that it needs anyway.
    if dataset.seen or not dataset.remote or is_adaptive:
        examine(dataset)
    selection = select(dataset, recipe, arrangement, forks=forks)
    opened = OpenPart(dataset, recipe, arrangement, selection, Losses.of(selection))
    settle_labels([opened])
    dataset.storage.sweep()
    return opened


def settle_labels(parts: Sequence[OpenPart]) -> None:
    """As far as their data has been examined, the parts get one list of classes, and their recipes are told."""
    share_classes([part.dataset for part in parts])
    for part in parts:
        if isinstance(part.recipe, Labelled) and part.dataset.examined:
            part.recipe.take_labels(part.dataset.labels)


def _request(source: Source, recipe: Recipe, earlier_classes: tuple[str, ...], *, strict: bool) -> Request:
    shown = {view.field for view in recipe.views.values()}
    labelling = recipe.labelling() if isinstance(recipe, Labelled) else Labelling()
    labelling = replace(labelling, earlier=earlier_classes)
    return Request(source, recipe.fields, CONVENTIONS, strict=strict, shown=shown, labelling=labelling)
