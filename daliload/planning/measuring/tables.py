"""What a scan keeps of a shard. Saved selections store these structs, and states record their digests."""

from collections import Counter
from typing import SupportsInt

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import printable
from daliload.base.identity import digest
from daliload.planning.arranging.rows import ShardRows
from daliload.recipes.contract.arrangement import Arrangement

# What a summary counts
CUT = "cut"  # the declared samples that the shard has lost
UNJUDGED = "unjudged"  # those that `where` cannot be asked of
LISTED = "listed"  # those that `keys` names; its example is any key
LISTED_AS_FILES = "listed as files"
HAS = "has "  # with a column's name
BAD = "bad"
LEFT_OUT = "left out"  # by the recipe, which has given them no bucket
TOO_LONG = "too long"
SHORTENED = "shortened"  # by the recipe, so that they fit
SPANNED = "spanned"  # the stored samples that have spans
WITHOUT_SPANS = "without spans"
USED = "used"  # of the rows' first limit
WARNED = "warned: "  # with a cause


class Tally:
    """The counts and examples of a summary, as they are gathered."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def add(self, name: str, count: SupportsInt = 1, example: object = None) -> None:
        name = printable(name)
        self.counts[name] += int(count)
        if example is not None:
            self.examples.setdefault(name, printable(str(example)))

    def merge(self, later: "Tally") -> None:
        self.counts.update(later.counts)
        self.examples = later.examples | self.examples


class Summary(msgspec.Struct):
    """All that a start needs, unless there are weights."""

    cells: list[int]  # the rows of each bucket
    samples: int  # With spans, each counts as one.
    digest: str  # of the rows; empty if each stored sample has one of its own
    values_digest: str = ""
    counts: dict[str, int] = {}
    examples: dict[str, str] = {}

    @property
    def rows(self) -> int:
        return sum(self.cells)


class Table(msgspec.Struct, omit_defaults=True):
    summary: Summary
    members: bytes  # uint32: the stored samples, row after row
    lengths: bytes  # uint32: how many each row has
    buckets: bytes = b""  # uint16: each row's
    values: bytes = b""  # float64: for each stored sample, the class or the number that its weight goes by
    spans: bytes = b""  # uint32: with spans, the above are of samples, and each has so many rows

    @classmethod
    def of(cls, rows: ShardRows, values: Array | None, stored: int, arrangement: Arrangement, tally: Tally) -> "Table":
        """`stored` is how many samples the shard has."""
        cells = np.bincount(rows.buckets, rows.counts, arrangement.bucket_count or 1).astype(np.int64).tolist()
        table = cls(
            Summary(cells, len(rows.members.values), "", "", dict(tally.counts), tally.examples),
            rows.members.values.astype("<u4").tobytes(),
            rows.members.lengths.astype("<u4").tobytes(),
            rows.buckets.astype("<u2").tobytes() if arrangement.bucket_count else b"",
            b"" if values is None else values.astype("<f8").tobytes(),
        )
        every_sample = np.arange(stored, dtype="<u4").tobytes()
        if rows.spans is not None:
            table.spans = rows.spans.astype("<u4").tobytes()
            table.summary.samples = sum(cells)
            table.summary.counts[SPANNED] = len(rows.spans)
            table.summary.digest = digest(table.members, table.buckets, table.spans)
        elif table.buckets and arrangement.packs:
            table.summary.digest = digest(table.members, table.lengths, table.buckets)
        elif table.buckets:
            table.summary.digest = digest(table.members, table.buckets)
        elif table.members != every_sample or len(rows.buckets) != stored:
            table.summary.digest = digest(table.members, table.lengths)
        if table.values:
            table.summary.values_digest = digest(every_sample, table.values)
        return table

    @property
    def rows(self) -> ShardRows:
        lengths = np.frombuffer(self.lengths, "<u4")
        bounds = np.append(0, lengths.cumsum(dtype=np.int64))
        members = Ragged(np.frombuffer(self.members, "<u4").astype(np.int64), bounds)
        buckets = np.frombuffer(self.buckets, "<u2") if self.buckets else np.zeros(len(lengths), np.uint16)
        has_spans = SPANNED in self.summary.counts
        return ShardRows(members, buckets, np.frombuffer(self.spans, "<u4").astype(np.int64) if has_spans else None)

    @property
    def stored_values(self) -> Array:
        return np.frombuffer(self.values, "<f8")
