"""Where a DataLoader's images are decoded, and where its batches are put."""

import copy
from collections.abc import MutableMapping
from typing import Any, NamedTuple

import torch
from torch.utils.data import default_collate

from daliload.loader.placement import find_device


class Devices(NamedTuple):
    decoding: torch.device
    of_batches: torch.device | None  # None leaves each tensor where it is
    pins: bool  # whether what stays on the host goes into pinned memory

    @classmethod
    def of(cls, loader: Any) -> "Devices":
        if loader.device is not None:
            decoding = find_device(loader.device)
        elif loader.pin_memory and loader.collate_fn is default_collate and torch.cuda.is_available():
            # Pinning says that the batch is bound for a GPU. A `collate_fn` may be written for the CPU alone.
            decoding = find_device("cuda")
        else:
            decoding = torch.device("cpu")
        on_gpu = decoding.type == "cuda"
        of_batches = decoding if on_gpu and loader.device is not None else None
        return cls(decoding, of_batches, loader.pin_memory and of_batches is None and torch.cuda.is_available())

    def placed(self, batch: Any) -> Any:
        return batch if self.of_batches is None else _moved(batch, self.of_batches)


def _moved(value: Any, device: torch.device) -> Any:
    """Containers keep their classes."""
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=True)
    if isinstance(value, MutableMapping):
        moved = copy.copy(value)
        moved.update({name: _moved(member, device) for name, member in value.items()})
        return moved
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_moved(member, device) for member in value))
    if type(value) in (list, tuple):
        return type(value)(_moved(member, device) for member in value)
    return value.to(device) if callable(getattr(value, "to", None)) else value
