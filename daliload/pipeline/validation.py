"""What can be checked of the GPU graph on a machine without one."""

from collections.abc import Mapping

import torch
from nvidia.dali import Pipeline, __version__, backend

from daliload.pipeline.decoder import Decoder
from daliload.pipeline.graph import Readers, define
from daliload.pipeline.internals import operators_of
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.setup import Setup
from daliload.pixels.table import Columns
from daliload.pixels.views import View


def dali_version() -> str:
    return str(__version__)


def gpu_operators(views: Mapping[str, View], readers: Readers | None = None) -> list[tuple[str, str]]:
    """Define and serialise the GPU graph, and list each operator with its device. Raises if one cannot run there."""
    setup = Setup(Columns(views), 2, torch.device("cuda"), 1, Decoder(), turns=True)
    with Pipeline(setup.batch_size, setup.num_threads, device_id=None) as pipeline:
        outputs = define(setup, Parameters(), readers)
        pipeline.set_outputs(*outputs.values())
    pipeline.serialize()
    for name, output in outputs.items():
        if output.device != "gpu" and not name.startswith("origin"):
            raise RuntimeError(f"The output {name!r} is not on the GPU.")
    operators = operators_of(pipeline)
    for name, device in operators:
        if device not in backend.GetSchema(name).GetSupportedBackends():
            raise RuntimeError(f"DALI's {name} has no back end for {device!r}.")
    return operators
