"""How a worker's result reaches the training process."""

import io
import pickle
from typing import Any

import numpy as np
import torch

from daliload.planning.plans import Plan
from daliload.planning.workers.rooms import ALIGNMENT, Room, change_arrays


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """By itself, a row of a tensor would take all other rows along."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided or value.requires_grad:
            return NotImplemented
        if type(value) is torch.Tensor and value.is_cpu and value.dtype != torch.bfloat16:
            return torch.from_numpy, (value.numpy(force=True).copy(),)
        return value.clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def pickled(items: Any) -> bytes:
    """torch's own way takes a file descriptor for each tensor, and uncollated items may have thousands."""
    _Pickler(out := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(items)
    return out.getvalue()


def can_travel(item: Any) -> bool:
    try:
        pickle.loads(pickled(item))
    except Exception:  # A user's class may raise anything.
        return False
    return True


def put_into_shared_memory(plan: Plan) -> torch.Tensor | None:
    """The plan's pixels and file contents, which are too large for a pipe. None if it has only paths."""
    sizes = [
        array.nbytes + ALIGNMENT
        for members in plan.images.values()
        for array in (members.data, *map(np.asarray, members.decoded.values()))
        if array.size
    ]
    if not sizes:
        return None
    memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(sum(sizes) + plan.bundle.nbytes))
    change_arrays(plan, Room(memory.numpy()).put)
    return memory


def take_from_shared_memory(plan: Plan, memory: torch.Tensor) -> None:
    change_arrays(plan, Room(memory.numpy()).take)
