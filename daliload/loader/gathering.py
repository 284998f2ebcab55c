"""Joins the ranks' results of one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as distributed


def map_tensors(function: Callable[[torch.Tensor], Any], values: Any) -> Any:
    """On every tensor in nested dicts, lists and tuples."""
    return _map_leaves(lambda value: function(value) if isinstance(value, torch.Tensor) else value, values)


def _map_leaves(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, Mapping):
        return {name: _map_leaves(function, value) for name, value in values.items()}
    if isinstance(values, list | tuple):
        items = [_map_leaves(function, value) for value in values]
        return items if isinstance(values, list) else tuple(items)
    return None if values is None else function(values)


def gather_rows(values: Any, fillers: Sequence[bool], group: Any, world_size: int) -> Any:
    def joined(own: torch.Tensor) -> torch.Tensor:
        if world_size == 1:
            return own
        if not distributed.is_initialized() or distributed.get_world_size(group) != world_size:
            raise ValueError(f"gather needs a torch.distributed group of the loader's {world_size} ranks.")
        pieces = [torch.empty_like(own, memory_format=torch.contiguous_format) for _ in range(world_size)]
        distributed.all_gather(pieces, own.contiguous(), group)
        return torch.cat(pieces)

    def gathered(tensor: Any) -> torch.Tensor:
        if not isinstance(tensor, torch.Tensor):
            raise ValueError(
                f"gather takes torch tensors, not {type(tensor).__name__}. For anything else, drop the rows that "
                "__filler__ marks, and join the ranks yourself."
            )
        if tensor.shape[:1] != (len(fillers),):
            raise ValueError(
                f"gather takes tensors with the last batch's {len(fillers)} rows, not {list(tensor.shape)}."
            )
        return joined(tensor.detach())[joined(torch.tensor(fillers, dtype=torch.uint8, device=tensor.device)) == 0]

    return _map_leaves(gathered, values)
