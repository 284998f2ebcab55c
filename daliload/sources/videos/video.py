"""A member that is a video: a file, or a folder of frames."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.sources.content.images import inspect_images
from daliload.sources.content.members import Members, Stamp
from daliload.sources.request import Request
from daliload.sources.videos import frames
from daliload.sources.videos.containers import START, Stored, format_of
from daliload.sources.videos.index import VERSION, VideoIndex, decoded_count, index_of


class Video:
    """Building one raises ValueError if it is bad."""

    frames: int
    rate: float  # NaN if it is not known
    size: tuple[int, int]  # height and width, upright


class VideoFile(Video):
    def __init__(self, member: Members, request: Request) -> None:
        self.stored = Stored(member)
        limit = request.source.max_pixels
        scan = partial(index_of, self.stored, limit)
        file = int(member.file[0])
        if file < 0:
            self.index = scan()
        else:
            path = member.files.paths[file]
            stamp = member.files.stamps[file].tolist()
            version = stamp if stamp[0] >= 0 else list(Stamp.of(os.stat(path)))
            name = "video", VERSION, os.path.abspath(path), version, int(member.offset[0]), self.stored.size, limit
            self.index = request.storage.remembered(name, VideoIndex, scan, alone=False)
        self.frames = self.index.frames
        self.rate = self.index.rate
        self.size = self.index.size

    def check(self) -> None:
        """Raises ValueError if any frame is damaged."""
        if (count := decoded_count(self.stored)) != self.frames:
            raise ValueError(f"the video is damaged: {count} of its {self.frames} frames can be decoded")


class FrameFolder(Video):
    """Its images, in the order of their names, with 2 before 10. They may be files, or have been packed into one."""

    def __init__(self, names: list[str], stored: Callable[[Array], Members], request: Request) -> None:
        """`stored` gives the members of the frames that have these numbers."""
        self._names = names
        self._stored = stored
        self._source = request.source
        self.frames = len(names)
        self.rate = float(request.source.frame_rate or "nan")
        height, width = self._inspected(np.zeros(1, int))[1][0].tolist()
        self.size = height, width

    @classmethod
    def at(cls, path: str, request: Request) -> "FrameFolder":
        names = frames.names_in(path)
        return cls(names, partial(frames.as_files, [os.path.join(path, name) for name in names]), request)

    @classmethod
    def packed(cls, stored: Stored, request: Request) -> "FrameFolder":
        names, bounds = frames.unpacked(stored)
        return cls(names, partial(frames.as_ranges, stored.member, bounds), request)

    def members(self, numbers: Array) -> Members:
        members, sizes = self._inspected(numbers)
        if (sizes != self.size).any():
            raise ValueError("its frames differ in size")
        return members

    def _inspected(self, numbers: Array) -> tuple[Members, Array]:
        members = self._stored(numbers)
        if members.size.max() > self._source.max_member_bytes:
            raise ValueError(f"a frame is larger than {spelt('max_member_bytes', self._source.max_member_bytes)}")
        images = inspect_images(members, indices=False, upright=False, max_pixels=self._source.max_pixels)
        for place, cause in images.faults.items():
            raise ValueError(f"frame {self._names[numbers[place]]}: {cause}")
        return images.members, images.sizes


def are_videos(members: Members) -> Array:
    """bool [members], by their first bytes."""
    starts = members.read_ends(START, 0).as_bytes()
    in_one_file = [bool(format_of(start)) or start.startswith(frames.MAGIC) for start in starts]
    in_a_folder = [not start and bool(_folder(members, number)) for number, start in enumerate(starts)]
    return np.array(in_one_file, bool) | np.array(in_a_folder, bool)


def video_of(members: Members, number: int, request: Request) -> Video:
    try:
        if folder := _folder(members, number):
            return FrameFolder.at(folder, request)
        if not members.size[number]:
            raise ValueError("the video is empty")
        stored = Stored(members.take([number]))
        if stored.at(0, len(frames.MAGIC)) == frames.MAGIC:
            return FrameFolder.packed(stored, request)
        return VideoFile(stored.member, request)
    except FileNotFoundError as error:
        raise ValueError(f"the file {error.filename!r:.300} is missing") from None


def _folder(members: Members, number: int) -> str | None:
    path = members.files.paths[members.file[number]] if members.file[number] >= 0 else ""
    return path if not members.size[number] and os.path.isdir(path) else None
