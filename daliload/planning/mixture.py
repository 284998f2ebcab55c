"""Several sources in one stream."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from daliload.base.errors import check_count
from daliload.recipes.base import Recipe


@dataclass(frozen=True)
class Part:
    """One source of a `Mixture`.

    Args:
        source: Whatever a `Loader` takes as its source, except a mixture.
        weight: This part's share of the samples is its weight over the sum of all weights.
        recipe: This part's own recipe. None: the loader's.
        repeats: Uses of each sample in one pass over this part, times the loader's `repeats`.
        name: By which `Loader.continue_from` knows this part again. None: by its shards.
    """

    source: Any
    weight: float = 1.0
    recipe: Recipe | None = None
    repeats: int = 1
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.weight, int | float) or not 0 <= self.weight < math.inf:
            raise ValueError(f"weight must be a number of 0 or more, not {self.weight!r}.")
        if isinstance(self.source, Mixture):
            raise ValueError("A Part's source cannot be a Mixture. List its parts in the outer one.")
        check_count("repeats", self.repeats)
        if self.name is not None and not (isinstance(self.name, str) and self.name):
            raise ValueError(f"A Part's name must be a text, not {self.name!r}.")


@dataclass(frozen=True)
class Mixture:
    """Draws each sample from one of `parts`, by weight. Each part runs its own endless passes.

    A batch has the keys of all parts' recipes. Where a sample's own recipe lacks one, it is filled as
    `Recipe.absent` says, with zeros for pixels.
    """

    parts: Sequence[Part]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if not all(isinstance(part, Part) for part in self.parts) or not any(part.weight for part in self.parts):
            raise ValueError("A Mixture takes a list of Part(source, weight), of which one at least has weight.")
        names = [part.name for part in self.parts if part.name]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"Two parts have the name {twice[0]!r}. Give each its own.")
