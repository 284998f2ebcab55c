"""Find the images that fail the decoder. DALI fails a whole batch, and does not always say for which."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.base.arrays import Array
from daliload.pipeline.graph import decode
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.setup import Setup
from daliload.pixels.views import Input

Failures = dict[int, tuple[str, str]]  # a line of the table: field, cause
CAUSE = "the image data is damaged: the decoder fails on it"


def undecodable(setup: Setup, table: Array, encoded: Mapping[Input, list[Array]]) -> Failures:
    """The CPU alone judges, by halving the batch.

    A GPU's decoder reports its own faults and a lack of memory as it does damage. It also falls back on the CPU's, so
    an image that fails only there is not the cause.
    """
    if setup.gpu:  # Whole images are decoded, as they are there.
        setup = replace(setup, device=torch.device("cpu"), decoder=replace(setup.decoder, cpu_resize="dali"))
    found: Failures = {}
    setup = replace(setup, batch_size=len(table))
    for wanted, images in encoded.items():
        pending, built = [np.arange(len(table))], None
        while pending:
            rows, built = pending.pop(), built or _probe(setup, wanted)
            probe, values = built[0], built[1].values(table[rows])
            for name, value in {"encoded": [images[row] for row in rows], **values}.items():
                probe.feed_input(name, value)
            try:
                probe.run()
            except RuntimeError as error:
                if "alloc" in str(error):  # The host lacks memory.
                    raise
                built = None
                if len(rows) > 1:
                    pending += np.array_split(rows, 2)
                else:
                    found.setdefault(int(rows[0]), (wanted.field, CAUSE))
    return found


def _probe(setup: Setup, wanted: Input) -> tuple[Any, Parameters]:
    parameters = Parameters()
    with setup.pipeline(depth=1) as probe:
        encoded = fn.external_source(name="encoded", dtype=dali.UINT8, ndim=1)
        probe.set_outputs(decode(encoded, parameters, setup, wanted))
    probe.build()
    return probe, parameters
