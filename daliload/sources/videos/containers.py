"""Opens a member with FFmpeg, which sees those bytes and nothing else."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from daliload.base.errors import require
from daliload.sources.content.members import Members

START = 16  # bytes, which tell a video from an image
_MP4 = re.compile(rb".{4}(ftyp(?!avi[fs]|hei[cxms]|hev[cx]|m[is]f1)|moov|mdat|free|wide|skip)", re.DOTALL)
_MATROSKA, _AVI = re.compile(rb"\x1aE\xdf\xa3"), re.compile(rb"RIFF.{4}AVI ", re.DOTALL)
# FFmpeg is told the format, and so never picks one that names other files, as a playlist does.
_FORMATS = {"mp4": _MP4, "matroska": _MATROSKA, "avi": _AVI}
_MOST_BOXES = 100_000


def pyav() -> Any:
    return require("av", "video", "Reading video")


def _pyav_version() -> int:
    return int(pyav().__version__.partition(".")[0])


def one_thread() -> dict[str, int]:
    """For converting a frame. Before version 17, PyAV has no threads for that."""
    return {"threads": 1} if _pyav_version() >= 17 else {}


def format_of(start: bytes) -> str | None:
    return next((name for name, pattern in _FORMATS.items() if pattern.match(start)), None)


class Stored:
    """One member as a file."""

    def __init__(self, member: Members) -> None:
        self.member = member
        self.size = int(member.size[0])
        self._place = 0

    def ranges(self, offsets: Any, sizes: Any) -> list[Any]:
        return self.member.take(np.zeros(len(offsets), int)).ranges(offsets, sizes).read().rows()

    def at(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        return self.ranges([offset], [size])[0].tobytes() if size > 0 and offset >= 0 else b""

    def read(self, size: int = -1) -> bytes:
        content = self.at(self._place, self.size if size < 0 else size)
        self._place += len(content)
        return content

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self.size)[whence]
        return self._place

    def tell(self) -> int:
        return self._place


@contextmanager
def as_faults() -> Iterator[None]:
    """FFmpeg's errors are those of the sample."""
    try:
        yield
    except pyav().FFmpegError as error:
        raise ValueError(f"the video cannot be decoded ({error.strerror})") from None


@contextmanager
def without_gaps(format: str | None) -> Iterator[None]:
    """Matroska's demuxer passes over damage, and says so only in FFmpeg's log."""
    if format != "matroska":
        yield
        return
    logs = pyav().logging
    level = logs.get_level()
    skips = logs.get_skip_repeated()
    logs.set_level(logs.ERROR)
    logs.set_skip_repeated(False)
    try:
        with logs.Capture() as lines:
            yield
    finally:
        logs.set_level(level)
        logs.set_skip_repeated(skips)
    for severity, name, line in lines:
        if severity <= logs.ERROR and name.startswith(format):
            raise ValueError(f"the video is damaged ({line.strip()})")


@contextmanager
def opened(stored: Stored, max_pixels: int) -> Iterator[tuple[Any, Any]]:
    """The container, and the largest of its video streams that is no cover picture."""
    start = stored.at(0, START)
    av = pyav()
    if not (format := format_of(start)):
        raise ValueError(f"it is no MP4, MOV, MKV, WebM or AVI video: it starts with {start!r}")
    stored.seek(0)
    options = {"protocol_whitelist": "none", "max_pixels": str(max_pixels), "threads": "1"}
    # Up to version 18, PyAV raises on a title that is not UTF-8. Later ones do not, and lack the option.
    lenient = {"metadata_errors": "ignore"} if _pyav_version() <= 18 else {}
    with av.open(stored, format=format, options=options, **lenient) as container:
        streams = [own for own in container.streams.video if not own.disposition & av.stream.Disposition.attached_pic]
        if not streams:
            raise ValueError("it has no picture")
        if not (known := [own for own in streams if own.codec_context]):
            raise ValueError("FFmpeg has no decoder for its codec")
        stream = max(known, key=lambda own: own.codec_context.width * own.codec_context.height)
        stream.codec_context.thread_count = 1  # Threads do not survive a fork.
        stream.codec_context.options = {"max_pixels": str(max_pixels)}
        yield container, stream


def declared_size(stored: Stored) -> int:
    """The bytes that a container says it has. FFmpeg would take a cut file for a shorter video."""
    start = stored.at(0, 256)
    if format_of(start) == "avi":
        return 8 + int.from_bytes(start[4:8], "little") % 0xFFFFFFFF  # which stands there if it was written to a pipe
    if format_of(start) == "matroska":
        place = start.find(b"\x18S\x80g") + 4  # of the segment's length, whose first set bit says how long it is
        width = 9 - int.from_bytes(start[place : place + 1]).bit_length()
        unknown = (1 << 7 * width) - 1  # as in a live recording
        length = int.from_bytes(start[place : place + width]) & unknown
        return 0 if length == unknown or place < 4 else place + width + length
    end = 0
    for _ in range(_MOST_BOXES):
        head = stored.at(end, 16)
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4])
        if length < 8 or head[4:8] not in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"skip", b"sidx"):
            break
        end += length
    return end
