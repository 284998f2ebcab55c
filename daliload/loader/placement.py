"""Where this process stands in a run: its rank, its device and its share of the cores."""

import logging
import multiprocessing
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
import torch.distributed as distributed

from daliload.base.errors import check_count
from daliload.base.parallel.processes import shared_cores, usable_cores

_log = logging.getLogger("daliload")

DRIVER = Path("/proc/driver/nvidia/version")
DEVICES = Path("/dev")
# The ranks on this node, from torchrun, submitit, Open MPI, MPICH and Intel MPI, MVAPICH, and Cray's launcher
_LOCAL_SIZES = (
    *("LOCAL_WORLD_SIZE", "SUBMITIT_LOCAL_NTASKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
    *("MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE"),
)
_LOCAL_RANKS = (
    *("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK"),
    *("PALS_LOCAL_RANKID", "SLURM_LOCALID"),
)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "tmux", "screen")
_SPECIAL_STEPS = 0xFFFFFFF0  # From here up, Slurm numbers a batch script and salloc's shell.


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
    rank = _variable("SLURM_PROCID")
    size = _variable("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
    return (rank, size) if rank is not None and size and _started_by_srun(rank) else (0, 1)


def _started_by_srun(rank: int) -> bool:
    """A batch script and an interactive shell have a task's variables too, but what they start is one process."""
    step = _variable("SLURM_STEP_ID", "SLURM_STEPID")
    if step is None:
        return "SLURM_JOB_ID" not in os.environ
    if step >= _SPECIAL_STEPS:
        return False
    if rank or "SLURM_PTY_PORT" not in os.environ:
        return True
    # An srun that is typed into that shell passes the variable on, so it depends on what the task runs.
    try:
        program, *arguments = psutil.Process(int(os.environ["SLURM_TASK_PID"])).cmdline()
    except (KeyError, ValueError, psutil.Error):
        return False
    is_shell = os.path.basename(program).lstrip("-") in _SHELLS
    return not is_shell or any(not argument.startswith("-") for argument in arguments)


def rank_in_group(group: Any, rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None or world_size is not None:
        raise ValueError("process_group gives the rank and the world size. Leave `rank` and `world_size` unset.")
    if not distributed.is_available() or not isinstance(group, distributed.ProcessGroup):
        raise ValueError(
            f"process_group must be a torch.distributed group that this rank belongs to, not {group!r}. "
            'Pass the data-parallel one, such as mesh.get_group("dp").'
        )
    return distributed.get_rank(group), distributed.get_world_size(group)


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    launched_rank, launched_size = _launched()
    if rank is None and world_size not in (None, 1, launched_size):
        raise ValueError(f"world_size={world_size!r} needs `rank` too, since this run has {launched_size} ranks.")
    if rank is None:
        rank = 0 if world_size == 1 else launched_rank
    if world_size is None:
        world_size = launched_size
    check_count("rank", rank, 0)
    check_count("world_size", world_size)
    if rank >= world_size:
        raise ValueError(f"rank={rank} must be below world_size={world_size}. Give both, or neither.")
    return int(rank), int(world_size)


def node_count(world_size: int, devices: int = 1) -> int:
    return max(world_size, _launched()[1]) // ranks_on_node(world_size, devices)


def ranks_on_node(world_size: int, devices: int = 1) -> int:
    """As the launcher says. Without its word, a node's GPUs are taken to be in use, `devices` by each rank."""
    rank, launched = _launched()
    world_size = max(world_size, launched)  # Ranks outside the loader's process group need cores too.
    if told := _variable(*_LOCAL_SIZES):
        return told
    if nodes := _variable("SLURM_STEP_NUM_NODES", "SLURM_NNODES"):
        return -(-world_size // nodes)
    node = _variable("NODE_RANK", "GROUP_RANK")
    local_rank = _variable(*_LOCAL_RANKS)
    if node and local_rank is not None and rank - local_rank >= node:
        return (rank - local_rank) // node
    if (gpus := _gpus_on_node()) or devices > 1:
        return min(world_size, max(gpus // devices, 1))
    return world_size


def _gpus_on_node() -> int:
    """A launcher may show each rank only its own, and the driver lists all that this container has."""
    listed = sum(path.name[6:].isdigit() for path in DEVICES.glob("nvidia*"))
    visible = torch.cuda.device_count()
    return visible if visible > 1 else max(visible, listed)


def driver_version() -> str | None:
    try:
        found = re.search(r"\d+\.\d+(\.\d+)?", DRIVER.read_text())
    except OSError:
        return None
    return found[0] if found else "of unknown version"


def unseen_gpu() -> str | None:
    """The cause and the fix, if this machine has an NVIDIA driver and torch sees no GPU."""
    if torch.cuda.is_available() or not (driver := driver_version()):
        return None
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    if hidden is not None and not re.match(r"\d|GPU-|MIG-", hidden):
        fix = f"CUDA_VISIBLE_DEVICES={hidden!r} hides them all: unset it."
    elif not torch.version.cuda:
        fix = "This torch is built without CUDA: install one that has it."
    else:
        fix = (
            f"This torch is built for CUDA {torch.version.cuda} (CUDA 13 needs driver 580, and CUDA 12 needs 525): "
            "install one that fits the driver, and give a container its GPUs with --gpus."
        )
    return f"The NVIDIA driver {driver} is loaded, but torch sees no GPU. {fix}"


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def find_device(device: str | torch.device) -> torch.device:
    if isinstance(device, str) and device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if problem := unseen_gpu():
            _warn_once(f'{problem} Until then the loader uses the CPU; device="cpu" chooses that without this warning.')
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
    return torch.device("cuda", current or (_variable(*_LOCAL_RANKS) or 0) % count)


def cores_of_rank(world_size: int, devices: int = 1) -> int:
    """An equal share of the job's cores on this node, or the cores that this rank is bound to if they are fewer."""
    # srun binds each task to cores of its own. A task is a rank, unless it is a launcher of several.
    tasks = _variable("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") or world_size
    if _variable("SLURM_CPUS_PER_TASK") and _variable("LOCAL_WORLD_SIZE") is None and tasks >= world_size:
        return usable_cores()
    shared = _variable("SLURM_CPUS_ON_NODE") or shared_cores()
    return max(1, min(usable_cores(), shared // ranks_on_node(world_size, devices)))


def default_resources(cores: int, *, decodes: bool, gpu: bool) -> tuple[int, int]:
    """Workers and threads. On the CPU decoding takes most of the time, and otherwise planning does."""
    workers = cores
    threads = 1
    if decodes:
        workers = max(1, cores // (2 if gpu else 8))
        threads = min(cores, 32)
    may_fork = cores > 1 and not multiprocessing.current_process().daemon
    return min(workers, 8) if may_fork else 0, threads
