"""One epoch of the user's sampler, as batches whose items each have a key to draw from."""

import copy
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
from daliload.base.draws import fold_each, key_of
from daliload.base.generators import Generators
from daliload.loader.placement import find_rank
from daliload.order.schedule import Step

_AHEAD = 512  # indices that are drawn at once, since changing the generators has a fixed cost
_SPARES = 32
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


class Sampling:
    """A loader's samplers. `batch_sampler` is None where each index is a batch by itself."""

    def __init__(self, sampler: Any, batch_sampler: Any) -> None:
        self.outermost = sampler if batch_sampler is None else batch_sampler
        self.batched = batch_sampler is not None
        self.layers = [self.outermost]
        while (inner := _wrapped_by(self.layers[-1])) is not None and all(inner is not own for own in self.layers):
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
    def knows_of_ranks(self) -> bool:
        """Whether each rank may get a share of its own. Torch's plain samplers know nothing of ranks."""
        return any(type(layer).__module__ != BatchSampler.__module__ for layer in self.layers)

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

    def __str__(self) -> str:
        if (sampler := self.distributed) is not None:
            return f"DistributedSampler(shuffle={bool(sampler.shuffle)}, seed={sampler.seed})"
        return type(self.layers[-1]).__name__


def _wrapped_by(sampler: Any) -> Any:
    inner = (getattr(sampler, name, None) for name in _WRAPPED)
    return next((own for own in inner if isinstance(own, Iterable) and not isinstance(own, str)), None)


class _SamplerDraws:
    """The generators as the samplers have left them, which are in force only while those run."""

    def __init__(self, own_generators: Sequence[torch.Generator], key: int, *, with_own_seeds: bool) -> None:
        self._shared = Generators()
        self._own = [generator for generator in own_generators if generator is not torch.default_generator]
        with self._shared.borrowed():
            self._shared.seed(key)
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

    An offset counts this rank's indices; with a `DistributedSampler`, those of all ranks.
    """

    def __init__(self, sampling: Sampling, seed: int, start: Step, *, with_own_seeds: bool, spares: bool) -> None:
        self._sampling = sampling
        self._epoch, self._offset = start
        self.checksum = 0  # of the indices that have been drawn or skipped
        self._drawn: deque[list[Any]] = deque()

        rank, ranks = sampling.place
        in_one_stream = sampling.distributed is not None
        self._first, self._stride = (rank, ranks) if in_one_stream else (0, 1)
        # Otherwise ranks that are given the same index in the same place would crop it alike.
        own_rank = rank if sampling.knows_of_ranks and not in_one_stream else 0
        self._item_key = key_of(seed, "item", start.epoch, own_rank)

        sampler_key = key_of(seed, "sampler", start.epoch)
        self._draws = _SamplerDraws(sampling.generators, sampler_key, with_own_seeds=with_own_seeds)
        with self._draws.in_force():
            self._batches = self._remaining_batches()
        self._draw_ahead()
        self._spares = [index for batch in self._drawn for index in batch][:_SPARES] if spares else []

    def next_batch(self) -> Batch | None:
        """None at the epoch's end."""
        if not self._drawn:
            self._draw_ahead()
        if not self._drawn:
            return None
        indices = self._drawn.popleft()
        count = max(len(indices), 1)
        positions = self._offset + self._first + self._stride * np.arange(count)
        self._offset += self._stride * count
        if self._sampling.distributed is None:
            self.checksum = _checksum(indices, self.checksum)
        request = Request(indices, fold_each(self._item_key, positions), self._spares)
        return Batch(self._epoch, request, self._offset, self.checksum, self)

    def _draw_ahead(self) -> None:
        count = 0
        with self._draws.in_force():
            while count < _AHEAD and (batch := next(self._batches, None)) is not None:
                self._drawn.append(batch)
                count += max(len(batch), 1)

    def _remaining_batches(self) -> Iterator[list[Any]]:
        sampling = self._sampling
        if sampling.batched and sampling.batching is None:
            return self._after_skipping(map(list, sampling.outermost))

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

    def _after_skipping(self, batches: Iterator[list[Any]]) -> Iterator[list[Any]]:
        skipped = 0
        while skipped < self._offset and (batch := next(batches, None)) is not None:
            skipped += max(len(batch), 1)
            self.checksum = _checksum(batch, self.checksum)
        return batches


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
    numbers = [_as_number(index) for index in indices] if set(map(type, indices)) - {int} else indices
    return zlib.crc32(np.array(numbers, np.int64).data, before)


def _as_number(index: Any) -> int:
    plain = index.tolist() if hasattr(index, "tolist") else index
    if isinstance(plain, int):
        return plain
    if isinstance(plain, list | tuple):
        return _checksum(plain, 0)
    return zlib.crc32(plain.encode(errors="replace")) if isinstance(plain, str) else 0
