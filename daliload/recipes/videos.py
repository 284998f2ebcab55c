"""What a recipe knows of videos before any is decoded."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.sources.content.images import Images
from daliload.sources.content.members import Members
from daliload.sources.videos.video import Video, are_videos


class Videos(NamedTuple):
    """One entry for each sample; or for a list of images and videos, for each of those."""

    frames: Array  # int64: how many it has; 0 for an image
    rates: Array  # float64: frames a second; NaN for an image, and for a folder of frames without a `frame_rate`
    sizes: Array  # int64 [videos, 2]: height and width, upright

    @classmethod
    def of(cls, videos: dict[int, Video], sizes: Array) -> "Videos":
        frames, rates = np.zeros(len(sizes), np.int64), np.full(len(sizes), np.nan)
        for number, video in videos.items():
            frames[number], rates[number] = video.frames, video.rate
        return cls(frames, rates, sizes)


def inspect_videos(
    members: Members, opened: Callable[[int], Video], inspect_images: Callable[[Members], Images] | None
) -> tuple[Images, dict[int, Video]]:
    """`opened` gives the video of a member's number. With `inspect_images`, any member may be an image instead."""
    count = len(members.size)
    moving = are_videos(members) if inspect_images else np.ones(count, bool)
    if inspect_images and not moving.any():
        return inspect_images(members), {}
    found, videos = Images(members, np.ones((count, 2), np.int64), np.ones(count, np.int64), {}), {}
    for number in moving.nonzero()[0].tolist():
        try:
            videos[number] = opened(number)
            found.sizes[number] = videos[number].size
        except ValueError as error:
            found.faults[number] = str(error)
    if inspect_images and len(stills := (~moving).nonzero()[0]):
        images = inspect_images(members.take(stills))
        found.sizes[stills], found.orientations[stills] = images.sizes, images.orientations
        found.faults.update({int(stills[place]): cause for place, cause in images.faults.items()})
        placed = [(stills, images.members), (moving.nonzero()[0], members.take(moving))]
        found = found._replace(members=Members.placed(placed, count))
    return found, videos
