"""The plan of a load's images: their sizes, their crops, and the table for the pipeline."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from daliload.base.arrays import Array, Ragged
from daliload.base.draws import Random
from daliload.drop_in.compose.program import Program
from daliload.drop_in.torch_loader.moving.deferring import Stored
from daliload.drop_in.torch_loader.outcomes import VIEW, LoadPlan
from daliload.pixels.table import Columns
from daliload.planning.drafts import Choices, Seats
from daliload.planning.pixels import describe_pixels
from daliload.planning.plans import bundle_arrays
from daliload.recipes.values import Reading
from daliload.sources.content.images import Images, inspect_images
from daliload.sources.content.members import Files, Members
from daliload.sources.source import Source

_PILLOWS_BITS = 8  # Pillow clips deeper grey levels, so such a file is left to it.


class CroppedImages:
    """Each image draws from its key. `unfit` lists those that DALI cannot show as torch would."""

    def __init__(self, stored: Sequence[Stored], keys: Array, program: Program) -> None:
        self._images = _inspected(stored)
        self._crops, unfit = program.crops(self._images.sizes, Random(0, keys))
        self.unfit = sorted({*self._images.faults, *unfit})

    def plan(self, columns: Columns, seats: Array) -> LoadPlan:
        """`seats` is int [images, 2]: each one's row in the load, and its number within that item."""
        count = len(seats)
        choices = Choices(Seats.alone(count), {(VIEW,): self._crops}, Reading({VIEW: self._images}), {})
        pixels = describe_pixels([(np.arange(count), choices)], columns, count)
        bundle, _ = bundle_arrays({}, count)
        return LoadPlan(count, pixels.table, pixels.images, {VIEW: seats}, pixels.leading, bundle, order=[(VIEW,)])


def _inspected(stored: Sequence[Stored]) -> Images:
    """Pixels need no look, since their form has been checked."""
    pixels = {line: image for line, image in enumerate(stored) if isinstance(image, np.ndarray)}
    files = {line: image for line, image in enumerate(stored) if line not in pixels}
    sizes = np.ones((len(stored), 2), np.int64)
    placed = []
    faults = {}
    if pixels:
        sizes[list(pixels)] = [image.shape[:2] for image in pixels.values()]
        placed.append((np.array(list(pixels)), Members.of_decoded(list(pixels.values()))))
    if files:
        lines = np.array(list(files))
        settings: dict[str, Any] = {"max_pixels": Image.MAX_IMAGE_PIXELS or Source.max_pixels, "bits": _PILLOWS_BITS}
        found = inspect_images(_members_of(list(files.values())), indices=False, upright=False, **settings)
        sizes[lines] = np.maximum(found.sizes, 1)
        faults = {int(lines[number]): cause for number, cause in found.faults.items()}
        placed.append((lines, found.members))
    return Images(Members.placed(placed, len(stored)), sizes, np.ones(len(stored), np.int64), faults)


def _members_of(files: Sequence[Any]) -> Members:
    """Each is a path or a file's content. One that cannot be read is empty, and so a fault."""
    held = Members.in_memory(Ragged.of_bytes([file if isinstance(file, bytes) else b"" for file in files]))
    numbers, offsets, sizes = held.file.copy(), held.offset.copy(), held.size.copy()
    paths: list[str] = []
    for line, file in enumerate(files):
        if isinstance(file, str) and os.access(file, os.R_OK) and os.path.isfile(file):
            numbers[line] = len(paths)
            offsets[line] = 0
            sizes[line] = os.path.getsize(file)
            paths.append(os.path.abspath(file))
    return Members(Files(paths), numbers, offsets, sizes, held.encoding, held.data)
