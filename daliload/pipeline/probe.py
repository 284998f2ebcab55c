"""Decodes images apart from the graph, and finds those that fail. DALI fails a whole batch for one of them."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pipeline.graph import decode
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.setup import Setup, is_encoded
from daliload.pixels.views import Input

Failures = dict[int, tuple[str, str]]  # a line of the table: field, cause
CAUSE = "the image data is damaged: the decoder fails on it"


def undecodable(setup: Setup, table: Array, inputs: Mapping[Input, list[Array]]) -> Failures:
    """The CPU alone judges.

    A GPU's decoder reports its own faults and a lack of memory as it does damage. It also falls back on the CPU's, so
    an image that fails only there is not the cause.
    """
    setup = replace(setup.for_whole_images() if setup.gpu else setup, batch_size=len(table))
    found: Failures = {}
    for wanted, images in inputs.items():
        lines = [line for line, image in enumerate(images) if is_encoded(image)]
        results = HostDecoder(setup, wanted).decode([images[line] for line in lines], table[lines])
        for line, pixels in zip(lines, results, strict=True):
            if pixels is None:
                found.setdefault(line, (wanted.field, CAUSE))
    return found


class HostDecoder:
    """The graph's decoder for one input, in a pipeline of its own on the CPU. Any thread may use it."""

    def __init__(self, setup: Setup, wanted: Input) -> None:
        self._setup, self._wanted = setup, wanted
        self._built: tuple[Any, Parameters] | None = None
        self._lock = threading.Lock()

    def decode(self, images: Sequence[Array], table: Array) -> list[Array | None]:
        """Each image's pixels, or None if it fails. A batch that fails is halved until the cause is alone."""
        if not images:
            return []
        if (decoded := self._attempt(images, table)) is not None:
            return decoded
        if len(images) == 1:
            return [None]
        half = len(images) // 2
        return self.decode(images[:half], table[:half]) + self.decode(images[half:], table[half:])

    def _attempt(self, images: Sequence[Array], table: Array) -> list[Array | None] | None:
        with self._lock:
            self._built = self._built or _probe(self._setup, self._wanted)
            pipeline, parameters = self._built
            for name, value in {"encoded": list(images), **parameters.values(table)}.items():
                pipeline.feed_input(name, value)
            try:
                (decoded,) = pipeline.run()
            except RuntimeError as error:
                self._built = None  # An error invalidates a pipeline.
                if "alloc" in str(error):  # The host lacks memory.
                    raise
                return None
            return [np.asarray(pixels) for pixels in decoded]


def _probe(setup: Setup, wanted: Input) -> tuple[Any, Parameters]:
    parameters = Parameters()
    with setup.pipeline(depth=1) as probe:
        encoded = fn.external_source(name="encoded", dtype=dali.UINT8, ndim=1)
        probe.set_outputs(decode(encoded, parameters, setup, wanted))
    probe.build()
    return probe, parameters
