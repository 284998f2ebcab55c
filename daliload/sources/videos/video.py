"""A member that is a video: a file, or a folder of frames."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import spelt
from daliload.sources.content.images import Images, inspect_images
from daliload.sources.content.members import Members, Stamp
from daliload.sources.request import Request
from daliload.sources.videos import frames
from daliload.sources.videos.containers import START, Stored, as_faults, format_of
from daliload.sources.videos.decoding import frames_of, rgb_frames
from daliload.sources.videos.index import VERSION, VideoIndex, decoded_count, index_of

_HELD_BYTES = 2**28  # of the indexes that a process keeps
_MOST_HELD = 1024
_held: dict[object, VideoIndex] = {}


class Video(ABC):
    """Building one raises ValueError if it is bad."""

    frames: int
    rate: float  # NaN if it is not known
    size: tuple[int, int]  # height and width, upright

    @abstractmethod
    def only(self, numbers: Array) -> "Video":
        """A video of these frames, which ascend."""

    @property
    def times(self) -> Array:
        """float64 [frames], in seconds."""
        return np.arange(self.frames) / self.rate


class VideoFile(Video):
    def __init__(self, member: Members, request: Request) -> None:
        self.stored = Stored(member)
        self.index = _index_of(self.stored, request)
        self.frames = self.index.frames
        self.rate = self.index.rate
        self.size = self.index.size
        self._numbers: Array | None = None  # of its frames in the file, if it is a part of that

    @property
    def times(self) -> Array:
        return self.index.times if self._numbers is None else self.index.times[self._numbers]

    def only(self, numbers: Array) -> "VideoFile":
        part = copy.copy(self)
        part._numbers = numbers if self._numbers is None else self._numbers[numbers]
        part.frames = len(numbers)
        return part

    def at_times(self, seconds: Array, tolerance: float) -> "VideoFile":
        """A video of the frames that are nearest to these times."""
        times = self.times
        numbers = times.searchsorted(seconds - tolerance).clip(max=len(times) - 1)
        are_lacking = ~(np.abs(times[numbers] - seconds) <= tolerance)
        if are_lacking.any():
            raise ValueError(f"its video has no frame at {seconds[are_lacking.argmax()]:.4f} s")
        if (np.diff(numbers) <= 0).any():
            raise ValueError("its times do not ascend")
        return self.only(numbers)

    def rgb(self, numbers: Array, size: tuple[int, int] | None = None) -> Iterator[Array]:
        """As `rgb_frames`."""
        return rgb_frames(self.stored, self.index, numbers if self._numbers is None else self._numbers[numbers], size)

    def check(self) -> None:
        """Raises ValueError if any frame is damaged."""
        if self._numbers is None:
            count = decoded_count(self.stored)
        else:
            with as_faults():
                count = sum(1 for _ in frames_of(self.stored, self.index, self._numbers))
        if count != self.frames:
            raise ValueError(f"the video is damaged: {count} of its {self.frames} frames can be decoded")


def _index_of(stored: Stored, request: Request) -> VideoIndex:
    """The cache has it for all processes. Each keeps the latest, since many rows may be of one long video."""
    member = stored.member
    limit = request.source.max_pixels
    file = int(member.file[0])
    if file < 0:
        return index_of(stored, limit)
    path = member.files.paths[file]
    version = member.files.stamps[file].tolist()
    is_named_by_its_version = path.startswith(request.storage.downloads.path(""))
    if version[0] < 0 and not is_named_by_its_version:
        version = Stamp.of(os.stat(path))
    name = "video", VERSION, os.path.abspath(path), tuple(version), int(member.offset[0]), stored.size, limit
    index = _held.pop(name, None)
    if index is None:
        index = request.storage.remembered(name, VideoIndex, partial(index_of, stored, limit), alone=False)
        held = _held.copy()  # Another loader's thread may change it.
        if sum(len(other.table) for other in held.values()) > _HELD_BYTES or len(held) >= _MOST_HELD:
            _held.pop(next(iter(held)), None)
    _held[name] = index
    return index


class FrameFolder(Video):
    """Its images, in the order of their names, with 2 before 10. They may be files, or have been packed into one."""

    def __init__(
        self,
        names: Sequence[object],
        stored: Callable[[Array], Members],
        request: Request,
        size: tuple[int, int] | None = None,
    ) -> None:
        """`stored` gives the members of the frames that have these numbers. Without a `size`, the first has it."""
        self.names = names
        self.stored = stored
        self.source = request.source
        self.frames = len(names)
        self.rate = float(request.source.frame_rate or "nan")
        if size is None:
            first = inspect_frames([(self, np.zeros(1, int))], any_size=True)
            for cause in first.faults.values():
                raise ValueError(cause)
            size = int(first.sizes[0, 0]), int(first.sizes[0, 1])
        self.size = size

    @classmethod
    def at(cls, path: str, request: Request) -> "FrameFolder":
        names = frames.names_in(path)
        return cls(names, partial(frames.as_files, [os.path.join(path, name) for name in names]), request)

    @classmethod
    def packed(cls, stored: Stored, request: Request) -> "FrameFolder":
        names, bounds = frames.unpacked(stored.at, stored.size)
        return cls(names, partial(frames.as_ranges, stored.member, bounds), request)

    def only(self, numbers: Array) -> "FrameFolder":
        part = copy.copy(self)
        part.names = [self.names[number] for number in numbers.tolist()]
        part.stored = lambda wanted: self.stored(numbers[wanted])
        part.frames = len(numbers)
        return part

    def members(self, numbers: Array) -> Members:
        images = inspect_frames([(self, numbers)])
        for cause in images.faults.values():
            raise ValueError(cause)
        return images.members


def inspect_frames(wanted: Sequence[tuple[FrameFolder, Array]], *, any_size: bool = False) -> Images:
    """Some frames of each of a source's folders, all at once. The `faults` go by a folder's place among these."""
    source = wanted[0][0].source
    counts = [len(numbers) for _, numbers in wanted]
    starts = np.cumsum([0, *counts])
    owners = np.arange(len(wanted)).repeat(counts)
    faults = {}
    placed = []
    for place, (folder, numbers) in enumerate(wanted):
        try:
            placed.append((np.arange(starts[place], starts[place + 1]), folder.stored(numbers)))
        except OSError as error:
            faults[place] = str(error)
    members = Members.placed(placed, len(owners))
    are_too_large = members.size > source.max_member_bytes
    for place in owners[are_too_large].tolist():
        faults[place] = f"a frame is larger than {spelt('max_member_bytes', source.max_member_bytes)}"
    members = members.ranges(0, np.where(are_too_large, 0, members.size))
    images = inspect_images(members, indices=False, upright=False, max_pixels=source.max_pixels)
    for line, cause in images.faults.items():
        folder, numbers = wanted[place := int(owners[line])]
        faults.setdefault(place, f"frame {folder.names[numbers[line - starts[place]]]}: {cause}")
    if not any_size:
        sizes = np.array([folder.size for folder, _ in wanted])[owners]
        for place in owners[(images.sizes != sizes).any(axis=1)].tolist():
            faults.setdefault(place, "its frames differ in size, from one another or from what is declared")
    return images._replace(faults=faults)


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
