"""`daliload pack`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from omegaconf import DictConfig

from daliload.base.config import names_in
from daliload.base.errors import check_choice, printable
from daliload.base.processes import usable_cores
from daliload.building import pack
from daliload.building.extend import add_modality
from daliload.building.loose import Loose, as_example, find_samples
from daliload.cli.overrides import launch, plain_config
from daliload.recipes.preset import preset_class, preset_settings
from daliload.sources.source import Source


def main(arguments: Sequence[str]) -> int:
    return launch("pack", arguments, lambda config: _add(config) if config.add else _pack(config))


def _pack(config: DictConfig) -> int:
    options = plain_config(config)
    source, out, layout, split, _ = (options.pop(key) for key in ("source", "out", "layout", "split", "add"))
    if Path(out).expanduser().resolve().is_relative_to(Path(source).expanduser().resolve()):
        raise ValueError(f"out={out} lies inside the source. Choose a folder beside it.")
    given = Source(source, classes=options.pop("classes"), companions=options.pop("companions"))
    loose = find_samples(given, layout, str(split))
    manifests = pack(
        loose.splits, as_example, out, per_modality=loose.layout == "modalities", classes=loose.classes, **options
    )
    for entry in loose.left_out:
        print(f"Left out: {entry.explained}")
    for name, manifest in manifests.items():
        classes = f" of {len(loose.classes)} classes" if loose.layout == "classes" else ""
        skipped = f", {len(manifest['skipped'])} skipped" if manifest["skipped"] else ""
        print(printable(f"{Path(out, name)}: {manifest['samples']:,} samples{classes}{skipped}."))
    print(
        "Next:",
        shlex.join(["daliload", "check", *_recipe_for(loose), f"loader.source={Path(out, next(iter(manifests)))}"]),
    )
    return 0


def _recipe_for(loose: Loose) -> list[str]:
    """The preset that suits the samples best, with the settings that it cannot do without."""
    members = {name.partition(".")[0] for name in next(iter(loose.splits.values()))[0].members}
    name = max(names_in("recipe"), key=lambda name: preset_class(name).suitability(members))
    needed = [key for key, value in preset_settings(name).items() if value == "???"]
    return [f"recipe={name}", *(f"recipe.{key}={key.upper()}" for key in needed)]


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
