"""Whether two recipes finish a batch alike, so that one can do it for both in a mixture."""

import inspect
from collections.abc import Iterator
from functools import cached_property
from types import CodeType
from typing import Any

from daliload.base.identity import identity, is_ours
from daliload.recipes.base import Recipe
from daliload.recipes.preset import Preset

_PLAIN = (type(None), bool, int, float, str)


def finishing_of(recipe: Recipe) -> str | None:
    """A digest of its `finish`, and of the settings that this reads. None if it leaves a batch as it is."""
    if "finish" in vars(recipe):
        return identity(recipe.finish)
    owners = [owner for owner in type(recipe).__mro__ if "finish" in vars(owner) and owner is not Recipe]
    if not owners or (isinstance(recipe, Preset) and is_ours(owners[0]) and recipe.finish_is_idle):
        return None
    methods = [vars(owner)["finish"] for owner in owners]
    settings = _read_by(methods, recipe)
    if is_ours(owners[0]):  # The other objects that a preset's reads, such as its transform, tell only of its kind.
        settings = {name: value if isinstance(value, _PLAIN) else None for name, value in settings.items()}
    return identity(methods, sorted(settings.items()))


def _read_by(methods: list[Any], recipe: Recipe) -> dict[str, Any]:
    """The attributes that these methods name, and that any method or property names which they use."""
    settings = {}
    met: set[str] = set()
    waiting = list(methods)
    while waiting:
        code = getattr(inspect.unwrap(waiting.pop()), "__code__", None)
        for name in set(_names_in(code)) - met:
            met.add(name)
            member = inspect.getattr_static(recipe, name, None)
            if isinstance(member, property | cached_property):
                waiting.append(member.fget if isinstance(member, property) else member.func)
            elif inspect.isfunction(member) and name not in vars(recipe):
                waiting.append(member)
            elif member is not None:
                settings[name] = member
    return settings


def _names_in(code: CodeType | None) -> Iterator[str]:
    if code is not None:
        yield from code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _names_in(constant)
