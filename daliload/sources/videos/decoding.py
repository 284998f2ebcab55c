"""Some frames of a video, equal to those of a plain decode from its start, and at the least cost."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.sources.videos.containers import Stored, as_faults, one_thread, opened, pyav
from daliload.sources.videos.index import MOST_PIXELS, OFFSET, SIZE, TIME, VideoIndex

_AT_ONCE = 64  # packets that are read together


def rgb_frames(
    stored: Stored, index: VideoIndex, numbers: Array, size: tuple[int, int] | None = None
) -> Iterator[Array]:
    """uint8 [height, width, 3], upright, for ascending `numbers`. Raises ValueError for damage."""
    height, width = (size or index.size)[:: -1 if index.turns % 2 else 1]
    converter = pyav().video.reformatter.VideoReformatter()
    with as_faults():
        for frame in frames_of(stored, index, numbers):
            rgb = converter.reformat(frame, width, height, "rgb24", **one_thread())
            yield np.rot90(rgb.to_ndarray(), index.turns)


def frames_of(stored: Stored, index: VideoIndex, numbers: Array) -> Iterator[Any]:
    done = 0
    if index.access != "counting":
        for frame in _by_time(stored, index, numbers):
            yield frame
            done += 1
    if done < len(numbers):
        yield from _by_count(stored, numbers[done:])


def _by_count(stored: Stored, numbers: Array) -> Iterator[Any]:
    wanted = set(numbers.tolist())
    last = int(numbers[-1])
    with opened(stored, MOST_PIXELS) as (container, stream):
        for number, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise ValueError(f"the video is damaged at frame {number}")
            if number in wanted:
                yield frame
            if number == last:
                return
    raise ValueError(f"the video is damaged: it ends before frame {last}")


def _by_time(stored: Stored, index: VideoIndex, numbers: Array) -> Iterator[Any]:
    """Ends early if a frame does not come out as the index says."""
    packets = index.packets
    places = np.frombuffer(index.order, np.int32)[numbers]
    with ExitStack() as stack:
        if index.access == "seeking":
            container, stream = stack.enter_context(opened(stored, MOST_PIXELS))
            context = stream.codec_context
        else:
            context = _decoder(index)
        for first, own in _runs(index, places):
            run = packets[:, first : own.max() + 1]
            times = packets[TIME, own].tolist()
            fed = _sought(container, stream, run) if index.access == "seeking" else _read(stored, run)
            for frame in _decoded(context, fed, set(times)):
                if frame.is_corrupt and (frame.pts or 0) >= run[TIME, 0]:
                    raise ValueError(f"the video is damaged before frame {numbers[-1] + 1}")
                if times and frame.pts == times[0]:
                    del times[0]
                    yield frame
            if times:
                return
            context.flush_buffers()


def _runs(index: VideoIndex, places: Array) -> Iterator[tuple[int, Array]]:
    """The wanted packets that are decoded in one go, each time with the key frame to start at."""
    keys, key_times = index.key_packets
    before = key_times.searchsorted(index.packets[TIME, places], "right") - 1
    starts = np.minimum(np.where(before < 0, 0, keys[before]), places) if len(keys) else 0 * places
    cuts = (starts[1:] > np.maximum.accumulate(places)[:-1]).nonzero()[0] + 1
    return zip((int(own.min()) for own in np.split(starts, cuts)), np.split(places, cuts), strict=True)


def _decoder(index: VideoIndex) -> Any:
    context = pyav().CodecContext.create(index.decoder, "r")
    context.thread_count = 1
    context.options = {"max_pixels": str(MOST_PIXELS)}
    context.extradata = index.extradata or None
    (context.colorspace, context.color_range) = index.colors
    return context


def _read(stored: Stored, run: Array) -> Iterator[Any]:
    av = pyav()
    for start in range(0, run.shape[1], _AT_ONCE):
        own = run[:, start : start + _AT_ONCE]
        for time, content in zip(own[TIME].tolist(), stored.ranges(own[OFFSET], own[SIZE]), strict=True):
            packet = av.Packet(len(content))  # which has the padding that decoders read into
            packet.update(content)
            packet.pts = time
            yield packet


def _sought(container: Any, stream: Any, run: Array) -> Iterator[Any]:
    container.seek(int(run[TIME, 0]), stream=stream)
    (first, last) = run[OFFSET, [0, -1]].tolist()
    started = False
    for packet in container.demux(stream):
        started |= packet.pos == first
        if not packet.size or packet.pos > last:
            return
        if started:
            yield packet


def _decoded(context: Any, packets: Iterable[Any], wanted: set[int]) -> Iterator[Any]:
    """Only H.264's decoder can skip the frames that no other depends on, and still give the rest."""
    skips = context.name == "h264"
    for packet in packets:
        if skips:
            context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        yield from context.decode(packet)
    yield from context.decode(None)
