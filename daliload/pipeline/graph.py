"""The one DALI graph, for the CPU and the GPU. It draws nothing: every choice comes from the external sources."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.pipeline.decoder import CPU_SETTINGS, RESERVATIONS
from daliload.pipeline.operators import turned
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.rendering import Rendering
from daliload.pipeline.setup import Setup
from daliload.pixels.views import Input
from daliload.planning.plans import READER_EXTENSION

# For DALI's own reader: each input's tars, and the index files that steer it through them.
Readers = Mapping[Input, tuple[Sequence[str], Sequence[str]]]
_COLORS = {"rgb": dali.RGB, "index": dali.RGB, "gray": dali.GRAY, "depth": dali.GRAY}


def define(setup: Setup, parameters: Parameters, readers: Readers | None = None) -> dict[str, Any]:
    """The outputs by name: "bundle", "view N" for each view and, with `readers`, "origin N" for each input.

    A view whose last steps run after the graph has "resized N" instead, and "table" has their parameters.
    """
    columns = setup.columns
    bundle = fn.external_source(name="bundle", dtype=dali.UINT8, ndim=1, no_copy=True)
    # The output must own its memory, which the fed array does not.
    outputs = {"bundle": bundle.gpu() if setup.gpu else fn.copy(bundle)}
    whole = not setup.decodes_regions
    images = {}
    for number, wanted in enumerate(columns.regions):
        if readers:
            tars, indexes = readers[wanted]
            # Reading a memory map of a shard that shrinks is a bus error.
            encoded = fn.readers.webdataset(paths=tars, index_paths=indexes, ext=[READER_EXTENSION], dont_use_mmap=True)
            outputs[f"origin {number}"] = fn.pad(fn.get_property(encoded, key="source_info"))
        else:
            encoded = fn.external_source(name=f"encoded {number}", dtype=dali.UINT8, ndim=1, no_copy=True)
        images[wanted] = decode(encoded, parameters, setup, wanted)
        if setup.turns and wanted.exif_transpose:
            images[wanted] = turned(images[wanted], parameters, columns, wanted, whole=whole)
    for number, (name, view) in enumerate(columns.views.items()):
        rendering = Rendering(parameters, columns, name, gpu=setup.gpu, fused=setup.fuses(view))
        output = rendering.output(images[Input.of(view)], whole=whole)
        outputs[f"resized {number}" if rendering.tail else f"view {number}"] = output
        if rendering.tail:
            outputs["table"] = parameters.table().gpu()
    return outputs


def decode(encoded: Any, parameters: Parameters, setup: Setup, wanted: Input) -> Any:
    """As it is stored: the input's region, or the whole image."""
    settings = {
        "output_type": _COLORS[wanted.channels],
        "dtype": dali.UINT16 if wanted.channels == "depth" else dali.UINT8,
        "adjust_orientation": False,  # DALI's parser need not agree with the one that gave the sizes.
    }
    if setup.decodes_regions:
        region = parameters.box(lambda table: setup.columns.stored_regions(table, wanted))
        return fn.decoders.image_slice(encoded, **region, **settings)
    if not setup.gpu:
        return fn.decoders.image(encoded, **settings)
    settings |= {name: value for name, value in asdict(setup.decoder).items() if name not in CPU_SETTINGS}
    if wanted not in setup.with_jpegs:
        settings |= dict.fromkeys(RESERVATIONS, 0)
    return fn.decoders.image(encoded, device="mixed", **settings)
