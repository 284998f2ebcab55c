"""The one DALI graph, for the CPU and the GPU. It draws nothing: every choice comes from the external sources."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali import types as dali
from nvidia.dali.tensors import TensorCPU, TensorListCPU

from daliload.base.arrays import Array
from daliload.pipeline.decoder import OWN_SETTINGS, RESERVATIONS
from daliload.pipeline.internals import merge, split
from daliload.pipeline.operators import turned
from daliload.pipeline.own.graph import define_own
from daliload.pipeline.parameters import Parameters
from daliload.pipeline.rendering import Rendering
from daliload.pipeline.setup import DECODED_FORMS, Setup, is_encoded
from daliload.pixels.table import BLANK_IMAGE
from daliload.pixels.views import Input
from daliload.planning.plans import READER_EXTENSION

# For DALI's own reader: each input's tars, and the index files that steer it through them.
Readers = Mapping[Input, tuple[Sequence[str], Sequence[str]]]
_COLORS = {"rgb": dali.RGB, "index": dali.RGB, "gray": dali.GRAY, "depth": dali.GRAY}
_BLANK_FILE = np.frombuffer(bytearray(BLANK_IMAGE), np.uint8)
_BLANK_PIXELS = {channels: np.zeros((1, 1, count), dtype) for channels, (count, dtype) in DECODED_FORMS.items()}


def define(setup: Setup, parameters: Parameters, readers: Readers | None = None) -> dict[str, Any]:
    """The outputs by name: "bundle", "view N" for each view and, with `readers`, "origin N" for each input.

    A view whose last steps run after the graph has "resized N" instead, and "table" has their parameters.
    """
    columns = setup.columns
    bundle = fn.external_source(name="bundle", dtype=dali.UINT8, ndim=1, no_copy=True)
    # The output must own its memory, which the fed array does not.
    outputs = {"bundle": bundle.gpu() if setup.gpu else fn.copy(bundle)}
    if setup.graph:
        return outputs | define_own(setup.graph, Pipeline.current())
    whole = not setup.decodes_regions
    images = {}
    for number, wanted in enumerate(columns.regions):
        if readers:
            tars, indexes = readers[wanted]
            # Reading a memory map of a shard that shrinks is a bus error.
            encoded = fn.readers.webdataset(paths=tars, index_paths=indexes, ext=[READER_EXTENSION], dont_use_mmap=True)
            outputs[f"origin {number}"] = fn.pad(fn.get_property(encoded, key="source_info"))
            images[wanted] = decode(encoded, parameters, setup, wanted)
        else:
            images[wanted] = _fed_images(setup, parameters, wanted, number)
        if setup.turns and wanted.exif_transpose:
            images[wanted] = turned(images[wanted], parameters, columns, wanted, whole=whole)
    for number, (name, view) in enumerate(columns.views.items()):
        rendering = Rendering(parameters, columns, name, gpu=setup.gpu, fused=setup.fuses(view))
        output = rendering.output(images[Input.of(view)], whole=whole)
        outputs[f"resized {number}" if rendering.tail else f"view {number}"] = output
        if rendering.tail:
            outputs["table"] = parameters.table().gpu()
    return outputs


def _fed_images(setup: Setup, parameters: Parameters, wanted: Input, number: int) -> Any:
    """From the external sources whose values `image_feeds` gives."""

    def encoded() -> Any:
        return fn.external_source(name=f"encoded {number}", dtype=dali.UINT8, ndim=1, no_copy=True)

    def on_device(pixels: Any) -> Any:
        return pixels.gpu() if setup.gpu else pixels

    if wanted not in setup.with_pixels:
        return decode(encoded(), parameters, setup, wanted)
    pixels = fn.external_source(name=f"pixels {number}", dtype=_dtype(wanted), ndim=3, layout="HWC", no_copy=True)
    if wanted not in setup.with_encoded:
        return on_device(pixels)
    chosen = fn.external_source(name=f"is encoded {number}", dtype=dali.INT32, ndim=0)
    decoded = decode(split(encoded(), chosen)[0], parameters, setup, wanted, chosen)
    return merge(decoded, on_device(split(pixels, chosen)[1]), chosen)


def image_feeds(setup: Setup, wanted: Input, number: int, images: list[Array] | None, lines: int) -> dict[str, Any]:
    """The values of one input's external sources, by name. Without `images`, every line is a blank."""
    if wanted not in setup.with_pixels:
        return {f"encoded {number}": _batch(images or [_BLANK_FILE] * lines)}
    blank_pixel = _BLANK_PIXELS[wanted.channels]
    images = images or [blank_pixel] * lines
    if wanted not in setup.with_encoded:
        return {f"pixels {number}": _batch(images, "HWC")}
    return {
        f"encoded {number}": _batch([image if is_encoded(image) else _BLANK_FILE for image in images]),
        f"pixels {number}": _batch([blank_pixel if is_encoded(image) else image for image in images], "HWC"),
        f"is encoded {number}": np.array(list(map(is_encoded, images)), np.int32),
    }


def _batch(arrays: list[Array], layout: str = "") -> TensorListCPU:
    """It shares their memory. Given a list, DALI would ask of each array what kind it is, at several times the cost."""
    return TensorListCPU([TensorCPU(array, layout) for array in arrays], layout, contiguous=False)


def _dtype(wanted: Input) -> Any:
    return dali.UINT16 if wanted.channels == "depth" else dali.UINT8


def decode(encoded: Any, parameters: Parameters, setup: Setup, wanted: Input, chosen: Any = None) -> Any:
    """As it is stored: the input's region, or the whole image. `encoded` has all lines, or else the `chosen` ones."""
    settings = {
        "output_type": _COLORS[wanted.channels],
        "dtype": _dtype(wanted),
        "adjust_orientation": False,  # DALI's parser need not agree with the one that gave the sizes.
    }
    if setup.decodes_regions:
        region = parameters.box(lambda table: setup.columns.stored_regions(table, wanted))
        if chosen is not None:
            region |= {name: split(region[name], chosen)[0] for name in ("start", "shape")}
        return fn.decoders.image_slice(encoded, **region, **settings)
    if not setup.gpu:
        return fn.decoders.image(encoded, **settings)
    settings |= {name: value for name, value in asdict(setup.decoder).items() if name not in OWN_SETTINGS}
    if wanted not in setup.with_jpegs:
        settings |= dict.fromkeys(RESERVATIONS, 0)
    return fn.decoders.image(encoded, device="mixed", **settings)
