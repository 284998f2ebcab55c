"""What one pass over a video's packets tells: its frames, their times, and where each is stored."""

from array import array
from typing import Any

import msgspec
import numpy as np

from daliload.base.arrays import Array
from daliload.base.parallel.properties import cached_property
from daliload.sources.videos.containers import START, Stored, as_faults, declared_size, format_of, opened, without_gaps

VERSION = 3
MOST_FRAMES, MOST_PIXELS = 2_000_000, 8192 * 4352
TIME, OFFSET, SIZE, FLAGS = range(4)
KEY, HIDDEN = 1, 2
# Codecs in which a packet is a frame, and that need nothing of their container but `extradata`
_INDEXED = ("h264", "hevc", "vp8", "vp9", "av1")
_VP8_SHOWN = 0x10


class VideoIndex(msgspec.Struct, dict=True):
    frames: int
    rate: float  # frames a second, on average
    height: int  # as stored
    width: int  # in square pixels
    turns: int  # quarters, as `np.rot90` takes them
    access: str  # "ranges" of the file, "seeking" the demuxer, or "counting" from the start
    decoder: str
    extradata: bytes
    colors: tuple[int, int]  # the space and the range
    table: bytes = b""  # int64 [4, packets], in the order of decoding
    order: bytes = b""  # int32 [frames]: each one's packet
    seconds: bytes = b""  # float64 [frames]: when each is shown, if the container says

    @property
    def packets(self) -> Array:
        return np.frombuffer(self.table, np.int64).reshape(4, -1)

    @cached_property
    def key_packets(self) -> tuple[Array, Array]:
        """Their numbers, and their times."""
        keys = np.flatnonzero(self.packets[FLAGS] & KEY)
        return keys, self.packets[TIME, keys]

    @property
    def times(self) -> Array:
        """float64 [frames], in seconds."""
        is_known = len(self.seconds) == 8 * self.frames
        return np.frombuffer(self.seconds, np.float64) if is_known else np.arange(self.frames) / self.rate

    @property
    def size(self) -> tuple[int, int]:
        """Height and width, once it is upright."""
        return (self.width, self.height) if self.turns % 2 else (self.height, self.width)


def index_of(stored: Stored, max_pixels: int) -> VideoIndex:
    """Raises ValueError for a bad video."""
    if (declared := declared_size(stored)) > stored.size:
        raise ValueError(f"the video is cut off: it has {stored.size:,} of {declared:,} bytes")
    limit = min(max_pixels, MOST_PIXELS)
    format = format_of(stored.at(0, START))
    with as_faults(), without_gaps(format), opened(stored, limit) as (container, stream):
        context = stream.codec_context
        if context.width * context.height > limit:
            raise ValueError(f"its frames of {context.width}x{context.height} pixels are over the limit of {limit:,}")
        _check_count(stream.frames)
        listed = len(stream.index_entries) if hasattr(stream, "index_entries") else stream.frames  # in PyAV 15
        packets, first, plain = _packets(container, stream)
        if first is None:
            raise ValueError("the video has no frame that can be decoded")
        if format == "avi" and packets.shape[1] < listed:
            raise ValueError(f"the video is damaged: it has {packets.shape[1]} of the {listed} frames in its index")
        _check_turn(first)
        # A decoder gives nothing before its first frame, as where a stream begins within a group of pictures.
        shown = ((packets[FLAGS] & HIDDEN == 0) & (packets[TIME] >= (first.pts or 0))).nonzero()[0]
        order = shown[packets[TIME, shown].argsort(kind="stable")]
        times = packets[TIME, order]
        timed = first.pts is not None and times[:1].tolist() == [first.pts] and np.diff(times).all()
        sought = timed and format != "avi" and context.codec.canonical_name in _INDEXED
        index = VideoIndex(
            len(order),
            _rate(stream, times if timed else times[:0]),
            first.height,
            _shown_width(stream, first, limit),
            first.rotation // 90 % 4,
            "counting" if not sought else "ranges" if format == "mp4" and plain else "seeking",
            context.name,
            context.extradata or b"",
            (int(first.colorspace), int(first.color_range)),
            packets.tobytes() if sought else b"",
            order.astype(np.int32).tobytes() if sought else b"",
            (times * float(stream.time_base)).tobytes() if timed else b"",
        )
    if not sought:
        index.frames = decoded_count(stored)
    return index


def decoded_count(stored: Stored) -> int:
    """Decodes all of a video, and raises ValueError if any frame is damaged."""
    count = 0
    with as_faults(), opened(stored, MOST_PIXELS) as (container, stream):
        for frame in container.decode(stream):
            if frame.is_corrupt:
                raise ValueError(f"the video is damaged at frame {count}")
            count += 1
    return count


def _packets(container: Any, stream: Any) -> tuple[Array, Any, bool]:
    """Their table; the first frame; and whether the stored bytes are all that a decoder needs."""
    rows = array("q")
    first = None
    plain = True
    codec = stream.codec_context.codec.canonical_name
    for packet in container.demux(stream):
        if first is None:
            first = next(iter(packet.decode()), None)
        if not packet.size:
            continue
        if packet.is_corrupt:
            raise ValueError(f"the video is cut off or damaged at frame {len(rows) // 4}")
        hidden = packet.is_discard or (codec == "vp8" and not memoryview(packet)[0] & _VP8_SHOWN)
        plain &= packet.pos is not None and not _may_change_settings(packet, codec)
        rows.extend((packet.pts or 0, packet.pos or 0, packet.size, KEY * packet.is_keyframe + HIDDEN * hidden))
        _check_count(len(rows) // 4)
    return np.array(rows, np.int64).reshape(-1, 4).T, first, plain


def _may_change_settings(packet: Any, codec: str) -> bool:
    """PyAV 15 does not show that. The other codecs have their settings in each key frame."""
    if hasattr(packet, "has_sidedata"):
        return bool(packet.has_sidedata("new_extradata"))
    return codec in ("h264", "hevc")


def _shown_width(stream: Any, frame: Any, limit: int) -> int:
    """A player stretches the lines of a video whose pixels are not square."""
    width = max(round(frame.width * (stream.sample_aspect_ratio or 1)), 1)
    if width * frame.height > limit:
        raise ValueError(f"its frames are to be shown at {width}x{frame.height} pixels, over the limit of {limit:,}")
    return int(width)


def _check_turn(frame: Any) -> None:
    matrix = np.frombuffer(bytes(frame.side_data.get("DISPLAYMATRIX") or bytes(36)), np.int32).reshape(3, 3)
    if frame.rotation % 90 or np.linalg.det(matrix[:2, :2]) < 0:
        raise ValueError("it is to be shown mirrored, or turned by no multiple of 90 degrees; encode it anew")


def _check_count(frames: int) -> None:
    if frames > MOST_FRAMES:
        raise ValueError(f"it has over {MOST_FRAMES:,} frames; cut it into parts")


def _rate(stream: Any, times: Array) -> float:
    """The declared one, unless the frames' times say otherwise. Those are often rounded to milliseconds."""
    declared = float(stream.average_rate or stream.guessed_rate or "nan")
    if len(times) < 2:
        return declared
    measured = float((len(times) - 1) / (int(times[-1] - times[0]) * stream.time_base))
    return declared if abs(declared / measured - 1) < 0.01 + 1 / len(times) else measured
