"""`daliload selftest`."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from daliload.base.config import names_in
from daliload.cli.overrides import launch
from daliload.tools.demo import make_demo
from daliload.tools.selftest import images, kernels, runs
from daliload.tools.selftest.environment import check_driver, environment
from daliload.tools.selftest.presets import compare_array_function, compare_preset

_BESIDE_PRESETS: dict[str, Callable[[Path, str], str | None]] = {
    "each kernel alone": kernels.check_kernels,
    "a corrupt JPEG": images.check_corrupt_jpeg,
    "EXIF orientations": images.check_exif,
    "CMYK, grey and progressive JPEGs": images.check_jpeg_kinds,
    "16-bit depth": images.check_depth,
    "a resume": runs.check_resume,
    "workers that start after the device is in use": runs.check_workers_after_cuda,
}


class MissingExtraError(Exception):
    """A preset needs a library that is not installed, which is no fault of the machine."""


def main(arguments: Sequence[str]) -> int:
    return launch("selftest", arguments, _run)


def _run(config: DictConfig) -> int:
    chosen = HydraConfig.get().runtime.choices["recipe"]
    print(*environment(), sep="\n", flush=True)
    logging.getLogger("daliload").setLevel(logging.ERROR)  # Some images are damaged on purpose.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory(prefix="daliload-") as folder:
        checks: dict[str, Callable[[], str | None]] = {"the driver": check_driver}
        for name in [chosen] if chosen else names_in("recipe"):
            checks[name] = partial(_preset, name, Path(folder), device)
        if not chosen:
            for number, (name, check) in enumerate(_BESIDE_PRESETS.items()):
                checks[name] = partial(check, Path(folder, str(number)), device)
        checks["CuPy kernels" if device == "cuda" else "array functions in NumPy"] = partial(
            compare_array_function, device
        )
        passed = [found for name, check in checks.items() if (found := _attempt(name, check)) is not None]
    place = "GPU" if device == "cuda" else "CPU; nothing ran on a GPU"
    skipped = f" Skipped: {len(checks) - len(passed)}." if len(passed) < len(checks) else ""
    print(f"{sum(passed)} of {len(passed)} checks passed on the {place}.{skipped}")
    return 0 if all(passed) else 1


def _preset(name: str, folder: Path, device: str) -> str:
    try:
        demo = make_demo(name, folder, 8, workers=0)
    except ImportError as error:
        raise MissingExtraError(error) from None
    levels = compare_preset(demo, device)
    return f"pixels differ by {levels:.3f} levels, the rest is equal" if levels else "equal"


def _attempt(name: str, check: Callable[[], str | None]) -> bool | None:
    try:
        detail = check()
    except MissingExtraError as error:
        print(f"skipped {name}: {error}", flush=True)
        return None
    except Exception as error:  # A self-test reports whatever fails, and goes on.
        print(f"FAILED {name}: {type(error).__name__}: {error}", flush=True)
        return False
    print(f"ok     {name}" + (f": {detail}" if detail else ""), flush=True)
    return True
