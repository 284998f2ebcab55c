"""A stretch of a video, which a table's row names by its start and its end."""

import math
import re
from typing import Any

import numpy as np

from daliload.base.errors import DoubtError, spelt
from daliload.sources.content.values import as_number, as_whole
from daliload.sources.videos.video import Video

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d*)?)")
_SLACK = 0.5  # seconds, by which people's annotations may reach beyond a video's end
_ROUNDING = 1e-4


def segment_of(video: Video, start: Any, end: Any, *, in_frames: bool) -> Video:
    """Its end is not part of it. Raises ValueError if the video has no such stretch."""
    first, last = (_as_number(value, in_frames=in_frames) for value in (start, end))
    if in_frames:
        places = np.arange(video.frames)
        length = video.frames
        slack = 1.0
    elif math.isnan(video.rate):
        raise DoubtError(f"its segment is in seconds, and it has no rate; give {spelt('storage.frame_rate', ...)}")
    else:
        places = video.times - video.times[0]
        length = places[-1] + 1 / video.rate
        slack = _SLACK
    numbers = np.arange(*places.searchsorted([first - _ROUNDING, last - _ROUNDING]))
    if not 0 <= first < last <= length + slack or not len(numbers):
        unit = "frames" if in_frames else "seconds"
        raise ValueError(
            f"its segment from {first:g} to {last:g} is empty, or not within the video's {length:g} {unit}"
        )
    return video.only(numbers)


def _as_number(value: Any, *, in_frames: bool) -> float:
    text = str(value).strip()
    if not in_frames and (clock := _CLOCK.fullmatch(text)):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    try:
        number = as_whole(text) if in_frames else as_number(text)
    except ValueError as error:
        raise ValueError(f"its segment has no start or no end, since {error}") from None
    return float(number)
