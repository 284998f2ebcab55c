"""`daliload preview`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from daliload.cli.loaders import read_data, with_any_epoch
from daliload.cli.overrides import launch
from daliload.planning.mixture import Mixture
from daliload.tools.preview import draw_batch, unmasked


def main(arguments: Sequence[str]) -> int:
    return launch("preview", arguments, _run)


def _run(config: DictConfig) -> int:
    out = Path(config.out).expanduser()
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ValueError(f"out={config.out!r} must end in .png, .jpg or .webp.")
    logging.getLogger("daliload").setLevel(logging.WARNING)
    data = with_any_epoch(read_data(config))
    source = data.source
    if isinstance(source, Mixture):
        source = Mixture([replace(part, recipe=unmasked(part.recipe)) for part in source.parts])
    with (
        data.loader(with_info=True) as loader,
        data._replace(source=source, recipe=unmasked(data.recipe)).loader(with_info=True) as whole,
    ):
        picture = draw_batch(next(iter(loader)), loader.recipe, next(iter(whole)), loader.classes)
    out.parent.mkdir(parents=True, exist_ok=True)
    picture.save(out)
    print(f"Wrote {out}")
    return 0
