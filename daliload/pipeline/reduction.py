"""On the CPU, large JPEGs are decoded at a reduced scale, which DALI cannot do.

libjpeg-turbo then skips most of its arithmetic and of its memory. DALI gets the reduced region as an uncompressed
image, and the views' boxes become fractional.
"""

import math
from concurrent.futures import Executor

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.pipeline.graph import uses_fused_kernel
from daliload.pipeline.runner import Setup
from daliload.pixels.table import BOX, SIZE, WINDOW
from daliload.pixels.views import Input
from daliload.sources.content import image_headers as h
from daliload.sources.content.images import jpeg_orientation
from daliload.sources.content.members import Members

_LARGE_IMAGE = 2_000_000  # pixels
_LARGE_REGION = 250_000
# The antialiasing filter still shrinks by this much, which keeps the result within a level of a full decode's.
_LEAST_RESIZE = 1.5
_FIRST_BYTES = 1 << 18
# For each EXIF orientation: whether to transpose the stored pixels, and then to mirror top to bottom and left to right.
_UPRIGHT = {
    1: (0, 0, 0),
    2: (0, 0, 1),
    3: (0, 1, 1),
    4: (0, 1, 0),
    5: (1, 0, 0),
    6: (1, 0, 1),
    7: (1, 1, 1),
    8: (1, 1, 0),
}


def read_reduced(setup: Setup, wanted: Input, members: Members, table: Array, threads: Executor) -> list[Array]:
    """The images for DALI. Where one has been reduced, its row of `table` is rewritten to match."""
    region = setup.columns.regions[wanted]
    boxes = [setup.columns.starts[name] + column for name in setup.columns.of(wanted) for column in (WINDOW, BOX)]
    factors = _factors(setup, wanted, table)
    large = (factors > 1) & (table[:, region + 2] * table[:, region + 3] >= _LARGE_REGION)
    if not large.any():
        return members.read().rows()

    def reduce(row: int) -> Array:
        # Read here, so that only as many large files are in memory as there are threads.
        content, factor = members.take([row]).read().values, int(factors[row])
        found = _decode(content, table[row, region : region + 4], factor, upright=wanted.exif_transpose)
        if found is None:
            return content
        pixels, corner = found
        for box in boxes:
            table[row, box : box + 4] /= factor
            table[row, box : box + 2] += corner
        table[row, region : region + 4] = 0, 0, *pixels.shape[:2]
        return _as_ppm(pixels)

    reduced, others = threads.map(reduce, large.nonzero()[0].tolist()), iter(members.take(~large).read().rows())
    return [next(reduced if is_large else others) for is_large in large]


def _factors(setup: Setup, wanted: Input, table: Array) -> Array:
    """For each row, the largest of 1, 2, 4 and 8 that all views of the image allow."""
    shrinks, region = np.full(len(table), 8.0), setup.columns.regions[wanted]
    for name, view in setup.columns.of(wanted).items():
        if not (setup.decoder.cpu_reduce and view.antialias and uses_fused_kernel(view, setup.decoder, gpu=setup.gpu)):
            return np.ones(len(table), int)
        own = table[:, setup.columns.starts[name] :]
        shrinks = np.minimum(shrinks, (own[:, BOX + 2 : BOX + 4] / own[:, SIZE : SIZE + 2]).min(axis=1) / _LEAST_RESIZE)
        # Against padding, the image's border would move by part of a reduced pixel.
        corner, extent = own[:, WINDOW : WINDOW + 2], own[:, WINDOW + 2 : WINDOW + 4]
        shrinks[((corner < 0) | (corner + extent > table[:, region + 2 : region + 4])).any(axis=1)] = 1
    return 2 ** np.log2(shrinks.clip(1)).astype(int)


def _decode(content: Array, region: Array, factor: int, *, upright: bool) -> tuple[Array, Array] | None:
    """The region's reduced pixels, and where its corner lies in them. None for what is left to DALI."""
    header = h.read_headers(Ragged(content, np.array([0, len(content)])), np.array([len(content)]))[0]
    height, width = int(header[h.HEIGHT]), int(header[h.WIDTH])
    if header[h.KIND] != h.JPEG or height * width <= _LARGE_IMAGE or content[header[h.FRAME] + 9] not in (1, 3):
        return None
    exif = int(header[h.EXIF])
    orientation = jpeg_orientation(content[exif : exif + _FIRST_BYTES].tobytes(), 0) if upright and exif else 1
    stored = content
    if orientation == 1:
        # A header that claims fewer rows stops the decoder below the region. Colour needs the next block's.
        height, stored = min(height, (int(region[0] + region[2]) // 16 + 2) * 16), content.copy()
        stored[header[h.FRAME] + 5 : header[h.FRAME] + 7] = divmod(height, 256)
    shape = math.ceil(height / factor), math.ceil(width / factor)
    import simplejpeg  # Only here, so that a GPU's path does without it.

    try:
        pixels = simplejpeg.decode_jpeg(stored, min_height=shape[0], min_width=shape[1], strict=False)
    except ValueError:
        return None
    if pixels.shape[:2] != shape:
        return None
    transposed, *mirrored = _UPRIGHT[orientation]
    pixels = np.flip(pixels.swapaxes(0, 1) if transposed else pixels, tuple(np.flatnonzero(mirrored).tolist()))
    # The last stored pixel may stand for fewer than `factor`, and mirroring brings it to the front.
    overhang = pixels.shape[:2] - np.array([width, height] if transposed else [height, width]) / factor
    corner = region[:2] / factor + np.where(mirrored, overhang, 0)
    (top, left), (bottom, right) = corner.astype(int), np.ceil(corner + region[2:] / factor).astype(int)
    return pixels[top:bottom, left:right], corner - (top, left)


def _as_ppm(pixels: Array) -> Array:
    header = np.frombuffer(b"P6 %d %d 255\n" % (pixels.shape[1], pixels.shape[0]), np.uint8)
    content = np.empty(len(header) + pixels.size, np.uint8)
    content[: len(header)] = header
    content[len(header) :].reshape(pixels.shape)[...] = pixels
    return content
