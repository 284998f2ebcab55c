"""What a pipeline is built from."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from nvidia.dali import Pipeline

from daliload.base.arrays import Array
from daliload.pipeline.decoder import Decoder
from daliload.pixels.own_graph import OwnGraph
from daliload.pixels.table import Columns
from daliload.pixels.views import Input, View

DEPTH = 2  # the batches that DALI works on ahead
# For each kind of a view's `channels`: how many the decoder gives, and their type.
DECODED_FORMS = {"rgb": (3, np.uint8), "index": (3, np.uint8), "gray": (1, np.uint8), "depth": (1, np.uint16)}


def is_encoded(image: Array) -> bool:
    """The graph is fed an image's bytes, or else the pixels [height, width, channels] of its region."""
    return image.ndim == 1


@dataclass(frozen=True)
class Setup:
    columns: Columns
    batch_size: int  # DALI's, which counts the lines of the table
    device: torch.device
    num_threads: int
    decoder: Decoder
    graph: OwnGraph | None = None  # It takes the place of the views' own.
    turns: bool = False  # whether the graph turns images upright, which costs the host something for every image
    # An input that is fed both forms costs the host more. One that is in neither set is fed encoded images.
    with_encoded: frozenset[Input] = frozenset()
    with_pixels: frozenset[Input] = frozenset()
    with_jpegs: frozenset[Input] = frozenset()  # the inputs for which a GPU's decoder reserves memory

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def decodes_regions(self) -> bool:
        """Whether only the part of an image is decoded that its views show.

        A GPU decodes whole images: nvImageCodec 0.9 hands a cropped decode with fancy upsampling to the CPU, and is
        reported to crash on cropped decodes on Hopper (NVIDIA/nvImageCodec#55).
        """
        return not self.gpu and not self.graph and self.decoder.cpu_resize == "fused"

    def fuses(self, view: View) -> bool:
        """Whether the CPU's one compiled operator resizes this view."""
        suited = view.channels == "rgb" and view.interpolation != "nearest" and not view.padding
        return suited and self.decodes_regions

    def for_whole_images(self) -> "Setup":
        """For decoding them on the CPU."""
        return replace(self, device=torch.device("cpu"), decoder=replace(self.decoder, cpu_resize="dali"))

    def pipeline(self, depth: int = DEPTH) -> Pipeline:
        return Pipeline(self.batch_size, self.num_threads, self.device.index, seed=0, prefetch_queue_depth=depth)
