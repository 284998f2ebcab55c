"""How a worker's plan reaches the training process."""

import io
import pickle
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from daliload.drop_in.torch_loader.outcomes import LoadPlan
from daliload.planning.workers.base import portable
from daliload.planning.workers.rooms import ALIGNMENT, Room

_SMALL = 2**16  # bytes of a tensor


class _Pickler(pickle.Pickler):
    """Sets the large tensors aside for torch's own way, which costs a file descriptor and a millisecond for each."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tensors: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return NotImplemented
        is_plain = type(value) is torch.Tensor and value.layout == torch.strided and not value.requires_grad
        if is_plain and value.is_cpu and value.dtype != torch.bfloat16 and value.nbytes < _SMALL:
            return torch.from_numpy, (value.numpy(force=True).copy(),)
        self.tensors.append(value)
        return _set_aside, (len(self.tensors) - 1,)


def _set_aside(number: int) -> Any:
    """Only a name in the pickle, for which `_Unpickler` has the function."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(content))
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _set_aside.__name__):
            return self._tensors.__getitem__
        return super().find_class(module, name)


def _pickled(value: Any) -> tuple[bytes, list[torch.Tensor]]:
    pickler = _Pickler(out := io.BytesIO())
    pickler.dump(value)
    return out.getvalue(), pickler.tensors


def can_travel(item: Any) -> bool:
    try:
        _Unpickler(*_pickled(item)).load()
    except Exception:  # A user's class may raise anything.
        return False
    return True


@dataclass
class _Envelope:
    """torch's thread for pinning memory does not look into it."""

    plan: LoadPlan
    memory: torch.Tensor | None = None  # for the images
    pickled: bytes = b""
    tensors: list[torch.Tensor] = field(default_factory=list)


class Parcel(NamedTuple):
    contents: list[Any]  # of batches that are finished, which torch sends and pins as ever
    envelope: _Envelope


def packed(plan: LoadPlan, *, travels: bool) -> Parcel:
    """Leaves the plan without its contents."""
    contents = [outcome.content for outcome in plan.outcomes]
    for outcome in plan.outcomes:
        outcome.content = None
        if travels and outcome.error:
            outcome.error = portable(outcome.error)
    if not plan.images:
        return Parcel(contents, _Envelope(plan))
    if not travels:
        for outcome, content in zip(plan.outcomes, contents, strict=True):
            outcome.content = content
        return Parcel([], _Envelope(plan))
    plan.images = {wanted: members.portable() for wanted, members in plan.images.items()}
    return Parcel([], _Envelope(plan, _into_shared_memory(plan), *_pickled(contents)))


def unpacked(parcel: Parcel) -> LoadPlan:
    contents, envelope = parcel
    if envelope.memory is not None:
        Room(envelope.memory.numpy()).take(envelope.plan)
    if envelope.pickled:
        contents = _Unpickler(envelope.pickled, envelope.tensors).load()
    for outcome, content in zip(envelope.plan.outcomes, contents, strict=False):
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
