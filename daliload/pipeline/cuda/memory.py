"""A GPU's memory, which torch, DALI and CuPy each keep in a pool that the others cannot use."""

import gc
import re
import sys

import torch
from nvidia.dali import backend

# The words of torch, CuPy and CUDA, and then those of DALI's allocators and of its decoder's.
_SHORTAGE = re.compile(
    r"out.of.memory|cudaErrorMemoryAllocation|CUDA allocation failed|allocate \d+ bytes on device|allocator.fail",
    re.IGNORECASE,
)


def is_shortage(error: BaseException) -> bool:
    """DALI's errors have no class for it."""
    return bool(_SHORTAGE.search(str(error)))


def release_dalis_pool() -> None:
    """It would keep its peak, which the model could use."""
    backend.ReleaseUnusedMemory()


def release_all_pools(device: torch.device) -> None:
    """Hand the driver all that lies idle, so that any library can have it."""
    gc.collect()  # A failed pipeline lives on in its error's traceback.
    release_dalis_pool()
    with torch.cuda.device(device):
        torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def shortage_error(device: torch.device) -> torch.OutOfMemoryError:
    """It begins as torch's own does, which is how tools that search for a batch size know it."""
    return torch.OutOfMemoryError(
        f"CUDA out of memory. The loader has no room for its batches on {device}, even with torch's cache freed. "
        f"{_usage(device)} No sample is damaged or lost, and the next call tries the same batch again. "
        "Lower batch_size or num_threads. Shrink large photos with `daliload pack max_side=`, since a GPU decodes "
        'them whole. Or decode on the host, with device="cpu".'
    )


def failure_note(device: torch.device, batch: str) -> str:
    """For an error of DALI's that names no cause. Its decoder may report a shortage as it does damage."""
    return (
        f"The batch of {batch} has failed twice on {device}, and the CPU finds no damage in its images. "
        f"{_usage(device)} If little is free, lower batch_size. Otherwise run `daliload selftest`. To get past this "
        'batch, pass the keys that `loader.explain` lists for it as `exclude`, or decode with device="cpu".'
    )


def _usage(device: torch.device) -> str:
    free, total = torch.cuda.mem_get_info(device)
    tensors = torch.cuda.memory_allocated(device)
    return f"Of its {total >> 20:,} MiB, torch's tensors take {tensors >> 20:,}, and {free >> 20:,} are free."
