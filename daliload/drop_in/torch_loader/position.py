"""Where a DataLoader stands in its epochs, and the state that keeps that."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
import torch

from daliload.base.errors import check_count
from daliload.drop_in.torch_loader.order import Batch, EpochOrder, Sampling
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
    epoch: int
    offset: int
    sampler_epoch: int
    # These are 0 with a `DistributedSampler`, so that all its ranks have one state.
    rank: int
    ranks: int
    checksum: int


class Position:
    def __init__(self, sampling: Sampling, seed: int | None, generator: torch.Generator | None) -> None:
        self._sampling = sampling
        self._seed_is_drawn = seed is None and sampling.distributed is None
        self.seed = _seed_of(sampling, seed, generator)
        self._with_own_seeds = True
        self._progress = Progress(_FINISHED, Step(0, 0))
        self._sampler_epoch = None if sampling.epoch is None else 0  # as it was when the epoch began
        self._checksum = 0
        self._checks_order = False
        self._order: EpochOrder | None = None  # the only one that may move this position

    def share_seed(self, seed: int) -> None:
        """For ranks that each take a part of one order, which then must depend on nothing else."""
        self.seed = seed
        self._seed_is_drawn = False
        self._with_own_seeds = False

    @property
    def upcoming_epoch(self) -> int:
        return self._progress.upcoming().epoch

    def set_epoch(self, epoch: int) -> None:
        self._progress.pick(epoch)
        self._sampling.set_epoch(epoch)

    def begin(self, *, spares: bool) -> Batch | None:
        """The first batch of the next epoch, or of the rest of a loaded one."""
        self._follow_the_sampler()
        start = self._progress.upcoming()
        order = None
        if start.offset < _FINISHED:
            order = EpochOrder(self._sampling, self.seed, start, with_own_seeds=self._with_own_seeds, spares=spares)
            if start.offset and self._checks_order and order.checksum != self._checksum:
                raise ValueError(
                    f"The sampler ({self._sampling}) gives other indices than it did before the state was saved, so "
                    "samples would be repeated and missed. Build it as it was. It may draw from torch's, NumPy's or "
                    "Python's global generator, or by its `set_epoch`."
                )
        self._progress.begin()
        self._order = order
        first = order.next_batch() if order else None
        if not start.offset:
            self._checksum = 0
        if first is None:
            self._progress.position = Step(start.epoch, _FINISHED)
        return first

    def go_past(self, batch: Batch) -> None:
        if batch.order is self._order:
            self._progress.position = Step(batch.epoch, batch.end if batch.following else _FINISHED)
            self._checksum = batch.checksum

    def save(self, samples: int) -> dict[str, Any]:
        step = self._progress.to_save()
        sampler_epoch = self._sampler_epoch if 0 < step.offset < _FINISHED else self._sampling.epoch
        if sampler_epoch is not None and sampler_epoch != self._sampler_epoch:  # It is set for the next epoch.
            step = Step(sampler_epoch, 0)
        rank, ranks = self._sampling.place if self._sampling.distributed is None else (0, 0)
        state = _State(
            kind=_KIND,
            version=_VERSION,
            samples=samples,
            sampler=str(self._sampling),
            seed=self.seed,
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
        rank, ranks = self._sampling.place if self._sampling.distributed is None else (0, 0)
        if 0 < state.offset < _FINISHED:
            self._check_same_order(state, samples, ranks)

        if state.rank == rank or not self._seed_is_drawn:
            self.seed = state.seed
        elif state.seed != self.seed:  # With that seed, all ranks might read the same samples.
            _log.warning(
                "Rank %d has loaded the state of rank %d, which had drawn another seed, and goes on with its own. For "
                "an exact resume, save each rank's state, or seed torch or the loader as before.",
                *(rank, state.rank),
            )
        if state.sampler_epoch != _NONE:
            self._sampling.set_epoch(state.sampler_epoch)
        self._sampler_epoch = self._sampling.epoch
        self._progress = Progress(_FINISHED, Step(state.epoch, state.offset))
        self._checksum = state.checksum
        self._checks_order = state.rank == rank
        self._order = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_order": None}

    def _follow_the_sampler(self) -> None:
        """A script that counts its own epochs then gets their draws, also without a state."""
        epoch = self._sampling.epoch
        if epoch is not None and epoch != self._sampler_epoch:
            self._progress.pick(epoch)
        self._sampler_epoch = epoch

    def _check_same_order(self, state: _State, samples: int, ranks: int) -> None:
        if (state.samples, state.sampler) != (samples, str(self._sampling)):
            raise ValueError(
                f"The state stands within an epoch of {state.samples:,} samples in the order of {state.sampler}, and "
                f"this loader has {samples:,} in that of {self._sampling}. Build it as it was, or begin a new epoch "
                "with set_epoch."
            )
        if self._sampling.knows_of_ranks and state.ranks != ranks:
            raise ValueError(
                f"The state stands within an epoch on {state.ranks} ranks, and this run has {ranks}. Only a "
                f"DistributedSampler can go on with another number. Use {state.ranks}, or a state at an epoch's end."
            )


def _seed_of(sampling: Sampling, given: int | None, generator: torch.Generator | None) -> int:
    if given is not None:
        check_count("seed", given, -(2**63))
        return int(given)
    if sampling.distributed is not None:
        return int(sampling.distributed.seed)
    generator = generator or next(iter(sampling.generators), torch.default_generator)
    return int(torch.randint(2**53, (), generator=generator, device=generator.device))


def _parsed(saved: Mapping[str, Any]) -> _State:
    if not isinstance(saved, Mapping) or saved.get("kind") != _KIND:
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
