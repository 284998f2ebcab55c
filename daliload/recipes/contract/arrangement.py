"""How a recipe wants its samples to become rows and batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import check_count

_MOST_BUCKETS = 4096
_UNLIMITED = 2**31


@dataclass(frozen=True, kw_only=True)
class Arrangement:
    """`Recipe` explains the first four.

    Attributes:
        fits_any_bucket: Whether a sample can be cropped to another bucket than its own, to fill a run. Otherwise a
            shard's bucket repeats some of its samples.
        spans: Whether a sample gives several rows, as many as the recipe's `span_counts` says.
    """

    group_size: int = 1
    buckets: Sequence[Sequence[int]] | None = None
    bucket_run: int | None = None
    capacity: int | Sequence[int] | None = None
    fits_any_bucket: bool = True
    spans: bool = False

    def __post_init__(self) -> None:
        check_count("group_size", self.group_size)
        if self.buckets is not None:
            _check_buckets(self.buckets)
        if self.bucket_run is not None:
            check_count("bucket_run", self.bucket_run)
            if self.buckets is None:
                raise ValueError("bucket_run cannot act, since the recipe has no `buckets`. Leave it out.")
            if self.bucket_run % self.group_size:
                raise ValueError(f"bucket_run must be a multiple of group_size, which is {self.group_size}.")
        if self.packs and self.spans:
            raise ValueError("A row is a span of one sample, or several whole samples. Leave out `capacity`.")
        if self.packs:
            for limit in self._listed_limits() or [None]:
                check_count("capacity", limit)

    @property
    def packs(self) -> bool:
        return self.capacity is not None

    @property
    def bucket_count(self) -> int:
        """0 without buckets."""
        return 0 if self.buckets is None else len(self.buckets)

    @property
    def aspects(self) -> Array:
        widths, heights = np.array(self.buckets).T
        return widths / heights

    @property
    def limits(self) -> Array:
        """int64 [limits]: the capacity."""
        return np.array(self._listed_limits(), np.int64)

    def shown(self, amounts: Array | None = None) -> str:
        """A row's limits, or a sample's `amounts` of them. A capacity that is a named tuple lends them its names."""
        if amounts is None:
            amounts = self.limits
        limited = np.flatnonzero(self.limits < _UNLIMITED)
        if names := getattr(self.capacity, "_fields", None):
            return " and ".join(f"{names[limit]}={amounts[limit]}" for limit in limited)
        return str(amounts[limited].tolist())

    def _listed_limits(self) -> list[object]:
        return list(self.capacity) if isinstance(self.capacity, list | tuple) else [self.capacity]


def _check_buckets(buckets: Sequence[Sequence[int]]) -> None:
    if not 0 < len(buckets) <= _MOST_BUCKETS or any(np.shape(bucket) != (2,) for bucket in buckets):
        raise ValueError(f"buckets must be a list of up to {_MOST_BUCKETS} pairs of width and height.")
    for bucket in buckets:
        for side in bucket:
            check_count("A bucket's side", side)
