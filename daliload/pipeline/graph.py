"""The one DALI graph, for the CPU and the GPU. It draws nothing: every choice comes from the external sources."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.pipeline.decoder import Decoder
from daliload.pipeline.operators import corner_and_extent, dali_view
from daliload.plans import READER_EXTENSION, Columns
from daliload.views import Input, View

# For DALI's own reader: each input's tars, and the index files that steer it through them.
Readers = Mapping[Input, tuple[Sequence[str], Sequence[str]]]
_DTYPES = {"float32": dali.FLOAT, "float16": dali.FLOAT16, "bfloat16": dali.FLOAT, "uint8": dali.UINT8}
_COLORS = {"rgb": dali.RGB, "index": dali.RGB, "gray": dali.GRAY, "depth": dali.GRAY}


def stored_layout(view: View) -> str:
    return "HWC" if view.channels_last else view.layout


def define(columns: Columns, decoder: Decoder, *, gpu: bool, readers: Readers | None = None) -> dict[str, Any]:
    """The outputs by name: "packed", "view N" for each view and, with `readers`, "origin N" for each input."""
    packed = fn.external_source(name="packed", dtype=dali.UINT8, ndim=1, no_copy=True)
    # The output must own its memory, which the fed array does not.
    outputs = {"packed": packed.gpu() if gpu else fn.copy(packed)}
    if not columns.views:
        return outputs
    table = fn.external_source(name="table", dtype=dali.FLOAT, ndim=1, no_copy=True)
    images = {}
    for number, (wanted, start) in enumerate(columns.regions.items()):
        if readers:
            tars, indexes = readers[wanted]
            # Reading a memory map of a shard that shrinks is a bus error.
            encoded = fn.readers.webdataset(paths=tars, index_paths=indexes, ext=[READER_EXTENSION], dont_use_mmap=True)
            outputs[f"origin {number}"] = fn.pad(fn.get_property(encoded, key="source_info"))
        else:
            encoded = fn.external_source(name=f"encoded {number}", dtype=dali.UINT8, ndim=1, no_copy=True)
        images[wanted] = decode(encoded, table, start, wanted, decoder, gpu=gpu)
    for number, (name, view) in enumerate(columns.views.items()):
        build = dali_view
        if not gpu and decoder.cpu_resize == "fused" and view.channels == "rgb" and view.interpolation != "nearest":
            from daliload.pipeline.fused import fused_view as build
        dtype = _DTYPES[view.dtype] if not view.finish or view.dtype == "uint8" else dali.FLOAT
        outputs[f"view {number}"] = build(
            images[Input.of(view)], table, columns.starts[name], view, stored_layout(view), dtype
        )
    return outputs


def decode(encoded: Any, table: Any, start: int, wanted: Input, decoder: Decoder, *, gpu: bool) -> Any:
    """The region at column `start` of the table."""
    settings = {
        "output_type": _COLORS[wanted.channels],
        "dtype": dali.UINT16 if wanted.channels == "depth" else dali.UINT8,
        "adjust_orientation": wanted.exif_transpose,
    }
    if not gpu and decoder.cpu_resize == "fused":
        return fn.decoders.image_slice(encoded, **corner_and_extent(table, start), **settings)
    # Whole images, since nvImageCodec 0.9 hands a cropped decode with fancy upsampling to the CPU,
    # and is reported to crash on cropped decodes on Hopper (NVIDIA/nvImageCodec#55).
    settings |= {name: value for name, value in asdict(decoder).items() if gpu and name != "cpu_resize"}
    image = fn.decoders.image(encoded, device="mixed" if gpu else "cpu", **settings)
    return fn.slice(image, **corner_and_extent(table, start))
