"""The loader: epochs over the producer's steps."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, Self

import torch

from daliload.base.errors import check_count, listed
from daliload.loader import frameworks
from daliload.loader.corpus import Corpus
from daliload.loader.gathering import from_all_ranks, joined, rows_of
from daliload.loader.placement import find_device, find_rank, rank_in_group
from daliload.loader.producer import Producer
from daliload.loader.settings import Settings
from daliload.loader.states.progress import Progress
from daliload.loader.states.states import States
from daliload.loader.stats import Clock
from daliload.order.schedule import Step
from daliload.pipeline.decoder import Decoder
from daliload.recipes.base import Recipe
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.layout import Layout


class _NoIndices:
    """Accelerate's `skip_first_batches` would read it."""

    def __iter__(self) -> NoReturn:
        raise ValueError(
            "To resume, skip no batches: save the loader's state_dict() and call load_state_dict(), which "
            "accelerator.register_for_checkpointing(loader) does. For transformers, use daliload.transformers.Trainer."
        )


@dataclass
class _Dataset:
    count: int
    classes: list[str]

    def __len__(self) -> int:
        return self.count


@dataclass
class _Sampler:
    count: int
    set_epoch: Callable[[int], None]

    def __len__(self) -> int:
        return self.count


class Loader:
    """Batches for one rank of a training run: (nested) dicts of tensors on the device. Iterate it as a DataLoader.

    Args:
        source: A path, brace or bracket pattern, glob, folder, URL or list of them; a data set with `__len__` and
            `__getitem__`; a `Source`; or a `Mixture`.
        recipe: What to make of the samples, as from `daliload.preset`. Needless if every `Part` has its own.
        batch_size: The rows of a batch, on each rank. A row is a sample, unless the recipe packs several into one.
        shuffle: Whether to shuffle the order. None: unless this is an `evaluation`. With neither this nor `drop_last`,
            stand-ins and padding are left out of the batches.
        seed: Decides the order and every random choice. The same on all ranks.
        shuffle_window: How many shards are mixed at a time. None: 32, or 1 with `reader="dali"`; shards that are sorted
            by class are then refused.
        lanes: Splits each pass into runs of shards. With a multiple of the node count, a node reads only its own. An
            `evaluation` has one lane, since it keeps the stored order.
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
        with_info: Add `__key__`, each row's key or under packing its list of keys, and `__filler__`, bool [batch]: True
            for padding and stand-ins.
        decoder: The settings of decoding and resizing.
        engine: "processes", or "ray" to plan in Ray actors.
        ray_options: What `ray.remote` takes for those actors, such as `{"resources": {"cpu_node": 1}}`.
        timeout: The seconds for which a worker, a read, a download or a command may stall before that is an error.
        exclude: Keys whose rows get stand-ins: a list, or a file such as `daliload check bad_keys=FILE` writes. Unlike
            a filter it may change during a run, since no other row moves.
        fixed_epoch: Every epoch repeats the first, with its crops and masks.
        evaluation: Every good sample exactly once over all ranks, in the stored order, from the recipe's evaluation
            form, and with the same draws in every epoch.
        as_tuple: Give each batch as a tuple of these keys' values, such as `("image", "label")`.
    """

    batch_sampler = _NoIndices()  # Lightning and timm expect one beside `sampler`.
    prefetch_factor = None  # With it, `skip_first_batches` gets as far as that.

    def __init__(
        self,
        source: Any,
        recipe: Recipe | None = None,
        *,
        batch_size: int,
        shuffle: bool | None = None,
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
        exclude: Any = None,
        fixed_epoch: bool = False,
        evaluation: bool = False,
        as_tuple: Sequence[str] | None = None,
    ) -> None:
        given = {name: value for name, value in dict(locals()).items() if name in Settings.__dataclass_fields__}
        if process_group is not None:
            given["rank"], given["world_size"] = rank_in_group(process_group, rank, world_size)
        self._settings = settings = Settings(**given, whole_batches=self._needs_whole_batches())
        self.batch_size = settings.batch_size
        self.drop_last = settings.drop_last
        find_device(device)
        self._source = source
        self._given_recipe = recipe
        self._data = Corpus(source, recipe, settings)
        self._producer = Producer(self._data, settings, self._devices_of_rank())
        self._progress = Progress(self._data.course.epoch_size, Step(0, 0))
        self._group = process_group
        self._replicas = 1
        self._real: list[bool] = []  # for each row of the last batch: whether it is neither a stand-in nor padding
        self._clock = Clock()
        self._turn = 0  # which iterator may move the saved position

    def __len__(self) -> int:
        """The batches of a whole epoch, the same on every rank."""
        return self._producer.schedule.steps_from(0)

    def __iter__(self) -> Iterator[Any]:
        """The next epoch, or the rest of the one that a loaded state stopped in."""
        return _Epoch(self)

    @property
    def recipe(self) -> Recipe:
        """The recipe as it reads this data. Of a mixture: the loader's own, else the first part's."""
        return self._data.recipe

    @property
    def num_samples(self) -> int:
        """The samples in the source, without repeats."""
        return self._data.num_samples

    @property
    def dataset(self) -> _Dataset:
        """For code that expects a DataLoader's: it has a length, which is `num_samples`, and `classes`."""
        return _Dataset(self.num_samples, self.classes)

    @property
    def classes(self) -> list[str]:
        """The name of each label, the same in every split. Empty if the data has no names for them."""
        return list(next((layout.classes for layout in self._data.layouts if layout.classes), ()))

    @property
    def layout(self) -> Layout:
        """How the source is read, or a mixture's first part: its `format`, `split`, `fields` and `classes`.

        It also has the other `splits`, the count of `samples`, and what is `left_out`. Printing it shows all that.
        """
        return self._data.layouts[0]

    @property
    def layouts(self) -> list[Layout]:
        """One for each part of a mixture."""
        return self._data.layouts

    @property
    def device(self) -> torch.device:
        """Where the batches are."""
        return self._producer.device

    @property
    def sampler(self) -> _Sampler:
        """For code that expects a `DistributedSampler`: it has `set_epoch`, and the length of the largest share."""
        return _Sampler(math.ceil(self._data.course.epoch_size / self._producer.schedule.world_size), self.set_epoch)

    @property
    def remaining(self) -> int:
        """The batches that the epoch of `state_dict()` has left."""
        return self._producer.schedule.steps_from(self._progress.to_save().offset)

    def set_epoch(self, epoch: int) -> None:
        """Pick the epoch of the next iterator."""
        self._progress.pick(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out: small, JSON-serialisable, the same on all ranks."""
        course = self._data.course
        return course.states.save(self._progress.to_save(), course.phase)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Go on from a saved position, with any batch size and number of ranks.

        A state of other samples, order settings, labels or vocabulary raises ValueError, unless `strict` is False. The
        loader then stays as it was. Another recipe gives a warning.
        """
        self._go_to(self._producer.go_to(state, partial(States.load, strict=strict)))

    def continue_from(self, state: Mapping[str, Any]) -> None:
        """As `load_state_dict`, from a run of other weights, parts or `epoch_size`.

        Each part goes on exactly where it was. A new one starts at its beginning; a removed one may come back.
        """
        self._go_to(self._producer.go_to(state, States.continued))

    def explain(self, step: int, rank: int | None = None) -> list[dict[str, Any]]:
        """What each row of a step is, on this rank or on `rank`. It decodes nothing, and does not move the loader.

        Steps count from 0 at the run's start, at this loader's batch size and ranks. A row has `key`, `shard`, `part`
        (its name, else its number), `position`, `crops` (each view's `box` and `flip`), `stand_in` and `padding`.
        """
        check_count("step", step, 0)
        schedule = self._producer.schedule
        if rank is not None:
            schedule = replace(schedule, rank=find_rank(rank, schedule.world_size)[0])
        return self._data.explain(schedule, schedule.step_number(int(step)))

    def gather(self, values: Any) -> Any:
        """Results of the last batch from all ranks, without the rows of stand-ins and padding. For exact metrics.

        `values` is a tensor, an array or a list with an entry for each of the batch's rows; or a dict or tuple of such.
        All ranks call this.
        """
        found = from_all_ranks((values, self._real), self._group, self._producer.schedule.world_size, self._replicas)
        return joined(values, *zip(*found, strict=True))

    def describe(self) -> dict[str, Any]:
        """`num_samples`, and under `batch` the (shape, dtype) of each tensor of a batch. Costs no epoch."""
        epoch, offset = self._progress.upcoming()
        if not self._data.course.phase.start:
            offset = 0
        elif not self._producer.schedule.steps_from(offset):
            epoch = epoch + 1
            offset = 0
        _, batch, _ = self._producer.get(Step(epoch, offset))
        return {"num_samples": self.num_samples, "batch": _shapes(batch)}

    def stats(self) -> dict[str, Any]:
        """How the loader has done so far.

        `samples`, `batches`, `skipped` and `samples_per_second`; `wait_seconds` and `wait_share`, the time that the
        caller waited, without `startup_seconds` for each epoch's first batch; `stage_seconds` for reading, planning and
        decoding; and, if the caller waited 5% of the time or more, the `bottleneck` among them with `advice`. `lost`
        has all that counts against `max_error_rate`, by kind, and `cut` counts the texts that BERT's and LayoutLMv3's
        presets, or `Samples.note_cut`, have cut.
        With a cache of decoded images, `cache_hits` and `cache_misses` count the images that it has and has not served,
        including those of the batches read ahead.
        """
        ledger = self._data.ledger
        times = self._clock.report(self._producer.advice)
        return {
            **times,
            "skipped": ledger.skipped,
            "lost": ledger.report,
            "cut": ledger.cut,
            **self._producer.caching.report(),
        }

    def close(self) -> None:
        """Release the workers and the pipeline. Iterating again starts new ones."""
        self._producer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_group": None}

    def _go_to(self, step: Step) -> None:
        self._progress = Progress(self._data.course.epoch_size, step)
        self._turn += 1

    def _devices_of_rank(self) -> int:
        """A subclass's framework may drive several from one process."""
        return 1

    def _needs_whole_batches(self) -> bool:
        return False

    def _handed_out(self, batch: dict[str, Any]) -> Any:
        """A subclass may convert the tensors."""
        if (keys := self._settings.as_tuple) is None:
            return batch
        if missing := [key for key in keys if key not in batch]:
            raise ValueError(f"as_tuple names {missing[0]!r}, and a batch has {listed(batch)}. Choose from those.")
        return tuple(batch[key] for key in keys)


def share_batches(loader: Loader, replicas: int) -> None:
    """Has each `replicas` neighbouring processes, which share one model, get the same batches."""
    settings = loader._settings
    (process, processes) = find_rank(None, None)
    if replicas == loader._replicas:
        return
    if settings.world_size not in (None, processes // replicas):
        raise ValueError(
            f"The run has {processes // replicas} copies of the model, and this loader has {settings.world_size} "
            "ranks. "
            "Leave out its rank, world_size and process_group."
        )
    loader.close()
    settings.rank = process // replicas
    settings.world_size = processes // replicas
    loader._group = None
    loader._replicas = replicas


def datasets_of(loader: Loader) -> list[Dataset]:
    """One for each part."""
    return [part.dataset for part in loader._data.course.parts]


def drops_unasked(loader: Loader) -> bool:
    """Whether it drops a short last batch only because it shuffles."""
    return loader.drop_last and not loader._settings.drop_last_is_given and loader._settings.reader != "dali"


def set_drop_last(loader: Loader, drop_last: bool) -> None:
    """As if it had been built so. It goes on from where it stands."""
    settings = loader._settings
    if drop_last == settings.drop_last:
        return
    if settings.evaluation:
        raise ValueError("An evaluation gives each sample once, so its last batch cannot be dropped. Use PARTIAL.")
    state = loader.state_dict()
    loader.close()
    loader.drop_last = settings.drop_last = drop_last
    if not settings.shuffle:  # Whether stand-ins get a row has changed, which the planner is built with.
        loader._data = Corpus(loader._source, loader._given_recipe, settings)
        loader._producer = Producer(loader._data, settings, loader._devices_of_rank())
    loader.load_state_dict(state)


frameworks.mend_accelerate(Loader, share_batches)
frameworks.mend_lightning(Loader)


def never_empty(loader: Loader) -> Iterator[tuple[Any, list[bool]]]:
    """The next epoch, for a model that must run on every rank: each batch has a row, and says which are real."""
    return ((batch, loader._real) for batch in _Epoch(loader, keeps_a_row=True))


class _Epoch:
    """Not a generator, which an error would end: after one, `next` tries the same step again."""

    def __init__(self, loader: Loader, keeps_a_row: bool = False) -> None:
        self._loader = loader
        self._keeps_a_row = keeps_a_row
        self._step: Step | None = None
        self._turn = 0
        self._first = True

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        batch = self._next()
        loader = self._loader
        # Among several ranks a batch without rows is still a step, for which the others may be waiting.
        while not loader._real and loader._producer.schedule.world_size == 1:
            batch = self._next()
        return batch

    def _next(self) -> Any:
        loader = self._loader
        asked = time.perf_counter()
        if self._step is None:
            loader._turn += 1
            self._step = loader._progress.begin()
            self._turn = loader._turn
        if not loader._producer.schedule.steps_from(self._step.offset):
            raise StopIteration
        plan, batch, waits = loader._producer.get(self._step)
        loader._data.account_for(plan, loader._producer.schedule, self._step)
        real = [not filler for filler in plan.fillers]
        if loader._settings.leaves_out and not all(real) and (any(real) or not self._keeps_a_row):
            batch = rows_of(batch, real)
            real = [True] * sum(real)
        loader._real = real
        batch = loader._handed_out(batch)
        loader._clock.add(plan, asked, waits, first=self._first)
        self._step = loader._producer.schedule.end_of(self._step)
        self._first = False
        if self._turn == loader._turn:
            loader._progress.position = self._step
        return batch


def _shapes(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _shapes(value) if isinstance(value, Mapping) else (tuple(value.shape), value.dtype)
        for key, value in batch.items()
        if isinstance(value, Mapping) or hasattr(value, "shape")
    }
