"""Repairs to Accelerate and Lightning, where they would get a loader wrong in silence and offer no hook.

Each is made when the program imports that library, or at once if it has. It acts only
on a call that involves a loader.
"""

import math
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

import torch
import wrapt

from daliload.loader.gathering import from_all_ranks, joined

_Share = Callable[[Any, int], None]


def mend_accelerate(kind: type, share: _Share) -> None:
    """`kind` is the loaders' class, and `share` is `share_batches`."""
    _precede("accelerate.accelerator", "Accelerator", "prepare", partial(_before_prepare, kind, share))


def mend_lightning(kind: type) -> None:
    precede_in_lightning("reset", partial(_before_fitting, kind))


def precede_in_lightning(method_name: str, first: Callable[..., None]) -> None:
    """A method of its fit loop."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        _precede(f"{package}.loops.fit_loop", "_FitLoop", method_name, first)


def _precede(module_name: str, class_name: str, method_name: str, first: Callable[..., None]) -> None:
    def mend(module: ModuleType) -> None:
        owner = getattr(module, class_name)
        method = getattr(owner, method_name)

        @wraps(method)
        def mended(*arguments: Any, **options: Any) -> Any:
            first(*arguments)
            return method(*arguments, **options)

        setattr(owner, method_name, mended)

    wrapt.register_post_import_hook(mend, module_name)


def _before_fitting(kind: type, loop: Any) -> None:
    """`estimated_stepping_batches` sets the loaders up before the checkpoint is read, which loses their states."""
    if any(isinstance(loader, kind) for loader in getattr(loop._combined_loader, "flattened", ())):
        loop._load_combined_loader_states()


def replicas_of(accelerator: Any) -> int:
    """How many processes must get the same batch, under tensor and context parallelism."""
    mesh = getattr(accelerator.state, "ds_device_mesh", None) or getattr(accelerator, "torch_device_mesh", None)
    return math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)


def _before_prepare(kind: type, share: _Share, accelerator: Any, *things: Any) -> None:
    for loader in (thing for thing in things if isinstance(thing, kind)):
        share(loader, replicas_of(accelerator))
        accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
        accelerator.has_daliload = True
    scheduled = accelerator._schedulers or any(isinstance(own, torch.optim.lr_scheduler.LRScheduler) for own in things)
    hurried = (
        accelerator.step_scheduler_with_optimizer and not accelerator.split_batches and accelerator.num_processes > 1
    )
    dataloaders = accelerator._dataloaders or any(isinstance(own, torch.utils.data.DataLoader) for own in things)
    if scheduled and hurried and hasattr(accelerator, "has_daliload") and not dataloaders:
        raise ValueError(
            f"A prepared scheduler would take {accelerator.num_processes} steps at a time, and len(loader) is one "
            "rank's "
            "already, so the schedule would end too early. Count it in optimizer steps, and build the Accelerator with "
            "dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True). batch_size stays each rank's."
        )


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    """A loader's last batches differ in size between ranks, which Accelerate's own cannot take."""
    if accelerator.gradient_state.in_dataloader:
        return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
    replicas = replicas_of(accelerator)
    return joined(input_data, from_all_ranks(input_data, None, accelerator.num_processes // replicas, replicas))
