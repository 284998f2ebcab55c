"""Whether a recipe declares what the engine needs, and whether its `plan` returns what it has declared."""

from typing import Any

import numpy as np

from daliload.base.arrays import Address
from daliload.base.errors import listed
from daliload.pixels.views import Crops, Input, View
from daliload.recipes.base import Recipe


def as_recipe(given: Any) -> Recipe:
    if isinstance(given, type) and issubclass(given, Recipe):
        raise ValueError(f"recipe must be an instance, and this is a class. Pass {given.__name__}().")
    if not isinstance(given, Recipe):
        hint = f"daliload.preset({given!r})" if isinstance(given, str) else "daliload.preset(NAME)"
        raise ValueError(f"recipe must be a daliload.Recipe, such as {hint}, not {given!r}.")
    return given


def check_declarations(recipe: Recipe) -> None:
    if not recipe.fields:
        raise ValueError(f"{type(recipe).__name__} has no `fields`. Declare what it reads of a sample.")
    for name, view in recipe.views.items():
        _check_view(recipe, name, view)


def _check_view(recipe: Recipe, name: str, view: View) -> None:
    if view.field not in recipe.fields:
        raise ValueError(f"A view shows {view.field!r}, which is not among the fields {listed(recipe.fields)}.")
    of_its_field = [other for other in recipe.views.values() if other.field == view.field]
    if len(set(map(Input.of, of_its_field))) > 1:
        raise ValueError(f"The views of {view.field!r} differ in channels, exif_transpose or on_white. Use two fields.")
    if len({other.time_axes for other in of_its_field}) > 1:
        raise ValueError(f"The views of {view.field!r} differ in frames or clips. Use two fields.")
    kind = recipe.fields[view.field].kind
    may_show_one_frame = view.pieces or (kind.in_frames and not kind.leads)
    if bool(view.frames) != kind.in_frames and not may_show_one_frame:
        raise ValueError(f"The view {name!r} needs both `frames` and a Field.video(), or neither.")
    if view.pieces and len(of_its_field) > 1:
        raise ValueError(f"The view {name!r} has pieces, so no other can show {view.field!r}. Use two fields.")


def check_planned(values: dict[Address, Any], recipe: Recipe, row_count: int) -> None:
    method = f"{type(recipe).__name__}.plan"
    cropped = {"/".join(address) for address, value in values.items() if isinstance(value, Crops)}
    if cropped != set(recipe.views):
        raise ValueError(
            f"{method} must return a Crops for each view ({listed(recipe.views)}), not [{listed(cropped)}]."
        )
    for address, value in values.items():
        if isinstance(value, Crops):
            continue
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim > 0
        if not (is_numeric or isinstance(value, list)) or len(value) != row_count:
            raise ValueError(
                f"{method}: {'/'.join(address)!r} must be a numeric array or a list, with a row for each sample."
            )
