"""Joins the ranks' results of one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as distributed


def map_tensors(function: Callable[[torch.Tensor], Any], values: Any) -> Any:
    """On every tensor in nested dicts, lists and tuples."""
    if isinstance(values, Mapping):
        return {name: map_tensors(function, value) for name, value in values.items()}
    if isinstance(values, list | tuple):
        items = [map_tensors(function, value) for value in values]
        return items if isinstance(values, list) else tuple(items)
    return function(values) if isinstance(values, torch.Tensor) else values


def gather_rows(values: Any, fillers: Sequence[bool], group: Any, world_size: int) -> Any:
    def joined(own: torch.Tensor) -> torch.Tensor:
        if world_size == 1:
            return own
        if not distributed.is_initialized() or distributed.get_world_size(group) != world_size:
            raise ValueError(f"gather needs a torch.distributed group of the loader's {world_size} ranks.")
        pieces = [torch.empty_like(own, memory_format=torch.contiguous_format) for _ in range(world_size)]
        distributed.all_gather(pieces, own.contiguous(), group)
        return torch.cat(pieces)

    def gathered(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[:1] != (len(fillers),):
            raise ValueError(
                f"gather takes tensors with the last batch's {len(fillers)} rows, not {list(tensor.shape)}."
            )
        return joined(tensor.detach())[joined(torch.tensor(fillers, dtype=torch.uint8, device=tensor.device)) == 0]

    return map_tensors(gathered, values)
