"""Finds a data set's transform, and puts something else in its place without changing the user's objects."""

import abc
import sys
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Protocol

from torch import nn
from torch.utils.data import ConcatDataset, Subset

from daliload.drop_in.compose.rules import is_known

_TRANSFORM_NAMES = ("transform", "transforms")
_HARMLESS_BASES: tuple[Any, ...] = (object, Generic, Protocol, abc.ABC)


class Route(NamedTuple):
    """The way from a data set to a transform that has rules: directly, or through an object that calls it."""

    names: tuple[str, ...]
    transform: Any


def has_own_batches(dataset: Any) -> bool:
    """Whether torch would read it through a `__getitems__` that does more than call `__getitem__`."""
    if _is_plain(dataset, Subset):
        return has_own_batches(dataset.dataset)
    return bool(getattr(dataset, "__getitems__", None))


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets within torch's `Subset` and `ConcatDataset`."""
    if _is_plain(dataset, Subset):
        yield from leaves(dataset.dataset)
    elif _is_plain(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from leaves(part)
    else:
        yield dataset


def with_leaves(dataset: Any, change: Callable[[Any], Any]) -> Any:
    """A data set that gives the items of `change(leaf)` in place of each leaf's."""
    if _is_plain(dataset, Subset):
        return Subset(with_leaves(dataset.dataset, change), dataset.indices)
    if _is_plain(dataset, ConcatDataset):
        return ConcatDataset([with_leaves(part, change) for part in dataset.datasets])
    return change(dataset)


def route_of(leaf: Any) -> Route | None:
    for name in _TRANSFORM_NAMES:
        held = _attributes(leaf).get(name)
        if is_known(held):
            return Route((name,), held) if _can_have_twin(leaf) else None
        chains = [(inner, member) for inner, member in _attributes(held).items() if is_known(member)]
        if len(chains) == 1 and _can_have_twin(leaf) and _can_have_twin(held):
            return Route((name, chains[0][0]), chains[0][1])
    return None


def reads_with_pillow(leaf: Any) -> bool:
    """Whether its `loader` is torchvision's, which gives a file's pixels in RGB."""
    library = sys.modules.get("torchvision.datasets.folder")
    loader = _attributes(leaf).get("loader")
    return library is not None and (loader is library.default_loader or loader is library.pil_loader)


def rerouted(leaf: Any, route: Route, transform: Any, loader: Any = None) -> Any:
    """A twin of the leaf that calls these in place of its own."""
    outer, *inner = route.names
    if inner:
        transform = _twin(getattr(leaf, outer), {inner[0]: transform})
    return _twin(leaf, {outer: transform} if loader is None else {outer: transform, "loader": loader})


def _twin(original: Any, replaced: dict[str, Any]) -> Any:
    """It shares all other attributes with the original. A copy would keep an opened file or a count to itself."""
    members: dict[str, Any] = {name: property(lambda _, value=value: value) for name, value in replaced.items()}  # type: ignore[misc]
    members["__del__"] = lambda _: None
    twin: Any = object.__new__(type(type(original).__name__, (type(original),), members))
    object.__setattr__(twin, "__dict__", vars(original))
    return twin


def _can_have_twin(original: Any) -> bool:
    """Not if it keeps anything outside its `__dict__`, or if its class would notice a subclass."""
    kind = type(original)
    bases = [base for base in kind.__mro__ if base not in _HARMLESS_BASES]
    if any(vars(base).get("__slots__") or {"__init_subclass__", "__new__"} & vars(base).keys() for base in bases):
        return False
    return type(kind) in (type, abc.ABCMeta, type(Protocol))


def _attributes(holder: Any) -> dict[str, Any]:
    attributes = dict(getattr(holder, "__dict__", {}))
    if isinstance(holder, nn.Module):
        attributes.update(holder.named_children())
    return attributes


def _is_plain(dataset: Any, kind: type) -> bool:
    """Whether it is of that class, and gives its items as that does."""
    methods = ("__getitem__", "__getitems__", "__len__")
    return isinstance(dataset, kind) and all(
        getattr(type(dataset), name, None) is getattr(kind, name, None) for name in methods
    )
