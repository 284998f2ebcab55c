"""Recipes whose defaults stand in conf/recipe/."""

import dataclasses
import pydoc
from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from daliload.base.config import names_in, plain, read_config
from daliload.base.errors import check_choice, suggestion
from daliload.base.identity import is_ours
from daliload.recipes.abilities import Tokenizing
from daliload.recipes.base import Recipe


class _FromConf:
    def __repr__(self) -> str:
        return "<as in conf/>"


PRESET: Any = _FromConf()
_REQUIRED = "???"


def preset_settings(name: str) -> dict[str, Any]:
    return read_config("recipe", name)


@dataclasses.dataclass(kw_only=True, eq=False)
class Preset(Tokenizing):
    """A setting that is left at `PRESET` takes its value from conf/recipe/, the one home of those numbers."""

    defaults: ClassVar[str]

    def __post_init__(self) -> None:
        stored = preset_settings(self.defaults)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = stored[field.name] if value is PRESET else plain(value)
            if isinstance(value, str) and value == _REQUIRED:
                raise ValueError(f"This recipe needs `{field.name}`: pass {field.name}=... to it.")
            setattr(self, field.name, value)
        self._build()
        self._built = True

    def __setattr__(self, name: str, value: Any) -> None:
        if getattr(self, "_built", False) and name in self.__dataclass_fields__:
            raise dataclasses.FrozenInstanceError(
                f"{type(self).__name__} is built, so `{name}` cannot be set. Make another, as with "
                f"dataclasses.replace(recipe, {name}=...), and give it to a new Loader."
            )
        super().__setattr__(name, value)

    @property
    def calls_users_code(self) -> bool:
        """Whether `plan` does, as for a transform."""
        return False

    @property
    def finish_is_idle(self) -> bool:
        """Whether its `finish` changes nothing under these settings, so that it can join any mixture."""
        return False

    def for_evaluation(self) -> Recipe:
        return self

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        """For samples with members of these names, `daliload pack` suggests the preset that gives most."""
        return 0

    def in_force(self) -> dict[str, Any]:
        """The settings as they act."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _settle(self, **settings: Any) -> None:
        """For settings that are found from the data."""
        vars(self).update(settings)

    @abstractmethod
    def _build(self) -> None:
        """Check the settings, and set `fields` and `views`."""


def may_start_threads(recipe: Recipe) -> bool:
    """Whether its `plan` is a user's code, which may open a library that does not survive a fork."""
    return not is_ours(type(recipe)) or (isinstance(recipe, Preset) and recipe.calls_users_code)


def preset_class(name: str) -> Any:
    check_choice("preset", name, names_in("recipe"))
    return pydoc.locate(preset_settings(name)["_target_"])


def preset(name: str, **overrides: Any) -> Recipe:
    """The recipe in conf/recipe/NAME.yaml. An override replaces that file's value as a whole.

    The README lists the names, and so does `daliload train --help`.
    """
    kind, settings = preset_class(name), preset_settings(name)
    del settings["_target_"]
    for key in overrides:
        if key not in settings:
            raise ValueError(f"The preset {name!r} has no setting {key!r}. {suggestion(key, settings)}")
    return kind(**settings | overrides)
