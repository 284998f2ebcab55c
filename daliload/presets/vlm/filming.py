"""Which frames of a video each family of processors shows, at which size, and with which text."""

import importlib
import math
from datetime import timedelta
from typing import Any

import numpy as np

from daliload.base.errors import require, spelt
from daliload.presets.vlm.families import Family, Picture, Qwen, Size, library_class, pixel_settings

Filmed = tuple[str, list[Picture]]  # a text with an image token for each of the pictures


class Filming:
    """Holds plain values alone. This one is for a processor whose videos cannot be made."""

    tokens_per_second = 0.0  # of Qwen2.5-VL's rotary time. With 0, each step of time counts 1.

    def __init__(self, cause: str) -> None:
        self._cause = cause

    def film(self, number: int, count: int, rate: float, size: Size) -> Filmed:
        """For a video of `count` frames. Raises ValueError if the model cannot take it."""
        raise ValueError(f"it has a video, and {self._cause}")

    def __repr__(self) -> str:
        return repr({name: value for name, value in vars(self).items() if name != "_family"})


class _QwenFilming(Filming):
    """One picture, whose frames the model takes in pairs."""

    def __init__(self, videos: Any, family: Qwen, fps: float | None, tokens_per_second: float) -> None:
        self._family, self._step, self.tokens_per_second = family, family.pieces.frames, tokens_per_second
        self._fps, self._count = fps or videos.fps, None if fps else videos.num_frames
        self._counts, self._areas = (
            (videos.min_frames, videos.max_frames),
            (videos.size["shortest_edge"], videos.size["longest_edge"]),
        )
        self._budget = int(videos.max_video_tokens * family.block**2 * 0.9) if videos.cap_pixels_per_frame else 0

    def film(self, number: int, count: int, rate: float, size: Size) -> Filmed:
        _check_rate(rate)
        step, shown = self._step, count
        if self._count:
            shown = round(self._count / step) * step
        elif self._fps:
            shown = int(min(max(count / rate * self._fps, self._counts[0]), self._counts[1], count)) // step * step
        shown = min(shown or count, count)
        least, most = self._areas
        if self._budget:
            most = max(min(most, self._budget * step // shown), int(least * 1.05))
        frames = np.pad(np.arange(shown) * count // shown, (0, -shown % step), "edge")
        sizes, seconds = (self._family.sized(*size, least, most),), step / (shown / count * rate)
        return self._family.image_token, [Picture(number, sizes, tuple(frames.tolist()), seconds)]


class _SmolFilming(Filming):
    """Each frame as one tile, after its time."""

    def __init__(self, processor: Any, family: Family, fps: float | None) -> None:
        own = importlib.import_module(library_class(processor).__module__)
        self._texts = (
            own.DEFAULT_VIDEO_INTRO,
            own.FRAME_TIMESTAMP_MESSAGE + family.image_token,
            own.DEFAULT_MEDIA_OUTTRO,
        )
        self._fps, self._most = fps or processor.video_processor.fps, processor.video_processor.num_frames
        self._tile = family.pieces.side, family.pieces.side

    def film(self, number: int, count: int, rate: float, size: Size) -> Filmed:
        _check_rate(rate)
        seconds, first, last = count / rate, 0, count - 1
        if seconds - 2 > self._most * self._fps:  # A second at each end is left out.
            first, last = int(rate), min(int(count - rate), last)
        shown = max(min(round(self._fps * seconds), self._most), 1)
        frames = np.unique(np.linspace(first, last, shown, dtype=int)).tolist()
        opening, stamp, ending = self._texts
        in_words = require("num2words", "vlm", "SmolVLM's video").num2words(len(frames))
        lines = [stamp.format(timestamp="{:02d}:{:02d}".format(*divmod(int(frame / rate), 60))) for frame in frames]
        text = opening.format(frame_count=in_words, video_duration=timedelta(seconds=int(seconds)))
        return "".join([text, *lines, ending]), [Picture(number, (self._tile,), (frame,)) for frame in frames]


def filming_of(processor: Any, family: Family, fps: float | None, tokens_per_second: float | None) -> Filming:
    kind, videos = library_class(processor).__name__, getattr(processor, "video_processor", None)
    if kind not in ("Qwen2VLProcessor", "Qwen2_5_VLProcessor", "SmolVLMProcessor") or videos is None:
        return Filming("only Qwen2-VL, Qwen2.5-VL and SmolVLM2 are given those")
    if isinstance(family, Qwen):
        own = videos.patch_size, videos.merge_size, videos.temporal_patch_size
        alike = own == (family.pieces.side, family.pieces.merge, family.pieces.frames)
    else:
        alike = videos.max_image_size["longest_edge"] == family.pieces.side
    if not (alike and videos.do_resize) or pixel_settings(processor, "video_processor") != pixel_settings(processor):
        return Filming("the processor's video_processor has other patches, filter or statistics than its images")
    if not isinstance(family, Qwen):
        return _SmolFilming(processor, family, fps)
    if kind == "Qwen2VLProcessor":
        return _QwenFilming(videos, family, fps, 0)
    if not tokens_per_second:
        return Filming(f"the model's config is not beside the processor; give {spelt('tokens_per_second', ...)}")
    return _QwenFilming(videos, family, fps, tokens_per_second)


def _check_rate(rate: float) -> None:
    if math.isnan(rate):
        raise ValueError(f"its video's frame rate is not known; give {spelt('storage.frame_rate', ...)}")
