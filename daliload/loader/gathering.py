"""Takes rows out of a batch, and joins the ranks' results of one."""

import copy
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed

from daliload.sources.labels import IGNORED


def map_tensors(function: Callable[[torch.Tensor], Any], values: Any) -> Any:
    """On every tensor in nested dicts, lists and tuples."""
    if isinstance(values, Mapping):
        return {name: map_tensors(function, value) for name, value in values.items()}
    if isinstance(values, list | tuple):
        items = [map_tensors(function, value) for value in values]
        return items if isinstance(values, list) else tuple(items)
    return function(values) if isinstance(values, torch.Tensor) else values


def rows_of(value: Any, kept: Sequence[bool]) -> Any:
    """The `kept` rows of all that has one for each. If none is kept, every tensor and list is empty."""
    if isinstance(value, Mapping):
        # A copy keeps the class of transformers' BatchFeature, and its methods.
        cut = copy.copy(value) if isinstance(value, UserDict) else {}
        for name, member in value.items():
            cut[name] = rows_of(member, kept)
        return cut
    if not isinstance(value, list) and not getattr(value, "ndim", 0):
        return value
    if not any(kept):
        return value[:0]
    if len(value) != len(kept) or all(kept):
        return value
    return list(compress(value, kept)) if isinstance(value, list) else value[np.array(kept)]


def rows_at(value: Any, rows: list[int], count: int) -> Any:
    """These `rows` of all that has `count`."""
    if isinstance(value, Mapping):
        return {name: rows_at(member, rows, count) for name, member in value.items()}
    if not _has_rows(value, [True] * count):
        return value
    return [value[row] for row in rows] if isinstance(value, list) else value[rows]


def from_all_ranks(values: Any, group: Any, world_size: int, replicas: int = 1) -> list[Any]:
    """Each rank's, with its tensors on the CPU. Of each `replicas` processes that share a batch, the first one's."""
    if world_size == 1:
        return [values]
    if not distributed.is_initialized() or distributed.get_world_size(group) != world_size * replicas:
        raise ValueError(f"gather needs a torch.distributed group of the loader's {world_size} ranks.")
    found = [None] * (world_size * replicas)
    # Pickling a view would send all of its storage.
    distributed.all_gather_object(found, map_tensors(lambda own: own.detach().to("cpu", copy=True), values), group)
    return found[::replicas]


def joined(local: Any, pieces: Sequence[Any], real: Sequence[Sequence[bool]] | None = None) -> Any:
    """The ranks' `pieces` end to end, on the devices of this rank's `local` one. With `real`, only those rows."""
    if local is None:
        return None
    if isinstance(local, Mapping):
        return {name: joined(local[name], [piece[name] for piece in pieces], real) for name in local}
    if isinstance(local, tuple) or _lists_results(pieces, real):
        items = [joined(item, [piece[place] for piece in pieces], real) for place, item in enumerate(local)]
        return items if isinstance(local, list) else tuple(items)
    if real is not None:
        pieces = list(map(_real_rows, pieces, real))
    if isinstance(local, list):
        return _on_device_of(local, [row for piece in pieces for row in piece])
    if isinstance(local, torch.Tensor):
        return _concatenated([torch.atleast_1d(piece.detach()) for piece in pieces]).to(local.device)
    if isinstance(local, np.ndarray):
        return np.concatenate(pieces)
    return list(pieces)


def _real_rows(piece: Any, are_real: Sequence[bool]) -> Any:
    if not _has_rows(piece, are_real):
        shown = list(piece.shape) if hasattr(piece, "shape") else f"{piece!r:.60}"
        raise ValueError(f"gather takes tensors, arrays and lists with the batch's {len(are_real)} rows, not {shown}.")
    return rows_of(piece, are_real)


def _on_device_of(example: Any, values: Any) -> Any:
    devices: list[torch.device] = []
    map_tensors(lambda tensor: devices.append(tensor.device), example)
    return map_tensors(lambda tensor: tensor.to(devices[0]), values) if devices else values


def _has_rows(value: Any, flags: Sequence[bool]) -> bool:
    return (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == len(flags)


def _lists_results(pieces: Sequence[Any], real: Sequence[Sequence[bool]] | None) -> bool:
    """Whether the pieces are lists such as [predictions, labels], and not lists of rows."""
    if not all(isinstance(piece, list) and piece and len(piece) == len(pieces[0]) for piece in pieces):
        return False
    if not all(isinstance(item, torch.Tensor) for piece in pieces for item in piece):
        return False
    if real is None:
        return True
    pairs = list(zip(pieces, real, strict=True))
    if not all(_has_rows(item, flags) for piece, flags in pairs for item in piece):
        return False
    if all(_has_rows(piece, flags) for piece, flags in pairs) and (len(real) > 1 or not all(real[0])):
        raise ValueError(
            "gather cannot tell whether this list holds a tensor for each row, or several results. Put each row's "
            "tensor into a dict, or the results into a tuple."
        )
    return True


def _concatenated(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Sequences that are shorter on some ranks are padded with -100, as transformers' metrics expect."""
    tensors = [tensor for tensor in tensors if len(tensor)] or tensors[:1]
    if tensors[0].ndim > 1:
        longest = max(tensor.shape[1] for tensor in tensors)
        tensors = [_padded(tensor, longest) for tensor in tensors]
    return torch.cat(list(tensors))


def _padded(tensor: torch.Tensor, length: int) -> torch.Tensor:
    if tensor.shape[1] == length:
        return tensor
    of_later_axes = [0, 0] * (tensor.ndim - 2)
    fill = IGNORED if tensor.dtype.is_signed else 0
    return torch.nn.functional.pad(tensor, [*of_later_axes, 0, length - tensor.shape[1]], value=fill)
