"""Decides what can be moved to DALI, by watching the user's `__getitem__` on a few items."""

import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from daliload.base.generators import Generators
from daliload.drop_in.compose.rules import is_known, name_of, steps_of, without_addresses
from daliload.drop_in.compose.splitting import Split, Trace, split, traced
from daliload.drop_in.torch_loader.moving.deferring import Deferral, replaced
from daliload.drop_in.torch_loader.moving.twins import (
    Route,
    has_own_batches,
    leaves,
    reads_with_pillow,
    rerouted,
    route_of,
)
from daliload.drop_in.torch_loader.transport import can_travel

_TRIES = 4  # items
_SEEDING = frozenset(("manual_seed", "seed", "set_rng_state", "set_state", "setstate"))


class Candidate(NamedTuple):
    """Data sets of one class with one transform. The first stands for all."""

    leaves: list[Any]
    route: Route

    @property
    def steps(self) -> list[Any]:
        return steps_of(self.route.transform)

    @property
    def settings(self) -> list[str]:
        """Each step's, as a text that is the same in any process."""
        texts = [f"{name_of(step)} {vars(step) if is_known(step) else ''}" for step in self.steps]
        return list(map(without_addresses, texts))

    @property
    def mark(self) -> tuple[Any, ...]:
        """Changes with anything that a finding depends on."""
        return id(self.leaves[0]), self.route.names, reads_with_pillow(self.leaves[0]), self.steps, self.settings


@dataclass(frozen=True)
class Finding:
    """What a candidate's items have shown. It holds nothing of the user's, and so can come from a worker."""

    obstacle: str = ""
    traces: Sequence[Trace] = ()
    by_path: bool = False  # whether its `loader` can be left out
    result_type: Any = None  # the class of the transform's tensor


def candidate_in(dataset: Any) -> Candidate | str:
    """The one with the most items, or why there is none. Any other keeps its transform."""
    if has_own_batches(dataset):
        return "the data set reads whole batches with `__getitems__`"
    groups: dict[tuple[Any, ...], Candidate] = {}
    for leaf in leaves(dataset):
        if len(leaf) and (route := route_of(leaf)):
            alike = (type(leaf), route.names, reads_with_pillow(leaf), *map(id, steps_of(route.transform)))
            groups.setdefault(alike, Candidate([], route)).leaves.append(leaf)
    if not groups:
        return "the data set has no `transform` of torchvision or timm"
    return max(groups.values(), key=lambda candidate: sum(map(len, candidate.leaves)))


def probe(dataset: Any, settings: list[str], *, travels: bool) -> Finding:
    """Runs where items are fetched. `settings` are the training process's; `travels` if that is another."""
    candidate = candidate_in(dataset)
    if isinstance(candidate, str) or candidate.settings != settings:
        return Finding("the workers have another transform than the training process")
    generators = Generators()
    with generators.borrowed():
        generators.seed(0)
        index, finding = _watched(candidate)
        if finding.obstacle:
            return finding
        parted = split(candidate.steps, finding.traces)
        if not parted.tail:
            return Finding(parted.obstacle)
        # A placeholder for the file may be used where one for the tensor is not, as by a wrapper of the transform.
        for by_path in (True, False) if finding.by_path and not parted.head else (False,):
            fetched = _deferred(candidate, parted, index, by_path=by_path)
            if fetched and travels and not can_travel(fetched[0]):
                return Finding("an item cannot be pickled")
            if fetched:
                return replace(finding, by_path=by_path)
    return Finding("`__getitem__` does more with the transform's result than return it")


def _watched(candidate: Candidate) -> tuple[int, Finding]:
    """One item is enough, unless the transform might leave each image its own size."""
    count = len(candidate.leaves[0])
    # The last ones are the least likely to be among those that a resume skips.
    indices = range(count - 1, max(count - 1 - _TRIES, -1), -1)
    traces: list[Trace] = []
    result = 0, Finding(f"its last {len(indices)} items cannot be read")
    for index in indices:
        try:
            finding = _Watch(candidate).item(index)
        except Exception:  # The loader raises it when it comes to that item.
            continue
        if finding.obstacle:
            return index, finding
        traces += finding.traces
        result = index, replace(finding, traces=traces)
        program = split(candidate.steps, traces).program
        if program is None or program.has_one_size:
            break
    return result


class _Watch:
    """Runs the real transform. A placeholder could end up in a cache of the user's."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._traces: list[Trace] = []
        self._results: list[Any] = []
        self._loaded: list[Any] = []

    def item(self, index: int) -> Finding:
        leaf = self._candidate.leaves[0]
        loader = self._load if reads_with_pillow(leaf) else None
        with _calls_of(_SEEDING) as seeding_calls:
            item = rerouted(leaf, self._candidate.route, self._transform, loader)[index]
        if not self._results:
            return Finding("`__getitem__` does not call the transform with one image")
        if seeding_calls:  # as when a mask is to get the crop of its image
            return Finding(f"`__getitem__` sets a generator with {seeding_calls[0]}")
        if self._traces[0][-1] is None:
            return Finding(f"{name_of(self._candidate.steps[-1])} gives no RGB or grey image")

        result_type = type(self._results[0])
        returned: set[int] = set()
        replaced(item, result_type, lambda tensor: returned.add(id(tensor)))
        if not returned.issuperset(map(id, self._results)):
            return Finding("`__getitem__` does more with the transform's result than return it")
        del item
        if _outlive(self._results):
            return Finding("the data set keeps the transform's result")
        by_path = bool(self._loaded) and not _outlive(self._loaded)
        return Finding(traces=self._traces, by_path=by_path, result_type=result_type)

    def _load(self, path: Any) -> Any:
        self._loaded.append(self._candidate.leaves[0].loader(path))
        return self._loaded[-1]

    def _transform(self, *inputs: Any, **named: Any) -> Any:
        if len(inputs) != 1 or named or isinstance(inputs[0], tuple | list | dict):
            return self._candidate.route.transform(*inputs, **named)
        result, trace = traced(self._candidate.steps, inputs[0])
        self._results.append(result)
        self._traces.append(trace)
        return result


def _outlive(held: list[Any]) -> bool:
    """Empties the list, and says whether anything else still holds one of its members."""
    references = list(map(weakref.ref, held))
    held.clear()
    return any(reference() is not None for reference in references)


@contextmanager
def _calls_of(names: frozenset[str]) -> Iterator[list[str]]:
    """Those functions of these names that the block calls. A generator's state would not show that it was set back."""
    called: list[str] = []

    def notice(frame: Any, event: str, function: Any) -> None:
        name = function.__name__ if event == "c_call" else frame.f_code.co_name
        if name in names:
            called.append(name)

    earlier: Callable[..., Any] | None = sys.getprofile()
    sys.setprofile(notice)
    try:
        yield called
    finally:
        if earlier is not None and hasattr(earlier, "enable"):  # cProfile's cannot be set like a function.
            earlier.enable()
        else:
            sys.setprofile(earlier)


def _deferred(candidate: Candidate, parted: Split, index: int, *, by_path: bool) -> Any:
    deferral = Deferral(parted, candidate.leaves[0])
    twin = rerouted(candidate.leaves[0], candidate.route, deferral.transform, deferral.load if by_path else None)
    return deferral.fetch(twin, index)
