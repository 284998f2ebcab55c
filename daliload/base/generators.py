"""Seeds the generators that a user's own code draws from, so that its result depends on a key alone."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

_Result = TypeVar("_Result")
_UNSEEDED = 0  # the key of calls that are not expected to draw
_32_BITS = 2**32 - 1
_DEPTH = 4  # of attributes within attributes
_LONGEST_CHAIN = 64  # A longer list holds data.


class Generators:
    """Those of `random`, NumPy and torch; and those that transforms of Albumentations keep within the `holders`."""

    def __init__(self, holders: Iterable[Any] = ()) -> None:
        self._transforms = list({id(found): found for holder in holders for found in _self_seeding(holder)}.values())
        self._has_torch = "torch" in sys.modules
        self._calls_draw: bool | None = None  # from Python's or NumPy's generator

    def seed(self, key: int) -> None:
        self._seed_torch_and_transforms(key)
        _seed_python_and_numpy(key)

    def each(self, function: Callable[[Any], _Result], arguments: Sequence[Any], keys: Sequence[int]) -> list[_Result]:
        """The function's results, each as if the generators had been seeded with its key.

        Seeding Python's and NumPy's costs more than a cheap item. So once a whole batch has not drawn from them, they
        are only watched, and the first batch that does is done again.
        """
        if self._calls_draw is False:
            _seed_python_and_numpy(_UNSEEDED)
            results = []
            for argument, key in zip(arguments, keys, strict=True):
                self._seed_torch_and_transforms(key)
                results.append(function(argument))
            self._calls_draw = _have_drawn_since(_UNSEEDED)
            if not self._calls_draw:
                return results

        results = []
        for argument, key in zip(arguments, keys, strict=True):
            self.seed(key)
            results.append(function(argument))
            self._calls_draw = self._calls_draw or _have_drawn_since(key)
        return results

    def _seed_torch_and_transforms(self, key: int) -> None:
        # All three libraries have the same algorithm, so each gets other bits of the key.
        if self._has_torch:
            _torchs().manual_seed(key >> 32 & _32_BITS)
        for number, transform in enumerate(self._transforms):
            _seed_transform(transform, (key >> 16) + number & _32_BITS)

    def states(self) -> list[Any]:
        return [random.getstate(), np.random.get_state(), self._has_torch and _torchs().get_state()]

    def restore(self, states: Sequence[Any]) -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if self._has_torch:
            _torchs().set_state(states[2])

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Afterwards, the process draws as if the block had not run."""
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)


def _torchs() -> Any:
    return sys.modules["torch"].default_generator


def _have_drawn_since(key: int) -> bool:
    following = random.random(), np.random.random()
    _seed_python_and_numpy(key)
    return following != (random.random(), np.random.random())


def _seed_python_and_numpy(key: int) -> None:
    random.seed(key & 2**64 - 1)
    np.random.seed(key & _32_BITS)


def _seed_transform(transform: Any, seed: int) -> None:
    if hasattr(transform, "set_random_state"):  # Its `set_random_seed` may add a worker's own seed.
        transform.set_random_state(np.random.default_rng(seed), random.Random(seed))
    else:
        transform.set_random_seed(seed)


def _self_seeding(holder: Any, depth: int = _DEPTH) -> Iterator[Any]:
    if callable(holder) and hasattr(type(holder), "set_random_seed"):
        yield holder
    elif depth:
        for member in _members(holder):
            yield from _self_seeding(member, depth - 1)


def _members(holder: Any) -> Iterable[Any]:
    if isinstance(holder, list | tuple | dict):
        if len(holder) > _LONGEST_CHAIN:
            return ()
        return holder.values() if isinstance(holder, dict) else holder
    if isinstance(holder, type | type(sys)):
        return ()
    return list(getattr(holder, "__dict__", {}).values())
