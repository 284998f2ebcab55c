"""Gives the batch of any step: starts and stops the stream for this rank."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from daliload.base.parallel.releasing import released_with
from daliload.loader import placement
from daliload.loader.caching import PartsCaching
from daliload.loader.corpus import Corpus, Resuming
from daliload.loader.dali_reader import ReaderSupply
from daliload.loader.own_graph import GraphSupply, graph_of
from daliload.loader.settings import Settings
from daliload.loader.stream import PLANS_HELD, Stream
from daliload.loader.supply import IndexedSupply
from daliload.order.schedule import Schedule, Step
from daliload.pipeline.cpu.compiling import compiling_ahead
from daliload.pipeline.setup import Setup
from daliload.planning.plans import Plan
from daliload.planning.workers.actors import RayWorkers
from daliload.planning.workers.base import NoWorkers, Workers
from daliload.planning.workers.forked import PREFETCH, ForkedWorkers
from daliload.planning.workers.prefetch import Prefetcher

_log = logging.getLogger("daliload")
_MOST_DECODING_WORKERS = 16
_PIXELS_UNDER_WAY = 4 * 2**30  # bytes, beyond which decoding is no reason for more workers


class _Resources(NamedTuple):
    workers: int
    decoding_workers: int  # in their place, if planning turns out to decode the images
    threads: int
    cores: int  # that this rank has for them

    def workers_for(self, first: Plan | None) -> int:
        if not first or not first.comes_decoded:
            return self.workers
        pixel_bytes = sum(np.asarray(region).nbytes for own in first.images.values() for region in own.decoded.values())
        affordable = (_PIXELS_UNDER_WAY // pixel_bytes - PLANS_HELD) // PREFETCH
        count = max(self.workers, min(self.decoding_workers, affordable))
        if count > self.workers:
            _log.info("The workers decode the images, so num_workers=%d.", count)
        return count


class _Running(NamedTuple):
    stream: Stream
    workers: Workers
    schedule: Schedule
    device: torch.device
    release: Callable[[], Any]


class Producer:
    """Rank and device are looked up anew until the stream runs: a launcher may start its ranks after this is built."""

    def __init__(self, data: Corpus, settings: Settings, devices: int) -> None:
        """`devices` is how many of a node's GPUs one rank drives."""
        self._data = data
        self._planner = data.planner
        self._settings = settings
        self._devices = devices
        self._graph = graph_of(list(data.planner.parts), settings)
        self._running: _Running | None = None
        self.caching = PartsCaching(data.planner, data.num_samples, settings.decoder.cache_limit())

    def go_to(self, state: Mapping[str, Any], resume: Resuming) -> Step:
        """The place that `resume` finds in a state. What has been planned in another order is dropped."""
        course, step = self._data.course_for(state, resume)
        if not course.has_order_of(self._data.course):
            self.close()
        self._data.follow(course)
        return step

    @property
    def device(self) -> torch.device:
        return self._running.device if self._running else placement.find_device(self._settings.device)

    @property
    def schedule(self) -> Schedule:
        if self._running:
            return self._running.schedule
        return self._data.course.schedule(*placement.find_rank(self._settings.rank, self._settings.world_size))

    def get(self, step: Step) -> tuple[Plan, dict[str, Any], dict[str, float]]:
        """The plan, the batch, and the seconds waited for each stage."""
        self._data.check_in_phase(self.schedule, step)
        try:
            with nullcontext() if self._running else self._compiling_ahead():
                self._running = self._running or self._start(step)
                plan, batch = self._running.stream.get(step, self._data.recipe.finish)
        except BaseException:
            self.close()  # Whatever broke, the next call starts afresh at the same step.
            raise
        return plan, batch, self._running.stream.waits.seconds

    def advice(self, stage: str) -> str:
        """The setting to change if the caller waits for this stage."""
        workers, _, threads, cores = self._resources()
        if self._running:
            workers = self._running.workers.count
        more_workers = f"raise num_workers (now {workers})"
        if stage == "planning":
            return more_workers if workers < cores else f'{more_workers}, or plan on other nodes with engine="ray"'
        if stage == "reading":
            return "raise lanes or cache_size" if self._planner.remote else f"{more_workers}, or use a faster disk"
        if not self._planner.columns.views:
            return "raise batch_size, since handing over a batch has a fixed cost"
        if self._settings.reader != "dali" and (caching := self.caching.advice()):
            return caching
        if self.device.type == "cuda":
            return f"tune hw_decoder_load and num_threads (now {threads}) with `daliload bench sweep=true`"
        return f"raise num_threads (now {threads})" if threads < cores else "use a GPU, or more cores and num_threads"

    def close(self) -> None:
        running = self._running
        self._running = None
        if running:
            running.release()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": None}

    def _resources(self) -> _Resources:
        settings = self._settings
        cores = placement.cores_of_rank(self.schedule.world_size, self._devices)
        workers, threads = placement.default_resources(
            cores, decodes=bool(self._planner.columns.views or self._graph), gpu=self.device.type == "cuda"
        )
        decoding_workers = min(cores, _MOST_DECODING_WORKERS) if workers else 0
        if self._planner.decodes:
            workers = decoding_workers
        if settings.num_workers is not None:
            workers = decoding_workers = settings.num_workers
        elif settings.engine == "ray":
            workers = max(workers, 1)
        return _Resources(workers, decoding_workers, settings.num_threads or threads, cores)

    def _setup(self) -> Setup:
        threads = self._resources().threads
        settings = self._settings
        return Setup(self._planner.columns, settings.batch_size, self.device, threads, settings.decoder, self._graph)

    def _supply_class(self) -> type[IndexedSupply]:
        if self._graph:
            return GraphSupply
        return ReaderSupply if self._settings.reader == "dali" else IndexedSupply

    def _compiling_ahead(self) -> AbstractContextManager[None]:
        may_fork = self._settings.forks and self._resources().workers
        return compiling_ahead(self._setup()) if may_fork else nullcontext()

    def _start(self, step: Step) -> _Running:
        settings = self._settings
        planner = self._planner
        schedule = self.schedule
        device = self.device
        resources = self._resources()
        count = resources.workers
        threads = resources.threads
        place = f"rank {schedule.rank} of {schedule.world_size}"
        _log.info("Loading on %s with num_workers=%d and num_threads=%d, as %s.", device, count, threads, place)
        nodes = placement.node_count(schedule.world_size, self._devices)
        self.caching.nodes = nodes
        if planner.remote and nodes > 1 and settings.lanes == 1 and not settings.evaluation:
            _log.warning("Every node downloads every shard. With lanes=%d, each would fetch only its own.", nodes)
        # Ray's actors download to their own nodes.
        prefetcher = None if settings.engine == "ray" else Prefetcher(planner, schedule)
        if prefetcher and planner.remote:
            prefetcher.fetch_first(step)
        planner.prepare(schedule, step)
        workers: Workers
        if settings.engine == "ray":
            workers = RayWorkers(planner, schedule, settings.timeout, count, settings.ray_options)
        elif count:
            workers = ForkedWorkers(planner, schedule, settings.timeout, resources.workers_for, PLANS_HELD)
        else:
            workers = NoWorkers(planner, schedule, settings.timeout)
        supply = self._supply_class()(planner, schedule, self._setup(), self.caching)
        stream = Stream(workers, supply, prefetcher)
        return _Running(stream, workers, schedule, device, released_with(self, stream.close))
