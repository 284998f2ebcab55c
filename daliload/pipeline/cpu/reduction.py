"""On the CPU, large JPEGs are decoded at a reduced scale, which DALI cannot do.

libjpeg-turbo then skips most of its arithmetic and of its memory. DALI gets the reduced region as pixels, and the
views' boxes become fractional.
"""

import math

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.pipeline.cpu.bands import band_of
from daliload.pipeline.setup import Setup
from daliload.pixels.orientation import is_sideways, mirrors
from daliload.pixels.table import BOX, ORIENTATION, REGION, SIZE, WHOLE, WINDOW, Columns
from daliload.pixels.views import Input
from daliload.sources.content import image_headers as h
from daliload.sources.content.soundness import lacks_scans

_LARGE_IMAGE = 2_000_000  # pixels
_LARGE_REGION = 250_000
# The antialiasing filter still shrinks by this much, which keeps the result within a level of a full decode's.
_LEAST_RESIZE = 1.5


def factors_of(setup: Setup, wanted: Input, table: Array) -> Array:
    """For each line, the largest of 1, 2, 4 and 8 that all views of the image allow. It is 1 for a small image."""
    shrinks, region = np.full(len(table), 8.0), setup.columns.regions[wanted]
    for name, view in setup.columns.of(wanted).items():
        if not (setup.decoder.cpu_reduce and view.antialias and setup.fuses(view)):
            return np.ones(len(table), int)
        own = table[:, setup.columns.starts[name] :]
        shrinks = np.minimum(shrinks, (own[:, BOX + 2 : BOX + 4] / own[:, SIZE : SIZE + 2]).min(axis=1) / _LEAST_RESIZE)
        # Against padding, the image's border would move by part of a reduced pixel.
        corner, extent = own[:, WINDOW : WINDOW + 2], own[:, WINDOW + 2 : WINDOW + 4]
        shrinks[((corner < 0) | (corner + extent > table[:, region + 2 : region + 4])).any(axis=1)] = 1
    shrinks[table[:, region + REGION + 2 : region + WHOLE].prod(axis=1) < _LARGE_REGION] = 1
    shrinks[table[:, region + WHOLE : region + ORIENTATION].prod(axis=1, dtype=float) <= _LARGE_IMAGE] = 1
    return 2 ** np.log2(shrinks.clip(1)).astype(int)


class Reduction:
    """A region of one JPEG, at a reduced scale. Sizes and boxes are those of the image as it is stored."""

    def __init__(self, content: Array, header: Array, region: list[int], factor: int) -> None:
        self.content, self.factor = content, factor
        self._header, self._region = header, region
        self.size = [math.ceil(header[side] / factor) for side in (h.HEIGHT, h.WIDTH)]
        near = np.array(region[:2]) / factor
        far = near + np.array(region[2:]) / factor
        corner, end = np.floor(near), np.ceil(far)
        self.box: list[int] = np.concatenate([corner, end - corner]).astype(int).tolist()  # in whole reduced pixels
        self._before, self._beyond = near - corner, end - far  # how far that box reaches past the region

    @classmethod
    def of(cls, content: Array, region: list[int], factor: int) -> "Reduction | None":
        """None for a factor of 1, and for anything but a grey or a colour JPEG."""
        if factor == 1:
            return None
        header = h.read_headers(Ragged(content, np.array([0, len(content)])), np.array([len(content)]))[0]
        if header[h.KIND] != h.JPEG or content[header[h.FRAME] + 9] not in (1, 3):
            return None
        return cls(content, header, region, factor)

    def decode_region(self) -> Array | None:
        """The pixels within `box`. None for what is left to DALI."""
        band = band_of(self.content, self._header, self._region[0], self._region[0] + self._region[2])
        pixels = _decoded(band.jpeg, [math.ceil(band.height / self.factor), self.size[1]], strict=False)
        if pixels is None:
            return None
        top, left, height, width = self.box
        top -= band.top // self.factor
        return pixels[top : top + height, left : left + width]

    def decode_whole(self) -> Array | None:
        """None also for damage that the decoder would paint over, since it may paint a band otherwise."""
        return None if lacks_scans(self.content) else _decoded(self.content, self.size, strict=True)

    def rewrite(self, line: Array, columns: Columns, wanted: Input) -> None:
        """Change a line of the table, so that its views show the same of the reduced region."""
        start = columns.regions[wanted]
        orientation = int(line[start + ORIENTATION])
        upright_axes = [1, 0] if is_sideways(orientation) else [0, 1]
        shift = np.where(mirrors(orientation), self._beyond[upright_axes], self._before[upright_axes])
        for name in columns.of(wanted):
            for column in (WINDOW, BOX):
                box = line[columns.starts[name] + column :][:4]
                box /= self.factor
                box[:2] += shift
        line[start + REGION + 2 : start + WHOLE] = np.array(self.box[2:])[upright_axes]


def _decoded(jpeg: Array, size: list[int], *, strict: bool) -> Array | None:
    import simplejpeg  # Only here, so that a GPU's path does without it.

    try:
        pixels: Array = simplejpeg.decode_jpeg(jpeg, min_height=size[0], min_width=size[1], strict=strict)
    except ValueError:
        return None
    return pixels if list(pixels.shape[:2]) == size else None
