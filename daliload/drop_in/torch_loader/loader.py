"""torch's DataLoader, with an exact stream and with its transform moved to DALI."""

import logging
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

import torch
from torch.utils import data

from daliload.base.draws import key_of
from daliload.base.errors import check_choice
from daliload.drop_in.torch_loader.devices import Devices
from daliload.drop_in.torch_loader.fetching import Fetcher
from daliload.drop_in.torch_loader.frameworks import mend_accelerate, mend_lightnings_epochs
from daliload.drop_in.torch_loader.moving.probing import Finding, candidate_in, probe
from daliload.drop_in.torch_loader.ordering.order import Batch, Sampling
from daliload.drop_in.torch_loader.ordering.position import Position
from daliload.drop_in.torch_loader.running import Running, WorkersAlone, WorkersAndPipeline
from daliload.drop_in.torch_loader.supply import ItemCaching
from daliload.drop_in.torch_loader.workers import Pool
from daliload.loader import placement
from daliload.loader.frameworks import mend_lightning
from daliload.loader.stats import Clock
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.setup import Setup
from daliload.planning.losses import Ledger, Losses

_log = logging.getLogger("daliload")
_MAX_ERROR_RATE = 0.05


class DataLoader(data.DataLoader[Any]):
    """Takes torch's arguments and gives its batches, for any data set with a length.

    The longest tail of the data set's `transform` that DALI can run is moved there. Each item draws from its own
    position, so the stream is the same for any `num_workers`, and resumes exactly. Batches always come in order.

    Args:
        device: Where images are decoded and all tensors are put: "cpu", "cuda", "cuda:N" or "auto". None is the CPU;
            but with `pin_memory` and no `collate_fn`, the images alone are decoded on this rank's GPU and stay there.
        seed: Decides the order and every random choice. None: a `DistributedSampler`'s, else one drawn from
            `generator` or from torch's own.
        on_error: "raise" raises an item's error. "skip" puts another of the sampler's items in its place, for up to
            5% of them.
        decoder: The settings of decoding, with the cache of decoded images.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device: str | torch.device | None = None,
        seed: int | None = None,
        on_error: str = "raise",
        decoder: Decoder | None = None,
    ) -> None:
        _check(dataset, on_error, decoder)
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        # Lightning builds a loader anew from the attributes that are named as its arguments.
        self.device = device
        self.seed = seed
        self.on_error = on_error
        self.decoder = decoder
        if device is not None:
            placement.find_device(device)

        self._tracked = Position(Sampling(self.sampler, self.batch_sampler), seed, generator)
        self._ledger = Ledger(_MAX_ERROR_RATE, max(len(dataset), 1), [Losses([], max(len(dataset), 1))])
        self._caching = ItemCaching(dataset, (decoder or Decoder()).cache_limit())
        self._clock = Clock()
        self._epochs: weakref.WeakSet[_Epoch] = weakref.WeakSet()
        self._kept: Running | None = None  # for the next epoch, if no iterator is using it by then
        self._probed: tuple[Any, Finding] | None = None
        self._division = ""

    def __iter__(self) -> Any:
        """The next epoch, or the rest of the one that a loaded state stopped in."""
        epoch = _Epoch(self)
        self._epochs.add(epoch)
        return epoch

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch of the next iterator. The sampler's own `set_epoch` does that too."""
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out: small and JSON-serialisable."""
        return self._position.save(len(self.dataset))  # type: ignore[arg-type]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position, with any workers and batch size; with a `DistributedSampler`, on any ranks."""
        self._position.load(state, len(self.dataset))  # type: ignore[arg-type]

    def stats(self) -> dict[str, Any]:
        """As `Loader.stats`. `transform` says which steps DALI runs, and what keeps the others in the workers."""
        counts = {"skipped": self._ledger.skipped, "lost": self._ledger.report, **self._caching.report()}
        return {**self._clock.report(self._advice), **counts, "transform": self._division}

    def close(self) -> None:
        """Release the workers and the pipeline. Iterating again starts new ones."""
        for epoch in list(self._epochs):
            epoch.close()
        if self._kept:
            self._kept.close()
        self._kept = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_epochs": None, "_kept": None, "_probed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _epochs=weakref.WeakSet())

    @property
    def _position(self) -> Position:
        """With the samplers as they are now. Scripts replace an inner one, and subclasses wrap the outer one."""
        self._tracked.sampling = Sampling(self.sampler, self.batch_sampler)
        return self._tracked

    def _start(self, number: int) -> Running:
        """The data set is looked at anew, since its transform may have changed since the last epoch."""
        in_use = any(epoch.running is self._kept for epoch in self._epochs)
        kept = None if in_use else self._kept
        if kept and self.persistent_workers:
            return kept
        pool = Pool(self, key_of(self._position.seeds.main, "workers", number))
        devices = Devices.of(self)
        fetcher = Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None, self.on_error == "skip")
        finding = self._probe(pool)
        if finding.obstacle:
            self._say(f"Python runs all of the data set, since {finding.obstacle}")
        else:
            fetcher.finding = finding
            self._say(f"On {devices.decoding}, {fetcher.parted}")

        if kept:
            self._kept = None
            if kept.takes_over(pool, fetcher, devices):
                return kept
            kept.close()
        if finding.obstacle:
            return WorkersAlone(pool, fetcher, devices)
        # Without workers, torch fetches each batch before it asks the sampler for the next.
        groups = pool.count > 0 or not self._position.sampling.may_react
        return WorkersAndPipeline(pool, fetcher, devices, self._setup(fetcher, devices), self._caching, groups=groups)

    def _setup(self, fetcher: Fetcher, devices: Devices) -> Setup:
        world_size = placement.find_rank(None, None)[1]
        self._caching.nodes = placement.node_count(world_size, 1)
        _, threads = placement.default_resources(
            placement.cores_of_rank(world_size), decodes=True, gpu=devices.decoding.type == "cuda"
        )
        # The pipeline is built again if a batch has more images.
        stated = getattr(self.batch_sampler, "batch_size", None)
        batch_size = stated if isinstance(stated, int) else 1
        return Setup(fetcher.columns, batch_size, devices.decoding, threads, self.decoder or Decoder())

    def _probe(self, pool: Pool) -> Finding:
        if self.batch_sampler is None:
            return Finding("batch_size=None asks for single items")
        if isinstance(candidate := candidate_in(self.dataset), str):
            return Finding(candidate)
        if self._probed is None or self._probed[0] != candidate.mark:
            self._probed = (
                candidate.mark,
                pool.once(partial(probe, self.dataset, candidate.settings, travels=pool.count > 0)),
            )
        return self._probed[1]

    def _say(self, division: str) -> None:
        if division != self._division:
            _log.info("%s.", division)
        self._division = division

    def _advice(self, stage: str) -> str:
        if stage == "planning":
            return f"raise num_workers (now {self.num_workers})"
        if stage == "reading":
            return "use a faster disk"
        return self._caching.advice() or 'use more cores, or device="cuda"'


mend_accelerate(DataLoader, lambda loader: loader._position)
mend_lightning(DataLoader)
mend_lightnings_epochs(DataLoader)


def _check(dataset: Any, on_error: str, decoder: Decoder | None) -> None:
    if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise TypeError(
            f"{type(dataset).__name__} has no length and items by index, so no position in it can be resumed. Give "
            "its files to daliload.Loader, with daliload.preset(NAME, transform=...); or keep torch's DataLoader."
        )
    check_choice("on_error", on_error, ("raise", "skip"))
    if not isinstance(decoder, Decoder | None):
        raise ValueError(f"decoder must be a daliload.Decoder, not {decoder!r}.")


class _Epoch:
    """Not a generator, which an error would end. As in torch, `next` goes on after a batch whose item has raised."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._has_begun = False
        self._is_first = True
        self._due: Batch | None = None  # It has been drawn, and not been served.
        self._served: Batch | None = None
        self.running: Running | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        loader = self._loader
        asked = time.perf_counter()
        batch = self._due = self._due or self._next_batch()
        if batch is None:
            self._finish()
            raise StopIteration

        running = self._started(batch)
        try:
            outcome = running.get(batch)
        except BaseException:
            self.close()  # Whatever broke, the next call starts afresh at the same batch.
            raise
        self._served, self._due = batch, None
        if batch.is_known_to_be_last:  # Lightning counts the batches, and does not ask for one more.
            self._finish()
        if outcome.error:
            raise outcome.error

        account = outcome.account
        loader._ledger.add(account, 0)
        loader._tracked.go_past(batch)
        loader._clock.add(account, asked, running.waits.seconds, first=self._is_first)
        self._is_first = False
        return outcome.content

    def close(self) -> None:
        if self.running is None:
            return
        running, self.running = self.running, None
        if running is self._loader._kept:
            self._loader._kept = None
        running.close()

    def _next_batch(self) -> Batch | None:
        if self._has_begun:
            return self._served and self._served.following
        first = self._loader._position.begin(spares=self._loader.on_error == "skip")
        self._has_begun = True
        return first

    def _started(self, batch: Batch) -> Running:
        if self.running is None:
            self.running = self._loader._start(batch.epoch)
            if self._loader.persistent_workers:  # They also outlast an epoch that is given up.
                self._loader._kept = self._loader._kept or self.running
        return self.running

    def _finish(self) -> None:
        if self.running is None:
            return
        self.running.end_epoch()
        self._loader._kept = self._loader._kept or self.running
        if self.running is self._loader._kept:
            self.running = None
        self.close()
