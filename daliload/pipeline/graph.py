"""The one DALI graph, for the CPU and the GPU. It draws nothing: every choice comes from the external sources."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from nvidia.dali import fn
from nvidia.dali import types as dali

from daliload.pipeline.decoder import CPU_SETTINGS, Decoder
from daliload.pipeline.operators import finished, resized
from daliload.pipeline.parameters import Parameters
from daliload.pixels.table import Columns
from daliload.pixels.views import Input, View
from daliload.planning.plans import READER_EXTENSION

# For DALI's own reader: each input's tars, and the index files that steer it through them.
Readers = Mapping[Input, tuple[Sequence[str], Sequence[str]]]
_DTYPES = {"float32": dali.FLOAT, "float16": dali.FLOAT16, "bfloat16": dali.FLOAT, "uint8": dali.UINT8}
_COLORS = {"rgb": dali.RGB, "index": dali.RGB, "gray": dali.GRAY, "depth": dali.GRAY}


def uses_fused_kernel(view: View, decoder: Decoder, *, gpu: bool) -> bool:
    suited = view.channels == "rgb" and view.interpolation != "nearest" and not view.padding
    return suited and _decodes_regions(decoder, gpu=gpu)


def _decodes_regions(decoder: Decoder, *, gpu: bool) -> bool:
    """A GPU decodes whole images: nvImageCodec 0.9 hands a cropped decode with fancy upsampling to the CPU, and is
    reported to crash on cropped decodes on Hopper (NVIDIA/nvImageCodec#55).
    """
    return not gpu and decoder.cpu_resize == "fused"


def define(
    columns: Columns, parameters: Parameters, decoder: Decoder, *, gpu: bool, readers: Readers | None = None
) -> dict[str, Any]:
    """The outputs by name: "bundle", "view N" for each view and, with `readers`, "origin N" for each input."""
    bundle = fn.external_source(name="bundle", dtype=dali.UINT8, ndim=1, no_copy=True)
    # The output must own its memory, which the fed array does not.
    outputs = {"bundle": bundle.gpu() if gpu else fn.copy(bundle)}
    images = {}
    for number, (wanted, start) in enumerate(columns.regions.items()):
        if readers:
            tars, indexes = readers[wanted]
            # Reading a memory map of a shard that shrinks is a bus error.
            encoded = fn.readers.webdataset(paths=tars, index_paths=indexes, ext=[READER_EXTENSION], dont_use_mmap=True)
            outputs[f"origin {number}"] = fn.pad(fn.get_property(encoded, key="source_info"))
        else:
            encoded = fn.external_source(name=f"encoded {number}", dtype=dali.UINT8, ndim=1, no_copy=True)
        images[wanted] = decode(encoded, parameters, start, wanted, decoder, gpu=gpu)
    table = None
    for number, (name, view) in enumerate(columns.views.items()):
        image = images[Input.of(view)]
        dtype = _DTYPES[view.dtype] if not view.finish or view.dtype == "uint8" else dali.FLOAT
        if uses_fused_kernel(view, decoder, gpu=gpu):
            from daliload.pipeline.fused import fused_view  # Its import loads or compiles the kernel.

            if table is None:
                table = parameters.columns(0, (columns.width,))
            outputs[f"view {number}"] = fused_view(image, table, parameters, columns, name, dtype)
        else:
            image = resized(image, parameters, columns, name, whole=not _decodes_regions(decoder, gpu=gpu))
            given = dali.UINT16 if view.channels == "depth" else dali.UINT8
            outputs[f"view {number}"] = finished(image, given, parameters, columns, name, dtype)
    return outputs


def decode(encoded: Any, parameters: Parameters, start: int, wanted: Input, decoder: Decoder, *, gpu: bool) -> Any:
    """The region at column `start` of the table, or the whole image."""
    settings = {
        "output_type": _COLORS[wanted.channels],
        "dtype": dali.UINT16 if wanted.channels == "depth" else dali.UINT8,
        "adjust_orientation": wanted.exif_transpose,
    }
    if _decodes_regions(decoder, gpu=gpu):
        return fn.decoders.image_slice(encoded, **parameters.box(start), **settings)
    if gpu:
        settings |= {name: value for name, value in asdict(decoder).items() if name not in CPU_SETTINGS}
    return fn.decoders.image(encoded, device="mixed" if gpu else "cpu", **settings)
