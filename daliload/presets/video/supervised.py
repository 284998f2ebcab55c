"""A clip with its label, or with its caption."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import check_choice, check_count, spelt
from daliload.pixels.views import Crops, View
from daliload.presets.images.classification import Classification, ImageText
from daliload.presets.video import sampling
from daliload.presets.video.base import OneClip, each
from daliload.recipes.crops import box_of_resized
from daliload.recipes.preset import PRESET
from daliload.recipes.samples import Samples
from daliload.recipes.videos import Videos
from daliload.sources.content.extensions import VIDEO_EXTENSIONS


@dataclass(kw_only=True, eq=False)
class VideoClassification(OneClip, Classification):
    """As `Classification`, with `video` float32 [B,T,3,S,S]; or with several test views [B,clips x crops,T,3,S,S]."""

    defaults = "video_classification"
    stride: int = PRESET
    sampling: str = PRESET
    clips: int = PRESET
    crops: int = PRESET

    def _build(self) -> None:
        for name in ("stride", "clips", "crops"):
            check_count(name, getattr(self, name))
        check_choice("sampling", self.sampling, ("strided", "stretched"))
        self._clips = 1 if self.crop == "random" else self.clips
        self._crops_of_clip = self.crops if self.crop == "center" else 1
        super()._build()
        if self._clips * self._crops_of_clip > 1 and self._augmentations:
            raise ValueError(f"Several test views take no augmentation. Use {spelt('evaluation', True)}, or one view.")

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 5 * ("cls" in members and any(name in members for name in VIDEO_EXTENSIONS))

    def _one_view(self, **settings: Any) -> View:
        return super()._one_view(clips=self._clips * self._crops_of_clip, **settings)

    def _frames(self, samples: Samples, videos: Videos, random: Random) -> Array:
        stride = each(self.stride, videos)
        if self.crop == "random":
            return getattr(sampling, self.sampling)(videos.frames, self.frames, stride, random)
        return sampling.spread(videos.frames, self.frames, stride, self._clips).repeat(self._crops_of_clip, axis=1)

    def _crops(self, sizes: Array, random: Random) -> Crops:
        crops, count = super()._crops(sizes, random), self._crops_of_clip
        boxes = self._along_the_longer_side(sizes, count) if count > 1 else crops.box[:, None]
        crops.box = np.tile(boxes, (1, self._clips, 1)).reshape(-1, 4)
        return crops

    def _along_the_longer_side(self, sizes: Array, count: int) -> Array:
        kept = np.broadcast_to(self.size, 2)
        resized = np.floor(np.floor(kept.max() / self.center_fraction) * sizes / sizes.min(axis=1, keepdims=True))
        longer, spare = np.eye(2, dtype=bool)[sizes.argmax(axis=1)], resized - kept
        corners = [np.where(longer, number * spare // (count - 1), spare // 2) for number in range(count)]
        return np.stack([box_of_resized(sizes, resized, own, kept) for own in corners], axis=1)


@dataclass(kw_only=True, eq=False)
class VideoText(OneClip, ImageText):
    """As `ImageText`, with `video` float32 [B,T,3,S,S], whose frames span the whole video."""

    defaults = "video_text"
    sampling: str = PRESET

    def _build(self) -> None:
        check_choice("sampling", self.sampling, ("segments", "start"))
        super()._build()

    @classmethod
    def suitability(cls, members: Collection[str]) -> int:
        return 2 * ImageText.suitability(members) * any(name in members for name in VIDEO_EXTENSIONS)

    def _frames(self, samples: Samples, videos: Videos, random: Random) -> Array:
        place = "start" if self.sampling == "start" else "random" if self.crop == "random" else "middle"
        return sampling.of_segments(videos.frames, self.frames, place, random)
