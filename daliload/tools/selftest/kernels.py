"""Does each kernel, alone, do to a textured image what Pillow or NumPy does?

A preset's comparison cannot tell. Both devices run one source, and a blur changes little of a flat scene.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from daliload import steps
from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import listed
from daliload.loader import Loader
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.enhance import BRIGHTNESS, CONTRAST, SATURATION
from daliload.pixels.steps.warp import PADDING_MODES
from daliload.pixels.views import Crops, View
from daliload.recipes.base import Recipe
from daliload.recipes.crops import whole_image
from daliload.recipes.fields import Field
from daliload.recipes.samples import Samples
from daliload.tools.selftest import references

_HEIGHT, _WIDTH = 72, 80  # Each side takes a GPU's team of 32 x 32 threads several turns, and the last is short.
_MEAN, _STD = 0.4, 0.25
_AVERAGE_LEVELS = 1.0
_WORST_LEVELS = 14.0  # Rounding a hue moves a pure colour by up to 9, and DALI resizes within 13 of Pillow.


def _textured(seed: int) -> Image.Image:
    """Noise, whose levels are unevenly spread, reach neither black nor white, and differ between the channels."""
    noise = np.random.default_rng(seed).random((_HEIGHT, _WIDTH, 3))
    return Image.fromarray(((20, 40, 60) + 170 * noise ** (2, 1, 0.5)).astype(np.uint8))


_IMAGES = (_textured(0), _textured(1))


def _partner(image: Image.Image) -> Array:
    return np.asarray(_IMAGES[1] if image is _IMAGES[0] else _IMAGES[0], float)


class Case(NamedTuple):
    view: View
    crops: Mapping[str, Any]  # what `Crops` takes beside the box
    expected: Callable[[Image.Image], Any]  # the levels [height, width, 3]


def _view(size: tuple[int, int] = (_HEIGHT, _WIDTH), **settings: Any) -> View:
    return View(size=size, layout="HWC", mean=_MEAN, std=_STD, **settings)


def _step(step: PixelStep, values: Mapping[str, Any], expected: Callable[[Image.Image], Any]) -> Case:
    return Case(_view(steps=[step]), {"steps": [values]}, expected)


def _enhancing(kind: int, enhancer: Any) -> Case:
    return _step(steps.Enhance(), {"kind": kind, "factor": 1.5}, lambda image: enhancer(image).enhance(1.5))


def _warping(name: str, resampling: Image.Resampling) -> Case:
    matrix = np.array([[0.875, 0.3125, -7.03125], [-0.25, 1.0625, 5.015625]])
    fill = (124, 116, 104)
    return _step(steps.Warp(name, fill), {"matrix": matrix}, references.warped(matrix, resampling, fill))


def _padding(mode: str) -> Case:
    values = {"corner": (-5, 7), "cut": (8, 0)}
    return _step(steps.Pad(mode, [90.0] * 3), values, lambda image: references.padded(image, mode, 90, **values))


def _resizing(name: str, resampling: Image.Resampling) -> Case:
    view = _view(size=(40, 56), interpolation=name)
    return Case(view, {"flip": True}, lambda image: ImageOps.mirror(image.resize((56, 40), resampling)))


_ON = {"on": True}
_BOX = (10, 30, 40, 45)
_WEIGHTS = np.array([0.4, 0.2, 0.1])
_NARROW_WEIGHTS = np.array([0.8, 0.1])
_PARTNERS = np.array([1, -1])
_DISTORTION: dict[str, Any] = {"offset": 20.0, "saturation": 1.3, "hue": -12, "gain_after": 0.9}
_MEAN_LEVEL = 255 * _MEAN  # what a normalised 0 stands for
_TOP_RIGHT = np.array([[[False, True], [False, False]]] * len(_IMAGES))

CASES = {
    "resizing, bilinear": _resizing("bilinear", Image.Resampling.BILINEAR),
    "resizing, bicubic": _resizing("bicubic", Image.Resampling.BICUBIC),
    "resizing, lanczos": _resizing("lanczos", Image.Resampling.LANCZOS),
    "AutoContrast": _step(steps.AutoContrast(), _ON, ImageOps.autocontrast),
    "Blur": _step(steps.Blur(), {"sigma": 1.5}, lambda image: references.gaussian(image, 1.5)),
    "Convolve": _step(
        steps.Convolve(2, reflect=False),
        {"weights": _WEIGHTS},
        lambda image: references.separable(image, _WEIGHTS, "edge"),
    ),
    "ConvolveAxes": _step(
        steps.ConvolveAxes(2, 1),
        {"down": _WEIGHTS, "across": _NARROW_WEIGHTS},
        lambda image: references.separable(image, _WEIGHTS, "reflect", across=np.append(_NARROW_WEIGHTS, 0)),
    ),
    "Enhance, brightness": _enhancing(BRIGHTNESS, ImageEnhance.Brightness),
    "Enhance, contrast": _enhancing(CONTRAST, ImageEnhance.Contrast),
    "Enhance, saturation": _enhancing(SATURATION, ImageEnhance.Color),
    "Equalize": _step(steps.Equalize(), _ON, ImageOps.equalize),
    "Erase": _step(steps.Erase(noise=False), {"box": _BOX}, lambda image: references.pasted(image, _BOX, _MEAN_LEVEL)),
    "FlipHorizontally": _step(steps.FlipHorizontally(), _ON, ImageOps.mirror),
    "FlipVertically": _step(steps.FlipVertically(), _ON, ImageOps.flip),
    "Gray": _step(steps.Gray(), _ON, lambda image: image.convert("L").convert("RGB")),
    "Hide": Case(
        _view(grid=2),
        {"hidden": _TOP_RIGHT},
        lambda image: references.pasted(image, (0, _WIDTH // 2, _HEIGHT // 2, _WIDTH // 2), _MEAN_LEVEL),
    ),
    "Hue": _step(steps.Hue(), {"shift": 70}, lambda image: references.hue_shifted(image, 70)),
    "Jitter": _step(
        steps.Jitter(), steps.Jitter.of(gain=1.2, contrast=0.6), lambda image: references.jittered(image, 1.2, 0.6)
    ),
    "Mix, blending": _step(
        steps.Mix(),
        {"partner": _PARTNERS, "share": 0.3},
        lambda image: 0.7 * np.asarray(image) + 0.3 * _partner(image),
    ),
    "Mix, pasting": _step(
        steps.Mix(), {"partner": _PARTNERS, "box": _BOX}, lambda image: references.pasted(image, _BOX, _partner(image))
    ),
    **{f"Pad, {mode}": _padding(mode) for mode in PADDING_MODES},
    "Photometric": _step(steps.Photometric(), _DISTORTION, lambda image: references.distorted(image, **_DISTORTION)),
    "Sharpen": _step(steps.Sharpen(), {"factor": 1.8}, lambda image: ImageEnhance.Sharpness(image).enhance(1.8)),
    "Solarize": _step(steps.Solarize(), _ON, ImageOps.solarize),
    "Tones, posterising": _step(steps.Tones(), {"bits": 3}, lambda image: ImageOps.posterize(image, 3)),
    "Tones, solarising": _step(steps.Tones(), {"threshold": 100}, lambda image: ImageOps.solarize(image, 100)),
    "Warp, nearest": _warping("nearest", Image.Resampling.NEAREST),
    "Warp, bilinear": _warping("bilinear", Image.Resampling.BILINEAR),
    "Warp, bicubic": _warping("bicubic", Image.Resampling.BICUBIC),
}
# Noise has no reference but its mean and deviation.
_NOISE = "Erase, with noise"
_NOISY = _step(steps.Erase(noise=True), {"box": (0, 0, _HEIGHT, _WIDTH), "seed": (1, 2)}, np.asarray)


class _ViewForEachCase(Recipe):
    fields = {"image": Field.image()}
    group_size = len(_IMAGES)

    def __init__(self, cases: Mapping[str, Case]) -> None:
        self.views = {name: case.view for name, case in cases.items()}
        self._crops = {name: case.crops for name, case in cases.items()}

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        boxes = whole_image(samples.sizes("image"))
        return {name: Crops(boxes, **settings) for name, settings in self._crops.items()}


def check_kernels(_: Path, device: str) -> str:
    """The images are given as pixels, so that no decoder's rounding widens the tolerance."""
    recipe = _ViewForEachCase(CASES | {_NOISE: _NOISY})
    options: dict[str, Any] = {"shuffle": False, "num_workers": 0, "rank": 0, "world_size": 1, "on_error": "raise"}
    with Loader(list(_IMAGES), recipe, batch_size=len(_IMAGES), device=device, **options) as loader:
        batch = {name: pixels.cpu().numpy() for name, pixels in next(iter(loader)).items()}

    faults = []
    for name, case in CASES.items():
        levels = 255 * (batch[name] * _STD + _MEAN)
        expected = np.stack([np.asarray(case.expected(image), float) for image in _IMAGES])
        distances = np.abs(levels - expected)
        if not (distances.mean() <= _AVERAGE_LEVELS and distances.max() <= _WORST_LEVELS):
            faults.append(f"{name} ({distances.mean():.1f} levels on average, and up to {distances.max():.0f})")
    noise = batch[_NOISE]
    if not np.allclose([noise.mean(), noise.std()], [0, 1], atol=0.05):
        faults.append(f"{_NOISE} (mean {noise.mean():.2f}, deviation {noise.std():.2f})")
    if faults:
        raise RuntimeError(f"These differ from Pillow's or NumPy's results: {listed(faults, len(faults))}.")
    return f"{len(recipe.views)} cases, each within {_AVERAGE_LEVELS:g} level of Pillow or NumPy on average"
