"""A running DALI pipeline behind its `DALIGenericIterator`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn
from nvidia.dali import types as dali
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from daliload.arrays import Array
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.graph import Readers, decode, define
from daliload.plans import Columns
from daliload.views import Input

DEPTH = 2  # the batches that DALI works on ahead


@dataclass(frozen=True, kw_only=True)
class Setup:
    columns: Columns
    batch_size: int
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
        with self._pipeline:
            outputs = define(setup.columns, setup.decoder, gpu=setup.gpu, readers=readers)
            self._pipeline.set_outputs(*outputs.values())
        self._pipeline.build()
        self._iterator = DALIGenericIterator(self._pipeline, list(outputs), prepare_first_batch=False)

    def feed(self, packed: Array, table: Array, encoded: Sequence[list[Array]]) -> None:
        self._pipeline.feed_input("packed", packed)
        if table.size:
            self._pipeline.feed_input("table", table)
        for number, images in enumerate(() if self._reads else encoded):
            self._pipeline.feed_input(f"encoded {number}", images)

    def run(self) -> dict[str, torch.Tensor]:
        return next(self._iterator)[0]

    def close(self) -> None:
        """Wait for DALI's threads, after which the fed arrays may go."""
        self._pipeline._shutdown()


def undecodable(setup: Setup, table: Array, encoded: Mapping[Input, list[Array]]) -> dict[int, tuple[str, str]]:
    """The rows that fail the decoder, each with its field and the cause. DALI fails whole batches, so this halves them."""
    found: dict[int, tuple[str, str]] = {}
    for wanted, images in encoded.items():
        pending, probe = [np.arange(len(table))], None
        while pending:
            rows, probe = pending.pop(), probe or _probe(setup, wanted)
            probe.feed_input("encoded", [images[row] for row in rows])
            probe.feed_input("table", table[rows])
            try:
                probe.run()
            except RuntimeError as error:
                if re.search(r"out of memory|allocate|bad_alloc|CUDA (runtime|driver) API error", str(error)):
                    raise
                probe = None
                if len(rows) > 1:
                    pending += np.array_split(rows, 2)
                else:
                    found.setdefault(int(rows[0]), (wanted.field, "the image data is damaged: the decoder fails on it"))
    return found


def _probe(setup: Setup, wanted: Input) -> Any:
    with setup.pipeline(depth=1) as probe:
        encoded = fn.external_source(name="encoded", dtype=dali.UINT8, ndim=1)
        table = fn.external_source(name="table", dtype=dali.FLOAT, ndim=1)
        probe.set_outputs(decode(encoded, table, setup.columns.regions[wanted], wanted, setup.decoder, gpu=setup.gpu))
    probe.build()
    return probe
