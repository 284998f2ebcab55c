"""The seeds that decide a DataLoader's order and draws."""

import random
from typing import NamedTuple

import numpy as np
import torch

_LIMIT = 2**53  # JSON holds such a number exactly in any language.


class Seeds(NamedTuple):
    """A sampler may count on one library being seeded alike on all ranks, and on another differing. So each has one."""

    main: int  # of all items, and of what the sampler draws from torch
    numpy: int
    python: int

    @classmethod
    def of(cls, seed: int) -> "Seeds":
        return cls(seed, seed, seed)


class DrawnSeeds:
    """For a loader that has been given none. They are settled when they are first needed."""

    def __init__(self, generator: torch.Generator | None) -> None:
        self._own_generator = generator
        self._draw_main()

    def settled(self, *, for_any_sampler: bool) -> Seeds:
        """torch's own samplers draw from no other library."""
        if self._generator.initial_seed() != self._generators_seed:  # The script seeds after it has built its loader.
            state = self._generator.get_state()
            self._draw_main()
            self._generator.set_state(state)
        if not for_any_sampler:
            return Seeds.of(self._main)
        return Seeds(self._main, int(np.random.randint(_LIMIT)), random.randrange(_LIMIT))

    @property
    def _generator(self) -> torch.Generator:
        return self._own_generator or torch.default_generator

    def _draw_main(self) -> None:
        self._generators_seed = self._generator.initial_seed()
        self._main = int(torch.randint(_LIMIT, (), generator=self._generator, device=self._generator.device))
