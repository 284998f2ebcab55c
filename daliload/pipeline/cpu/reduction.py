"""On the CPU, large JPEGs are decoded at a reduced scale, which DALI cannot do.

libjpeg-turbo then skips most of its arithmetic and of its memory. DALI gets the reduced region as an uncompressed
image, and the views' boxes become fractional.
"""

import math
from concurrent.futures import Executor

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.pipeline.cpu.bands import band_of
from daliload.pipeline.setup import Setup
from daliload.pixels.orientation import is_sideways, mirrors
from daliload.pixels.table import BOX, ORIENTATION, SIZE, WINDOW
from daliload.pixels.views import Input
from daliload.sources.content import image_headers as h
from daliload.sources.content.members import Members

_LARGE_IMAGE = 2_000_000  # pixels
_LARGE_REGION = 250_000
# The antialiasing filter still shrinks by this much, which keeps the result within a level of a full decode's.
_LEAST_RESIZE = 1.5


def read_reduced(setup: Setup, wanted: Input, members: Members, table: Array, threads: Executor) -> list[Array]:
    """The images for DALI. Where one has been reduced, its row of `table` is rewritten to match."""
    region = setup.columns.regions[wanted]
    boxes = [setup.columns.starts[name] + column for name in setup.columns.of(wanted) for column in (WINDOW, BOX)]
    factors = _factors(setup, wanted, table)
    large = (factors > 1) & (table[:, region + 2] * table[:, region + 3] >= _LARGE_REGION)
    if not large.any():
        return members.rows()
    stored = setup.columns.stored_regions(table, wanted)

    def reduce(row: int) -> Array:
        # Read here, so that only as many large files are in memory as there are threads.
        content, factor = members.take([row]).read().values, int(factors[row])
        found = _decode(content, stored[row], factor)
        if found is None:
            return content
        (pixels, near, far), orientation = found, int(table[row, region + ORIENTATION])
        axes = slice(None, None, -1 if is_sideways(orientation) else 1)
        for box in boxes:
            table[row, box : box + 4] /= factor
            table[row, box : box + 2] += np.where(mirrors(orientation), far[axes], near[axes])
        table[row, region : region + ORIENTATION] = 0, 0, *pixels.shape[:2][axes] * 2
        return _as_ppm(pixels)

    reduced, others = threads.map(reduce, large.nonzero()[0].tolist()), iter(members.take(~large).read().rows())
    return [next(reduced if is_large else others) for is_large in large]


def _factors(setup: Setup, wanted: Input, table: Array) -> Array:
    """For each row, the largest of 1, 2, 4 and 8 that all views of the image allow."""
    shrinks, region = np.full(len(table), 8.0), setup.columns.regions[wanted]
    for name, view in setup.columns.of(wanted).items():
        if not (setup.decoder.cpu_reduce and view.antialias and setup.fuses(view)):
            return np.ones(len(table), int)
        own = table[:, setup.columns.starts[name] :]
        shrinks = np.minimum(shrinks, (own[:, BOX + 2 : BOX + 4] / own[:, SIZE : SIZE + 2]).min(axis=1) / _LEAST_RESIZE)
        # Against padding, the image's border would move by part of a reduced pixel.
        corner, extent = own[:, WINDOW : WINDOW + 2], own[:, WINDOW + 2 : WINDOW + 4]
        shrinks[((corner < 0) | (corner + extent > table[:, region + 2 : region + 4])).any(axis=1)] = 1
    return 2 ** np.log2(shrinks.clip(1)).astype(int)


def _decode(content: Array, region: Array, factor: int) -> tuple[Array, Array, Array] | None:
    """The reduced pixels that hold a stored region, and how far they reach beyond its near and its far corner.

    None for what is left to DALI.
    """
    header = h.read_headers(Ragged(content, np.array([0, len(content)])), np.array([len(content)]))[0]
    height, width = int(header[h.HEIGHT]), int(header[h.WIDTH])
    if header[h.KIND] != h.JPEG or height * width <= _LARGE_IMAGE or content[header[h.FRAME] + 9] not in (1, 3):
        return None
    band = band_of(content, header, int(region[0]), int(region[0] + region[2]))
    shape = math.ceil(band.height / factor), math.ceil(width / factor)
    import simplejpeg  # Only here, so that a GPU's path does without it.

    try:
        pixels = simplejpeg.decode_jpeg(band.jpeg, min_height=shape[0], min_width=shape[1], strict=False)
    except ValueError:
        return None
    if pixels.shape[:2] != shape:
        return None
    near = (region[:2] - (band.top, 0)) / factor
    far = near + region[2:] / factor
    (top, left), (bottom, right) = near.astype(int), np.ceil(far).astype(int)
    return pixels[top:bottom, left:right], near - (top, left), (bottom, right) - far


def _as_ppm(pixels: Array) -> Array:
    header = np.frombuffer(b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]), np.uint8)
    content = np.empty(len(header) + pixels.size, np.uint8)
    content[: len(header)] = header
    content[len(header) :].reshape(pixels.shape)[...] = pixels
    return content
