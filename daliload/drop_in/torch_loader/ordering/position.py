"""Where a DataLoader stands in its epochs, and the state that keeps that."""

import logging
import weakref
from collections.abc import Mapping
from typing import Any

import msgspec
import torch

from daliload.base.errors import check_count
from daliload.drop_in.torch_loader.ordering.order import Batch, EpochOrder, Sampling
from daliload.drop_in.torch_loader.ordering.seeds import DrawnSeeds, Seeds
from daliload.loader.states.progress import Progress
from daliload.order.schedule import Step

_log = logging.getLogger("daliload")
_KIND = "daliload.DataLoader"
_VERSION = 1
_FINISHED = 2**53  # the offset of an epoch that has ended, whose size only its sampler knows
_NONE = -1  # Every state has the same keys and types, for torch.distributed.checkpoint.


class _State(msgspec.Struct):
    kind: str
    version: int
    samples: int
    sampler: str
    seed: int
    numpy_seed: int
    python_seed: int
    epoch: int
    offset: int
    sampler_epoch: int
    # These are 0 with a `DistributedSampler`, so that all its ranks have one state.
    rank: int
    ranks: int
    checksum: int


class Position:
    """The loader counts its own epochs, from which the draws follow. A sampler may have an `epoch` too.

    Whenever the user has changed the sampler's, the loader takes that number. So a script that counts its own epochs
    gets each one's draws, also without a state.
    """

    def __init__(self, sampling: Sampling, seed: int | None, generator: torch.Generator | None) -> None:
        self.sampling = sampling
        if seed is None and sampling.distributed is not None:
            seed = sampling.distributed.seed
        if seed is None:
            self._drawn: DrawnSeeds | None = DrawnSeeds(generator or next(iter(sampling.generators), None))
            self._seeds: Seeds | None = None
        else:
            check_count("seed", seed, -(2**63))
            self._drawn = None
            self._seeds = Seeds.of(int(seed))
        self._with_own_seeds = True

        self._progress = Progress(_FINISHED, Step(0, 0))
        self._sampler_epoch = None if sampling.epoch is None else 0  # as it was when the loader's epoch began
        self._checksum = 0
        self._checks_order = False
        self._watches_sampler = False  # from loading a state until the next epoch begins
        self._latest: Batch | None = None  # that was handed out
        # Those begun since the last state was loaded. No earlier one may move the position.
        self._orders: weakref.WeakSet[EpochOrder] = weakref.WeakSet()

    @property
    def seeds(self) -> Seeds:
        if self._seeds is None:
            assert self._drawn
            self._seeds = self._drawn.settled(for_any_sampler=not self.sampling.is_torchs)
        return self._seeds

    def share_seeds(self, seeds: Seeds) -> None:
        """For ranks that each take a part of one order, which then must depend on nothing else."""
        self._seeds = seeds
        self._drawn = None
        self._with_own_seeds = False

    @property
    def upcoming_epoch(self) -> int:
        return self._progress.upcoming().epoch

    def set_epoch(self, epoch: int) -> None:
        self._progress.pick(epoch)
        self.sampling.set_epoch(epoch)

    def begin(self, *, spares: bool) -> Batch | None:
        """The first batch of the next epoch, or of the rest of a loaded one."""
        # A script that goes on with `sampler.set_epoch(saved)` wants that epoch's rest, even if nothing is left.
        asks_for_the_loaded_epoch = self._watches_sampler and not self.sampling.has_restored_epoch
        self._watches_sampler = False
        if self._sampler_has_moved_on or asks_for_the_loaded_epoch:
            self._progress.pick(self.sampling.epoch or 0)
        self._sampler_epoch = self.sampling.epoch
        start = self._progress.upcoming()
        first = None if start.offset == _FINISHED else self._order_from(start, spares=spares).next_batch()

        self._progress.begin()
        self._latest = None
        if not start.offset:
            self._checksum = 0
        if first is None:
            self._progress.position = Step(start.epoch, _FINISHED)
        return first

    def go_past(self, batch: Batch) -> None:
        """Of several iterators, the one that has last handed out a batch decides."""
        if batch.order in self._orders:
            self._progress.position = Step(batch.epoch, batch.end)
            self._sampler_epoch = batch.order.sampler_epoch
            self._checksum = batch.checksum
            self._latest = batch

    def save(self, samples: int) -> dict[str, Any]:
        step, sampler_epoch = self._to_save()
        rank, ranks = self._place
        state = _State(
            kind=_KIND,
            version=_VERSION,
            samples=samples,
            sampler=str(self.sampling),
            seed=self.seeds.main,
            numpy_seed=self.seeds.numpy,
            python_seed=self.seeds.python,
            epoch=step.epoch,
            offset=step.offset,
            sampler_epoch=_NONE if sampler_epoch is None else sampler_epoch,
            rank=rank,
            ranks=ranks,
            checksum=self._checksum,
        )
        return msgspec.structs.asdict(state)

    def load(self, saved: Mapping[str, Any], samples: int) -> None:
        state = _parsed(saved)
        rank, ranks = self._place
        if 0 < state.offset < _FINISHED:
            self._check_same_order(state, samples, ranks)

        saved_seeds = Seeds(state.seed, state.numpy_seed, state.python_seed)
        if state.rank == rank or self._drawn is None:
            self._seeds = saved_seeds
        elif saved_seeds != self.seeds:  # With those, all ranks might read the same samples.
            _log.warning(
                "Rank %d has loaded the state of rank %d, which had drawn another seed, and goes on with its own. For "
                "an exact resume, save each rank's state, or seed torch or the loader as before.",
                *(rank, state.rank),
            )
        if state.sampler_epoch != _NONE:
            self.sampling.restore_epoch(state.sampler_epoch)
        self._watches_sampler = self.sampling.has_restored_epoch and state.sampler_epoch == state.epoch
        self._sampler_epoch = self.sampling.epoch
        self._progress = Progress(_FINISHED, Step(state.epoch, state.offset))
        self._checksum = state.checksum
        self._checks_order = state.rank == rank
        self._latest = None
        self._orders.clear()

    def __getstate__(self) -> dict[str, Any]:
        self._notice_the_end()
        return {**self.__dict__, "_latest": None, "_orders": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _orders=weakref.WeakSet())

    @property
    def _place(self) -> tuple[int, int]:
        return self.sampling.place if self.sampling.distributed is None else (0, 0)

    @property
    def _sampler_has_moved_on(self) -> bool:
        return self.sampling.epoch not in (None, self._sampler_epoch)

    def _order_from(self, start: Step, *, spares: bool) -> EpochOrder:
        order = EpochOrder(self.sampling, self.seeds, start, with_own_seeds=self._with_own_seeds, spares=spares)
        if start.offset and self._checks_order and order.checksum != self._checksum:
            raise ValueError(
                f"The sampler ({self.sampling}) gives other indices than it did before the state was saved, so "
                "samples would be repeated and missed. Build it as it was. It may draw from torch's, NumPy's or "
                "Python's global generator, or by its `set_epoch`."
            )
        self._orders.add(order)
        return order

    def _notice_the_end(self) -> None:
        """That takes a look at the sampler's next batch, so it is left until a state is asked for."""
        if self._latest and not self._latest.following:
            self._progress.position = Step(self._latest.epoch, _FINISHED)

    def _to_save(self) -> tuple[Step, int | None]:
        """Where to go on, and with which epoch of the sampler."""
        self._notice_the_end()
        step = self._progress.to_save()
        is_within_an_epoch = 0 < step.offset < _FINISHED
        if self._sampler_has_moved_on and not is_within_an_epoch:
            return Step(self.sampling.epoch or 0, 0), self.sampling.epoch
        return step, self._sampler_epoch

    def _check_same_order(self, state: _State, samples: int, ranks: int) -> None:
        if (state.samples, state.sampler) != (samples, str(self.sampling)):
            raise ValueError(
                f"The state stands within an epoch of {state.samples:,} samples in the order of {state.sampler}, and "
                f"this loader has {samples:,} in that of {self.sampling}. Build it as it was, or begin a new epoch "
                "with set_epoch."
            )
        if not self.sampling.is_torchs and state.ranks != ranks:
            raise ValueError(
                f"The state stands within an epoch on {state.ranks} ranks, and this run has {ranks}. Only a "
                f"DistributedSampler can go on with another number. Use {state.ranks}, or a state at an epoch's end."
            )


def is_state(saved: Any) -> bool:
    return isinstance(saved, Mapping) and saved.get("kind") == _KIND


def at_its_epochs_end(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {**saved, "offset": _FINISHED}


def _parsed(saved: Mapping[str, Any]) -> _State:
    if not is_state(saved):
        raise ValueError(f"This is not what a {_KIND}'s state_dict() gives: {saved!r:.200}")
    if saved.get("version") != _VERSION:
        raise ValueError(f"The state has version {saved.get('version')!r}, and this release reads {_VERSION}. Upgrade.")
    try:
        state = msgspec.convert(dict(saved), _State)
    except msgspec.ValidationError as error:
        raise ValueError(f"The state is damaged: {error}. Load it as it was saved.") from None
    check_count("The state's epoch", state.epoch, 0)
    check_count("The state's offset", state.offset, 0)
    return state
