"""What packing costs at the first start, on one core: python -m benchmarks.lengths [PROCESSOR]"""

import io
import json
import os
import resource
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import daliload
from benchmarks.data import SMOLVLM, messages
from benchmarks.trials import isolated
from daliload.order.bins import pack_rows

SHARD = 10_000
SHARDS = (2, 10)
_SIZES = ((500, 375), (375, 500), (500, 333), (500, 500))


def write_shard(path: Path, shard: int) -> None:
    """The images are blank, since only their headers are read."""
    images = [io.BytesIO() for _ in _SIZES]
    for image, size in zip(images, _SIZES, strict=True):
        Image.new("RGB", size).save(image, "JPEG")
    with tarfile.open(path, "w") as tar:
        for number in range(shard * SHARD, (shard + 1) * SHARD):
            conversation = json.dumps({"messages": messages(number)}).encode()
            for ending, content in (("jpg", images[number % len(images)].getvalue()), ("json", conversation)):
                (member := tarfile.TarInfo(f"{number}.{ending}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))


def start(folder: Path, processor: str) -> tuple[float, float]:
    """The seconds that making a loader takes, with indexing, and the process's peak memory in MB."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    recipe, make = daliload.preset("vlm", processor=processor), daliload.Loader
    pack_rows(np.full((9, 3), 2), np.full(3, 5))  # Loading the kernels is a fixed cost.
    began = time.perf_counter()
    with make(folder, recipe, batch_size=1, device="cpu"):
        return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main(root: Path, processor: str = SMOLVLM) -> None:
    os.environ["DALILOAD_CACHE"] = str(root / "cache")
    for shards in SHARDS:
        (folder := root / str(shards)).mkdir()
        for shard in range(shards):
            write_shard(folder / f"{shard}.tar", shard)
        (seconds, memory), (later, _) = (isolated(start, folder, processor) for _ in range(2))
        rate = shards * SHARD / seconds
        print(
            f"{shards * SHARD:,} conversations: {rate:,.0f} a second in {memory:,.0f} MB, and {later:.2f} s at later "
            f"starts. Ten million would take {1e7 / rate / 60:.0f} minutes of one core."
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="daliload-lengths-") as scratch:
        main(Path(scratch), *sys.argv[1:])
