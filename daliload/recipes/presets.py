"""Recipes whose defaults stand in conf/recipe/."""

import dataclasses
import pydoc
from abc import abstractmethod
from typing import Any, ClassVar

from daliload.base.config import names_in, plain, read_config
from daliload.base.errors import check_choice, suggestion
from daliload.recipes.base import Recipe


class _FromConf:
    def __repr__(self) -> str:
        return "<as in conf/>"


PRESET: Any = _FromConf()
_REQUIRED = "???"


def preset_settings(name: str) -> dict[str, Any]:
    return read_config("recipe", name)


@dataclasses.dataclass(kw_only=True, eq=False)
class Preset(Recipe):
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

    def _settle(self, **settings: Any) -> None:
        """For settings that are found from the data."""
        vars(self).update(settings)

    @abstractmethod
    def _build(self) -> None:
        """Check the settings, and set `fields` and `views`."""


def preset(name: str, **overrides: Any) -> Recipe:
    """The recipe in conf/recipe/NAME.yaml. An override replaces that file's value as a whole.

    The names are classification, deit, deit3, image_text, naflex, vlm, dino, mae, simmim, ijepa, loca, fourm7, fourm21,
    fourm_tokenizer, fourm_transfer, layoutlmv3, bert_pretraining and bert_classification.
    """
    check_choice("preset", name, names_in("recipe"))
    stored = preset_settings(name)
    settings = {key: value for key, value in stored.items() if not key.startswith("_")}
    for key in overrides:
        if key not in settings:
            raise ValueError(f"The preset {name!r} has no setting {key!r}. {suggestion(key, settings)}")
    recipe: Any = pydoc.locate(stored["_target_"])
    return recipe(**settings | overrides)
