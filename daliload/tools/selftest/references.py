"""What each built-in step should give, in Pillow and NumPy. They share no code with the kernels."""

import colorsys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array


def separable(image: Image.Image, weights: Array, border: Any, across: Array | None = None) -> Array:
    """Filtered down the columns and along the rows, there by `across` if given. Both run from the centre outwards."""
    margin = len(weights) - 1
    levels = np.pad(np.asarray(image, float), ((margin, margin), (margin, margin), (0, 0)), border)
    for axis, own in enumerate((weights, weights if across is None else across)):
        levels = np.apply_along_axis(np.convolve, axis, levels, np.concatenate([own[:0:-1], own]), "valid")
    return levels


def padded(image: Image.Image, mode: Any, fill: int, corner: tuple[int, int], cut: tuple[int, int]) -> Array:
    margin = max(image.size)
    kept = np.asarray(image)[: image.height - cut[0], : image.width - cut[1]]
    settings: dict[str, Any] = {"constant_values": fill} if mode == "constant" else {}
    levels = np.pad(kept, ((margin, margin), (margin, margin), (0, 0)), mode, **settings)
    return np.asarray(levels[margin + corner[0] :, margin + corner[1] :][: image.height, : image.width])


def gaussian(image: Image.Image, sigma: float) -> Array:
    distances = np.arange(np.ceil(3 * sigma) + 1)
    bell = np.exp(-0.5 * (distances / sigma) ** 2)
    return separable(image, bell / (2 * bell.sum() - bell[0]), "reflect")


def hue_shifted(image: Image.Image, shift: int) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    shifted = hue.point(lambda level: (level + shift) % 256)
    return Image.merge("HSV", (shifted, saturation, value)).convert("RGB")


def distorted(image: Image.Image, offset: float, saturation: float, hue: int, gain_after: float) -> Array:
    """As mmsegmentation does it, with a hue of 180 steps."""

    def recoloured(pixel: Array) -> Array:
        turns, purity, value = colorsys.rgb_to_hsv(*pixel)
        turns = (round(180 * turns) + hue) / 180
        return np.array(colorsys.hsv_to_rgb(turns % 1, min(purity * saturation, 1), value))

    brighter = (np.asarray(image, float) + offset).clip(0, 255)
    return np.floor(np.rint(np.apply_along_axis(recoloured, 2, brighter)) * gain_after)


def jittered(image: Image.Image, gain: float, contrast: float) -> Array:
    levels = gain * np.asarray(image, float)
    means = levels.mean(axis=(0, 1))
    return np.clip(means + contrast * (levels - means), 0, 255)


def pasted(image: Image.Image, box: tuple[int, int, int, int], content: Any) -> Array:
    """With `content`, a colour or a whole image, within the box: top, left, height and width."""
    top, left, height, width = box
    inside = np.zeros((image.height, image.width, 1), bool)
    inside[top : top + height, left : left + width] = True
    return np.where(inside, content, np.asarray(image))


def warped(matrix: Array, resampling: Image.Resampling, fill: tuple[int, ...]) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.transform(
        image.size, Image.Transform.AFFINE, matrix.ravel().tolist(), resampling, fillcolor=fill
    )
