"""Measurements through public names alone, which the other benchmarks run as a script with any release."""

import collections
import itertools
import json
import logging
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import daliload

_OPTIONS: dict[str, Any] = {"batch_size": 128, "num_workers": 1, "epoch_size": 10**9}


def worker_microseconds(source: str, tokenizer: str, device: str, steps: int = 60) -> float:
    """With the hand-over to the training process."""
    recipe = daliload.preset("fourm7", tokenizer=tokenizer)
    with daliload.Loader(source, recipe, device=device, num_threads=1, **_OPTIONS) as loader:
        batches = iter(loader)
        for _ in range(6):
            next(batches)
        (worker,) = psutil.Process().children()
        before = sum(worker.cpu_times()[:2])
        for _ in range(steps):
            next(batches)
        return (sum(worker.cpu_times()[:2]) - before) / (steps * loader.batch_size) * 1e6


def next_milliseconds(source: str, cache: str, device: str) -> float:
    """Under a training step that leaves the loader all the time that it needs."""
    stored, times = daliload.Source(source, cache_dir=cache), []
    with daliload.Loader(stored, daliload.preset("classification"), device=device, **_OPTIONS) as loader:
        batches = iter(loader)
        list(itertools.islice(batches, 8))
        for _ in range(25):
            time.sleep(0.25)
            began = time.perf_counter()
            batch = next(batches)
            times.append(time.perf_counter() - began)
            del batch
    return 1000 * statistics.median(times)


class Labels(daliload.Recipe):
    fields = {"label": daliload.Field("cls", "label")}

    def plan(self, samples: daliload.Samples, random: daliload.Random) -> dict[str, Any]:
        return {"label": samples.integers("label")}


def indexing_mebibytes(table: str) -> float:
    import pyarrow.parquet  # noqa: F401

    recipe, build = Labels(), daliload.Loader
    recipe.fields = Labels.fields | {"content": daliload.Field("image", "sentence")}
    # The kernels are loaded by a first loader, so that only the table's own memory counts.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.csv").write_text("label,sentence\n0,a\n")
        build(f"{folder}/a.csv", recipe, batch_size=1)
    before = psutil.Process().memory_info().rss
    build(table, recipe, batch_size=1)
    # getrusage would count the peak of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return (1024 * peak - before) / 2**20


def pass_seconds(source: str, passes: int) -> list[float]:
    """Each without its first batch."""
    logging.getLogger("daliload").setLevel(logging.ERROR)
    times = []
    with daliload.Loader(source, daliload.preset("classification"), batch_size=64, device="cpu") as loader:
        for _ in range(passes):
            next(batches := iter(loader))
            began = time.perf_counter()
            collections.deque(itertools.islice(batches, 50), 0)
            times.append(time.perf_counter() - began)
    return times


def start_seconds(source: str, endpoint: str) -> float:
    options, build = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}, daliload.Loader
    began = time.perf_counter()
    build(daliload.Source(source, storage_options=options, samples_per_shard=1000), Labels(), batch_size=64)
    return time.perf_counter() - began


def ranks_seconds(source: str, cache: str, ranks: int = 8) -> float:
    """For an epoch of ranks that share a cache."""

    def epoch(rank: int, source: Any) -> None:
        with daliload.Loader(source, Labels(), batch_size=32, rank=rank, world_size=ranks, num_workers=0) as loader:
            collections.deque(loader, 0)

    with tempfile.TemporaryDirectory() as folder:  # loads the kernels
        daliload.pack({"a": range(256)}, lambda n: (n, {"cls": n}), folder, num_workers=0)
        epoch(0, f"{folder}/a")
    stored, context = (
        daliload.Source(source, cache_dir=cache, samples_per_shard=64),
        multiprocessing.get_context("fork"),
    )
    processes, began = (
        [context.Process(target=epoch, args=(rank, stored)) for rank in range(ranks)],
        time.perf_counter(),
    )
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert not process.exitcode
    return time.perf_counter() - began


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[name](*arguments)))
