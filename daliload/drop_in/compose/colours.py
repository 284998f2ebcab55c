"""The rules for the transforms that change colours, erase, convert and normalise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.drop_in.compose.arguments import need_levels, per_channel
from daliload.drop_in.compose.forms import TENSOR
from daliload.drop_in.compose.program import ImmovableError, Program, Sometimes
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.convolve import ConvolveAxes
from daliload.pixels.steps.gray import Gray
from daliload.pixels.steps.tones import Tones
from daliload.recipes.augmentation.base import Drawn
from daliload.recipes.augmentation.erasing import Erasing
from daliload.recipes.augmentation.jitter import ordered_steps, ordered_values

_FLOATS = ("float32", "float16", "bfloat16")


class _Jitter:
    def __init__(self, step: Any) -> None:
        ranges = [factors or (1, 1) for factors in (step.brightness, step.contrast, step.saturation)]
        self._ranges = np.array([*ranges, step.hue] if step.hue else ranges)
        self.steps: Sequence[PixelStep] = ordered_steps(hue=bool(step.hue))

    def draw(self, random: Random) -> Drawn:
        count = len(self._ranges)
        amounts = random.uniform("amounts", self._ranges[:, 0], self._ranges[:, 1], (count,))
        return ordered_values(amounts, random.permutation("order", count))


class _Blur:
    def __init__(self, step: Any) -> None:
        self._sigmas = step.sigma
        self._radius_across, self._radius_down = (side // 2 for side in step.kernel_size)
        self.steps: Sequence[PixelStep] = [ConvolveAxes(self._radius_down, self._radius_across)]

    def draw(self, random: Random) -> Drawn:
        sigmas = random.uniform("sigma", self._sigmas[0], self._sigmas[1])
        return [{"down": _bell(sigmas, self._radius_down), "across": _bell(sigmas, self._radius_across)}]


def _bell(sigmas: Array, radius: int) -> Array:
    """[batch, radius + 1], from the centre outwards."""
    weights = np.exp(-0.5 * (np.arange(radius + 1) / sigmas[:, None]) ** 2)
    return np.asarray(weights / (2 * weights.sum(axis=1, keepdims=True) - 1))


def color_jitter(step: Any, program: Program) -> None:
    need_levels(program)
    program.add(_Jitter(step))


def gaussian_blur(step: Any, program: Program) -> None:
    program.add(_Blur(step))


def random_grayscale(step: Any, program: Program) -> None:
    if program.is_normalised:
        raise ImmovableError("comes after normalising")
    program.add(Sometimes(Gray(), step.p, {"on": True}))


def random_solarize(step: Any, program: Program) -> None:
    need_levels(program)
    program.add(Sometimes(Tones(), step.p, {"threshold": math.ceil(step.threshold)}))


def random_erasing(step: Any, program: Program) -> None:
    noisy = step.value is None or isinstance(step.value, str)
    erasing = Erasing(step.p, "pixel" if noisy else "const", program.form.size, area=step.scale, ratio=step.ratio)
    if not noisy:
        fill = per_channel(step.value)
        erasing.fill = np.floor(fill) if program.form.dtype == "uint8" else fill
    _erase(erasing, program)


def timms_erasing(step: Any, program: Program) -> None:
    erasing = Erasing(
        step.probability,
        step.mode or "const",
        program.form.size,
        area=(step.min_area, step.max_area),
        ratio=np.exp(step.log_aspect_ratio).tolist(),
        counts=(step.min_count, step.max_count),
    )
    _erase(erasing, program)


def _erase(erasing: Erasing, program: Program) -> None:
    if erasing.mode != "const" and program.form.dtype == "uint8":
        raise ImmovableError("writes noise into whole levels")
    program.add(erasing)


def normalize(step: Any, program: Program) -> None:
    program.normalise(per_channel(step.mean), per_channel(step.std))


def to_tensor(_: Any, program: Program) -> None:
    """timm's leaves a tensor as it is."""
    if program.form.kind != TENSOR:
        program.normalise(0, 255)


def to_dtype(step: Any, program: Program) -> None:
    dtype = str(step.dtype).removeprefix("torch.")
    if dtype == program.form.dtype:
        return
    if dtype not in _FLOATS:
        raise ImmovableError(f"converts to {dtype:.40}")
    if program.form.kind == TENSOR and program.form.dtype == "uint8" and getattr(step, "scale", True):
        program.normalise(0, 255)


def same_levels(_: Any, program: Program) -> None:
    """For the steps that only put an image into another container."""


def to_pillow(step: Any, program: Program) -> None:
    if program.form.dtype != "uint8" or step.mode not in (None, "RGB", "L"):
        raise ImmovableError("converts the pixels")
