"""Does the stream hold on a device as a training run uses it?"""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from daliload.loader import Loader
from daliload.tools.demo import make_demo
from daliload.tools.selftest.images import Whole
from daliload.tools.selftest.presets import GPU_TOLERANCE


def _loader(folder: Path, device: str, workers: int) -> Loader:
    demo = make_demo("scenes", folder, 16, workers=0, kind=Whole)
    options: dict[str, Any] = {"batch_size": 4, "rank": 0, "world_size": 1, "with_info": True}
    return Loader(demo.source(), Whole(flips=True), device=device, num_workers=workers, **options)


def _compare(found: Iterable[dict[str, Any]], expected: Iterable[dict[str, Any]]) -> None:
    """A GPU has several JPEG decoders, and which of them gets an image may vary."""
    for step, (one, other) in enumerate(zip(found, expected, strict=True)):
        levels = 255 * (one["image"] - other["image"]).abs().mean(dim=(1, 2, 3)).max()
        if one["__key__"] != other["__key__"] or not levels <= GPU_TOLERANCE:
            raise RuntimeError(f"Batch {step} has other samples or crops than it should ({levels:.2f} levels).")


def check_resume(folder: Path, device: str) -> None:
    with _loader(folder, device, 0) as unbroken, _loader(folder, device, 0) as resumed:
        next(batches := iter(unbroken))
        next(iter(resumed))  # so that DALI's queue holds batches which the seek has to drop
        resumed.load_state_dict(unbroken.state_dict())
        _compare(itertools.chain(resumed, resumed), itertools.chain(batches, unbroken))


def check_workers_after_cuda(folder: Path, device: str) -> None:
    """A process that is forked after CUDA has started must not touch it."""
    torch.ones(8, device=device).sum().item()
    with _loader(folder, device, 2) as forked, _loader(folder, device, 0) as alone:
        _compare(forked, alone)
