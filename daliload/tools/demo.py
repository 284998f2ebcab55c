"""Writes a recipe's demo data as shards."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from daliload.building.job import Options, Split, write_splits
from daliload.recipes.base import Recipe
from daliload.recipes.hooks.demo import labelled_scene
from daliload.recipes.preset import preset, preset_class
from daliload.sources.source import Source


class DemoSet(NamedTuple):
    preset: str
    path: Path
    settings: dict[str, Any]  # overrides of the preset
    pickled: bool

    def source(self) -> Source:
        return Source(self.path, allow_pickle=self.pickled)

    def recipe(self, **overrides: Any) -> Recipe:
        return preset(self.preset, **self.settings | overrides)


def _example(members: Callable[[int], Mapping[str, Any]], number: int) -> tuple[str, Mapping[str, Any]]:
    return f"{number:07d}", members(number)


def make_demo(
    name: str, folder: Path, samples: int, workers: int | None = None, kind: type[Recipe] | None = None
) -> DemoSet:
    """Write the set of a preset, or of a `kind` of recipe, to `folder`/NAME-SAMPLES, unless it is there already."""
    folder.mkdir(parents=True, exist_ok=True)
    demo, split = (kind or preset_class(name)).demo_data(folder), f"{name}-{samples}"
    options = Options(num_workers=workers, shard_size=-(-samples // 4), chunk_size=16)
    draw = partial(_example, demo.members or labelled_scene)
    splits = {split: Split.of(range(samples), draw, per_modality=demo.per_modality, is_known=True)}
    try:
        write_splits(splits, folder, options)
    except ValueError:  # The folder has the set that other code drew.
        write_splits(splits, folder, replace(options, overwrite=True))
    return DemoSet(name, folder / split, dict(demo.settings), demo.pickled)
