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
    if not setup.gpu:
        return _halve(setup, table, encoded)
    # A GPU's decoder reports its own faults as it does damage. So the CPU judges first, and what fails only on the
    # GPU is blamed on the data only if most of the batch decodes there.
    if found := judged_on_cpu(setup, table, encoded):
        return found
    found = _halve(setup, table, encoded)
    return found if 2 * len(found) < len(table) else {}


def judged_on_cpu(setup: Setup, table: Array, encoded: Mapping[Input, list[Array]]) -> Failures:
    if setup.gpu:
        setup = replace(setup, device=torch.device("cpu"), decoder=replace(setup.decoder, cpu_resize="dali"))
    return _halve(replace(setup, num_threads=1), table, encoded)


def _halve(setup: Setup, table: Array, encoded: Mapping[Input, list[Array]]) -> Failures:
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
                if "bad_alloc" in str(error) or "allocate" in str(error):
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
