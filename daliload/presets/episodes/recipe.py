"""A step of an episode with its neighbours, as LeRobot's DataLoader gives it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import DataError, check_count, check_flags, check_fraction, listed, spelt, suggestion
from daliload.pixels.views import Crops, View
from daliload.presets.episodes.demo import reaching
from daliload.recipes.abilities import Adaptive, Spanning, Survey
from daliload.recipes.augmentation.jitter import ColorJitter
from daliload.recipes.base import Recipe
from daliload.recipes.crops import placed
from daliload.recipes.fields import Field
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET, Preset
from daliload.recipes.samples import Samples
from daliload.sources.formats.episodes.description import LENGTH, Description, Feature, Form, Runs, text_at

_LENGTH = "the episode's length"  # a field, under a name that no feature has
_ALWAYS = ("task", "episode_index")
_MOST_OFFSETS = 10_000


@dataclass(kw_only=True, eq=False)
class Episodes(Preset, Adaptive, Spanning):
    """Gives each feature under its name, `NAME_is_pad` for each in `window`, `episode_index` and `frame_index`."""

    defaults = "episodes"
    tiny_model = "daliload.presets.episodes.models.Policy"
    features: Sequence[str] | None = PRESET
    window: Mapping[str, Sequence[int]] | None = PRESET
    drop_last_steps: int = PRESET
    size: int | Sequence[int] | None = PRESET
    crop_fraction: float = PRESET
    color_jitter: Any = PRESET
    flip: float = PRESET
    augment: bool = PRESET
    interpolation: str = PRESET
    mean: float | Sequence[float] = PRESET
    std: float | Sequence[float] = PRESET
    dtype: str = PRESET

    def _build(self) -> None:
        check_count("drop_last_steps", self.drop_last_steps, 0)
        check_fraction("crop_fraction", self.crop_fraction)
        check_fraction("flip", self.flip)
        check_flags(augment=self.augment)
        if isinstance(self.features, str) or not isinstance(self.window, Mapping | None):
            raise ValueError("features must be a list of names, and window a dict from a name to its offsets.")
        if self.window:
            self._settle(window={name: _offsets(name, offsets) for name, offsets in self.window.items()})
        self._jitter = ColorJitter(self.color_jitter) if self.color_jitter and self.augment else None
        self._view("", Feature(Form.CAMERA, shape=(1, 1)))  # It checks its own settings.
        self.read: dict[str, Feature] = {}
        self.declared = Description({})
        self._is_mixed = False

    @property
    def statistics(self) -> dict[str, dict[str, Array]]:
        """Once a loader has been built, the stored ones: by feature, float32 arrays such as "mean" and "std"."""
        return {
            name: {kind: np.array(values, np.float32) for kind, values in of_feature.items()}
            for name, of_feature in self._of_one_set().statistics.items()
        }

    @property
    def fps(self) -> float | None:
        """The steps of a second, if the data says."""
        return self._of_one_set().fps

    def adapted(self, survey: Survey) -> Recipe:
        source, declared = survey.declaration({"steps": Field.steps("steps")})
        if not isinstance(declared, Description):
            raise DataError(
                f"{source} holds no episodes. Give the folder of one LeRobot set, an RLDS set with its features.json, "
                "or what `pack` has made of episodes, with its manifest."
            )
        recipe = copy.copy(self)
        recipe.read = self._chosen(source, declared.features)
        cameras = {name: feature for name, feature in recipe.read.items() if feature.form == Form.CAMERA}
        recipe.fields = {name: Field.camera(name) if name in cameras else Field.steps(name) for name in recipe.read}
        recipe.fields[_LENGTH] = Field(LENGTH)
        recipe.views = {name: self._view(name, feature) for name, feature in cameras.items()}
        recipe.declared = declared
        return recipe

    def mixed_with(self, others: Sequence[Recipe]) -> None:
        """A part's rows would have zeros for a feature that it lacks, so only a list of `features` allows that."""
        self._is_mixed = True
        theirs = {name for other in others if isinstance(other, Episodes) for name in other.read}
        lacking = theirs - self.read.keys() - {*_ALWAYS, "frame_index"}
        if lacking and self.features is None:
            raise DataError(
                f"Only some parts of the mixture have {listed(sorted(lacking))}. Give the recipe the "
                f"{spelt('features')} that all have, and rename those that differ with "
                f"{spelt('storage.modality_name_map')}."
            )

    def span_counts(self, samples: Samples) -> Array:
        return (samples.stated([_LENGTH])[:, 0] - self.drop_last_steps).clip(0)

    def lengths_key(self) -> Any:
        return self.drop_last_steps

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        lengths = samples.stated([_LENGTH])
        window = self.window or {}
        batch: dict[str, Any] = {}
        for name, feature in self.read.items():
            wanted = samples.spans[:, None] + np.array(window.get(name, [0]))
            steps = wanted.clip(0, lengths - 1)
            if feature.form == Form.CAMERA:
                batch[name] = self._crops(name, samples.videos(name).sizes, steps, random)
            elif feature.form == Form.TEXT:
                texts = samples.map(name, _texts_at, samples.json(name, Runs), steps.tolist())
                batch[name] = texts if name in window else [text for (text,) in texts]
            else:
                batch[name] = samples.entries(name, steps if name in window else steps[:, 0])
            if name in window:
                batch[f"{name}_is_pad"] = wanted != steps
        batch.setdefault("episode_index", samples.numbers)
        batch.setdefault("frame_index", samples.spans)
        return batch

    def for_evaluation(self) -> Recipe:
        return replace(self, augment=False)

    def check_samples(self, samples: Samples) -> dict[str, Any]:
        return {"steps of an episode": samples.stated([_LENGTH])[:, 0].astype(float)}

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(reaching, {"window": {"action": [0, 1, 2, 3]}})

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 9 if "steps" in members else 0

    def _of_one_set(self) -> Description:
        if self._is_mixed:
            raise ValueError("Each part of a mixture has its own statistics and fps. Ask a loader of that part alone.")
        return self.declared

    def _chosen(self, source: str, stored: dict[str, Feature]) -> dict[str, Feature]:
        names = list(stored if self.features is None else dict.fromkeys([*self.features, *(self.window or ())]))
        for name in (*names, *(self.window or ())):
            if name not in stored:
                raise DataError(f"{source} has no feature {name!r}. {suggestion(name, stored)}")
        unreadable = [f"{name} ({stored[name]})" for name in names if stored[name].form == Form.UNREADABLE]
        if unreadable:
            readable = [name for name in names if stored[name].form != Form.UNREADABLE]
            raise DataError(
                f"{source} has features that cannot be read: {listed(unreadable)}. "
                f"Name the others: {spelt('features', readable)}."
            )
        return {name: stored[name] for name in (*names, *_ALWAYS) if name in stored}

    def _view(self, name: str, feature: Feature) -> View:
        if self.size is None and not feature.shape:
            raise DataError(f"The images of {name!r} have no one size. Give the recipe a {spelt('size')}.")
        offsets = (self.window or {}).get(name)
        return View(
            name,
            size=self.size or feature.shape,
            frames=offsets and len(offsets),  # type: ignore[arg-type]
            steps=self._jitter.steps if self._jitter else (),
            interpolation=self.interpolation,
            mean=self.mean,
            std=self.std,
            dtype=self.dtype,
        )

    def _crops(self, name: str, sizes: Array, steps: Array, random: Random) -> Crops:
        """One crop and one jitter serve a camera's window. All cameras are flipped together."""
        extents = np.rint(sizes * self.crop_fraction).astype(np.int64).clip(1)
        centred = np.column_stack([(sizes - extents) // 2, extents])
        crops = Crops(placed(sizes, extents, random, f"{name} crop") if self.augment else centred)
        crops.frames = steps if self.views[name].frames else steps[:, 0]
        if self.augment:
            crops.flip = random.chance("flip", self.flip)
        if self._jitter:
            crops.steps = self._jitter.draw(random, f"{name} jitter")
        return crops


def _offsets(name: str, given: Any) -> list[int]:
    offsets = np.asarray(given[: _MOST_OFFSETS + 1] if isinstance(given, Sequence) else given)
    if offsets.ndim != 1 or not 0 < len(offsets) <= _MOST_OFFSETS or offsets.dtype.kind not in "iu":
        raise ValueError(
            f"The window of {name!r} must be a list of up to {_MOST_OFFSETS:,} whole steps, not {given!r:.60}. "
            "Multiply seconds by the set's fps."
        )
    return list(offsets.tolist())


def _texts_at(runs: Runs, steps: list[int]) -> list[str]:
    return [text_at(runs, step) for step in steps]
