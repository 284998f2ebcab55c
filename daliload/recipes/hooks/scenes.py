"""Coloured shapes on a plain ground, with their depth, normals and labels."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from daliload.base.arrays import Array
from daliload.base.parallel.properties import cached_property

COLORS = {
    "red": (220, 50, 50),
    "green": (50, 170, 70),
    "blue": (50, 90, 220),
    "yellow": (240, 210, 50),
    "purple": (150, 70, 200),
    "brown": (150, 95, 40),
}
GROUNDS = {"white": (238, 238, 238), "grey": (140, 140, 140), "black": (25, 25, 25)}
SHAPES = {"circle": (24, 0.0), "square": (4, 0.25), "triangle": (3, -0.5), "hexagon": (6, 0.0)}  # corners, turn
CODES = 512  # that `patch_codes` can give
_FAR = 60000


class Thing(NamedTuple):
    shape: str
    color: str
    corners: Array  # float [n, 2]: x, y

    @property
    def box(self) -> Array:
        return np.concatenate([self.corners.min(axis=0), self.corners.max(axis=0)])


class Scene:
    """The same for the same number. Later things are nearer."""

    def __init__(self, number: int, most: int = 3) -> None:
        self.rng = rng = np.random.default_rng(number)
        self.size = tuple(rng.integers(200, 320, 2).tolist())
        self.ground = list(GROUNDS)[rng.integers(len(GROUNDS))]
        self.things = [self._thing() for _ in range(rng.integers(1, most + 1))]

    def _thing(self) -> Thing:
        shape, color = (list(names)[self.rng.integers(len(names))] for names in (SHAPES, COLORS))
        radius, (count, turn) = self.rng.uniform(0.16, 0.3) * min(self.size), SHAPES[shape]
        angles = np.pi * (turn + 2 * np.arange(count) / count)
        centre = self.rng.uniform(radius, np.array(self.size) - radius)
        return Thing(shape, color, centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1))

    @cached_property
    def _owners(self) -> Array:
        """For each pixel: 0 for the ground, else 1 + the number of the thing that it shows."""
        canvas = Image.new("L", (self.size[0], self.size[1]))
        for number, thing in enumerate(self.things, 1):
            ImageDraw.Draw(canvas).polygon(thing.corners.ravel().tolist(), number)
        return np.asarray(canvas)

    def _painted(self, values: list[object], dtype: type = np.uint8) -> Image.Image:
        return Image.fromarray(np.take(np.array(values, dtype), self._owners, axis=0))

    @cached_property
    def rgb(self) -> Image.Image:
        return self._painted([GROUNDS[self.ground], *(COLORS[thing.color] for thing in self.things)])

    @cached_property
    def labels(self) -> Image.Image:
        return self._painted([0, *(1 + list(SHAPES).index(thing.shape) for thing in self.things)])

    @cached_property
    def depth(self) -> Image.Image:
        """The ground and the things lean back, so they are nearer further down."""
        flat = np.asarray(self._painted([_FAR // (1 + number) for number in range(1 + len(self.things))], np.uint16))
        return Image.fromarray((flat * np.linspace(1, 0.5, len(flat))[:, None]).astype(np.uint16))

    @cached_property
    def normal(self) -> Image.Image:
        """Each thing faces away from the image's centre."""
        offsets = [thing.corners.mean(axis=0) / self.size - 0.5 for thing in self.things]
        return self._painted([(128, 128, 255), *((128 + 300 * x, 128 + 300 * y, 220) for x, y in offsets)])

    @cached_property
    def edges(self) -> Image.Image:
        owners = self._owners
        return Image.fromarray(((owners != np.roll(owners, 2, 0)) | (owners != np.roll(owners, 2, 1))) * np.uint8(255))

    @property
    def caption(self) -> str:
        return " and ".join(f"a {thing.color} {thing.shape}" for thing in self.things) + f" on a {self.ground} ground"


def patch_codes(image: Image.Image, crops: Array, grid: int = 14) -> Array:
    """int16 [crops, grid * grid]: three bits of each channel at a patch's centre, or the level itself if grey."""
    rows = []
    for top, left, height, width, flip in crops.tolist():
        small = np.asarray(
            image.resize((grid, grid), Image.Resampling.NEAREST, (left, top, left + width, top + height))
        )
        codes = (small >> 5) @ (64, 8, 1) if small.ndim == 3 else small >> 8 * (small.itemsize - 1)
        rows.append((codes[:, ::-1] if flip else codes).ravel())
    return np.array(rows, np.int16)
