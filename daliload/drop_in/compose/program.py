"""A transform's steps in the engine's terms. The rules build it, and it then gives a view and each batch's crops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.drop_in.compose.forms import Form
from daliload.drop_in.compose.placement import HORIZONTAL, VERTICAL, Placement
from daliload.pixels.step import PixelStep
from daliload.pixels.steps.warp import FlipHorizontally, FlipVertically, Pad
from daliload.pixels.views import Crops, View
from daliload.recipes.augmentation.base import Augmentation, Drawn
from daliload.recipes.augmentation.erasing import Erasing

Move = Callable[[Placement, Random], None]


class ImmovableError(Exception):
    """A step has to stay in the workers. The message says why, and follows the step's name."""


@dataclass(frozen=True)
class Sometimes:
    """A step that gets these parameters with some probability."""

    step: PixelStep
    probability: float
    values: dict[str, Any]

    @property
    def steps(self) -> Sequence[PixelStep]:
        return [self.step]

    def draw(self, random: Random) -> Drawn:
        return [where_chosen(random.chance("apply", self.probability), self.values, self.step)]


def where_chosen(chosen: Array, values: dict[str, Any], step: PixelStep) -> dict[str, Any]:
    """The other rows get the step's defaults, at which it does nothing."""
    kept = {}
    for name, value in values.items():
        default = np.asarray(step.parameters[name])
        kept[name] = np.where(chosen.reshape(-1, *[1] * default.ndim), value, default)
    return kept


def draws_of(random: Random, name: str) -> Random:
    """Draws that are independent of any other name's, so that a transform may have a step twice."""
    return Random(0, random.keys(name))


class Program:
    """A view crops, resizes and flips once, then runs its steps, and then normalises.

    The methods that add to it raise `ImmovableError` for what cannot be brought into that order. An image with one
    channel is run as three equal ones.
    """

    def __init__(self, given: Form) -> None:
        self.form = given  # of the image that the next step takes
        self.least_size = np.ones(2, np.int64)  # that any image has at this point
        self.has_one_size = False  # whether each has just that
        self._moves: list[Move] = []
        self._resampling: dict[str, Any] = {}  # the view's settings, once there is a resize
        self._cropped = False
        self._cropped_before_resize = False
        self._flips_vertically = False
        self._pad: Pad | None = None
        self._steps_alone = False
        self.augmentations: list[Augmentation] = []
        # A value is (level / 255 - mean) / std. So at first it is the level.
        self._mean = np.zeros(3)
        self._std = np.full(3, 1 / 255)

    def for_steps_alone(self) -> "Program":
        """An empty program for the image as it is at this point, in which even a flip is a step."""
        inner = Program(self.form)
        inner._steps_alone = True
        inner._mean = self._mean
        inner._std = self._std
        return inner

    def promise_size(self, least: Any, *, exact: bool = True) -> None:
        self.least_size = np.broadcast_to(least, 2)
        self.has_one_size = exact

    def resize(self, size_of: Callable[[Array], Any], interpolation: str, *, antialias: bool) -> None:
        """`size_of` gives the new sizes for those that the images have."""
        self._check_order()
        if self._resampling:
            raise ImmovableError("resizes a second time")
        self._resampling = {"interpolation": interpolation, "antialias": antialias}
        self._cropped_before_resize = self._cropped
        self._moves.append(lambda placement, _: placement.resize(size_of(placement.size)))

    def crop(self, box_of: Callable[[Placement, Random], tuple[Array, Any]], pad: Pad | None = None) -> None:
        """`box_of` gives each crop's start and size. Only with `pad` may it reach over the edge."""
        self._check_order()
        if self._cropped_before_resize:  # The filter would read pixels from beyond the first crop.
            raise ImmovableError("crops what has been cropped and resized")
        resized = bool(self._resampling)
        if pad and not (self._cropped or resized) and _is_black(pad):
            pad = None  # Around the stored image, the view itself pads with black.
        crop = Placement.crop_for_padding if pad else Placement.crop
        self._pad = pad
        self._cropped = True
        self._moves.append(lambda placement, random: crop(placement, *box_of(placement, random), resized=resized))

    def flip(self, axis: int, probability: float) -> None:
        if self._steps_have_begun:
            step = FlipVertically() if axis == VERTICAL else FlipHorizontally()
            self.add(Sometimes(step, probability, {"on": True}))
            return

        def flip(placement: Placement, random: Random) -> None:
            placement.flips[:, axis] ^= random.chance("flip", probability)

        self._flips_vertically |= axis == VERTICAL
        self._moves.append(flip)

    def add(self, augmentation: Augmentation) -> None:
        erased = any(isinstance(earlier, Erasing) for earlier in self.augmentations)
        if erased and not isinstance(augmentation, Erasing):
            raise ImmovableError("comes after erasing")
        self.augmentations.append(augmentation)

    def normalise(self, mean: Any, std: Any) -> None:
        for erasing in self.augmentations:
            if isinstance(erasing, Erasing):  # It runs last of all, so its fill has to be normalised beforehand.
                if erasing.mode != "const":
                    raise ImmovableError("scales the noise of erasing")
                erasing.fill = (erasing.fill - mean) / std
        self._mean = self._mean + self._std * mean
        self._std = self._std * std

    def levels_of(self, value: Any) -> Array:
        """The three levels that a value stands for at this point."""
        return np.asarray(255 * (value * self._std + self._mean))

    @property
    def is_normalised(self) -> bool:
        """Whether its channels have been shifted, or scaled unequally."""
        return bool(self._mean.any() or np.ptp(self._std))

    def view(self, field: str = "image") -> View:
        steps: list[PixelStep] = [FlipVertically()] if self._flips_vertically else []
        steps += [self._pad] if self._pad else []
        steps += [step for augmentation in self.augmentations for step in augmentation.steps]
        scale = {"mean": self._mean.tolist(), "std": self._std.tolist()}
        return View(field, size=self.form.size, dtype=self.form.dtype, steps=steps, **scale, **self._resampling)

    def crops(self, sizes: Array, random: Random) -> tuple[Crops, dict[int, str]]:
        """For images of these sizes. Also the rows that the view cannot show, each with the cause."""
        placement = Placement.whole(sizes)
        for number, move in enumerate(self._moves):
            move(placement, draws_of(random, f"move {number}"))
        height, width = self.form.size
        other_size = (placement.size != self.form.size).any(axis=1)
        placement.refuse(other_size, f"the transform does not make it {width}x{height} pixels, as it does others")

        drawn: Drawn = [{"on": placement.flips[:, VERTICAL]}] if self._flips_vertically else []
        drawn += [placement.padding] if self._pad else []
        for number, augmentation in enumerate(self.augmentations):
            drawn += augmentation.draw(draws_of(random, f"step {number}"))
        crops = Crops(placement.box, flip=placement.flips[:, HORIZONTAL], steps=drawn)
        if self._resampling.get("interpolation") == "random":
            crops.linear = random.chance("filter", 0.5)
        return crops, placement.unfit

    @property
    def _steps_have_begun(self) -> bool:
        return bool(self._steps_alone or self._pad or self.augmentations)

    def _check_order(self) -> None:
        if self._steps_have_begun:
            raise ImmovableError("crops or resizes after the pixels have been changed")


def _is_black(pad: Pad) -> bool:
    return not pad.parameters["mode"] and not pad.parameters["fill"].any()
