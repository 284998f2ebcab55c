"""One epoch of the user's sampler, as batches whose items each have a key to draw from."""

import copy
import random
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler

from daliload.base.arrays import Array
from daliload.base.draws import fold, fold_each, key_of
from daliload.base.generators import Generators
from daliload.drop_in.torch_loader.ordering.seeds import Seeds
from daliload.loader.placement import find_rank
from daliload.order.schedule import Step

_AHEAD = 512  # indices of torch's samplers that are drawn at once, since changing the generators has a fixed cost
_SPARES = 32
_64_BITS = 2**64 - 1
_WRAPPED = ("batch_sampler", "sampler")


class Request(NamedTuple):
    """What a worker needs for one batch."""

    indices: Sequence[Any]
    keys: Array
    spares: Sequence[Any]  # other indices of the same sampler, for stand-ins


@dataclass(eq=False)
class Batch:
    """One of this rank's, which knows the next."""

    epoch: int
    request: Request
    end: int  # the epoch's offset after it
    checksum: int  # of this rank's indices up to there
    order: "EpochOrder"
    _following: "Batch | None" = field(default=None, repr=False)

    @property
    def following(self) -> "Batch | None":
        self._following = self._following or self.order.next_batch()
        return self._following

    @property
    def is_known_to_be_last(self) -> bool:
        """This asks the sampler for nothing."""
        return self._following is None and self.order.has_ended


class _Restored(int):
    """An epoch that a state has set, and not the user."""


class Sampling:
    """A loader's samplers. `batch_sampler` is None where each index is a batch by itself."""

    def __init__(self, sampler: Any, batch_sampler: Any) -> None:
        self.outermost = sampler if batch_sampler is None else batch_sampler
        self.batched = batch_sampler is not None
        self.layers = [self.outermost]
        while (inner := _wrapped_by(self.layers[-1])) is not None and all(inner is not layer for layer in self.layers):
            self.layers.append(inner)
        # Torch's own batching can begin at any index, and so can go on with another batch size.
        self.batching = batch_sampler if type(batch_sampler) is BatchSampler else None
        self.of_indices = self.batching.sampler if self.batching is not None else self.outermost

    @property
    def distributed(self) -> DistributedSampler[Any] | None:
        """The sampler, if its order over all ranks does not depend on their number."""
        sampler = self.of_indices
        if isinstance(sampler, DistributedSampler) and type(sampler).__iter__ is DistributedSampler.__iter__:
            whole = len(sampler.dataset) / sampler.num_replicas  # type: ignore[arg-type]
            return sampler if abs(sampler.num_samples - whole) < 1 else None
        return None

    @property
    def is_torchs(self) -> bool:
        """Whether all are torch's plain ones, which know nothing of ranks, of the loop or of other libraries."""
        return all(type(layer).__module__ == BatchSampler.__module__ for layer in self.layers)

    @property
    def may_react(self) -> bool:
        """Whether it may matter when its indices are drawn, as if it follows the loss or sets the data set's size."""
        return not self.is_torchs and self.distributed is None

    @property
    def has_own_batches(self) -> bool:
        return self.batched and self.batching is None

    @property
    def place(self) -> tuple[int, int]:
        """The rank and the number of ranks."""
        for layer in self.layers:
            for names in (("rank", "num_replicas"), ("process_index", "num_processes")):
                rank, ranks = (getattr(layer, name, None) for name in names)
                if isinstance(rank, int) and isinstance(ranks, int):
                    return rank, ranks
        return find_rank(None, None)

    @property
    def generators(self) -> list[torch.Generator]:
        held = (getattr(layer, "generator", None) for layer in self.layers)
        return [generator for generator in held if isinstance(generator, torch.Generator)]

    @property
    def epoch(self) -> int | None:
        """What the samplers' `set_epoch` was last given, if they tell."""
        epochs = (getattr(layer, "epoch", None) for layer in self.layers if hasattr(layer, "set_epoch"))
        return next((int(epoch) for epoch in epochs if isinstance(epoch, int | np.integer) and epoch >= 0), None)

    def set_epoch(self, epoch: int) -> None:
        for layer in self.layers:
            if hasattr(layer, "set_epoch"):
                layer.set_epoch(epoch)

    def restore_epoch(self, epoch: int) -> None:
        """As `set_epoch`, but `has_restored_epoch` then tells whether anyone has set it since."""
        self.set_epoch(_Restored(epoch))

    @property
    def has_restored_epoch(self) -> bool:
        return any(isinstance(getattr(layer, "epoch", None), _Restored) for layer in self.layers)

    def __str__(self) -> str:
        if (sampler := self.distributed) is not None:
            return f"DistributedSampler(shuffle={bool(sampler.shuffle)}, seed={sampler.seed})"
        return type(self.layers[-1]).__name__


def _wrapped_by(sampler: Any) -> Any:
    inner = (getattr(sampler, name, None) for name in _WRAPPED)
    return next((held for held in inner if isinstance(held, Iterable) and not isinstance(held, str)), None)


class _SamplerDraws:
    """The generators as the samplers have left them, which are in force only while those run."""

    def __init__(
        self, own_generators: Sequence[torch.Generator], seeds: Seeds, epoch: int, *, with_own_seeds: bool
    ) -> None:
        key = key_of(seeds.main, "sampler", epoch)
        self._shared = Generators()
        self._own = [generator for generator in own_generators if generator is not torch.default_generator]
        with self._shared.borrowed():
            self._shared.seed(key)
            np.random.seed(key_of(seeds.numpy, "NumPy", epoch) % 2**32)
            random.seed(key_of(seeds.python, "Python", epoch))
            self._shared_states = self._shared.states()
        self._own_states = []
        for generator in self._own:
            # Ranks may differ in nothing but the seed that the user gave it.
            seed = key_of(key, generator.initial_seed() if with_own_seeds else None)
            self._own_states.append(torch.Generator(generator.device).manual_seed(seed & 2**63 - 1).get_state())

    @contextmanager
    def in_force(self) -> Iterator[None]:
        with self._shared.borrowed():
            self._shared.restore(self._shared_states)
            self._swap_own_states()
            try:
                yield
            finally:
                self._shared_states = self._shared.states()
                self._swap_own_states()

    def _swap_own_states(self) -> None:
        current = [generator.get_state() for generator in self._own]
        for generator, state in zip(self._own, self._own_states, strict=True):
            generator.set_state(state)
        self._own_states = current


class EpochOrder:
    """Draws the indices as they are needed, so a sampler may be endless.

    An offset counts this rank's indices; with a `DistributedSampler`, those of all ranks; and with a batch sampler of
    the user's its batches, since only their number is the same on all ranks.
    """

    def __init__(self, sampling: Sampling, seeds: Seeds, start: Step, *, with_own_seeds: bool, spares: bool) -> None:
        self._sampling = sampling
        self.sampler_epoch = sampling.epoch
        self._epoch, self._offset = start
        self.checksum = 0  # of the indices that have been drawn or skipped
        self._drawn: deque[Sequence[Any]] = deque()
        self._is_exhausted = False
        self._ahead = 1 if sampling.may_react else _AHEAD
        self._checks = sampling.distributed is None

        rank, ranks = sampling.place
        in_one_stream = sampling.distributed is not None
        self._first, self._stride = (rank, ranks) if in_one_stream else (0, 1)
        # Otherwise ranks that are given the same index in the same place would crop it alike.
        own_rank = 0 if sampling.is_torchs or in_one_stream else rank
        self._item_key = key_of(seeds.main, "item", start.epoch, own_rank)

        self._draws = _SamplerDraws(sampling.generators, seeds, start.epoch, with_own_seeds=with_own_seeds)
        with self._draws.in_force():
            self._batches = self._remaining_batches()
        self._spares = []
        if spares:
            self._draw(_SPARES)
            self._spares = [index for batch in self._drawn for index in batch][:_SPARES]

    @property
    def has_ended(self) -> bool:
        return self._is_exhausted and not self._drawn

    def next_batch(self) -> Batch | None:
        """None at the epoch's end."""
        if not self._drawn and not self._is_exhausted:
            self._draw(self._ahead)
        if not self._drawn:
            return None
        indices = self._drawn.popleft()
        rows = np.arange(max(len(indices), 1))  # An empty batch needs a key too.
        if self._sampling.has_own_batches:
            keys = fold_each(fold(self._item_key, self._offset), rows)
            self._offset += 1
        else:
            keys = fold_each(self._item_key, self._offset + self._first + self._stride * rows)
            self._offset += self._stride * len(rows)
        if self._checks:
            self.checksum = _checksum(indices, self.checksum)
        return Batch(self._epoch, Request(indices, keys, self._spares), self._offset, self.checksum, self)

    def _draw(self, least: int) -> None:
        """Batches with that many indices in all."""
        with self._draws.in_force():
            while least > 0:
                batch = next(self._batches, None)
                if batch is None:
                    self._is_exhausted = True
                    return
                self._drawn.append(batch)
                least -= max(len(batch), 1)

    def _remaining_batches(self) -> Iterator[Sequence[Any]]:
        sampling = self._sampling
        if sampling.has_own_batches:
            batches = map(_kept, sampling.outermost)
            for skipped in islice(batches, self._offset):
                self.checksum = _checksum(skipped, self.checksum)
            return batches

        indices: Iterator[Any]
        if sampling.distributed is not None:
            indices = iter(_share_from(sampling.distributed, self._offset))
        else:
            indices = iter(sampling.of_indices)
            for start in range(0, self._offset, _AHEAD):
                self.checksum = _checksum(list(islice(indices, min(_AHEAD, self._offset - start))), self.checksum)
        if sampling.batching is None:
            return ([index] for index in indices)
        return iter(BatchSampler(indices, sampling.batching.batch_size, sampling.batching.drop_last))


def _kept(batch: Any) -> Any:
    """A copy, since the sampler may fill it anew. An array or a tensor stays one, for `__getitems__`."""
    if isinstance(batch, torch.Tensor):
        return batch.clone()
    if isinstance(batch, np.ndarray):
        return batch.copy()
    return list(batch)


def _share_from(sampler: DistributedSampler[Any], offset: int) -> list[int]:
    """This rank's indices among those from `offset` on, which are padded or cut as the sampler does a whole epoch."""
    if not offset:
        return list(sampler)
    alone = copy.copy(sampler)
    alone.rank = 0
    alone.num_replicas = 1
    alone.num_samples = alone.total_size = len(sampler.dataset)  # type: ignore[arg-type]
    order = np.array(list(alone))

    each, spare = divmod(max(len(order) - offset, 0), sampler.num_replicas)
    if spare and not sampler.drop_last:
        each += 1
    positions = offset + sampler.rank + sampler.num_replicas * np.arange(each)
    return list(order[positions % len(order)].tolist())


def _checksum(indices: Sequence[Any], before: int) -> int:
    """The same however the indices are cut into batches. An object that is no number or text counts for nothing."""
    numbers = [(index if type(index) is int else _as_number(index)) & _64_BITS for index in indices]
    return zlib.crc32(np.array(numbers, np.uint64).data, before)


def _as_number(index: Any) -> int:
    plain = index.tolist() if hasattr(index, "tolist") else index
    if isinstance(plain, int):
        return plain
    if isinstance(plain, list | tuple):
        return _checksum(plain, 0)
    return zlib.crc32(plain.encode(errors="replace")) if isinstance(plain, str) else 0
