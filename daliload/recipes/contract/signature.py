"""A recipe in a few values, by which a resumed run notices that it is another."""

import dataclasses
from typing import Any

import tokenizers

from daliload.base.config import plain
from daliload.base.identity import digest
from daliload.recipes.abilities import Tokenizing
from daliload.recipes.base import Recipe
from daliload.recipes.preset import Preset, preset_settings

CLASS = "the recipe"
_LONGEST = 40
_MOST = 24  # of a custom recipe's attributes
_PROBE = " Héllo, WORLD!  It's 12.5 o'clock 你好"


def signature(recipe: Recipe) -> dict[str, str]:
    """A preset's settings that differ from its defaults, or another recipe's plain attributes; and its tokenizer."""
    if isinstance(recipe, Preset):
        defaults = preset_settings(recipe.defaults)
        values = recipe.in_force()
        values = {name: value for name, value in values.items() if _listed(value) != _listed(defaults.get(name))}
        for name in ("tokenizer", "processor"):  # Where it is stored does not matter.
            values.pop(name, None)
    else:
        values = dict([(name, value) for name, value in vars(recipe).items() if name[0] != "_"][:_MOST])
        values |= {"fields": recipe.fields, "views": recipe.views}
    values |= tokenizers_of(recipe)
    return {CLASS: type(recipe).__name__} | {name: _short(value) for name, value in values.items()}


def tokenizers_of(recipe: Recipe) -> dict[str, Any]:
    """By the names that they have in its signature."""
    if isinstance(recipe, Preset):
        return {"tokenizer": recipe.text_tokenizer} if recipe.text_tokenizer else {}
    attributes = dict(vars(recipe))
    if isinstance(recipe, Tokenizing):
        attributes["text_tokenizer"] = recipe.text_tokenizer
    return {name: value for name, value in attributes.items() if _as_tokenizer(value)}


def changes(old: dict[str, str], new: dict[str, str], recipe: Recipe) -> list[str]:
    if old.get(CLASS) != new[CLASS]:
        return [f"{CLASS} was {old.get(CLASS)} and is {new[CLASS]}"]
    defaults = preset_settings(recipe.defaults) if isinstance(recipe, Preset) else {}
    found = []
    for name in {**old, **new}:
        if old.get(name) == new.get(name) or name.startswith("_"):
            continue
        before, now = (own.get(name) or _short(defaults.get(name)) for own in (old, new))
        found.append(f"{name} differs" if "#" in (before[0], now[0]) else f"{name} was {before} and is {now}")
    return found


def tokenizer_digest(tokenizer: tokenizers.Tokenizer) -> str:
    """Its JSON would differ between versions of the library."""
    return digest(sorted(tokenizer.get_vocab().items()), tokenizer.encode(_PROBE).ids[:4])


def _listed(value: Any) -> Any:
    """Plain data, the same in every process. Of any other object, its name."""
    value = plain(value)
    if isinstance(value, dict):
        return {str(name): _listed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_listed, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # Without its defaults, so that a later release may add a setting.
        settings = {field: _listed(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {field.name: own for field, own in settings.items() if own != _listed(field.default)}
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__qualname__", type(value).__qualname__)


def _as_tokenizer(value: Any) -> tokenizers.Tokenizer | None:
    inner = getattr(value, "backend_tokenizer", value)
    return inner if isinstance(inner, tokenizers.Tokenizer) else None


def _short(value: Any) -> str:
    if tokenizer := _as_tokenizer(value):
        return f"#{tokenizer_digest(tokenizer)[:8]}"
    text = repr(_listed(value))
    return text if len(text) <= _LONGEST else f"#{digest(text)[:8]}"
