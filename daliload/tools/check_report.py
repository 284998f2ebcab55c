"""What `daliload check` has found of one source."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from daliload.base.errors import BadSample, listed, printable


@dataclass
class Report:
    source: str
    shards: int
    samples: int
    stored: list[str]  # the names of the members or columns
    fields: dict[str, int]  # how many samples have each field of the recipe
    damaged_shards: list[str]
    inventory: dict[str, Any]
    classes: list[str]
    layout: str  # as it is printed
    bad: list[BadSample] = field(default_factory=list)
    doubtful: list[BadSample] = field(default_factory=list)  # one for each cause
    bad_keys: list[str] = field(default_factory=list)  # as the lines of a file of keys
    saved_selection: str | None = None
    packing: list[str] = field(default_factory=list)
    lost: list[dict[str, Any]] = field(default_factory=list)  # beside the bad samples: kind, samples and cause
    loses_too_much: bool = False  # for a loader to start
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # what the recipe counts: by title and value
    means: dict[str, float] = field(default_factory=dict)  # what it averages
    shares: dict[str, float] = field(default_factory=dict)  # each class's, after weighting

    def __str__(self) -> str:
        fields = ", ".join(f"{name} ({count:,})" for name, count in self.fields.items())
        lost = Counter((sample.shard, sample.cause) for sample in self.bad if sample.lost_with_it)
        lines = [
            *(f"damaged: {damage}" for damage in self.damaged_shards),
            *(f"bad: {sample}" for sample in self.bad if not sample.lost_with_it),
            *(f"bad: {count:,} samples of {shard}: {cause}" for (shard, cause), count in lost.items()),
            *(f"doubtful: {sample}" for sample in self.doubtful),
            *(f"lost: {own['samples']:,} ({own['kind']}): {own['cause']}" for own in self.lost),
            *self.layout.splitlines(),
            f"{self.source}: {self.samples:,} samples in {self.shards:,} shards; "
            f"{len(self.bad):,} bad samples, {len(self.damaged_shards):,} damaged shards.",
            f"Stored: {', '.join(self.stored)}",
            f"Read by the recipe: {fields}",
        ]
        for title, counts in self.counts.items():
            lines.append(f"By {title}: " + listed((f"{value} ({count:,})" for value, count in counts.items()), 100))
        lines += [f"Mean {title}: {mean:.3f}" for title, mean in self.means.items()]
        if self.shares:
            lines.append(
                "After weighting: " + listed((f"{name} ({own:.1%})" for name, own in self.shares.items()), 100)
            )
        lines += self.packing
        if self.saved_selection:
            lines.append(f"Saved the selection as {self.saved_selection}")
        return "\n".join(map(printable, lines))
