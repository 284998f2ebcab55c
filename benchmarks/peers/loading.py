"""What the peers share: webdataset under a DataLoader, with a worker for each core."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from benchmarks.data import BATCH, Bench

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def on_device(batch: Any, bench: Bench) -> Any:
    if isinstance(batch, dict):
        return {key: on_device(value, bench) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [on_device(value, bench) for value in batch]
    return batch.to(bench.device, non_blocking=True) if isinstance(batch, torch.Tensor) else batch


def normalised(levels: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> torch.Tensor:
    """A uint8 batch [B,3,H,W], as ImageNet's float32."""
    mean, std = _mean_and_std(levels.device)
    return levels.to(torch.float32, memory_format=memory_format).sub_(mean).div_(std)


@cache  # A copy to a GPU for each batch would wait for the model.
def _mean_and_std(device: torch.device) -> list[torch.Tensor]:
    return [255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, STD)]


def from_workers(bench: Bench, dataset: Any, size: int, sampler: Any = None) -> Iterator[Any]:
    """The batches, on the device."""
    pinned = bench.device != "cpu"
    loader = torch.utils.data.DataLoader(dataset, size, sampler=sampler, num_workers=bench.cores, pin_memory=pinned)
    return (on_device(batch, bench) for batch in loader)


def through_workers(
    bench: Bench, dataset: Any, finish: Callable[[Any], Any] = lambda batch: batch, size: int = BATCH
) -> Iterator[int]:
    for batch in from_workers(bench, dataset, size):
        finish(batch)
        yield size


def shuffled_tars(tars: list[str]) -> Any:
    import webdataset

    return webdataset.WebDataset(tars, resampled=True, shardshuffle=False, empty_check=False).shuffle(200)
