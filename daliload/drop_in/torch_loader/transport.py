"""How a worker's plan reaches the training process."""

import pickle
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import torch

from daliload.drop_in.torch_loader.outcomes import LoadPlan
from daliload.planning.workers.base import portable
from daliload.planning.workers.rooms import ALIGNMENT, Room

_SMALL = 2**17  # bytes of a tensor


class _Pickler(ForkingPickler):
    """Sends small tensors by value. torch's own way costs a file descriptor and a millisecond for each."""

    def reducer_override(self, value: Any) -> Any:
        is_plain = type(value) is torch.Tensor and value.layout == torch.strided and value.is_cpu
        if not is_plain or value.requires_grad or value.is_nested or value.nbytes > _SMALL:
            return NotImplemented
        try:
            return torch.tensor, (value.numpy(force=True),)
        except TypeError:  # NumPy lacks its type.
            return NotImplemented


class _Pickled:
    """Arrives in another process as the value itself."""

    def __init__(self, value: Any) -> None:
        self._content = bytes(_Pickler.dumps(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)


def can_travel(item: Any) -> bool:
    try:
        pickle.loads(_Pickler.dumps(item))
    except Exception:  # A user's class may raise anything.
        return False
    return True


@dataclass
class _Envelope:
    """torch's thread for pinning memory does not look into it."""

    plan: LoadPlan
    memory: torch.Tensor | None = None  # for the images


class Parcel(NamedTuple):
    collated: Any  # the content of each batch that is, or else None. torch pins these as ever.
    envelope: _Envelope


def packed(plan: LoadPlan, *, travels: bool) -> Parcel:
    """`travels`: whether it goes to another process."""
    collated = []
    for outcome in plan.outcomes:
        if outcome.is_collated:
            collated.append(outcome.content)
            outcome.content = None
        else:
            collated.append(None)
    if not travels:
        return Parcel(collated, _Envelope(plan))

    for outcome in plan.outcomes:
        outcome.error = outcome.error and portable(outcome.error)
        if not outcome.is_collated:
            outcome.content = _Pickled(outcome.content)
    plan.images = {wanted: members.portable() for wanted, members in plan.images.items()}
    memory = _into_shared_memory(plan) if plan.images else None
    return Parcel(_Pickled(collated), _Envelope(plan, memory))


def unpacked(parcel: Parcel) -> LoadPlan:
    collated, envelope = parcel
    if envelope.memory is not None:
        Room(envelope.memory.numpy()).take(envelope.plan)
    for outcome, content in zip(envelope.plan.outcomes, collated, strict=True):
        if outcome.is_collated:
            outcome.content = content
    return envelope.plan


def _into_shared_memory(plan: LoadPlan) -> torch.Tensor | None:
    """The plan's pixels and file contents, which are too large for a pipe. None if it has only paths."""
    (members,) = plan.images.values()
    regions: Any = members.decoded.values()
    image_bytes = members.data.nbytes + sum(region.nbytes for region in regions)
    if not image_bytes:
        return None
    size = plan.bundle.nbytes + image_bytes + 2 * ALIGNMENT
    memory = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
    Room(memory.numpy()).put(plan)
    return memory
