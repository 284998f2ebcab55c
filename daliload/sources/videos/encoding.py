"""Writes videos that are quick to seek and to decode."""

import io
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from daliload.base.arrays import Array
from daliload.sources.videos.containers import one_thread, pyav

# No frame depends on three frames of four, so a clip skips those that it does not show.
_FRAMES = "keyint=16:bframes=3:b-adapt=0:b-pyramid=none"
_BT601, _LIMITED = 6, 1
_TICK = Fraction(1, 90_000)  # of a second


def encode_video(frames: Iterable[Array], rate: float, crf: int = 20, times: Array | None = None) -> bytes:
    """An MP4 of H.264. The frames are RGB, with even sides. `times` has each one's second, if they come unevenly."""
    av = pyav()
    out = io.BytesIO()
    converter = av.video.reformatter.VideoReformatter()  # PyAV's shared one may have threads from before a fork.
    with av.open(out, "w", format="mp4") as container:
        options = {"crf": str(crf), "preset": "veryfast", "tune": "fastdecode", "x264-params": _FRAMES}
        stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), options)
        context = stream.codec_context
        context.thread_count = 1
        context.colorspace = _BT601
        context.color_range = _LIMITED
        if times is not None:
            context.time_base = _TICK
        for number, pixels in enumerate(frames):
            if not number:
                context.height, context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = converter.reformat(
                frame, format="yuv420p", dst_colorspace="ITU601", dst_color_range=_LIMITED, **one_thread()
            )
            frame.pts = number if times is None else round(times[number] / _TICK)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return out.getvalue()
