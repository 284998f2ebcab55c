"""What is installed, and what is wrong with that."""

import importlib.metadata
import platform
from collections.abc import Iterator

import torch

from daliload import __version__
from daliload.loader.placement import driver_version, unseen_gpu
from daliload.pipeline.cuda.streams import gpu_extra
from daliload.pipeline.validation import dali_version

_DALI_BUILDS = ("nvidia-dali-cuda120", "nvidia-dali-cuda130")
_CUPY_BUILDS = {"cupy-cuda12x": "gpu", "cupy-cuda13x": "gpu-cuda13"}  # each with its extra


def _installed(*names: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


def _spelt(versions: dict[str, str]) -> str:
    return " and ".join(f"{name} {version}" for name, version in versions.items())


def environment() -> Iterator[str]:
    yield f"python {platform.python_version()}"
    yield f"daliload {__version__}"
    yield f"torch {torch.__version__}, built for CUDA {torch.version.cuda}"
    yield _spelt(_installed(*_DALI_BUILDS)) or f"DALI {dali_version()}"
    yield _spelt(_installed(*_CUPY_BUILDS, "cupy")) or f"CuPy is not installed; the extra {gpu_extra()} has it"
    yield _spelt(_installed("numba", "numpy"))
    yield f"NVIDIA driver {driver_version() or 'not found'}"
    yield from (f"warning: {conflict}" for conflict in _conflicts())
    if torch.cuda.is_available():
        yield f"device: {torch.cuda.get_device_name()}"
    else:
        yield "device: no GPU. The GPU graphs are only defined, and their operators run on the CPU instead."


def _conflicts() -> Iterator[str]:
    if len(builds := _installed(*_DALI_BUILDS)) > 1:
        yield f"{_spelt(builds)} share their files. If a check fails, uninstall both, and install one of them again."
    for name in _installed(*_CUPY_BUILDS):
        if _CUPY_BUILDS[name] != gpu_extra():
            yield f"{name} is built for another CUDA than torch. Uninstall it, and install 'daliload[{gpu_extra()}]'."


def check_driver() -> None:
    """Passing on the CPU would hide that the machine's GPUs go unused."""
    if problem := unseen_gpu():
        raise RuntimeError(problem)
