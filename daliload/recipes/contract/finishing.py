"""Whether two recipes finish a batch alike, so that one can do it for both in a mixture."""

import inspect
from itertools import pairwise
from types import CodeType
from typing import Any

from daliload.base.identity import identity, instructions_of, is_ours
from daliload.base.parallel.properties import cached_property
from daliload.recipes.base import Recipe
from daliload.recipes.preset import Preset

_PLAIN = (type(None), bool, int, float, str)
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


def finishing_of(recipe: Recipe) -> str | None:
    """A digest of its `finish`, and of the settings that this reads. None if it leaves a batch as it is."""
    if "finish" in vars(recipe):
        return identity(recipe.finish)
    owners = [owner for owner in type(recipe).__mro__ if "finish" in vars(owner) and owner is not Recipe]
    if not owners or (isinstance(recipe, Preset) and is_ours(owners[0]) and recipe.finish_is_idle):
        return None
    reading = _Reading(recipe, [vars(owner)["finish"] for owner in owners])
    settings = reading.settings
    if is_ours(owners[0]):  # The other objects that a preset's reads, such as its transform, tell only of its kind.
        settings = {name: value if isinstance(value, _PLAIN) else None for name, value in settings.items()}
    elif reading.passes_self_on:
        return identity(recipe)
    return identity(reading.methods, sorted(settings.items()))


class _Reading:
    """All of a recipe that some of its methods use: further methods and properties, and attributes."""

    def __init__(self, recipe: Recipe, methods: list[Any]) -> None:
        self.methods = list(methods)
        self.settings: dict[str, Any] = {}
        self.passes_self_on = False  # to code that may read anything of it
        self._recipe = recipe
        self._met = {"finish"}
        for method in self.methods:  # which grows
            code = getattr(inspect.unwrap(method), "__code__", None)
            if code is None:
                self.passes_self_on = True
            else:
                self._follow(code)

    def _follow(self, code: CodeType) -> None:
        instructions = list(instructions_of(code))
        own_name = code.co_varnames[0] if code.co_argcount else None
        for instruction, following in pairwise(instructions):
            if instruction.opname in _ATTRIBUTES:
                self._note(instruction.argval)
            elif instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD")):
                # Since Python 3.13, one instruction may load two names.
                *others, last = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
                is_only_asked = following.opname in (*_ATTRIBUTES, "LOAD_SUPER_ATTR", "STORE_ATTR")
                self.passes_self_on |= own_name in others or (last == own_name and not is_only_asked)

    def _note(self, name: str) -> None:
        if name in self._met:
            return
        self._met.add(name)
        member = inspect.getattr_static(self._recipe, name, None)
        if isinstance(member, property):
            self.methods.append(member.fget)
        elif isinstance(member, cached_property):
            self.methods.append(member.func)
        elif inspect.isfunction(member) and name not in vars(self._recipe):
            self.methods.append(member)
        elif member is not None:
            self.settings[name] = member
