"""The loader."""

import logging
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import torch

from daliload.cluster import ENGINES
from daliload.config import plain
from daliload.errors import check_choice, check_count, check_flags, check_fraction
from daliload.loader import placement
from daliload.loader.dali_reader import ReaderStream, check_reader
from daliload.loader.state import Progress, fingerprint
from daliload.loader.stats import Clock, Skips
from daliload.loader.stream import Stream
from daliload.order.blend import Blend
from daliload.order.passes import Passes
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.runner import Setup
from daliload.planning.mixture import Mixture, Part
from daliload.planning.parts import OpenPart, open_part
from daliload.planning.planner import Planner
from daliload.planning.ray_workers import RayWorkers
from daliload.planning.workers import ForkedWorkers, NoWorkers, Workers
from daliload.recipes.base import Recipe

_log = logging.getLogger("daliload")
_WINDOW = 32


class Loader:
    """Batches for one rank of a training run: (nested) dicts of tensors on the device. Iterate it as a DataLoader.

    Args:
        source: A path, brace or bracket pattern, glob, folder, URL or list of them; a `Source`; or a `Mixture`.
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
        reader: "indexed", or "dali" for `fn.readers.webdataset`.
        on_error: "skip" puts another sample in a bad one's place; "raise" raises `DataError`. None: "skip", or
            "raise" with `reader="dali"`.
        max_error_rate: Raise once the bad samples exceed 20 plus this share of those read.
        with_info: Add `__key__`, a list of str, and `__filler__`, bool [batch]: True for padding and stand-ins.
        decoder: The settings of decoding and resizing.
        engine: "processes", or "ray" to plan in Ray actors.
        ray_options: What `ray.remote` takes for those actors, such as `{"resources": {"cpu_node": 1}}`.
    """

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
        reader: str = "indexed",
        on_error: str | None = None,
        max_error_rate: float = 0.05,
        with_info: bool = False,
        decoder: Decoder | None = None,
        engine: str = "processes",
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        on_error = ("raise" if reader == "dali" else "skip") if on_error is None else on_error
        window = (1 if reader == "dali" else _WINDOW) if shuffle_window is None else shuffle_window
        drop_last = shuffle if drop_last is None else drop_last
        check_choice("reader", reader, ("indexed", "dali"))
        check_choice("on_error", on_error, ("skip", "raise"))
        check_choice("engine", engine, ENGINES)
        check_flags(shuffle=shuffle, drop_last=drop_last, with_info=with_info)
        check_fraction("max_error_rate", max_error_rate)
        for name, value in {
            "batch_size": batch_size,
            "shuffle_window": window,
            "lanes": lanes,
            "repeats": repeats,
        }.items():
            check_count(name, value)
        check_count("seed", seed, -(2**63))
        for name, optional in {
            "epoch_size": epoch_size,
            "num_threads": num_threads,
            "num_workers": num_workers,
        }.items():
            if optional is not None:
                check_count(name, optional, 0 if name == "num_workers" and engine != "ray" else 1)
        if not isinstance(decoder, Decoder | None):
            raise ValueError(f"decoder must be a daliload.Decoder, not {decoder!r}.")
        mixture = isinstance(source, Mixture)
        if mixture and epoch_size is None:
            raise ValueError("A Mixture has no natural end. Give epoch_size, the samples of an epoch over all ranks.")
        self.batch_size, self.drop_last = int(batch_size), bool(drop_last)
        self._lanes, self._reader, self._engine = int(lanes), reader, engine
        self._decoder, self._ray_options = decoder or Decoder(), plain(ray_options or {})
        self._asked = SimpleNamespace(
            rank=rank, world_size=world_size, device=device, workers=num_workers, threads=num_threads
        )
        placement.find_device(device)
        placement.find_rank(rank, world_size)

        order: dict[str, Any] = {
            "seed": int(seed),
            "shuffle": bool(shuffle),
            "window": int(window),
            "lanes": int(lanes),
        }
        parts, opened = source.parts if mixture else [Part(plain(source))], []
        for number, part in enumerate(parts):
            dataset, own = open_part(part, recipe, strict=on_error == "raise")
            opened.append(
                OpenPart(
                    dataset, own, Passes(dataset.counts, **order, repeats=int(repeats * part.repeats), part=number)
                )
            )
        if reader == "dali":
            check_reader(opened, mixture=mixture, window=window, lanes=lanes, skip=on_error == "skip")
        weights = [float(part.weight) for part in parts]
        blend = Blend(weights, seed=int(seed), lanes=int(lanes))
        self._planner = Planner(opened, blend, seed=int(seed), skip=on_error == "skip", with_info=with_info)
        self._recipe = recipe if recipe and all(part.recipe for part in parts) else opened[0].recipe
        self._epoch_size = int(epoch_size or opened[0].passes.size)
        identity = fingerprint(
            [part.dataset.identity() for part in opened],
            seed=int(seed),
            shuffle=bool(shuffle),
            shuffle_window=int(window) if shuffle else None,
            lanes=int(lanes),
            epoch_size=self._epoch_size,
            repeats=[int(repeats * part.repeats) for part in parts],
            weights=weights,
        )
        self._progress = Progress(self._epoch_size, identity)
        self._clock, self._skips = Clock(), Skips(max_error_rate)
        self._running: _Running | None = None
        self._turn = 0  # which iterator may move the saved position
        self._planner.prepare(self._schedule, Step(0, 0), local_only=True)

    def __len__(self) -> int:
        """The batches of a whole epoch, the same on every rank."""
        return self._schedule.steps_from(0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The next epoch, or the rest of the one that a loaded state stopped in."""
        return _Epoch(self)

    @property
    def recipe(self) -> Recipe:
        """The recipe as it reads this data. Of a mixture: the loader's own, else the first part's."""
        return self._recipe

    @property
    def num_samples(self) -> int:
        """The samples in the source, without repeats."""
        return sum(int(part.dataset.counts.sum()) for part in self._planner.parts)

    @property
    def device(self) -> torch.device:
        """Where the batches are."""
        return self._running.setup.device if self._running else placement.find_device(self._asked.device)

    @property
    def sampler(self) -> SimpleNamespace:
        """Has `set_epoch`, for code that expects a `DistributedSampler`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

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
        _, batch = self._get(Step(self._progress.upcoming().epoch, 0))
        return {"num_samples": self.num_samples, "batch": _shapes(batch)}

    def stats(self) -> dict[str, Any]:
        """How the loader has done so far.

        `samples`, `batches`, `skipped` and `samples_per_second`; `wait_seconds` and `wait_share`, the time that the
        caller waited, without `startup_seconds` for each epoch's first batch; `stage_seconds` for reading, planning and
        decoding; and, if the caller waited 5% of the time or more, the `bottleneck` among them with `advice`.
        """
        workers, threads = self._running.resources if self._running else self._resources()
        tune = " and tune Decoder(hw_decoder_load)" if self.device.type == "cuda" else ", or decode on a GPU"
        advice = {
            "reading": "raise lanes or the source's cache_size"
            if self._planner.remote
            else f"raise num_workers (now {workers}), or use a faster disk",
            "planning": f"raise num_workers (now {workers})",
            "decoding": f"raise num_threads (now {threads}){tune}",
        }
        return {**self._clock.report(advice), "skipped": self._skips.count}

    def close(self) -> None:
        """Release the workers and the pipeline. Iterating again starts new ones."""
        running, self._running = self._running, None
        if running:
            running.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": None}

    @property
    def _schedule(self) -> Schedule:
        """Looked up anew until the stream runs, since a launcher may start its ranks after the loader is built."""
        if self._running:
            return self._running.schedule
        rank, world_size = placement.find_rank(self._asked.rank, self._asked.world_size)
        schedule = Schedule(
            epoch_size=self._epoch_size,
            batch_size=self.batch_size,
            drop_last=self.drop_last,
            rank=rank,
            world_size=world_size,
            lanes=self._lanes,
        )
        if not schedule.steps_from(0):
            raise ValueError(
                f"An epoch has {self._epoch_size} samples, fewer than one global batch of {self.batch_size} x "
                f"{world_size} ranks. Lower batch_size, raise epoch_size, or pass drop_last=False."
            )
        if self._reader == "dali" and not self.drop_last and self._epoch_size % schedule.global_batch:
            raise ValueError('reader="dali" cannot give a short last batch. Pass drop_last=True, or reader="indexed".')
        return schedule

    def _resources(self) -> placement.Resources:
        decodes, gpu = bool(self._planner.columns.views), self.device.type == "cuda"
        default = placement.default_resources(self._schedule.world_size, decodes=decodes, gpu=gpu)
        workers = max(default.workers, self._engine == "ray") if self._asked.workers is None else self._asked.workers
        return placement.Resources(int(workers), int(self._asked.threads or default.threads))

    def _start(self, step: Step) -> "_Running":
        planner, schedule, resources = self._planner, self._schedule, self._resources()
        setup = Setup(
            columns=planner.columns,
            batch_size=self.batch_size,
            device=self.device,
            num_threads=resources.threads,
            decoder=self._decoder,
        )
        _log.info(
            "Loading on %s with %d workers and %d threads, as rank %d of %d.",
            setup.device,
            *resources,
            schedule.rank,
            schedule.world_size,
        )
        nodes = schedule.world_size // placement.ranks_on_node(schedule.world_size)
        if planner.remote and nodes > 1 and self._lanes == 1:
            _log.warning("Every node downloads every shard. With lanes=%d, each would fetch only its own.", nodes)
        planner.prepare(schedule, step)
        workers: Workers
        if self._engine == "ray":
            workers = RayWorkers(planner, schedule, resources.workers, self._ray_options)
        else:
            workers = (
                ForkedWorkers(planner, schedule, resources.workers)
                if resources.workers
                else NoWorkers(planner, schedule)
            )
        stream = (ReaderStream if self._reader == "dali" else Stream)(
            planner, schedule, setup, workers, prefetch=self._engine != "ray"
        )
        return _Running(stream, schedule, setup, resources, weakref.finalize(self, stream.close))

    def _get(self, step: Step) -> tuple[Any, dict[str, Any]]:
        try:
            self._running = self._running or self._start(step)
            plan, batch = self._running.stream.get(step)
        except BaseException:
            self.close()  # Whatever broke, the next call starts afresh at the same step.
            raise
        return plan, self.recipe.finish(batch)


class _Running(NamedTuple):
    stream: Stream
    schedule: Schedule
    setup: Setup
    resources: placement.Resources
    release: Callable[[], Any]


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
        if not loader._schedule.steps_from(self._step.offset):
            raise StopIteration
        plan, batch = loader._get(self._step)
        assert loader._running
        loader._skips.add(plan)
        loader._clock.add(plan, asked, loader._running.stream.waits, first=self._first)
        self._step, self._first = loader._schedule.end_of(self._step), False
        if self._turn == loader._turn:
            loader._progress.position = self._step
        return batch


def _shapes(batch: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _shapes(value) if isinstance(value, dict) else (tuple(value.shape), value.dtype)
        for key, value in batch.items()
        if not isinstance(value, list)
    }
