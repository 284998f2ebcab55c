"""Calls the user's `__getitem__` under each position's seed, and finds stand-ins for the items that fail."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from daliload.base.errors import BadSample, DataError
from daliload.base.generators import Generators
from daliload.drop_in.torch_loader.moving.twins import has_own_batches, leaves
from daliload.drop_in.torch_loader.ordering.order import Request

_Item = TypeVar("_Item")


class _Failure(NamedTuple):
    sample: BadSample


class Items:
    """Lives in one process, whose generators it overwrites."""

    def __init__(self, dataset: Any, *, skip: bool, batched: bool) -> None:
        self.generators = Generators(leaves(dataset))
        self.bad: list[BadSample] = []  # those of the last batch, which each have a stand-in
        self._dataset = dataset
        self._skip = skip
        self._in_batches = batched and has_own_batches(dataset)

    def real(self, request: Request) -> Any:
        """What torch would give to `collate_fn`."""
        if not self._in_batches:
            return self._with_stand_ins(request, self._dataset.__getitem__)
        try:
            return self._whole_batch(request.indices, request)
        except Exception as error:
            if not self._skip:
                raise _with_place(error, f"at the indices {list(request.indices)!s:.200}") from error.__cause__
        return self._whole_batch(self._with_stand_ins(request, self._index_if_good), request)

    def real_item(self, request: Request, row: int) -> Any:
        self.generators.seed(int(request.keys[row]))
        item = self._attempt(self._dataset.__getitem__, request.indices[row])
        return self._stand_in(request, row, item, self._dataset.__getitem__) if type(item) is _Failure else item

    def each(self, request: Request, fetch: Callable[[Any], _Item]) -> list[_Item]:
        return self.generators.each(fetch, request.indices, request.keys.tolist()[: len(request.indices)])

    def _with_stand_ins(self, request: Request, fetch: Callable[[Any], Any]) -> list[Any]:
        items = self.each(request, partial(self._attempt, fetch))
        for row, item in enumerate(items if self._skip else ()):
            if type(item) is _Failure:
                items[row] = self._stand_in(request, row, item, fetch)
        return items

    def _attempt(self, fetch: Callable[[Any], _Item], index: Any) -> _Item | _Failure:
        try:
            return fetch(index)
        except Exception as error:
            if not self._skip:
                raise _with_place(error, f"at index {index!s:.200}") from error.__cause__
            cause = f"__getitem__ raised {type(error).__name__}: {error}"
            return _Failure(BadSample(type(self._dataset).__name__, str(index), "*", cause))

    def _stand_in(self, request: Request, row: int, failure: _Failure, fetch: Callable[[Any], _Item]) -> _Item:
        """One of the sampler's own, since any other index might be held out."""
        failures = [failure.sample]
        for index in chain(request.indices[row + 1 :], request.indices[:row], request.spares):
            self.generators.seed(int(request.keys[row]))
            item = self._attempt(fetch, index)
            if not isinstance(item, _Failure):
                self.bad.append(failure.sample)
                return item
            failures.append(item.sample)
        raise DataError(f"An item and all its stand-ins are bad. {BadSample.summary(failures)}")

    def _index_if_good(self, index: Any) -> Any:
        self._dataset.__getitems__([index])
        return index

    def _whole_batch(self, indices: Sequence[Any], request: Request) -> Any:
        self.generators.seed(int(request.keys[0]))
        return self._dataset.__getitems__(indices)


def _with_place(error: Exception, place: str) -> Exception:
    """The same error, so that the user's handlers catch it."""
    if isinstance(error, StopIteration):  # It would end the epoch in silence.
        return RuntimeError(f"__getitem__ raised StopIteration {place}.")
    if isinstance(error, OSError) and error.strerror:
        error.strerror += f" ({place} of the data set)"
    elif len(error.args) == 1 and str(error) == error.args[0]:
        error.args = (f"{error} ({place} of the data set)",)
    else:
        error.add_note(f"Raised {place} of the data set.")
    return error
