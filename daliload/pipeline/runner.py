"""A running DALI pipeline behind its `DALIGenericIterator`, and the thread that feeds it."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from daliload.base.arrays import Array
from daliload.pipeline.cuda.streams import own_stream
from daliload.pipeline.cuda.tail import Tails
from daliload.pipeline.graph import Readers, define, image_feeds
from daliload.pipeline.internals import OutputIterator, shut_down, sources_of
from daliload.pipeline.own.graph import raise_if_an_output_is_ragged
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.setup import DEPTH, Setup
from daliload.pipeline.steps import raise_if_a_step_is_to_blame
from daliload.pixels.views import Input

FED = DEPTH + 2  # Beside those, one is asked for, and the next is completed while the model trains.
Images = Mapping[Input, list[Array]]
Outputs = dict[str, torch.Tensor]
# By itself DALI pools only buffers of 32 MiB and more. The system then has to clear a batch's decoded images anew.
os.environ.setdefault("DALI_MALLOC_POOL_THRESHOLD", "1M")


class Runner:
    """Feed it FED batches, and then one more after each `run`. After an error it cannot be used again.

    DALI reads the fed arrays in place, so they must stay as they are until the batch after theirs has been taken.
    """

    def __init__(self, setup: Setup, readers: Readers | None = None) -> None:
        self._setup = setup
        self._tails = Tails(setup.columns) if setup.gpu and not setup.graph else None
        self._pipeline = setup.pipeline()
        self._fed_inputs = [] if readers or setup.graph else list(setup.columns.regions)
        self._parameters = Parameters()
        with self._pipeline:
            outputs = define(setup, self._parameters, readers)
            self._pipeline.set_outputs(*outputs.values())
        self._pipeline.build()
        self._sources = sources_of(self._pipeline)
        views = list(enumerate(setup.columns.views.values()))
        ragged = [f"view {number}" for number, view in views if view.pieces]
        ragged += [f"resized {number}" for number, view in views if view.padded]
        self._iterator = OutputIterator(self._pipeline, list(outputs), ragged, copies=setup.gpu)
        self._stream = own_stream(setup.device, "feeding")
        self._thread = ThreadPoolExecutor(1, "daliload-feeder")
        self._jobs: deque[Callable[[], Outputs | None]] = deque()
        # Without pixels, a thread costs more than the work that it would take.
        self._inline = not setup.columns.views and not setup.graph
        self._held: deque[Any] = deque(maxlen=DEPTH + 2)  # the arrays that DALI may be reading
        self._ended = False

    def feed(self, bundle: Array, table: Array, images: Images, own_feeds: Mapping[str, Any] | None = None) -> None:
        """An input without images is blank. `own_feeds` are for a user's own graph."""
        job = partial(self._feed_and_take, bundle, table, images, own_feeds or {})
        self._jobs.append(job if self._inline else self._thread.submit(job).result)

    def run(self) -> Outputs:
        """The oldest batch's, which are complete."""
        while (outputs := self._jobs.popleft()()) is None:
            pass
        return outputs

    def close(self) -> None:
        """Wait for DALI's threads."""
        self._ended = True
        self._thread.shutdown(cancel_futures=True)
        shut_down(self._pipeline)
        self._jobs.clear()

    def _feed_and_take(
        self, bundle: Array, table: Array, images: Images, own_feeds: Mapping[str, Any]
    ) -> Outputs | None:
        """None until DALI's queue is full."""
        if self._ended:
            return None
        try:
            feeds = {"bundle": bundle, **self._parameters.values(table)}
            feeds |= {name: value for name, value in own_feeds.items() if name in self._sources}
            for number, wanted in enumerate(self._fed_inputs):
                feeds |= image_feeds(self._setup, wanted, number, images.get(wanted), len(table))
            self._held.append((table, images, feeds))
            for name, value in feeds.items():
                self._pipeline.feed_input(name, value)
            return self._take() if len(self._held) > DEPTH else None
        except BaseException:
            self._ended = True
            raise

    def _take(self) -> Outputs:
        with self._stream.completing():
            try:
                outputs: Outputs = next(self._iterator)[0]
            except RuntimeError as error:
                if self._setup.graph:
                    raise_if_an_output_is_ragged(error)
                raise_if_a_step_is_to_blame(error)
                raise
            if self._tails:
                self._tails.run(outputs, self._held[-DEPTH - 1][0])
        self._iterator.release()
        return {name: output for name, output in outputs.items() if not name.startswith(("resized", "table"))}
