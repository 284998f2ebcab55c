"""A policy fills slots with operations. RandAugment, AutoAugment and TrivialAugment differ only in their lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.step import PixelStep
from daliload.recipes.augmentation.base import Drawn
from daliload.recipes.augmentation.operations import either_filter, slot_steps, slot_values, unchanged


class Luck(NamedTuple):
    """What an operation may make its amount from, for each row that has it."""

    uniform: Array
    normal: Array
    sign: Array  # -1 or 1


@dataclass(frozen=True)
class Choice:
    operation: str | None  # one of `operations.UNCHANGED`; None does nothing
    amount: Callable[[Luck], Array | float]
    probability: float = 1.0  # that it is applied, once it is picked


@dataclass(frozen=True)
class Independently:
    """Each slot picks any of the choices."""

    choices: int
    slots: int

    def __call__(self, random: Random) -> Array:
        return random.integers("policy operation", self.choices, (self.slots,))


@dataclass(frozen=True)
class ByWeight:
    """The slots pick one after another, and no choice twice."""

    weights: Sequence[float]
    slots: int

    def __call__(self, random: Random) -> Array:
        # The order in which exponential clocks with these rates ring is that of such picks.
        waits = -np.log1p(-random.uniform("policy operation", shape=(len(self.weights),)))
        with np.errstate(divide="ignore"):
            return (waits / np.asarray(self.weights)).argsort(axis=1)[:, : self.slots]


@dataclass(frozen=True)
class Together:
    """The choices are listed in sub-policies of `slots` each, and one of those is picked."""

    sub_policies: int
    slots: int

    def __call__(self, random: Random) -> Array:
        return self.slots * random.integers("policy operation", self.sub_policies)[:, None] + np.arange(self.slots)


class Policy:
    """For images of this `shape`. Warps leave the three levels of `fill`."""

    def __init__(
        self,
        choices: Sequence[Choice],
        pick: Independently | ByWeight | Together,
        *,
        shape: Sequence[int],
        interpolation: str,
        fill: Sequence[int],
    ) -> None:
        self._choices = choices
        self._pick = pick
        self._shape = shape
        self._random_filter = interpolation == "random"
        self.steps: Sequence[PixelStep] = slot_steps(interpolation, fill) * pick.slots

    def draw(self, random: Random) -> Drawn:
        drawn: Drawn = []
        for slot, picked in enumerate(self._pick(random).T):
            warp, *others = slot_values(self._amounts(picked, random, slot), self._shape)
            if self._random_filter:
                warp["filter"] = either_filter(warp["matrix"], random.chance(f"policy filter {slot}", 0.5))
            drawn += [warp, *others]
        return drawn

    def _amounts(self, picked: Array, random: Random, slot: int) -> dict[str, Array]:
        chances = random.uniform(f"policy applied {slot}")
        uniform = random.uniform(f"policy magnitude {slot}")
        normal = random.normal(f"policy deviation {slot}")
        signs = 2 * random.integers(f"policy sign {slot}", 2) - 1

        amounts = unchanged(len(picked))
        for number in np.unique(picked).tolist():
            choice = self._choices[number]
            if choice.operation:
                rows = (picked == number) & (chances < choice.probability)
                amounts[choice.operation][rows] = choice.amount(Luck(uniform[rows], normal[rows], signs[rows]))
        return amounts
