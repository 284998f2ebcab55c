"""Finds the damage in images and videos that shows only when they are decoded to their end."""

import numpy as np
import torch

from daliload.pipeline.decoder import Decoder
from daliload.pipeline.probe import CAUSE, HostDecoder
from daliload.pipeline.setup import Setup
from daliload.pixels.orientation import is_sideways
from daliload.pixels.table import Columns
from daliload.pixels.views import Input, View
from daliload.recipes.crops import whole_image
from daliload.sources.content.images import Images
from daliload.sources.content.soundness import is_jpeg, is_limit, jpeg_complaint
from daliload.sources.videos.video import FrameFolder, Video, VideoFile

_AT_ONCE = 32  # images


class Judge:
    """For one input. Its pipeline is built at its first use, so each fork has one of its own."""

    def __init__(self, wanted: Input) -> None:
        self._wanted = wanted
        self._columns = Columns({"whole": View(**wanted._asdict(), interpolation="nearest")})
        self._decoder = HostDecoder(Setup(self._columns, _AT_ONCE, torch.device("cpu"), 1, Decoder()), wanted)

    def damaged(self, images: Images, videos: dict[int, Video]) -> dict[int, str]:
        """The cause for each that is damaged, by its number."""
        causes = self._of_stills(images, skipped=list(videos))
        for number, video in videos.items():
            try:
                if isinstance(video, VideoFile):
                    video.check()
                elif isinstance(video, FrameFolder):
                    self._check_frames(video)
            except ValueError as error:
                causes[number] = str(error)
        return causes

    def _check_frames(self, folder: FrameFolder) -> None:
        for first in range(0, folder.frames, _AT_ONCE):
            frames = np.arange(first, min(first + _AT_ONCE, folder.frames))
            sizes = np.tile(folder.size, (len(frames), 1))
            if causes := self._of_stills(Images(folder.members(frames), sizes, np.ones(len(frames), int), {}), []):
                raise ValueError(f"frame {frames[min(causes)]}: {causes[min(causes)]}")

    def _of_stills(self, images: Images, skipped: list[int]) -> dict[int, str]:
        """What Pillow has decoded needs no other look."""
        encoded = np.setdiff1d(np.arange(len(images.sizes)), [*skipped, *images.members.decoded]).tolist()
        causes: dict[int, str] = {}
        for first in range(0, len(encoded), _AT_ONCE):
            causes |= self._of_encoded(images, encoded[first : first + _AT_ONCE])
        return causes

    def _of_encoded(self, images: Images, numbers: list[int]) -> dict[int, str]:
        contents = images.members.take(numbers).rows()
        sizes = images.sizes[numbers]
        sizes = np.where(is_sideways(images.orientations[numbers])[:, None], sizes[:, ::-1], sizes)  # as stored
        regions = whole_image(sizes)
        causes = {}
        for place, content in enumerate(contents):
            if not is_jpeg(content):
                continue
            complaint = jpeg_complaint(content)
            if complaint is None:
                regions[place, 2:] = 1  # Every bit has been read. DALI has only to accept the file.
            elif not is_limit(complaint):
                causes[numbers[place]] = f"the JPEG is damaged, and decodes wrongly ({complaint})"
        table = self._columns.blank(len(numbers))
        upright = np.ones(len(numbers), int)
        self._columns.write_regions(table, self._wanted, regions, sizes, upright)
        for number, pixels in zip(numbers, self._decoder.decode(contents, table), strict=True):
            if pixels is None:
                causes[number] = CAUSE
        return causes
