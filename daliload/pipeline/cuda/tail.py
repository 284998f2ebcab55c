"""The stages that end a view, which run on what DALI's graph has given."""

from typing import Any

import torch

from daliload.base.arrays import Array
from daliload.pipeline.cuda.kernels import Launcher
from daliload.pipeline.cuda.streams import cupy_on_torchs_stream
from daliload.pipeline.stages import Stage, stages_of
from daliload.pixels.table import SIZE, Columns
from daliload.pixels.views import View


def tail_of(columns: Columns, name: str) -> list[Stage]:
    """The compiled stages after the last of a user's. Pieces are cut within the graph, and so have none."""
    stages, tail = stages_of(columns, name, fused=False), list[Stage]()
    while stages and stages[-1].compiled and not columns.views[name].pieces:
        tail.insert(0, stages.pop())
    return tail


class Tails:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._stages = {number: own for number, name in enumerate(columns.views) if (own := tail_of(columns, name))}
        stages = [stage for own in self._stages.values() for stage in own]
        self._launcher = Launcher(columns, stages) if stages else None

    def run(self, outputs: dict[str, torch.Tensor], lines: Array) -> None:
        """Adds "planes N", float32 [lines, channels, height, width], for each output "resized N".

        `lines` is the table on the host. The images of a padded view lie end to end.
        """
        if not self._launcher:
            return
        names, device = list(self._columns.views), outputs["table"].device
        with cupy_on_torchs_stream(device) as cupy:
            table = cupy.from_dlpack(outputs["table"])
            for number, stages in self._stages.items():
                view, pixels = self._columns.views[names[number]], outputs[f"resized {number}"]
                sizes = lines[:, self._columns.starts[names[number]] + SIZE :][:, :2].astype(int)
                for stage in stages:
                    out = torch.empty(pixels.numel(), dtype=torch.float32, device=device)
                    source, target = cupy.from_dlpack(pixels), cupy.from_dlpack(out)
                    self._launcher.run(names[number], stage, source, target, table, int(sizes.max()))
                    pixels = out
                outputs[f"planes {number}"] = _stacked(pixels, sizes, view, cupy)


def _stacked(flat: torch.Tensor, sizes: Array, view: View, cupy: Any) -> torch.Tensor:
    shape = len(sizes), view.channel_count, *(view.shape if view.size else sizes.max(axis=0).tolist())
    if (sizes == shape[2:]).all():
        return flat.view(shape)
    planes = flat.new_empty(shape)
    rows = cupy.from_dlpack(planes)
    rows.fill(view.padding * (view.channels == "index"))
    images = cupy.split(cupy.from_dlpack(flat), (view.channel_count * sizes.prod(axis=1)).cumsum()[:-1].tolist())
    for row, image, (height, width) in zip(rows, images, sizes.tolist(), strict=True):
        row[:, :height, :width] = image.reshape(-1, height, width)
    return planes
