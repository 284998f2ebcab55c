"""What cannot be combined. Any other mix of filters, weights, buckets, packing, groups and mixtures works."""

from collections.abc import Sequence

from daliload.base.errors import DataError, printable
from daliload.pixels.views import View
from daliload.planning.arranging.weights import Weighing
from daliload.planning.measuring.scanner import class_field
from daliload.recipes.abilities import Adaptive, arrangement_of
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.contract.finishing import finishing_of
from daliload.recipes.contract.signature import signature
from daliload.sources.request import Request
from daliload.sources.source import Source


def check_alone(request: Request, recipe: Recipe, arrangement: Arrangement) -> None:
    """One source with its recipe."""
    weighing = Weighing.of(request.source.weights)
    if weighing and weighing.is_by_class and not class_field(request):
        raise ValueError("Weights by class need a recipe that reads one class of each sample. Give a column instead.")
    if weighing and not weighing.is_by_class and arrangement.packs:
        raise ValueError(
            f"The samples of a packed row come together, so {weighing.value} of weights cannot act on them. Weigh them "
            "by class, or give each kind of sample its own Part of a Mixture."
        )
    for name, view in recipe.views.items():
        if arrangement.packs and not view.pieces:
            raise ValueError(f"A packed row has the images of several samples, so the view {name!r} needs `pieces`.")
        if arrangement.group_size == 1 and any(step.paired for step in view.steps):
            raise ValueError(f"The view {name!r} has a paired step, so the recipe needs a `group_size`.")


def check_evaluated(sources: Sequence[Source], *, is_mixture: bool) -> None:
    if is_mixture:
        raise ValueError("A Mixture draws by weight, so it cannot give each sample once. Evaluate each part by itself.")
    if any(source.weights is not None for source in sources):
        raise ValueError("An evaluation gives each sample once, so weights cannot act on it. Leave them out.")


def check_mixed(recipes: Sequence[Recipe], finisher: Recipe | None) -> None:
    """The recipes of a mixture's parts. `finisher` is the loader's own, if it has one."""
    if len(recipes) > 1:
        _check_buckets_and_groups(recipes)
        for recipe in recipes:
            if isinstance(recipe, Adaptive):
                recipe.mixed_with([other for other in recipes if other is not recipe])
    _check_finishing(recipes, finisher)


def check_declared(of_parts: Sequence[dict[str, str]]) -> None:
    """What each part's recipe has given to `Samples.declare`."""
    agreed: dict[str, str] = {}
    for declared in of_parts:
        for subject, value in declared.items():
            if agreed.setdefault(subject, value) != value:
                raise DataError(
                    printable(f"The mixture's parts differ in their {subject}: {agreed[subject]} and {value}.")
                )


def shared_views(recipes: Sequence[Recipe]) -> dict[str, View]:
    """One graph makes the views of all."""
    views: dict[str, View] = {}
    for recipe in recipes:
        for name, view in recipe.views.items():
            if views.setdefault(name, view) != view:
                raise ValueError(
                    f"The mixture's recipes differ in their view {name!r}: {views[name]} and {view}. "
                    "Give them the same size, interpolation and normalisation."
                )
    fields = [view.field for view in views.values()]
    for view in views.values():
        if view.pieces and fields.count(view.field) > 1:
            raise ValueError(
                f"The mixture shows {view.field!r} in a view with pieces and in another. Rename one field."
            )
    return views


def _check_buckets_and_groups(recipes: Sequence[Recipe]) -> None:
    arrangements = list(map(arrangement_of, recipes))
    if len({(bool(arrangement.bucket_count), arrangement.bucket_run) for arrangement in arrangements}) > 1:
        raise ValueError(
            "A recipe of this mixture has buckets. Give all parts such a recipe, and let the same number of rows "
            "share a bucket in each."
        )
    group_sizes = {arrangement.group_size for arrangement in arrangements}
    if arrangements[0].bucket_count:  # A batch then has one part.
        if len(group_sizes) > 1:
            raise ValueError("The recipes of this mixture differ in their group_size. Give all the same.")
    elif group_sizes != {1}:
        first, *others = recipes
        if any(other is not first and signature(other) != signature(first) for other in others):
            raise ValueError(
                "A recipe of this mixture works on groups of rows, as Mixup does, and a group may span parts. "
                "Give all parts the same recipe."
            )


def _check_finishing(recipes: Sequence[Recipe], finisher: Recipe | None) -> None:
    """A batch is finished as a whole. Only the loader's own recipe may do that for rows that did not ask for it."""
    acting = finisher or recipes[0]
    for recipe in recipes:
        if recipe is acting:
            continue
        finishing = finishing_of(recipe)
        if finishing == finishing_of(acting) or (finishing is None and finisher):
            continue
        names = f"{type(acting).__name__} and {type(recipe).__name__}"
        raise ValueError(
            f"A mixture's batch has one `finish`, and those of its recipes {names} differ in their code or settings. "
            "Make them alike, or do a part's own work in its `plan`. If one `finish` is meant for all rows, give its "
            "recipe to the Loader too."
        )
