"""A member that is a video: a file, or a folder of frames."""

import os
from functools import partial

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.sources.content.extensions import is_hidden, is_image, natural
from daliload.sources.content.images import inspect_images
from daliload.sources.content.members import Encoding, Files, Members, Stamp
from daliload.sources.request import Request
from daliload.sources.videos.containers import START, Stored, format_of
from daliload.sources.videos.index import MOST_FRAMES, VERSION, VideoIndex, decoded_count, index_of


class Video:
    """Building one raises ValueError if it is bad."""

    frames: int
    rate: float  # NaN if it is not known
    size: tuple[int, int]  # height and width, upright


class VideoFile(Video):
    def __init__(self, member: Members, request: Request) -> None:
        self.stored, limit = Stored(member), request.source.max_pixels
        scan, file = partial(index_of, self.stored, limit), int(member.file[0])
        if file < 0:
            self.index = scan()
        else:
            path, stamp = member.files.paths[file], member.files.stamps[file].tolist()
            version = stamp if stamp[0] >= 0 else list(Stamp.of(os.stat(path)))
            name = "video", VERSION, os.path.abspath(path), version, int(member.offset[0]), self.stored.size, limit
            self.index = request.storage.remembered(name, VideoIndex, scan, alone=False)
        self.frames, self.rate, self.size = self.index.frames, self.index.rate, self.index.size

    def check(self) -> None:
        """Raises ValueError if any frame is damaged."""
        if (count := decoded_count(self.stored)) != self.frames:
            raise ValueError(f"the video is damaged: {count} of its {self.frames} frames can be decoded")


class FrameFolder(Video):
    """Its images, in the order of their names, with 2 before 10."""

    def __init__(self, path: str, request: Request) -> None:
        names = sorted((name for name in os.listdir(path) if is_image(name) and not is_hidden(name)), key=natural)
        if not 0 < len(names) <= MOST_FRAMES:
            raise ValueError(f"the folder {path!r:.300} has {len(names)} frames")
        if len({(*natural(name)[:-2], name.rpartition(".")[2].lower()) for name in names}) > 1:
            raise ValueError(f"the images in {path!r:.300} are no one numbered series, as frames would be")
        self._paths, self._source = [os.path.join(path, name) for name in names], request.source
        self.frames, self.rate = len(names), float(request.source.frame_rate or "nan")
        height, width = self._inspected(np.zeros(1, int))[1][0].tolist()
        self.size = height, width

    def members(self, numbers: Array) -> Members:
        members, sizes = self._inspected(numbers)
        if (sizes != self.size).any():
            raise ValueError("its frames differ in size")
        return members

    def _inspected(self, numbers: Array) -> tuple[Members, Array]:
        paths = [self._paths[number] for number in numbers.tolist()]
        sizes, each = np.array(list(map(os.path.getsize, paths))), np.arange(len(paths))
        if sizes.max() > self._source.max_member_bytes:
            raise ValueError(f"a frame is larger than {spelt('max_member_bytes', self._source.max_member_bytes)}")
        members = Members.in_files(Files(paths), each, 0 * each, sizes, np.full(len(paths), Encoding.RAW))
        images = inspect_images(members, indices=False, upright=False, max_pixels=self._source.max_pixels)
        for place, cause in images.faults.items():
            raise ValueError(f"frame {os.path.basename(paths[place])}: {cause}")
        return images.members, images.sizes


def are_videos(members: Members) -> Array:
    """bool [members], by their first bytes."""
    starts = members.read_ends(START, 0).as_bytes()
    return np.array(
        [bool(format_of(own)) or (not own and bool(_folder(members, n))) for n, own in enumerate(starts)], bool
    )


def video_of(members: Members, number: int, request: Request) -> Video:
    try:
        if folder := _folder(members, number):
            return FrameFolder(folder, request)
        if not members.size[number]:
            raise ValueError("the video is empty")
        return VideoFile(members.take([number]), request)
    except FileNotFoundError as error:
        raise ValueError(f"the file {error.filename!r:.300} is missing") from None


def _folder(members: Members, number: int) -> str | None:
    path = members.files.paths[members.file[number]] if members.file[number] >= 0 else ""
    return path if not members.size[number] and os.path.isdir(path) else None
