"""Array types shared by every layer, and the decorator that compiles their kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import numpy.typing as npt

from daliload.base.compiler import compiling, numba, once_for_a_node, once_for_all_constants

Array = npt.NDArray[Any]
Address = tuple[str, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_ONLY_FOR_KERNELS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_FOR_C: dict[tuple[Any, Any], Any] = {}  # compiled code, which must stay in memory for those who have its address


def _cached(decorator: Callable[..., Any], function: Any) -> Any:
    """Apply one of Numba's decorators, keeping the machine code on disk if any folder can be written."""
    try:
        return decorator(cache=True, error_model="numpy")(function)
    except RuntimeError:
        return decorator(error_model="numpy")(function)


def kernel(function: _Function) -> _Function:
    """Compile on first use, and run without the GIL."""
    dispatcher = _cached(partial(numba.njit, nogil=True, no_cfunc_wrapper=True), function)
    return cast(_Function, once_for_all_constants(once_for_a_node(dispatcher)))


def subkernel(function: _Function) -> _Function:
    """For a function that only kernels call: it is compiled, and cached, as part of them."""
    return cast(_Function, once_for_all_constants(numba.njit(**_ONLY_FOR_KERNELS)(function)))


def inner_loop(function: _Function) -> _Function:
    """A `subkernel` that makes no array. It spares the counting of references to those that it is given."""
    return cast(_Function, once_for_all_constants(numba.njit(**_ONLY_FOR_KERNELS, _nrt=False)(function)))


def address_of(function: Any, signature: Any) -> int:
    """Of a function that is compiled for C's callers, such as DALI."""
    if not is_loaded(function, signature):
        with compiling(_cached(numba.njit, function)):
            _FOR_C.setdefault((function, signature), _cached(partial(numba.cfunc, signature), function))
    return int(_FOR_C[function, signature].address)


def is_loaded(function: Any, signature: Any) -> bool:
    """Whether `address_of` has nothing left to do."""
    return (function, signature) in _FOR_C


def _bounds(rows: Sequence[Any]) -> Array:
    return np.fromiter(chain([0], map(len, rows)), np.int64, len(rows) + 1).cumsum()


class Ragged(NamedTuple):
    """Rows of different lengths: row i is `values[bounds[i]:bounds[i + 1]]`."""

    values: Array
    bounds: Array

    @classmethod
    def empty(cls, lengths: Any, dtype: npt.DTypeLike) -> "Ragged":
        bounds = np.zeros(len(lengths) + 1, np.int64)
        bounds[1:] = np.cumsum(lengths)
        return cls(np.empty(bounds[-1], dtype), bounds)

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]], dtype: npt.DTypeLike = np.int64) -> "Ragged":
        bounds = _bounds(rows)
        return cls(np.fromiter(chain.from_iterable(rows), dtype, bounds[-1]), bounds)

    @classmethod
    def of_arrays(cls, rows: Sequence[Array]) -> "Ragged":
        """Of int64."""
        return cls(np.concatenate(rows, dtype=np.int64, casting="unsafe"), _bounds(rows))

    @classmethod
    def of_singles(cls, values: Array) -> "Ragged":
        """Each in a row of its own."""
        return cls(values, np.arange(len(values) + 1))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of one after those of another."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), np.append(0, lengths.cumsum()))

    @classmethod
    def of_bytes(cls, rows: Sequence[Any]) -> "Ragged":
        return cls(np.frombuffer(bytearray().join(rows), np.uint8), _bounds(rows))

    @property
    def lengths(self) -> Array:
        return self.bounds[1:] - self.bounds[:-1]

    def rows(self) -> list[Array]:
        return [self.values[start:end] for start, end in pairwise(self.bounds.tolist())]

    def as_bytes(self) -> list[bytes]:
        data = self.values.data
        return [bytes(data[start:end]) for start, end in pairwise(self.bounds.tolist())]

    @property
    def owners(self) -> Array:
        """The row of each value."""
        return np.arange(len(self.bounds) - 1).repeat(self.lengths)

    def take(self, rows: Array) -> "Ragged":
        """These rows, in this order."""
        lengths = self.bounds[rows + 1] - self.bounds[rows]
        bounds = np.append(0, lengths.cumsum())
        places = np.arange(bounds[-1]) + (self.bounds[rows] - bounds[:-1]).repeat(lengths)
        return Ragged(self.values[places], bounds)

    def rows_with(self, flags: Array) -> Array:
        """bool [rows]: which have a value whose flag is set."""
        found = np.zeros(len(self.bounds) - 1, bool)
        found[self.bounds.searchsorted(flags.nonzero()[0], "right") - 1] = True
        return found

    def filled(self, width: int) -> Array:
        """bool [rows, width]: where `padded` holds a value."""
        return np.arange(width) < self.lengths[:, None]

    def padded(self, width: int, fill: int) -> Array:
        """[rows, width], with longer rows cut."""
        inside = self.filled(width)
        out = np.full(inside.shape, fill, self.values.dtype)
        out[inside] = self.values[(self.bounds[:-1, None] + np.arange(width))[inside]]
        return out


def in_pieces(values: Array, size: int) -> list[Array]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def leaves(tree: Mapping[str, Any], address: Address = ()) -> Iterator[tuple[Address, Any]]:
    """The values of nested mappings, each with the keys that lead to it."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*address, key))
        else:
            yield (*address, key), value


def nested(flat: Mapping[Address, Any]) -> dict[str, Any]:
    """The inverse of `leaves`."""
    tree: dict[str, Any] = {}
    for address, value in flat.items():
        branch = tree
        for key in address[:-1]:
            branch = branch.setdefault(key, {})
        branch[address[-1]] = value
    return tree
