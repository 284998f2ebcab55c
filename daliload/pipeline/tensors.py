"""From the iterator's outputs to the batch that the recipe described."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from daliload.base.arrays import Address, nested
from daliload.pipeline.cuda.streams import cupy_on_torchs_stream
from daliload.pipeline.operators import stored_layout
from daliload.pixels.table import Columns
from daliload.pixels.views import View
from daliload.planning.plans import ABSENT, Plan, Slot


def assemble(plan: Plan, outputs: Mapping[str, torch.Tensor], columns: Columns) -> dict[str, Any]:
    found: dict[Address, Any] = plan.lists | _unbundled(outputs["bundle"].view(-1), plan.slots)
    for number, (name, view) in enumerate(columns.views.items()):
        planes = outputs.get(f"planes {number}")
        stored = outputs[f"view {number}"] if planes is None else _stored(planes, view)
        pixels = _finished(_shown(stored, view, plan.leading[name]), view)
        if (absent := found.get((ABSENT, name))) is not None:
            pixels.masked_fill_(absent.view(-1, *[1] * (pixels.ndim - 1)), 0)
        found[tuple(name.split("/"))] = pixels.unflatten(0, plan.leading[name]) if view.frames else pixels
    return nested({address: found[address] for address in plan.order})


def with_own_storage(part: torch.Tensor) -> torch.Tensor:
    """Saving or sending it then takes nothing else along. On the CPU it is not copied."""
    return part.clone() if part.is_cuda else from_dlpack(to_dlpack(part))


def _unbundled(bundle: torch.Tensor, slots: Mapping[Address, Slot]) -> dict[Address, torch.Tensor]:
    """Each has a storage of its own, since `torch.save` refuses views of one storage that differ in dtype."""
    slices = [bundle[slot.start : slot.end] for slot in slots.values()]
    if bundle.is_cuda:
        # torch cannot record a stream for a storage that DLPack has made. So these are copied, in one launch.
        apart = [torch.empty_like(piece) for piece in slices]
        if slices:
            torch._foreach_copy_(apart, slices)
    else:
        apart = list(map(with_own_storage, slices))
    return {
        address: piece.view(getattr(torch, slot.dtype)).view(slot.shape)
        for (address, slot), piece in zip(slots.items(), apart, strict=True)
    }


def _stored(planes: torch.Tensor, view: View) -> torch.Tensor:
    """The float32 planes of a GPU's kernels, in the form in which DALI's graph gives a view."""
    if view.dtype == "uint8":
        planes = planes.round_().clamp_(0, 255).to(torch.uint8)
    return planes.permute(0, 2, 3, 1).contiguous() if stored_layout(view) == "HWC" else planes


def _shown(pixels: torch.Tensor, view: View, leading: tuple[int, ...]) -> torch.Tensor:
    """Without the blanks that fill DALI's batch."""
    if not view.pieces:
        return pixels if len(pixels) == math.prod(leading) else pixels[: math.prod(leading)]
    square, frames = [view.pieces.side] * 2, [view.pieces.frames] if view.pieces.frames > 1 else []
    piece = [*square, view.channel_count] if view.layout == "HWC" else [view.channel_count, *frames, *square]
    return pixels[: math.prod(leading)].view(*leading, *piece)


def _finished(pixels: torch.Tensor, view: View) -> torch.Tensor:
    if stored_layout(view) != view.layout:
        pixels = pixels.permute(0, 3, 1, 2)
    if view.finish:
        pixels = apply_array_function(view.finish, pixels)
        formatted = view.channels_last and view.layout == "CHW" and pixels.ndim == 4
        pixels = pixels.contiguous(memory_format=torch.channels_last if formatted else torch.contiguous_format)
    if pixels.is_floating_point() and view.dtype != "uint8":
        pixels = pixels.to(getattr(torch, view.dtype))
    return pixels


def apply_array_function(function: Any, tensor: torch.Tensor) -> torch.Tensor:
    """`function(array, xp)` with NumPy on the CPU and CuPy on a GPU, without a copy."""
    if not tensor.is_cuda:
        return torch.from_numpy(function(tensor.numpy(), np))
    with cupy_on_torchs_stream(tensor.device) as cupy:
        # The copy moves the result into torch's memory pool, and lets CuPy reuse its own at once.
        return torch.from_dlpack(function(cupy.from_dlpack(tensor), cupy)).clone()
