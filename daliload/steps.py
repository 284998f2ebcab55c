"""The built-in pixel steps, for `View(steps=...)`; and three augmentations, which have `steps` and `draw` them."""

from daliload.pixels.steps.auto_contrast import AutoContrast
from daliload.pixels.steps.blur import Blur
from daliload.pixels.steps.convolve import Convolve, ConvolveAxes
from daliload.pixels.steps.enhance import Enhance
from daliload.pixels.steps.equalize import Equalize
from daliload.pixels.steps.erase import Erase
from daliload.pixels.steps.gray import Gray
from daliload.pixels.steps.hue import Hue, Photometric
from daliload.pixels.steps.jitter import Jitter
from daliload.pixels.steps.mix import Mix
from daliload.pixels.steps.sharpen import Sharpen
from daliload.pixels.steps.solarize import Solarize
from daliload.pixels.steps.tones import Tones
from daliload.pixels.steps.warp import FlipHorizontally, FlipVertically, Pad, Warp
from daliload.recipes.augmentation.jitter import ColorJitter
from daliload.recipes.augmentation.rand_augment import RandAugment
from daliload.recipes.augmentation.three_augment import ThreeAugment

__all__ = [
    "AutoContrast",
    "Blur",
    "ColorJitter",
    "Convolve",
    "ConvolveAxes",
    "Enhance",
    "Equalize",
    "Erase",
    "FlipHorizontally",
    "FlipVertically",
    "Gray",
    "Hue",
    "Jitter",
    "Mix",
    "Pad",
    "Photometric",
    "RandAugment",
    "Sharpen",
    "Solarize",
    "ThreeAugment",
    "Tones",
    "Warp",
]
