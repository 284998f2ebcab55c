"""Where this process stands in a run: its rank, its device and its share of the cores."""

import multiprocessing
import os

import torch
import torch.distributed as distributed

from daliload.errors import check_count
from daliload.processes import usable_cores


def _variable(*names: str) -> int | None:
    for name in names:
        if (value := os.environ.get(name, "").strip()).isdigit():
            return int(value)
    return None


def _launched() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if (rank := _variable("RANK")) is not None and (size := _variable("WORLD_SIZE")):
        return rank, size
    # A batch script that runs Python without srun has these variables too, but is one process.
    in_batch_script = "SLURM_JOB_ID" in os.environ and _variable("SLURM_STEP_ID", "SLURM_STEPID") is None
    rank, size = _variable("SLURM_PROCID"), _variable("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    return (rank, size) if rank is not None and size and not in_batch_script else (0, 1)


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    found = _launched()
    if rank is None and world_size not in (None, 1, found[1]):
        raise ValueError(f"world_size={world_size!r} needs `rank` too, since this run has {found[1]} ranks.")
    rank, world_size = (
        (0 if world_size == 1 else found[0]) if rank is None else rank,
        found[1] if world_size is None else world_size,
    )
    check_count("rank", rank, 0)
    check_count("world_size", world_size)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be below world_size={world_size}. Give both, or neither.")
    return int(rank), int(world_size)


def ranks_on_node(world_size: int) -> int:
    nodes = _variable("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
    return _variable("LOCAL_WORLD_SIZE", "SUBMITIT_LOCAL_NTASKS") or (-(-world_size // nodes) if nodes else world_size)


def find_device(device: str | torch.device) -> torch.device:
    if isinstance(device, str) and device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ValueError(f'device={device!r} is not known. Choose "auto", "cpu", "cuda" or "cuda:N".')
    if chosen.type == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= count:
        raise ValueError(f'device={device!r}, but torch sees {count} GPUs. Check the driver, or pass device="cpu".')
    if chosen.index is not None:
        return chosen
    # A device that the user has set wins over the launcher's numbering.
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", current or (_variable("LOCAL_RANK", "SLURM_LOCALID") or 0) % count)


def cores_of_rank(world_size: int) -> int:
    # srun binds each rank to cores of its own, unless it starts torchrun.
    bound = _variable("SLURM_CPUS_PER_TASK") is not None and _variable("LOCAL_WORLD_SIZE") is None
    return max(1, usable_cores() // (1 if bound else ranks_on_node(world_size)))


def default_resources(cores: int, *, decodes: bool, gpu: bool) -> tuple[int, int]:
    """Workers and threads. On the CPU decoding takes most of the time, and otherwise planning does."""
    workers = max(1, cores // (2 if gpu else 8)) if decodes else cores
    may_fork = cores > 1 and not multiprocessing.current_process().daemon
    return min(workers, 8) * may_fork, min(cores, 32) if decodes else 1
