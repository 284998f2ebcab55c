"""The loader: epochs over the producer's steps."""

import time
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, Self

import torch

from daliload.loader.placement import rank_in_group
from daliload.loader.producer import Producer
from daliload.loader.settings import Settings
from daliload.loader.state import Progress
from daliload.loader.stats import Clock, Skips
from daliload.order.schedule import Step
from daliload.pipeline.decoder import Decoder
from daliload.recipes.base import Recipe


class Loader:
    """Batches for one rank of a training run: (nested) dicts of tensors on the device. Iterate it as a DataLoader.

    Args:
        source: A path, brace or bracket pattern, glob, folder, URL or list of them; a data set with `__len__` and
            `__getitem__`; a `Source`; or a `Mixture`.
        recipe: What to make of the samples, as from `daliload.preset`. Needless if every `Part` has its own.
        batch_size: Samples a batch, on each rank.
        shuffle: Whether to shuffle the order. The recipe decides on augmentation.
        seed: Decides the order and every random choice. The same on all ranks.
        shuffle_window: How many shards are mixed at a time. None: 32, or 1 with `reader="dali"`.
        lanes: Splits each pass into runs of shards. With a multiple of the node count, a node reads only its own.
        epoch_size: Samples an epoch, over all ranks. None: one pass.
        drop_last: Drop an epoch's short last batch. None: as `shuffle`.
        repeats: Uses of each sample in a pass, each with its own crop and masks.
        device: "cpu", "cuda", "cuda:N" or a `torch.device`. "auto" is this rank's GPU, else the CPU.
        num_workers: Planning processes; 0 plans on the calling thread. None suits this rank's cores.
        num_threads: DALI's threads. None suits this rank's cores.
        rank, world_size: None: from `torch.distributed`, else from torchrun's or Slurm's variables.
        process_group: The data-parallel group, under tensor or pipeline parallelism. It gives `rank` and `world_size`.
        reader: "indexed", or "dali" for `fn.readers.webdataset`.
        on_error: "skip" puts another sample in a bad one's place; "raise" raises `DataError`. None: "skip", or
            "raise" with `reader="dali"`.
        max_error_rate: Raise once the bad samples exceed 20 plus this share of those read.
        with_info: Add `__key__`, a list of str, and `__filler__`, bool [batch]: True for padding and stand-ins.
        decoder: The settings of decoding and resizing.
        engine: "processes", or "ray" to plan in Ray actors.
        ray_options: What `ray.remote` takes for those actors, such as `{"resources": {"cpu_node": 1}}`.
        timeout: The seconds for which a worker, a read or a `pipe:` command may stall before that is an error.
    """

    batch_sampler = None  # Lightning expects one beside `sampler`.

    def __init__(
        self,
        source: Any,
        recipe: Recipe | None = None,
        *,
        batch_size: int,
        shuffle: bool = True,
        seed: int = 0,
        shuffle_window: int | None = None,
        lanes: int = 1,
        epoch_size: int | None = None,
        drop_last: bool | None = None,
        repeats: int = 1,
        device: str | torch.device = "auto",
        num_workers: int | None = None,
        num_threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
        reader: str = "indexed",
        on_error: str | None = None,
        max_error_rate: float = 0.05,
        with_info: bool = False,
        decoder: Decoder | None = None,
        engine: str = "processes",
        ray_options: Mapping[str, Any] | None = None,
        timeout: float = 1800,
    ) -> None:
        if process_group is not None:
            rank, world_size = rank_in_group(process_group, rank, world_size)
        settings = Settings(
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            shuffle_window=shuffle_window,
            lanes=lanes,
            epoch_size=epoch_size,
            drop_last=drop_last,
            repeats=repeats,
            device=device,
            num_workers=num_workers,
            num_threads=num_threads,
            rank=rank,
            world_size=world_size,
            reader=reader,
            on_error=on_error,
            max_error_rate=max_error_rate,
            with_info=with_info,
            decoder=decoder,
            engine=engine,
            ray_options=ray_options,
            timeout=timeout,
        )
        self.batch_size, self.drop_last = settings.batch_size, settings.drop_last
        self._producer = Producer(source, recipe, settings)
        self._progress = Progress(self._producer.epoch_size, self._producer.fingerprint)
        self._clock, self._skips = Clock(), Skips(max_error_rate, self.num_samples)
        self._turn = 0  # which iterator may move the saved position

    def __len__(self) -> int:
        """The batches of a whole epoch, the same on every rank."""
        return self._producer.schedule.steps_from(0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The next epoch, or the rest of the one that a loaded state stopped in."""
        return _Epoch(self)

    @property
    def recipe(self) -> Recipe:
        """The recipe as it reads this data. Of a mixture: the loader's own, else the first part's."""
        return self._producer.recipe

    @property
    def num_samples(self) -> int:
        """The samples in the source, without repeats."""
        return self._producer.num_samples

    @property
    def classes(self) -> list[str]:
        """The name of each label, the same in every split. Empty if the data has no names for them."""
        return self._producer.classes

    @property
    def device(self) -> torch.device:
        """Where the batches are."""
        return self._producer.device

    @property
    def sampler(self) -> SimpleNamespace:
        """Has `set_epoch`, for code that expects a `DistributedSampler`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    @property
    def remaining(self) -> int:
        """The batches that the epoch of `state_dict()` has left."""
        return self._producer.schedule.steps_from(self._progress.save()["offset"])

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch of the next iterator."""
        self._progress.pick(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out: small, JSON-serialisable, the same on all ranks."""
        return self._progress.save()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Go on from a saved position, with any batch size and number of ranks.

        A state of other shards or order settings raises ValueError, unless `strict` is False.
        """
        self._progress.load(state, strict=strict)
        self._turn += 1

    def describe(self) -> dict[str, Any]:
        """`num_samples`, and under `batch` the (shape, dtype) of each tensor of a batch. Costs no epoch."""
        _, batch, _ = self._producer.get(Step(self._progress.upcoming().epoch, 0))
        return {"num_samples": self.num_samples, "batch": _shapes(batch)}

    def stats(self) -> dict[str, Any]:
        """How the loader has done so far.

        `samples`, `batches`, `skipped` and `samples_per_second`; `wait_seconds` and `wait_share`, the time that the
        caller waited, without `startup_seconds` for each epoch's first batch; `stage_seconds` for reading, planning and
        decoding; and, if the caller waited 5% of the time or more, the `bottleneck` among them with `advice`.
        """
        return {**self._clock.report(self._producer.advice), "skipped": self._skips.count}

    def close(self) -> None:
        """Release the workers and the pipeline. Iterating again starts new ones."""
        self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Epoch:
    """Not a generator, which an error would end: after one, `next` tries the same step again."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._step: Step | None = None
        self._turn, self._first = 0, True

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> dict[str, Any]:
        loader, asked = self._loader, time.perf_counter()
        if self._step is None:
            loader._turn += 1
            self._step, self._turn = loader._progress.begin(), loader._turn
        if not loader._producer.schedule.steps_from(self._step.offset):
            raise StopIteration
        plan, batch, waits = loader._producer.get(self._step)
        loader._skips.add(plan)
        loader._clock.add(plan, asked, waits, first=self._first)
        self._step, self._first = loader._producer.schedule.end_of(self._step), False
        if self._turn == loader._turn:
            loader._progress.position = self._step
        return batch


def _shapes(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _shapes(value) if isinstance(value, dict) else (tuple(value.shape), value.dtype)
        for key, value in batch.items()
        if not isinstance(value, list)
    }
