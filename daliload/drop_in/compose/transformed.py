"""A user's transform as the pixel work of a preset, on any source."""

from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.generators import Generators
from daliload.drop_in.compose.forms import TENSOR, as_pixels, form_of
from daliload.drop_in.compose.rules import steps_of, without_addresses
from daliload.drop_in.compose.splitting import Split, run, split, traced
from daliload.pixels.views import Crops
from daliload.recipes.samples import Samples

# Two shapes, so that a size which depends on the image shows; and large enough for the usual crops.
_EXAMPLE_SIZES = ((640, 800), (832, 672))
_TRIALS = 16  # seeds, for telling whether a transform draws


class Transformed:
    """The transform is given Pillow images in RGB, as torchvision's data sets and webdataset's "pil" give them."""

    def __init__(self, transform: Any) -> None:
        if not callable(transform):
            raise ValueError(f"transform must take a Pillow image and give a tensor, as a Compose does: {transform!r}")
        self._transform = transform
        self._steps = steps_of(transform)
        self._generators = Generators([transform])
        with self._generators.borrowed():
            traces = [traced(self._steps, _example(size))[1] for size in _EXAMPLE_SIZES]
        result = traces[0][-1]
        if result is None or result.kind != TENSOR:
            raise ValueError("transform must give a tensor [channels, height, width]. End it with ToTensor().")
        if traces[1][-1] != result:
            raise ValueError("transform must give all images one size. Add a crop, or Resize((height, width)).")
        self.size = result.size
        self.dtype = result.dtype
        self.parted = split(self._steps, traces)
        if self.parted.tail and result.channels == 1:
            self.parted = Split(self._steps, [], obstacle="the result is grey")

    def __repr__(self) -> str:
        """The same in every run."""
        return without_addresses(repr(self._transform))

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformed, (self._transform,)

    def draws(self) -> bool:
        """Whether its result differs between seeds."""
        example = _example(_EXAMPLE_SIZES[0])
        results = self._for_each([example] * _TRIALS, self._steps, np.arange(_TRIALS) * (2**32 + 1))
        return not all(result.equal(results[0]) for result in results)

    def plan(self, samples: Samples, random: Random, field: str, *, exif_transpose: bool) -> Crops | Array:
        """The crops of the tail's view; or without a tail, the finished images."""
        sizes = samples.sizes(field, exif_transpose=exif_transpose)
        if self.parted.head:
            images = [Image.fromarray(pixels) for pixels in samples.decoded(field)]
            results = self._for_each(images, self.parted.head, random.keys("transform"))
            if not self.parted.tail:
                return np.stack(samples.map(field, self._finished, results))
            sizes = samples.show(field, samples.map(field, self._for_the_tail, results)).box[:, 2:]

        assert self.parted.program
        crops, unfit = self.parted.program.crops(sizes, random)
        for row, cause in unfit.items():
            samples.reject(field, np.arange(len(sizes)) == row, cause)
        return crops

    def _for_each(self, images: list[Image.Image], steps: Any, keys: Array) -> list[Any]:
        """A ValueError is a result, which makes its sample bad."""
        results = []
        with self._generators.borrowed():
            for image, key in zip(images, keys.tolist(), strict=True):
                self._generators.seed(key)
                try:
                    results.append(run(steps, image.copy()))
                except ValueError as error:
                    results.append(error)
        return results

    def _for_the_tail(self, result: Any) -> Array:
        if isinstance(result, ValueError):
            raise result
        form = form_of(result)
        assert self.parted.taken
        if form is None or not self.parted.taken.is_like(form):
            raise ValueError("the transform's own steps give it another type or other channels than they do others")
        return np.asarray(as_pixels(result, form))

    def _finished(self, result: Any) -> Array:
        if isinstance(result, ValueError):
            raise result
        if tuple(result.shape[1:]) != self.size:
            raise ValueError(f"the transform gives it the shape {list(result.shape)}, and others the size {self.size}")
        return np.asarray((result.float() if self.dtype == "bfloat16" else result).numpy())  # NumPy lacks that type.


def _example(size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
