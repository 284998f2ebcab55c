"""Joining the other processes of a launch by torchrun, submitit or srun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as distributed

from daliload.base.errors import require
from daliload.loader.placement import find_device, find_rank


@contextmanager
def process_group(device: str) -> Iterator[None]:
    if "SUBMITIT_EXECUTOR" in os.environ and "RANK" not in os.environ:
        helpers = require("submitit.helpers", "slurm", "Hydra's submitit launcher")
        helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    (rank, world_size), own = find_rank(None, None), find_device(device)
    if own.type == "cuda":
        torch.cuda.set_device(own)
    if world_size == 1 or distributed.is_initialized():
        yield
        return
    if not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise ValueError(
            f"This is one of {world_size} ranks. Set MASTER_ADDR and MASTER_PORT, or launch with torchrun."
        )
    distributed.init_process_group("nccl" if own.type == "cuda" else "gloo", rank=rank, world_size=world_size)
    yield
    # Not after an error: waiting for the other ranks would hang, where exiting makes them fail too.
    distributed.barrier()
    distributed.destroy_process_group()
