"""timm's RandAugment."""

import re
from collections.abc import Sequence

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.auto_contrast import AutoContrast
from daliload.pixels.steps.enhance import BRIGHTNESS, CONTRAST, SATURATION, Enhance
from daliload.pixels.steps.equalize import Equalize
from daliload.pixels.steps.sharpen import Sharpen
from daliload.pixels.steps.tones import Tones
from daliload.pixels.steps.warp import CUBIC, LINEAR, Warp
from daliload.recipes.augmentation.base import Drawn

OPERATIONS = (
    *("AutoContrast", "Equalize", "Invert", "Rotate", "Posterize", "Solarize", "SolarizeAdd", "Color", "Contrast"),
    *("Brightness", "Sharpness", "ShearX", "ShearY", "TranslateX", "TranslateY"),
)
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_UNIFORM_ABOVE = 100


class RandAugment:
    """timm's, from a `policy` such as "rand-m9-mstd0.5-inc1", for a view of this `size` and `interpolation`.

    Each of `n` slots picks an operation, and applies it with probability `p`. Warps leave the three levels of `fill`.
    """

    def __init__(self, policy: str, size: int | Sequence[int], interpolation: str, fill: Sequence[int]) -> None:
        self._settings, self._shape = _parsed(policy), np.broadcast_to(size, 2)
        self._random_filter = interpolation == "random"
        slot = [Warp(interpolation, fill), Tones(), AutoContrast(), Equalize(), Enhance(), Sharpen()]
        self.steps: Sequence[PixelStep] = slot * int(self._settings["n"])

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
            if "matrix" in values:  # With its filter changed, a warp that is not wanted would run too.
                warps = (values["matrix"] != np.eye(2, 3)).any(axis=(1, 2))
                values["filter"] = np.where(warps & random.chance(f"policy filter {number}", 0.5), LINEAR, CUBIC)
        return drawn

    def slot(self, operations: Array, strengths: Array, signs: Array) -> Drawn:
        """The parameters of one slot's steps."""
        named = {name: operations == number for number, name in enumerate(OPERATIONS)}
        bits, threshold = (4 * strengths).astype(int), np.minimum(256 * strengths, 256).astype(int)
        if self._settings["inc"]:
            bits, threshold, factors = 4 - bits, 256 - threshold, np.maximum(0.1, 1 + 0.9 * signs * strengths)
        else:
            factors = 0.1 + 1.8 * strengths
        tones = {
            "bits": np.where(named["Posterize"], bits.clip(0, 8), 8),
            "add": np.where(named["SolarizeAdd"], np.minimum(110 * strengths, 128).astype(int), 0),
            "threshold": np.select([named["Solarize"], named["Invert"]], [threshold, 0], 256),
        }
        enhancement = {
            "kind": np.select([named["Color"], named["Contrast"]], [SATURATION, CONTRAST], BRIGHTNESS),
            "factor": np.where(named["Color"] | named["Contrast"] | named["Brightness"], factors, 1),
        }
        return [
            {"matrix": self._matrices(named, signs * strengths)},
            tones,
            {"on": named["AutoContrast"]},
            {"on": named["Equalize"]},
            enhancement,
            {"factor": np.where(named["Sharpness"], factors, 1)},
        ]

    def _matrices(self, named: dict[str, Array], amounts: Array) -> Array:
        angles, (height, width) = np.radians(30 * amounts) * named["Rotate"], self._shape
        cos, sin = np.cos(angles), np.sin(angles)
        shear, shift = 0.3 * amounts, 0.45 * amounts
        across = [
            cos,
            shear * named["ShearX"] - sin,
            (width * (1 - cos) + height * sin) / 2 + shift * width * named["TranslateX"],
        ]
        down = [
            sin + shear * named["ShearY"],
            cos,
            (height * (1 - cos) - width * sin) / 2 + shift * height * named["TranslateY"],
        ]
        return np.array([across, down]).transpose(2, 0, 1)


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
