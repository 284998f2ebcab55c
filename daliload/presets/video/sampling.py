"""Which frames a clip shows. Each function takes the videos' counts of frames, and returns int64 [batch, ...]."""

from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random


def strided(counts: Array, frames: int, stride: Array, random: Random) -> Array:
    """VideoMAE's pre-training: a uniform start. A video that is too short repeats its last frame of that stride."""
    counts, stride = counts[:, None], stride[:, None]
    spare = counts - frames * stride
    numbers = random.integers("start", spare.clip(0) + 1, (1,)) + np.arange(frames) * stride
    return np.where(spare >= 0, numbers, np.minimum(numbers, (counts - 2).clip(0) // stride * stride))


def stretched(counts: Array, frames: int, stride: Array, random: Random) -> Array:
    """VideoMAE's fine-tuning, and V-JEPA: evenly over `frames * stride` frames, both of whose ends are shown."""
    counts, span, each = counts[:, None], frames * stride[:, None], np.arange(frames)
    end = span + random.integers("start", (counts - span).clip(1), (1,))
    of_long = np.minimum(end - span + each * span // max(frames - 1, 1), end - 1)
    points = counts // stride[:, None]
    of_short = np.where(each < points, each * counts // (points - 1).clip(1), counts)
    return np.where(counts > span, of_long, np.minimum(of_short, counts - 1))


def spread(counts: Array, frames: int, stride: Array, clips: int) -> Array:
    """For evaluation, [batch, clips, frames]: from the video's start to its end. A lone clip lies in the middle."""
    last = (counts - 1) // stride
    spare = (last + 1 - frames).clip(0)[:, None]
    starts = spare // 2 if clips == 1 else np.arange(clips) * spare // (clips - 1)
    return np.minimum(starts[..., None] + np.arange(frames), last[:, None, None]) * stride[:, None, None]


def of_segments(counts: Array, frames: int, place: str, random: Random) -> Array:
    """One frame of each of `frames` equal parts of a video: at its "start", its "middle", or at "random"."""
    borders = np.arange(frames + 1) * counts[:, None] // frames
    starts, lengths = borders[:, :-1], np.diff(borders).clip(1)
    offsets: Any = {"start": 0, "middle": (lengths - 1) // 2}.get(place)
    return starts + (random.integers("frames", lengths, (frames,)) if offsets is None else offsets)
