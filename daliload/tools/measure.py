"""The speed and memory of anything that yields batches."""

import os
import platform
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil
import torch

from daliload.base.parallel.processes import usable_cores


class Measurement(NamedTuple):
    samples_per_second: float
    first_batch_seconds: float
    peak_host_bytes: int
    peak_gpu_bytes: int | None
    busy_cores: float = 0.0  # the CPU time of all its processes, for each second


class PeakMemory:
    """Samples a process and its children twice a second. A page that several share counts once."""

    def __init__(self, gpu: bool = False, root: int | None = None) -> None:
        self.host, self.gpu = 0, 0 if gpu else None
        self._device = torch.cuda.current_device() if gpu else 0
        self._root = psutil.Process(root)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self.sample()

    def _watch(self) -> None:
        while not self._stop.wait(0.5):
            self.sample()

    def sample(self) -> None:
        total = 0
        for process in (self._root, *self._root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
        self.host = max(self.host, total)
        if self.gpu is not None:
            # The whole device, since DALI's pool is not torch's.
            free, size = torch.cuda.mem_get_info(self._device)
            self.gpu = max(self.gpu, size - free)


def endless(batches: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from batches


def measure(
    start: Callable[[], Iterator[int]], *, seconds: float, warm_up: float, gpu: bool, root: int | None = None
) -> Measurement:
    """`start()` builds a loader and returns an endless iterator of its batches' sizes."""
    with PeakMemory(gpu, root) as memory:
        began = time.perf_counter()
        sizes = start()
        next(sizes)
        first = time.perf_counter() - began
        _rate(sizes, warm_up, gpu)
    # Reading the memory maps takes time and locks, so the rate is taken without it.
    began = time.perf_counter()
    spent_before = _cpu_seconds()
    rate = _rate(sizes, seconds, gpu)
    busy_cores = (_cpu_seconds() - spent_before) / (time.perf_counter() - began)
    memory.sample()
    return Measurement(rate, first, memory.host, memory.gpu, busy_cores)


def _cpu_seconds() -> float:
    """Of this process and its descendants, with those that have ended."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _rate(sizes: Iterator[int], seconds: float, gpu: bool) -> float:
    samples, began = 0, time.perf_counter()
    while not samples or time.perf_counter() - began < seconds:
        samples += next(sizes)
    if gpu:
        torch.cuda.synchronize()
    return samples / (time.perf_counter() - began)


def hardware() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device()) if torch.cuda.is_available() else None
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": usable_cores(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "gpu": gpu and gpu.name,
        "gpu_memory_gib": gpu and round(gpu.total_memory / 2**30),
    }
