"""`daliload preview`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from daliload.base.errors import check_count
from daliload.cli.loaders import read_data, with_any_epoch
from daliload.cli.overrides import launch
from daliload.loader.placement import find_rank
from daliload.planning.mixture import Mixture
from daliload.tools.preview import draw_batch


def main(arguments: Sequence[str]) -> int:
    return launch("preview", arguments, _run)


def _run(config: DictConfig) -> int:
    out = Path(config.out).expanduser()
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ValueError(f"out={config.out!r} must end in .png, .jpg or .webp.")
    logging.getLogger("daliload").setLevel(logging.WARNING)
    data = with_any_epoch(read_data(config))
    check_count("step", config.step, 0)
    if config.rank is not None:
        if config.rank and not data.options["world_size"]:
            raise ValueError("rank= needs the run's loader.world_size=, and its loader.batch_size=.")
        data.options["rank"] = config.rank
    # The first batch may be short. Later steps are counted as the run counts them.
    if not config.step and config.loader.drop_last is None:
        data.options["drop_last"] = False
    source, data.options["as_tuple"] = data.source, None
    if isinstance(source, Mixture):
        source = Mixture([replace(part, recipe=part.recipe and part.recipe.unmasked()) for part in source.parts])
    with (
        data.loader(with_info=True) as loader,
        data._replace(source=source, recipe=data.recipe.unmasked()).loader(with_info=True) as whole,
    ):
        for one in (loader, whole):
            epoch, steps = divmod(config.step, len(one))
            offset = steps * one.batch_size * find_rank(data.options["rank"], data.options["world_size"])[1]
            one.load_state_dict(one.state_dict() | {"epoch": epoch, "offset": offset})
        picture = draw_batch(next(iter(loader)), loader.recipe, next(iter(whole)), loader.classes)
    out.parent.mkdir(parents=True, exist_ok=True)
    picture.save(out)
    print(f"Wrote {out}")
    return 0
