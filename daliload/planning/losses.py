"""The one ledger of all that thins the data, held against `max_error_rate`. What a user filters out is not in it."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

from daliload.base.errors import BadSample, DataError, printable, spelt
from daliload.planning.plans import Plan
from daliload.planning.scans.packing import TOO_LONG, shown_limits
from daliload.recipes.base import Recipe
from daliload.sources.filters import UNJUDGED
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.selection import CUT, Selection

_log = logging.getLogger("daliload")
FREE_FAILURES = 20
_REMEMBERED = 100_000  # bad samples, so that each is logged once
_DAMAGED, _FILES, _BAD, _UNWEIGHED = "damaged shards", "unreadable files", "bad samples", "bad weights"


class Loss(NamedTuple):
    """Samples that are known before the first batch to have no row."""

    kind: str
    samples: int
    cause: str


class Losses(NamedTuple):
    """Those of one source."""

    found: list[Loss]
    total: int  # the samples that it would have without them

    @classmethod
    def of(cls, dataset: Dataset, recipe: Recipe | None, kept: Selection | None, packed: Selection | None) -> "Losses":
        found = [Loss(_FILES, entry.count, entry.explained) for entry in dataset.left_out() if entry.lost]
        # Nothing says how many a shard without a declared count has lost, so it is taken to have been like the others.
        whole = [notes.count for notes in dataset.seen.values() if not notes.damage]
        for number, notes in dataset.seen.items():
            if notes.damage and dataset.shards[number].samples is None:
                found.append(Loss(_DAMAGED, max(1, sum(whole) // max(len(whole), 1) - notes.count), notes.damage[0]))
        if kept:
            stored = int(dataset.counts.sum())
            unjudged, example = kept.total(UNJUDGED)
            found.append(
                Loss(UNJUDGED, unjudged, f"`where` cannot judge {unjudged:,} of {stored:,} samples, such as {example}")
            )
            cause = next(iter(dataset.damage), "shards have fewer samples than they are declared to have")
            found.append(Loss(_DAMAGED, kept.total(CUT)[0], cause))
        if packed and recipe:
            count, example = packed.total(TOO_LONG)
            cause = f"{count:,} samples that are longer than a row of {shown_limits(recipe)}, such as {example}"
            found.append(Loss(TOO_LONG, count, f"{cause}. To train on them, raise that limit"))
        absent = sum(loss.samples for loss in found if loss.kind == _FILES or (loss.kind == _DAMAGED and not kept))
        return cls([loss for loss in found if loss.samples], int(dataset.counts.sum()) + absent)

    def with_unweighed(self, count: int, example: str) -> "Losses":
        cause = f"{count:,} samples have no weight, such as {example}."
        return self._replace(found=[*self.found, Loss(_UNWEIGHED, count, cause)]) if count else self

    def exceed(self, rate: float) -> bool:
        """A few are let pass whatever the rate: one file or sample, and some of a damaged shard."""
        damaged = sum(loss.samples for loss in self.found if loss.kind == _DAMAGED)
        return sum(loss.samples for loss in self.found) - min(damaged, FREE_FAILURES) > max(1, rate * self.total)

    def check(self, source: str, rate: float, *, strict: bool) -> None:
        causes = " ".join(f"{loss.cause.removesuffix('.')}." for loss in self.found[:3])
        lost = sum(loss.samples for loss in self.found)
        if self.exceed(rate):
            raise DataError(
                f"{source} would lose more than {spelt('max_error_rate', rate)} allows, "
                f"{lost:,} of {self.total:,} samples: {causes}"
            )
        for loss in (loss for loss in self.found if loss.kind in (UNJUDGED, TOO_LONG, _UNWEIGHED)):
            if strict and loss.kind != TOO_LONG:
                raise DataError(f"{loss.cause} Correct them or the setting, or pass {spelt('on_error', 'skip')}.")
            _log.warning("Left out %s", printable(f"{loss.cause}." if loss.kind == TOO_LONG else f"since {loss.cause}"))


class Ledger:
    """Adds the bad samples of a run to what was known at its start, logs them, and gives up when they are too many."""

    def __init__(self, max_error_rate: float, samples: int, known: Sequence[Losses]) -> None:
        self._rate, self._samples = max_error_rate, samples
        self._known: dict[str, int] = {}
        for loss in (loss for own in known for loss in own.found):
            self._known[loss.kind] = self._known.get(loss.kind, 0) + loss.samples
        self._left = max(0.0, max_error_rate - sum(self._known.values()) / sum(own.total for own in known))
        self._left = max_error_rate if max_error_rate >= 1 else self._left
        self.skipped = self._read = self._lost_rows = 0
        self._lost: dict[str, BadSample] = {}  # for each shard that has lost samples, one of them
        self._remarked: set[tuple[str, str]] = set()
        self._seen: dict[tuple[str, str], BadSample] = {}

    @property
    def report(self) -> dict[str, int]:
        """The samples that are lost, by kind."""
        damaged = max(self._known.get(_DAMAGED, 0), self._in_shards)
        found = self._known | {_DAMAGED: damaged, _BAD: self.skipped - self._lost_rows}
        return {kind: count for kind, count in found.items() if count}

    def add(self, plan: Plan, before: int) -> None:
        """`before` is this rank's share of the samples that precede the step, so that a resumed run has its budget."""
        self._log(plan)
        # A lost shard may fill the first steps, so it is held against the whole data set and not against those.
        lost = self._in_shards
        if lost - self._known.get(_DAMAGED, 0) > FREE_FAILURES + self._left * self._samples:
            raise self._too_many(lost, self._samples, self._lost.values())
        skipped, read = self.skipped + plan.skipped, max(self._read, before) + plan.tried
        left = (
            self._left
            if self._rate >= 1
            else max(0.0, self._left - max(0, lost - self._known.get(_DAMAGED, 0)) / self._samples)
        )
        if skipped - self._lost_rows - plan.lost > FREE_FAILURES + left * read:
            raise self._too_many(skipped, read, self._seen.values())
        self.skipped, self._read, self._lost_rows = skipped, read, self._lost_rows + plan.lost

    @property
    def _in_shards(self) -> int:
        return sum(bad.lost_with_it for bad in self._lost.values())

    def _log(self, plan: Plan) -> None:
        for remark in plan.remarks:
            if (remark.field, remark.cause) not in self._remarked:
                self._remarked.add((remark.field, remark.cause))
                _log.warning("Using this sample, and others like it: %s", remark)
        for bad in plan.bad:
            if bad.lost_with_it:
                if self._lost.setdefault(bad.shard, bad) is bad:
                    _log.warning("Skipping %s. Stand-ins take the place of all %d.", bad, bad.lost_with_it)
            elif (bad.shard, bad.key) not in self._seen:
                _log.warning("Skipping %s", bad)
                self._seen[bad.shard, bad.key] = bad
                if len(self._seen) > _REMEMBERED:
                    del self._seen[next(iter(self._seen))]

    def _too_many(self, count: int, total: int, samples: Collection[BadSample]) -> DataError:
        others = "".join(f" and {number:,} more are lost ({kind})" for kind, number in self._known.items())
        return DataError(
            f"{count} of {total} samples are bad{others}, more than {spelt('max_error_rate', self._rate)} allows. "
            + BadSample.summary(samples)
        )
