"""How long each input past a limit takes to be refused, in a process that may have 3 GB.

Run it as `python -m benchmarks.limits`. The tests use the same inputs.
"""

import gzip
import io
import json
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import daliload

CAP = 3 * 10**9
Input = tuple[Any, Any]  # a source and a recipe


def _write(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def _jpeg() -> bytes:
    Image.new("RGB", (48, 40)).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


def _tar(folder: Path, members: dict[str, bytes]) -> Path:
    with tarfile.open(folder / "0.tar", "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return folder / "0.tar"


def _objects(folder: Path, objects: list[dict[str, Any]]) -> Input:
    record = {"box_format": "xywh", "objects": [{"category_id": 1, "bbox": [4, 4, 9, 9]} | one for one in objects]}
    return _tar(folder, {"0.jpg": _jpeg(), "0.json": json.dumps(record).encode()}), daliload.preset("vitdet")


def _zeros(mebibytes: int) -> bytes:
    """As gzip streams whose ends do not give the sum away."""
    return gzip.compress(bytes(1 << 24)) * (mebibytes // 16)


def _member_bomb(folder: Path) -> Input:
    return _tar(folder, {"0.jpg.gz": _zeros(8192), "0.cls": b"0"}), daliload.preset("classification")


def _shard_bomb(folder: Path) -> Input:
    header = tarfile.TarInfo("0.jpg")
    header.size = 8192 << 20
    return _write(folder / "0.tar.gz", gzip.compress(header.tobuf()) + _zeros(8192)), daliload.preset("images")


def _pixels(folder: Path) -> Input:
    Image.new("1", (1, 1)).save(out := io.BytesIO(), "PNG")
    png = bytearray(out.getvalue())
    png[16:24] = (60_000).to_bytes(4) * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    return _tar(folder, {"0.png": bytes(png)}), daliload.preset("images")


def _aliases(folder: Path) -> Input:
    _write(folder / "images/train/0.jpg", _jpeg())
    _write(folder / "labels/train/0.txt", b"0 .5 .5 .2 .2")
    lines = ["a0: &a0 x", *(f"a{n}: &a{n} [{','.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12))]
    text = "\n".join([*lines, "train: images/train", "names: [*a11]"])
    return _write(folder / "data.yaml", text.encode()), daliload.preset("detr")


def _videos(folder: Path, frames: int, copies: int) -> Input:
    import av

    with av.open(out := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast"})
        stream.width, stream.height = 3840, 2160
        frame = av.VideoFrame.from_ndarray(np.zeros((3240, 3840), np.uint8), "yuv420p")
        for number in range(frames):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    members = {f"{n}.{name}": value for n in range(copies) for name, value in (("mp4", out.getvalue()), ("cls", b"0"))}
    return _tar(folder, members), daliload.preset("video_classification", frames=frames, stride=1, crop="none")


# For each: what makes it, and words of its refusal
INPUTS: dict[str, tuple[Callable[[Path], Input], str]] = {
    "40 pairs of braces": (
        lambda folder: (f"{folder}/{'{a,b}' * 40}.tar", daliload.preset("images")),
        "1,000,000 names",
    ),
    "a member that unpacks to 8 GiB": (_member_bomb, "unpacks to more"),
    "a shard that unpacks to 8 GiB": (_shard_bomb, "unpacks to over"),
    "60,000 pixels square": (_pixels, "max_pixels"),
    "aliases for 100 GB": (_aliases, "aliases repeat"),
    "200,000 objects": (lambda folder: _objects(folder, [{}] * 200_000), "100,000 are the limit"),
    "5,000 masks": (lambda folder: _objects(folder, [{"segmentation": [[4, 4, 9, 4, 9, 9]]}] * 5000), "2,048 are"),
    "a batch of 2,000 masks": (
        lambda folder: _objects(folder, [{"segmentation": [[4, 4, 9, 4, 9, 9]]}] * 2000),
        "A batch's masks",
    ),
    "outlines of 40,000,000 pixels": (
        lambda folder: _objects(folder, [{"segmentation": [[0, 0, 10**6, 0, 0, 9]]}] * 20),
        "5,000,000 pixels",
    ),
    "a clip of 96 frames in 4K": (lambda folder: _videos(folder, 96, 1), "its frames would take"),
    "a batch of 16 clips in 4K": (lambda folder: _videos(folder, 8, 16), "A batch's decoded frames"),
}


def refusal(source: Any, recipe: Any) -> str:
    options: dict[str, Any] = {"num_workers": 0, "device": "cpu", "on_error": "raise", "drop_last": False}
    try:
        with daliload.Loader(source, recipe, batch_size=16, **options) as loader:
            list(loader)
    except (daliload.DataError, ValueError) as error:
        return str(error)
    return "It was not refused."


def _measure(name: str) -> None:
    make, words = INPUTS[name]
    with tempfile.TemporaryDirectory() as folder:
        source, recipe = make(Path(folder))
        source = daliload.Source(source, cache_dir=f"{folder}/cache")
        daliload.Loader  # noqa: B018  Importing it is not timed.
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
        started = time.perf_counter()
        message = refusal(source, recipe)
        print(f"| {name} | {time.perf_counter() - started:.1f} |", "" if words in message else message)


if __name__ == "__main__":
    if sys.argv[1:]:
        _measure(sys.argv[1])
    else:
        print("| Input | Seconds |\n|---|--:|", flush=True)
        for input_name in INPUTS:
            subprocess.run([sys.executable, "-m", "benchmarks.limits", input_name], check=True)
