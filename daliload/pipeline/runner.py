"""A running DALI pipeline behind its `DALIGenericIterator`."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from nvidia.dali import Pipeline, backend

from daliload.base.arrays import Array
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.graph import Readers, define
from daliload.pipeline.internals import JoiningIterator, shut_down
from daliload.pipeline.parameters import Parameters
from daliload.pixels.table import Columns

DEPTH = 2  # the batches that DALI works on ahead


@dataclass(frozen=True)
class Setup:
    """What a pipeline is built from."""

    columns: Columns
    batch_size: int  # DALI's, which counts the lines of the table
    device: torch.device
    num_threads: int
    decoder: Decoder

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    def pipeline(self, depth: int = DEPTH) -> Pipeline:
        return Pipeline(self.batch_size, self.num_threads, self.device.index, seed=0, prefetch_queue_depth=depth)


class Runner:
    """Feed it DEPTH batches, and then one more before each `run`. After an error it cannot be used again.

    DALI reads the fed arrays in place, so they must outlive their batch, or this object.
    """

    def __init__(self, setup: Setup, readers: Readers | None = None) -> None:
        self._pipeline, self._reads = setup.pipeline(), bool(readers)
        self._parameters = Parameters()
        with self._pipeline:
            outputs = define(setup.columns, self._parameters, setup.decoder, gpu=setup.gpu, readers=readers)
            self._pipeline.set_outputs(*outputs.values())
        self._pipeline.build()
        ragged = [f"view {number}" for number, view in enumerate(setup.columns.views.values()) if view.pieces]
        self._iterator = JoiningIterator(self._pipeline, list(outputs), ragged)

    def feed(self, bundle: Array, table: Array, encoded: Sequence[list[Array]]) -> None:
        self._pipeline.feed_input("bundle", bundle)
        for name, value in self._parameters.values(table).items():
            self._pipeline.feed_input(name, value)
        for number, images in enumerate(() if self._reads else encoded):
            self._pipeline.feed_input(f"encoded {number}", images)

    def run(self) -> dict[str, torch.Tensor]:
        return next(self._iterator)[0]

    def close(self) -> None:
        """Wait for DALI's threads, after which the fed arrays may go."""
        shut_down(self._pipeline)


def release_memory(setup: Setup) -> None:
    """DALI's pool keeps its peak on a GPU, which the model could use."""
    if setup.gpu:
        backend.ReleaseUnusedMemory()
