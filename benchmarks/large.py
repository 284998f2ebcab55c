"""Long videos, many clips, many buckets and a large COCO file: python -m benchmarks.large"""

import io
import itertools
import json
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import daliload
from benchmarks.data import generated_photos, photos_in
from benchmarks.trials import isolated
from benchmarks.videos import filmed


def repeated(content: bytes, times: int) -> bytes:
    import av

    with av.open(out := io.BytesIO(), "w", format="mp4") as target:
        for turn in range(times):
            with av.open(io.BytesIO(content)) as source:
                own = source.streams.video[0]
                stream = target.streams[0] if turn else target.add_stream_from_template(own)
                for packet in (packet for packet in source.demux(own) if packet.size):
                    packet.pts, packet.dts = packet.pts + turn * own.duration, packet.dts + turn * own.duration
                    packet.stream = stream
                    target.mux(packet)
    return out.getvalue()


def clip_milliseconds(path: Path) -> float:
    recipe, times = daliload.preset("videomae"), []
    batches = iter(daliload.Loader(path, recipe, batch_size=4, epoch_size=10**6, num_workers=0, device="cpu"))
    for _ in range(30):
        began = time.perf_counter()
        next(batches)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.mean(times[5:]) / 4


def mebibytes() -> float:
    own = psutil.Process()
    return sum(process.memory_full_info().pss for process in (own, *own.children(recursive=True))) / 2**20


def memory_over_clips(source: Path) -> list[float]:
    batches = iter(daliload.Loader(source, daliload.preset("videomae"), batch_size=4, epoch_size=10**6, device="cpu"))
    return [round(mebibytes()) for count in (250, 2250) if sum(1 for _ in itertools.islice(batches, count))]


def first_batch(source: Path, name: str, **settings: object) -> str:
    recipe, build = daliload.preset(name, **settings), daliload.Loader
    began = time.perf_counter()
    next(batches := iter(build(source, recipe, batch_size=8, device="cpu")))
    seconds = time.perf_counter() - began
    next(batches)
    return f"{seconds:.1f} s, and {mebibytes():,.0f} MiB in all processes"


def write_table(folder: Path, photo: Path, rows: int) -> None:
    """Ten files, whose rows all name one photo and state many sizes."""
    import pyarrow.parquet

    folder.mkdir()
    for number in range(10):
        sizes = np.random.default_rng(number).integers(400, 1200, (2, rows // 10))
        columns = {
            "image": [str(photo)] * (rows // 10),
            "caption": ["a"] * (rows // 10),
            "width": sizes[0],
            "height": sizes[1],
        }
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / f"{number}.parquet")


def write_coco(path: Path, photo: Path) -> None:
    """As many images and objects as COCO's training set has."""
    polygon = np.random.default_rng(0).uniform(0, 290, (1, 52)).round(2).tolist()
    one = {"segmentation": polygon, "area": 100.5, "iscrowd": 0, "bbox": [10.5, 20.5, 100.5, 100.5], "category_id": 1}
    coco = {
        "images": [{"id": number, "file_name": str(photo)} for number in range(118_287)],
        "annotations": [one | {"id": number, "image_id": number % 118_287} for number in range(860_001)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    path.write_text(json.dumps(coco))


def main(root: Path) -> None:
    os.environ["DALILOAD_CACHE"] = str(root / "cache")
    generated_photos(root / "photos")
    (root / "videos").mkdir()
    photo = photos_in(root / "photos")[0]
    (root / "videos/short.mp4").write_bytes(short := filmed(photo, (340, 256), {}))
    (root / "videos/long.mp4").write_bytes(repeated(short, 360))
    for name in ("short", "long"):
        print(f"A clip of the {name} video: {isolated(clip_milliseconds, root / f'videos/{name}.mp4'):.0f} ms")
    daliload.pack({"packed": [0]}, lambda n: (n, {"mp4": short}), root, max_side=340, num_workers=0)
    print("MiB after 1,000 and after 10,000 clips:", isolated(memory_over_clips, root / "packed"))
    isolated(write_table, root / "table", photo, 10**7)
    isolated(write_coco, root / "instances.json", photo)
    for start in ("first", "later"):
        bucketed = isolated(partial(first_batch, stated_sizes=True), root / "table", "diffusion")
        print(f"Ten million samples with buckets, {start}:", bucketed)
        size = (root / "instances.json").stat().st_size / 1e6
        print(f"COCO's instances, {size:.0f} MB, {start}:", isolated(first_batch, root / "instances.json", "detr"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="daliload-bench-") as scratch:
        main(Path(scratch))
