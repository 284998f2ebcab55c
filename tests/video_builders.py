"""Small videos, and the plain decode that is their oracle."""

import functools
import io
from fractions import Fraction

import av
import numpy as np
import pytest

import daliload
from tests.builders import photo

OPTIONS = {
    "libx264": {"g": "12", "bf": "3", "x264-params": "b-adapt=0:scenecut=0"},
    "libx265": {"g": "12", "x265-params": "log-level=none:pools=none:open-gop=1:min-keyint=12"},
    "libvpx": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "8"},
    "libvpx-vp9": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "8"},
    "libsvtav1": {"g": "12", "preset": "12"},
    "mpeg4": {"g": "12", "bf": "2"},
}


@functools.cache
def video(
    count=40,
    codec="libx264",
    format="mp4",
    size=(64, 48),
    rate=30,
    seed=0,
    first=0,
    uneven=False,
    turn=0,
    tags=None,
    pixel_shape=1,
    **options,
):
    """A photo that drifts. A `first` time below 0 gives an MP4 an edit list."""
    pixels, out = np.asarray(photo(seed, *size)), io.BytesIO()
    with av.open(out, "w", format=format) as container:
        stream = container.add_stream(codec, rate, OPTIONS[codec] | options)
        stream.width, stream.height, stream.codec_context.thread_count = *size, 1
        if turn and not hasattr(stream, "set_display_rotation"):
            pytest.skip("this release of PyAV cannot write a turned video")
        if turn:
            stream.set_display_rotation(turn)
        if pixel_shape != 1:
            stream.codec_context.sample_aspect_ratio = Fraction(pixel_shape)
        if tags:
            stream.codec_context.colorspace, stream.codec_context.color_range = tags
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(np.roll(pixels, number, axis=1), "rgb24")
            frame.pts, frame.time_base = first + number + uneven * (number // 3) * 2, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return out.getvalue()


def plainly(content):
    with av.open(io.BytesIO(content)) as container:
        frames = list(container.decode(video=0))
    return np.stack([np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90) for frame in frames])


class Clip(daliload.Recipe):
    """Whole frames at their own size, anywhere in a video."""

    fields = {"video": daliload.Field.video()}

    def __init__(self, size=(48, 64), frames=5, span=10**9):
        self.span = span
        self.views = {"video": daliload.View("video", size=size, frames=frames, dtype="uint8", layout="HWC")}

    def plan(self, samples, random):
        videos, count = samples.videos("video"), self.views["video"].frames
        span = np.minimum(videos.frames, self.span)[:, None]
        frames = random.integers("start", videos.frames[:, None] - span + 1, (1,)) + random.integers(
            "frames", span, (count,)
        )
        whole = np.column_stack([0 * videos.sizes, videos.sizes])
        return {"video": daliload.Crops(whole, frames=frames), "count": videos.frames, "rate": videos.rates}
