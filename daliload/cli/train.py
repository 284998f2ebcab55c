"""`daliload train`."""

import dataclasses
import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import instantiate
from omegaconf import DictConfig

from daliload.cli import log_to_terminal
from daliload.cli.hiding import on_record
from daliload.cli.loaders import Data, read_data, storage_options, stored
from daliload.cli.overrides import launch, plain_config
from daliload.loader import Loader
from daliload.planning.mixture import Part
from daliload.recipes.base import Recipe
from daliload.training.loop import Settings, Trainer
from daliload.training.ranks import process_group


def main(arguments: Sequence[str]) -> int:
    return launch("train", arguments, _run)


def _run(config: DictConfig) -> int:
    train(config)
    return 0


def train(config: DictConfig) -> list[float]:
    """Returns the logged losses."""
    log_to_terminal()  # A launcher calls this in a process of its own.
    given, hydra = plain_config(config.train), HydraConfig.get()
    if isinstance(given["log_to"], str):
        given["log_to"] = [given["log_to"]]
    settings = Settings(**given, validate_every=config.val.every)
    if hydra.mode == RunMode.MULTIRUN:
        settings = dataclasses.replace(settings, dir=f"{settings.dir}/{hydra.job.num}")
    with process_group(config.loader.device), ExitStack() as stack:
        data = read_data(config)
        loader = stack.enter_context(data.loader())
        options: dict[str, Any] = data.options | {"evaluation": True, "repeats": 1, "reader": "indexed"}
        options |= dict.fromkeys(("shuffle", "drop_last", "epoch_size", "exclude"))
        validation = {
            name: stack.enter_context(Loader(part.source, part.recipe, **options))
            for name, part in _validation(config, data, loader).items()
        }
        make_optimizer = instantiate(config.optimizer, _partial_=True, _convert_="all")
        trainer = Trainer(settings, loader, partial(_model, config.model, loader.recipe), make_optimizer)
        return trainer.run(validation, on_record(config))


def _model(node: DictConfig, recipe: Recipe) -> Any:
    if HydraConfig.get().runtime.choices["model"] == "tiny" or not node._target_:
        given = {name: value for name, value in plain_config(node).items() if value is not None}
        node = DictConfig({"_target_": recipe.tiny_model, **given})
    make = instantiate(node, _partial_=True, _convert_="all")
    try:
        signature = inspect.signature(make)
        given = {"recipe": recipe} if "recipe" in signature.parameters else {}
        signature.bind(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{node._target_} cannot be built from the keys under `model` ({error}). "
            "For a model of your own: model=custom model._target_=... +model.NAME=VALUE"
        ) from None
    return make(**given)


def _validation(config: DictConfig, data: Data, loader: Loader) -> dict[str, Part]:
    if not config.val.source and not config.val.split:
        return data.validation
    options = storage_options(config) | {"split": config.val.split, "keys": None, "weights": None}
    if loader.classes and not options.get("label_offset"):
        options["classes"] = loader.classes
    source = stored(config.val.source or config.loader.source, options)
    return {**data.validation, "val": Part(source, recipe=loader.recipe)}
