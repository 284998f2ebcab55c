"""What must not grow with the data, and the speed of packing: python -m benchmarks.scale"""

import hashlib
import io
import os
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import webdataset

import daliload
from benchmarks.probes import Labels
from benchmarks.trials import isolated
from daliload.building import pack
from daliload.order.passes import Passes
from daliload.tools.demo import make_demo
from daliload.tools.measure import PeakMemory

_FIRST_BATCH = """
import sys, time, daliload.loader, daliload.tools.demo, pathlib
demo, began = daliload.tools.demo.make_demo("fourm7", pathlib.Path(sys.argv[1]), 256), time.perf_counter()
next(iter(daliload.Loader(demo.source(), demo.recipe(), batch_size=64)))
print(time.perf_counter() - began)
"""


def write_shards(folder: Path, shards: int, samples: int) -> Path:
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as tar:
        for number in range(samples):
            (member := tarfile.TarInfo(f"{number}.cls")).size = 1
            tar.addfile(member, io.BytesIO(b"7"))
    folder.mkdir()
    (folder / "0.tar").write_bytes(content.getvalue())
    for shard in range(1, shards):
        (folder / f"{shard}.tar").hardlink_to(folder / "0.tar")
    return folder


def start_up(folder: Path, steps: int, offset: int = 0) -> tuple[float, float, int]:
    """Seconds to the first batch, MiB gained over the steps, and the samples read, under a limit of 1024 open files."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    before, began = psutil.Process().memory_full_info().uss, time.perf_counter()
    loader = daliload.Loader(folder, Labels(), batch_size=250, num_workers=0, epoch_size=10**10)
    loader.load_state_dict(loader.state_dict() | {"offset": offset})
    batches = iter(loader)
    count, first = len(next(batches)["label"]), time.perf_counter() - began
    count += sum(len(next(batches)["label"]) for _ in range(steps - 1))
    return first, (psutil.Process().memory_full_info().uss - before) / 2**20, count


def warm(folder: Path, steps: int, offset: int = 0) -> tuple[float, float]:
    isolated(start_up, folder, 1)
    seconds, memory, _ = zip(*(isolated(start_up, folder, steps, offset) for _ in range(3)), strict=True)
    return statistics.median(seconds), statistics.median(memory)


def billion() -> tuple[float, float]:
    Passes([1], seed=0, shuffle=True, window=1).locate(np.zeros(1, int), np.zeros(1, int))
    tracemalloc.start()
    began = time.perf_counter()
    Passes([100_000] * 10_000, seed=0, shuffle=True, window=32).locate(987_654_321 + np.arange(256), np.zeros(256, int))
    return time.perf_counter() - began, tracemalloc.get_traced_memory()[1] / 2**20


def busy(number: int, rounds: int = 20_000) -> tuple[str, dict[str, Any]]:
    """A few milliseconds of arithmetic, and 20 kB."""
    content = hashlib.pbkdf2_hmac("sha256", b"%d" % number, b"", rounds) * 640
    return f"{number:08d}", {"bin": content, "cls": number}


def quick(number: int) -> tuple[str, dict[str, Any]]:
    return busy(number, 1)


def packing_rate(folder: Path, count: int, serial: bool) -> float:
    """Examples a second."""
    with tempfile.TemporaryDirectory(dir=folder) as out:
        began = time.perf_counter()
        if serial:
            with webdataset.ShardWriter(f"{out}/%05d.tar", maxcount=250, verbose=0) as writer:
                for key, members in map(busy, range(count)):
                    writer.write({"__key__": key, **members})
        else:
            pack({"train": range(count)}, busy, out, num_workers=2, shard_size=250)
        return count / (time.perf_counter() - began)


def packing_memory(folder: Path, count: int) -> float:
    """Peak MiB. Watching it slows the workers, so the rate is taken apart."""
    with tempfile.TemporaryDirectory(dir=folder) as out, PeakMemory(root=os.getppid()) as memory:
        pack({"train": range(count)}, quick, out, num_workers=2, shard_size=250)
    return memory.host / 2**20


def first_batches(folder: Path) -> list[float]:
    """The very first time, and then with warm caches."""
    make_demo("fourm7", folder, 256)
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    return [float(subprocess.check_output([sys.executable, "-c", _FIRST_BATCH, folder], env=fresh)) for _ in range(2)]


def main(root: Path) -> None:
    os.environ["DALILOAD_CACHE"] = str(root / "cache")
    print(
        "First 4M-7 batch after the imports: {:.1f} s the very first time, {:.1f} s later".format(
            *first_batches(root / "demo")
        )
    )
    many = write_shards(root / "many", 10_000, 5)
    cold, _, count = isolated(start_up, many, 200)
    later, _ = warm(many, 1)
    print(f"10,000 shards, 1024 open files: read {count:,} samples; first batch {cold:.1f} s cold, {later:.1f} s warm")
    for folder in (root / "loose" / str(number) for number in range(500)):
        folder.mkdir(parents=True)
        for number in range(1000):
            (folder / f"{number}.cls").write_text("7")
    print(f"500,000 loose label files: warm start-up {warm(root / 'loose', 1)[0]:.2f} s")
    for samples in (2_000, 20_000):
        folder = write_shards(root / str(samples), 100, samples)
        print(
            "{:,} samples in 100 shards: warm start-up {:.2f} s, own memory {:.0f} MiB".format(
                100 * samples, *warm(folder, 800)
            )
        )
    for step in (10, 10**7):
        print(f"First batch at step {step:,}: {warm(folder, 1, 250 * step)[0]:.2f} s")
    print("A batch's place in the order of a billion samples: {:.3f} s, {:.1f} MiB".format(*isolated(billion)))
    rounds = [[isolated(packing_rate, root, 3000, serial) for serial in (True, False)] for _ in range(5)]
    serial, parallel = map(statistics.median, zip(*rounds, strict=True))
    print(f"Packing: {parallel:.0f}/s with two workers, {serial:.0f}/s in a ShardWriter loop: {parallel / serial:.2f}x")
    for count in (10_000, 100_000):
        print(f"Packing {count:,} examples: peak memory {isolated(packing_memory, root, count):.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="daliload-scale-") as scratch:
        main(Path(scratch))
