"""The stages that end a view, which run on what DALI's graph has given."""

import torch

from daliload.pipeline.cuda.kernels import Launcher
from daliload.pipeline.cuda.streams import cupy_on_torchs_stream
from daliload.pipeline.stages import Stage, stages_of
from daliload.pixels.table import Columns


def tail_of(columns: Columns, name: str) -> list[Stage]:
    """The compiled stages after the last of a user's. Pieces are cut and views padded within the graph."""
    stages, tail = stages_of(columns, name, fused=False), list[Stage]()
    while stages and stages[-1].compiled and not (columns.views[name].pieces or columns.views[name].padded):
        tail.insert(0, stages.pop())
    return tail


class Tails:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._stages = {number: own for number, name in enumerate(columns.views) if (own := tail_of(columns, name))}
        stages = [stage for own in self._stages.values() for stage in own]
        self._launcher = Launcher(columns, stages) if stages else None

    def run(self, outputs: dict[str, torch.Tensor]) -> None:
        """Adds "planes N", float32 [lines, channels, height, width], for each output "resized N"."""
        if not self._launcher:
            return
        names, device = list(self._columns.views), outputs["table"].device
        with cupy_on_torchs_stream(device) as cupy:
            table = cupy.from_dlpack(outputs["table"])
            for number, stages in self._stages.items():
                view, pixels = self._columns.views[names[number]], outputs[f"resized {number}"]
                shape = pixels.shape[1:3] if pixels.dtype == torch.uint8 else pixels.shape[2:]
                for stage in stages:
                    out = torch.empty((len(table), view.channel_count, *shape), dtype=torch.float32, device=device)
                    source, target = cupy.from_dlpack(pixels), cupy.from_dlpack(out)
                    self._launcher.run(names[number], stage, source, target, table, max(shape))
                    pixels = out
                outputs[f"planes {number}"] = pixels
