"""What the presets of clips share."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_count, check_flags, require
from daliload.pixels.views import Crops, View
from daliload.presets.images.base import OneCrop
from daliload.presets.video.demo import moving_scene
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.videos import Videos


@dataclass(kw_only=True, eq=False)
class OneClip(OneCrop):
    """One view of a sample's video, whose frames share their crop and their draws."""

    _key = _field = "video"
    frames: int = PRESET
    antialias: bool = PRESET

    def _build(self) -> None:
        require("av", "video", "This preset")
        if getattr(self, "transform", None) is not None:
            raise ValueError("A transform takes one image, and this preset has clips. Use its own settings.")
        if self.exif_transpose is False:
            raise ValueError("A video is always turned upright. Leave out `exif_transpose`.")
        check_count("frames", self.frames)
        check_flags(antialias=self.antialias)
        super()._build()

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        return Demo(moving_scene, {**super().demo_data(folder).settings, "size": 64, "frames": 4})

    @classmethod
    def suitability(cls, members: Any) -> int:
        return 0

    @abstractmethod
    def _frames(self, samples: Samples, videos: Videos, random: Random) -> Array: ...

    def _one_view(self, **settings: Any) -> View:
        return super()._one_view(frames=self.frames, antialias=self.antialias, **settings)

    def _shown(self, samples: Samples, random: Random) -> Crops:
        videos = samples.videos("video")
        crops = self._crops(videos.sizes, random)
        crops.frames = self._frames(samples, videos, random).reshape(-1, self.frames)
        return crops


def each(value: int, videos: Videos) -> Array:
    return np.full(len(videos.frames), value)
