"""One row's measurement, for a process of its own. Each gives samples a second."""

import importlib
import os
import tempfile
import time
from pathlib import Path

from benchmarks.wide import loaders
from benchmarks.wide.commands import COMMANDS
from benchmarks.wide.sets import ImageSet
from daliload.tools.measure import measure

_running = []  # Tearing a peer down can hang, so each lives until its process is killed.


def rate(images: ImageSet, row: str, ours: bool, seconds: float) -> float:
    os.environ["DALILOAD_CACHE"] = str(images.path("cache"))
    if row in COMMANDS:
        return _of_command(images, row, ours)
    kind = loaders.KINDS[row]
    _running.append(loaders.ours(images, kind.source(images)) if ours else kind.peer(images))
    gpu = images.bench.device != "cpu"
    return measure(lambda: _running[0], seconds=seconds, warm_up=seconds / 2, gpu=gpu).samples_per_second


def _of_command(images: ImageSet, row: str, ours: bool) -> float:
    """From start to end, without the imports, and with no index in the cache."""
    command = COMMANDS[row]
    for module in ("daliload.cli.check", "daliload.cli.pack", "daliload.tools.precomputing", "torchvision.transforms"):
        importlib.import_module(module)
    with tempfile.TemporaryDirectory(dir=images.path("")) as scratch:
        os.environ["DALILOAD_CACHE"] = f"{scratch}/cache"
        (folder := Path(scratch, "out")).mkdir()
        command.prepare(images, folder)
        began = time.perf_counter()
        (command.ours if ours else command.peer)(images, folder)
        return images.count / (time.perf_counter() - began)
