"""Builds the order of a mixture's rows from `order/`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.order.blend import Blend
from daliload.order.buckets import BucketPasses
from daliload.order.cells import CellPasses
from daliload.order.passes import Passes
from daliload.planning.parts import OpenPart


class Shuffling(NamedTuple):
    """The loader's settings that decide the order of every part."""

    seed: int
    shuffle: bool
    window: int
    lanes: int


class Order(NamedTuple):
    """From a position to a part, and to a shard and a row there."""

    blend: Blend
    passes: Sequence[Passes]  # each part's

    def shards_at(self, positions: Array) -> list[tuple[int, int]]:
        """The parts and the shards that these positions lie in."""
        owners, inner = self.blend.locate(positions)
        places = []
        for part, passes in enumerate(self.passes):
            of_part = inner[owners == part]
            shards = passes.locate(of_part, np.zeros_like(of_part))[0]
            places += [(part, shard) for shard in np.unique(shards).tolist()]
        return places

    def repeated(self, positions: Array) -> Array:
        """Which positions of one batch only fill a bucket's run, with a sample that the pass has elsewhere."""
        if not isinstance(self.passes[0], BucketPasses):
            return np.zeros(len(positions), bool)
        owners, inner = self.blend.locate(positions)
        passes = self.passes[owners[0]]  # With buckets, a batch has one part.
        assert isinstance(passes, BucketPasses)
        return passes.repeated(inner)


def passes_of(part: OpenPart, shuffling: Shuffling, *, number: int, repeats: int, bucket_run: int) -> Passes:
    """`number` keys the part's shuffles."""
    selection = part.selection
    arrangement = part.arrangement
    settings: dict[str, Any] = shuffling._asdict() | {"repeats": repeats, "part": number}
    if arrangement.bucket_count:
        is_rigid = not arrangement.fits_any_bucket
        return BucketPasses(selection.cells(), arrangement.aspects, bucket_run, rigid=is_rigid, **settings)
    if selection.weights:
        return CellPasses(selection.cells(), **settings)
    return Passes(selection.counts, **settings)
