"""Measurements through public names alone, which benchmarks/host.py runs as a script with any release."""

import itertools
import json
import statistics
import sys
import time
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


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    print({"worker_microseconds": worker_microseconds, "next_milliseconds": next_milliseconds}[name](*arguments))
