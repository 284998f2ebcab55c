"""From a command's config to its sources, recipe and loaders."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.utils import get_class, instantiate
from omegaconf import DictConfig, OmegaConf

from daliload.base.secrecy import map_texts, scrubbed
from daliload.cli.grammar import uninterpolated
from daliload.cli.overrides import plain_config
from daliload.loader import Loader
from daliload.planning.mixture import Mixture, Part
from daliload.recipes.abilities import DataConfigured
from daliload.recipes.base import Recipe
from daliload.sources.source import as_source
from daliload.tools.demo import make_demo


class Data(NamedTuple):
    source: Any
    recipe: Recipe
    validation: dict[str, Part]
    options: dict[str, Any]  # the loader's other arguments

    def loader(self, **changes: Any) -> Loader:
        return Loader(self.source, self.recipe, **self.options | changes)


def _built(node: Any) -> Any:
    return instantiate(node, _convert_="all") if OmegaConf.is_config(node) else node


def storage_options(config: DictConfig) -> dict[str, Any]:
    return {key: value for key, value in plain_config(config.storage).items() if value is not None}


def stored(node: Any, options: dict[str, Any]) -> Any:
    """A source of the config, with the options of `storage`."""
    source = _built(node)
    if isinstance(source, Mixture):
        return Mixture([replace(part, source=stored(part.source, options)) for part in source.parts])
    return replace(as_source(source), **options)


def read_data(config: DictConfig) -> Data:
    storage = storage_options(config)
    source = None if config.data_config else stored(config.loader.source, storage)
    recipe = _built(config.loader.recipe)
    options = {
        str(key): _built(config.loader[key])
        for key in config.loader
        if key not in ("source", "recipe", "_target_", "_convert_")
    }
    if source is not None:
        return Data(source, recipe, {}, options)
    if not OmegaConf.is_missing(config.loader, "source"):
        raise ValueError("Give either loader.source or data_config, not both.")
    if not isinstance(recipe, DataConfigured):
        raise ValueError(
            f"{type(recipe).__name__} reads no data_config. Choose a recipe that does, or give loader.source."
        )
    source, recipe, validation = recipe.read_data_config(config.data_config, storage)
    return Data(source, recipe, validation, options)


def use_demo_data(config: DictConfig, folder: Path, samples: int) -> str:
    """Draws the recipe's, and sets all that it needs and the command line has left. Returns the recipe's name."""
    hydra = HydraConfig.get()
    name, given = (
        str(hydra.runtime.choices["recipe"]),
        {one.partition("=")[0].lstrip("+") for one in hydra.overrides.task},
    )
    demo = make_demo(name, folder, samples, kind=get_class(config.recipe._target_))
    changes = {f"recipe.{key}": value for key, value in demo.settings.items()}
    changes |= {"loader.source": str(demo.path), "storage.allow_pickle": demo.pickled}
    for key in changes.keys() - given:
        value = changes[key]
        OmegaConf.update(config, key, uninterpolated(value) if isinstance(value, str) else value, force_add=True)
    return name


def with_any_epoch(data: Data) -> Data:
    """A mixture needs an epoch size, which a command that only takes some batches should not ask for."""
    if isinstance(data.source, Mixture) and not data.options["epoch_size"]:
        data.options["epoch_size"] = 2**40
    return data


def write_json(target: str, content: Any) -> None:
    text = json.dumps(map_texts(lambda text, _: scrubbed(text), content), indent=2)
    if target == "-":
        print(text)
    else:
        Path(target).expanduser().write_text(text + "\n")
