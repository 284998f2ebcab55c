"""`daliload precompute`."""

from collections.abc import Sequence

from hydra.utils import instantiate
from omegaconf import DictConfig

from daliload.cli.overrides import launch, plain_config
from daliload.tools.precomputing import precompute


def main(arguments: Sequence[str]) -> int:
    return launch("precompute", arguments, _run)


def _run(config: DictConfig) -> int:
    options = plain_config(config)
    options["model"] = instantiate(config.model, _convert_="all")
    view = options.pop("view")
    if options.get("recipe"):
        options["recipe"], view = instantiate(config.recipe, _convert_="all"), {}
    precompute(**view, **options)
    return 0
