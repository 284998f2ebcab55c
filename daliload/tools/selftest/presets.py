"""Does a device give the batches that the CPU gives?"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from daliload.loader import Loader
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.tensors import apply_array_function
from daliload.pipeline.validation import gpu_operators
from daliload.pixels.views import View
from daliload.recipes.base import Recipe
from daliload.tools.demo import DemoSet

# Mean differences, in levels of 255. A GPU's JPEG decoder rounds otherwise than libjpeg.
CPU_TOLERANCE, GPU_TOLERANCE = 0.1, 2.0


def compare_preset(demo: DemoSet, device: str) -> float:
    """The largest mean difference in levels between DALI's operators on `device` and the CPU's default path.

    Raises RuntimeError if it is over the tolerance, or if any other tensor differs at all.
    """
    recipe, batches = demo.recipe(), []
    for place, resize in (("cpu", "fused"), (device, "dali")):
        decoder = Decoder(cpu_resize=resize)
        with Loader(
            demo.source(),
            recipe,
            batch_size=8,
            device=place,
            num_workers=0,
            decoder=decoder,
            rank=0,
            world_size=1,
            drop_last=False,
        ) as loader:
            batches.append(dict(_flat(next(iter(loader)))))
    gpu_operators(recipe.views)
    worst, tolerance = 0.0, CPU_TOLERANCE if device == "cpu" else GPU_TOLERANCE
    for key, expected in batches[0].items():
        found = batches[1][key]
        if not isinstance(expected, torch.Tensor):
            same = expected == found
        elif (found.device.type, found.dtype, found.shape) != (
            torch.device(device).type,
            expected.dtype,
            expected.shape,
        ):
            same = False
        elif view := _view_of(recipe, key, expected):
            worst = max(worst, _levels(expected, found.cpu(), view))
            same = worst <= tolerance and bool(found.isfinite().all())
        else:
            # A GPU may round what a recipe's `finish` computes otherwise.
            same = (
                torch.allclose(expected, found.cpu(), atol=1e-6)
                if found.is_floating_point()
                else torch.equal(expected, found.cpu())
            )
        if not same:
            raise RuntimeError(f"{key} differs between the CPU and DALI's operators on {device} ({worst:.2f} levels).")
    return worst


def _flat(batch: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in batch.items() if isinstance(batch, dict) else enumerate(batch):
        if isinstance(value, dict | list):
            yield from _flat(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _view_of(recipe: Recipe, key: str, value: torch.Tensor) -> View | None:
    """A recipe's `finish` may join its views under other keys."""
    joined = value.ndim == 4 and value.shape[1] == 3 and value.is_floating_point()
    return recipe.views.get(key) or (next(iter(recipe.views.values()), None) if joined else None)


def _levels(expected: Any, found: Any, view: View) -> float:
    if not expected.is_floating_point():
        # At rounding ties, nearest resizing picks other pixels on a GPU. Each percent of them counts as half a level.
        return 50 * float((expected != found).float().mean())
    # Standardised depth has no levels; its unit is taken as a quarter of the range.
    return 255 * (0.25 if view.finish else max(np.atleast_1d(view.std))) * float((expected - found).abs().mean())


def compare_array_function(device: str) -> None:
    """On a GPU this compiles CuPy's kernels."""
    values = torch.rand(4, 32, generator=torch.Generator().manual_seed(0))
    found = apply_array_function(lambda array, xp: xp.sort(array, axis=1) - array.var(), values.to(device))
    if not torch.allclose(found.cpu(), values.sort().values - values.var(correction=0), atol=1e-4):
        raise RuntimeError(f"An array function on {device} differs from torch's on the CPU.")
