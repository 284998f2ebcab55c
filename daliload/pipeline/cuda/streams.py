"""The loader's own CUDA streams. The host waits for those, and never for the stream on which the model trains."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from daliload.base.errors import require

_HIGH_PRIORITY = -1
_PLAIN = (str, int, float)
# These hold no part of a batch, and lead to all that the program has.
_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, torch.nn.Module)


def gpu_extra() -> str:
    """The extra whose CuPy is built for the same CUDA as torch. They load the same libraries."""
    major = int((torch.version.cuda or "12").partition(".")[0])
    return "gpu-cuda13" if major >= 13 else "gpu"


def load_cupy() -> Any:
    return require("cupy", gpu_extra(), "On a GPU, this recipe")


@contextmanager
def cupy_on_torchs_stream(device: torch.device) -> Iterator[Any]:
    """Gives CuPy, whose kernels then run in order with torch's."""
    cupy, own = load_cupy(), torch.cuda.current_stream(device)
    recent = hasattr(own, "__cuda_stream__")  # Older releases of torch lack the protocol.
    with (
        cupy.cuda.Device(device.index),
        torch.cuda.device(device),
        cupy.cuda.Stream.from_external(own) if recent else cupy.cuda.ExternalStream(own.cuda_stream),
    ):
        yield cupy


class OwnStream:
    """What is queued within `completing()` is complete after it. On the CPU that holds anyway."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device, _HIGH_PRIORITY) if device.type == "cuda" else None

    @contextmanager
    def completing(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        with torch.cuda.device(self._stream.device_index), torch.cuda.stream(self._stream):
            try:
                yield
            finally:
                done = torch.cuda.Event(blocking=True)  # Waiting for the stream itself would keep a core busy.
                done.record(self._stream)
                done.synchronize()

    def hand_over(self, batch: Any) -> None:
        """torch would reuse a freed tensor's memory on its own stream, while the caller's may still be reading it."""
        if self._stream is None:
            return
        callers = torch.cuda.current_stream(self._stream.device_index)
        for tensor in tensors_in(batch):
            if tensor.is_cuda:
                tensor.record_stream(callers)


@cache
def own_stream(device: torch.device, purpose: str) -> OwnStream:
    """All loaders of a process share it.

    torch hands out 32 streams of high priority in turn. A new one for each start would soon be FSDP's or NCCL's.
    """
    return OwnStream(device)


def tensors_in(batch: Any) -> Iterator[torch.Tensor]:
    """All that it holds, in containers of any kind: a recipe's `finish` may return mappings and classes of its own."""
    seen: set[int] = set()
    pending = [batch]
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            yield value
        elif not isinstance(value, _CODE):
            pending += gc.get_referents(value)
