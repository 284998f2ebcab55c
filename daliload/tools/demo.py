"""Writes a recipe's demo data as shards."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from daliload.building import pack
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
    options: dict[str, Any] = {"shard_size": -(-samples // 4), "per_modality": demo.per_modality, "chunk_size": 16}
    write = partial(
        pack,
        {split: range(samples)},
        partial(_example, demo.members or labelled_scene),
        folder,
        num_workers=workers,
        **options,
    )
    try:
        write()
    except ValueError:  # The folder has the set that other code drew.
        write(overwrite=True)
    return DemoSet(name, folder / split, dict(demo.settings), demo.pickled)
