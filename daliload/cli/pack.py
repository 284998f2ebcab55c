"""`daliload pack`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from daliload.base.config import names_in
from daliload.base.errors import check_choice, listed, printable
from daliload.base.parallel.processes import usable_cores
from daliload.building.copying.from_source import pack_source
from daliload.building.extend import add_modality
from daliload.building.job import Options
from daliload.cli.overrides import launch, plain_config
from daliload.recipes.preset import preset_class, preset_settings
from daliload.sources.labels import UNUSED
from daliload.sources.locating.walk import folders_in
from daliload.sources.source import as_source


def main(arguments: Sequence[str]) -> int:
    return launch("pack", arguments, lambda config: _add(config) if config.add else _pack(config))


def _pack(config: DictConfig) -> int:
    settings = plain_config(config)
    storage = settings.pop("storage") | {name: settings.pop(name) for name in ("split", "classes", "companions")}
    given = config.source
    source = instantiate(given, _convert_="all") if OmegaConf.is_config(given) else given
    source = replace(as_source(source), **{name: value for name, value in storage.items() if value is not None})
    options = Options(**{name: settings[name] for name in settings.keys() - {"source", "out", "layout", "add"}})
    packed = pack_source(source, config.out, options, config.layout)
    for entry in packed.left_out:
        print(f"Left out: {entry.explained}")
    for name, manifest in packed.manifests.items():
        classes = [name for name in manifest.classes if not name.startswith(UNUSED)]
        line = f"{Path(config.out, name)}: {manifest.samples:,} samples"
        if classes:
            line += f" of {len(classes)} classes"
        if manifest.skipped:
            line += f"; its manifest lists {len(manifest.skipped)} that were skipped or lost"
        print(printable(f"{line}."))
    if others := sorted(set(folders_in(os.path.expanduser(config.out))).difference(packed.manifests)):
        print(printable(f"{config.out} also holds {listed(others)}, which this call has not written."))
    first = Path(config.out, min(packed.manifests, key=lambda name: name != "train"))
    if recipe := _recipe_for(packed.members):
        print("Next:", shlex.join(["daliload", "check", *recipe, f"loader.source={first}"]))
    return 0


def _recipe_for(members: set[str]) -> list[str]:
    """The preset that suits the samples best, with the settings that it cannot do without. Empty if none does."""
    suitability = {name: preset_class(name).suitability(members) for name in names_in("recipe")}
    best = max(suitability, key=suitability.__getitem__)
    needed = [key for key, value in preset_settings(best).items() if value == "???"]
    return [f"recipe={best}", *(f"recipe.{key}={key.upper()}" for key in needed)] if suitability[best] else []


def _add(config: DictConfig) -> int:
    check_choice("on_error", config.on_error, ("raise", "skip"))
    if config.max_side is not None or config.quality is not None:
        raise ValueError("add= stores files as they are, and takes neither max_side nor quality.")
    workers = usable_cores() if config.num_workers is None else config.num_workers
    skip = config.on_error == "skip"
    added = add_modality(
        config.source, config.out, str(config.add), workers=workers, skip=skip, overwrite=config.overwrite
    )
    print(
        f"Added {config.add} to {added.samples - len(added.missing):,} of {added.samples:,} samples; "
        f"{added.unused:,} files match no key."
    )
    print("Read the set as", shlex.quote(f"loader.source={added.source}"))
    return 0
