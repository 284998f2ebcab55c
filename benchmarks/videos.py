"""Videos of a camera that pans and zooms over a photo, with a sensor's noise."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

SECONDS, RATE, DISTINCT = 10, 30, 8
KINDS = {
    "small videos": ((340, 256), {}),
    "small videos without B-frames": ((340, 256), {"bf": "0"}),
    "720p videos": ((1280, 720), {}),
}


def filmed(photo: Path, size: tuple[int, int], options: dict[str, str], seconds: int = SECONDS) -> bytes:
    """H.264 with x264's default settings, as Kinetics' copies have them."""
    import av

    out, image = io.BytesIO(), Image.open(photo).convert("RGB")
    noise = np.random.default_rng(0).integers(0, 6, (size[1] + 16, size[0], 3), np.uint8)
    with av.open(out, "w", format="mp4") as container:
        stream = container.add_stream("libx264", RATE, options)
        stream.width, stream.height = size
        for number in range(seconds * RATE):
            corner, share = 0.1 + 0.1 * np.sin([number / 40, number / 55]), 0.7 + 0.08 * np.sin(number / 70)
            box = (np.concatenate([corner, corner + share]) * (image.size * 2)).tolist()
            pixels = np.minimum(image.resize(size, Image.Resampling.BILINEAR, box), 250)
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(pixels + noise[number * 7 % 16 :][: size[1]], "rgb24"))
            )
        container.mux(stream.encode())
    return out.getvalue()


def write_videos(folder: Path, photos: tuple[Path, ...], kind: str) -> None:
    for number in range(DISTINCT):
        if not (path := folder / str(number % 2) / f"{number}.mp4").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(filmed(photos[number % len(photos)], *KINDS[kind]))
