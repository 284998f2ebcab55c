"""timm's RandAugment."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.recipes.augmentation.base import Drawn
from daliload.recipes.augmentation.operations import either_filter, slot_steps, slot_values, unchanged

OPERATIONS = (
    *("AutoContrast", "Equalize", "Invert", "Rotate", "Posterize", "Solarize", "SolarizeAdd", "Color", "Contrast"),
    *("Brightness", "Sharpness", "ShearX", "ShearY", "TranslateX", "TranslateY"),
)
_INCREASING = "Increasing"
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_UNIFORM_ABOVE = 100


class Magnitude(NamedTuple):
    """What the amount of one of timm's operations depends on."""

    strength: Array  # timm's magnitude over 10
    sign: Array
    shape: Any  # the image's height and width
    translate_pct: float = 0.45
    translate_const: float = 250

    @property
    def signed(self) -> Array:
        return self.sign * self.strength

    @property
    def bits(self) -> Array:
        return (4 * self.strength).astype(int)

    @property
    def threshold(self) -> Array:
        return np.minimum(256 * self.strength, 256).astype(int)

    @property
    def factor(self) -> Array:
        return 0.1 + 1.8 * self.strength

    @property
    def increasing_factor(self) -> Array:
        return np.maximum(0.1, 1 + 0.9 * self.signed)


# By timm's name: our operation, and its amount.
TIMM_OPERATIONS: dict[str, tuple[str, Callable[[Magnitude], Any]]] = {
    "AutoContrast": ("auto_contrast", lambda m: True),
    "Equalize": ("equalize", lambda m: True),
    "Invert": ("threshold", lambda m: 0),
    "Rotate": ("rotate", lambda m: 30 * m.signed),
    "Posterize": ("bits", lambda m: m.bits.clip(0, 8)),
    "PosterizeIncreasing": ("bits", lambda m: (4 - m.bits).clip(0, 8)),
    "PosterizeOriginal": ("bits", lambda m: (4 + m.bits).clip(0, 8)),
    "Solarize": ("threshold", lambda m: m.threshold),
    "SolarizeIncreasing": ("threshold", lambda m: 256 - m.threshold),
    "SolarizeAdd": ("add", lambda m: np.minimum(110 * m.strength, 128).astype(int)),
    "Color": ("saturation", lambda m: m.factor),
    "ColorIncreasing": ("saturation", lambda m: m.increasing_factor),
    "Contrast": ("contrast", lambda m: m.factor),
    "ContrastIncreasing": ("contrast", lambda m: m.increasing_factor),
    "Brightness": ("brightness", lambda m: m.factor),
    "BrightnessIncreasing": ("brightness", lambda m: m.increasing_factor),
    "Sharpness": ("sharpness", lambda m: m.factor),
    "SharpnessIncreasing": ("sharpness", lambda m: m.increasing_factor),
    "ShearX": ("shear_x", lambda m: 0.3 * m.signed),
    "ShearY": ("shear_y", lambda m: 0.3 * m.signed),
    "TranslateX": ("shift_x", lambda m: m.translate_const * m.signed),
    "TranslateY": ("shift_y", lambda m: m.translate_const * m.signed),
    "TranslateXRel": ("shift_x", lambda m: m.translate_pct * m.signed * m.shape[1]),
    "TranslateYRel": ("shift_y", lambda m: m.translate_pct * m.signed * m.shape[0]),
}


class RandAugment:
    """timm's, from a `policy` such as "rand-m9-mstd0.5-inc1", for a view of this `size` and `interpolation`.

    Each of `n` slots picks an operation, and applies it with probability `p`. Warps leave the three levels of `fill`.
    """

    def __init__(self, policy: str, size: int | Sequence[int], interpolation: str, fill: Sequence[int]) -> None:
        self._settings, self._shape = _parsed(policy), np.broadcast_to(size, 2)
        self._random_filter = interpolation == "random"
        self.steps: Sequence[PixelStep] = slot_steps(interpolation, fill) * int(self._settings["n"])

    def choose(self, random: Random) -> tuple[Array, Array, Array]:
        """[batch, slots] each: the number in OPERATIONS or -1, the magnitude over 10, and a sign."""
        settings, shape = self._settings, (int(self._settings["n"]),)
        applied = random.uniform("policy applied", shape=shape) < settings["p"]
        operations = np.where(applied, random.integers("policy operation", len(OPERATIONS), shape), -1)
        if settings["mstd"] > _UNIFORM_ABOVE:
            magnitudes = random.uniform("policy magnitude", 0, settings["m"], shape)
        else:
            magnitudes = settings["m"] + settings["mstd"] * random.normal("policy magnitude", shape)
        return operations, magnitudes.clip(0, settings["mmax"]) / 10, 2 * random.integers("policy sign", 2, shape) - 1

    def draw(self, random: Random) -> Drawn:
        slots = zip(*(choices.T for choices in self.choose(random)), strict=True)
        drawn = [values for slot in slots for values in self.slot(*slot)]
        for number, values in enumerate(drawn if self._random_filter else ()):
            if "matrix" in values:
                values["filter"] = either_filter(values["matrix"], random.chance(f"policy filter {number}", 0.5))
        return drawn

    def slot(self, operations: Array, strengths: Array, signs: Array) -> Drawn:
        """The parameters of one slot's steps."""
        amounts = unchanged(len(operations))
        strengths, signs = (np.broadcast_to(values, len(operations)) for values in (strengths, signs))
        for number, name in enumerate(OPERATIONS):
            if self._settings["inc"] and name + _INCREASING in TIMM_OPERATIONS:
                name += _INCREASING
            elif name.startswith("Translate"):
                name += "Rel"
            operation, amount = TIMM_OPERATIONS[name]
            rows = operations == number
            amounts[operation][rows] = amount(Magnitude(strengths[rows], signs[rows], self._shape))
        return slot_values(amounts, self._shape.tolist())


def _parsed(policy: str) -> dict[str, float]:
    settings = dict(_DEFAULTS)
    for part in policy.split("-")[1:]:
        match = re.fullmatch(r"([a-z]+?)(\d+(?:\.\d*)?|\.\d+|inf)", part)
        if not match or match[1] not in settings:
            raise ValueError(f"auto_augment={policy!r} has the unknown part {part!r}. It takes {', '.join(settings)}.")
        settings[match[1]] = float(match[2])
    if settings["p"] > 1 or settings["n"] not in range(100) or np.inf in (settings["m"], settings["mmax"]):
        raise ValueError(f"In auto_augment={policy!r}, p must be at most 1, n a whole number, and m and mmax finite.")
    return settings
