"""The one ledger of all that thins the data, held against `max_error_rate`. What a user filters out is not in it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from daliload.base.errors import BadSample, DataError, printable, spelt
from daliload.planning.measuring.tables import CUT, SHORTENED, TOO_LONG, UNJUDGED
from daliload.planning.plans import Plan
from daliload.planning.selecting.making import unweighed_example
from daliload.planning.selecting.selection import Selection
from daliload.sources.indexing.dataset import Dataset

_log = logging.getLogger("daliload")
FREE_FAILURES = 20
_REMEMBERED = 100_000  # bad samples, so that each is logged once
_DAMAGED = "damaged shards"
_FILES = "unreadable files"
_BAD = "bad samples"
_UNWEIGHED = "bad weights"


class Loss(NamedTuple):
    """Samples that are known before the first batch to have no row."""

    kind: str
    samples: int
    cause: str


class Losses(NamedTuple):
    """The samples that one source has lost."""

    found: list[Loss]
    total: int  # the samples that it would have without them
    free: int = FREE_FAILURES  # of a damaged shard's. None is, where each sample has many rows.

    @classmethod
    def of(cls, selection: Selection) -> "Losses":
        dataset = selection.dataset
        uncounted = list(_uncounted(dataset))
        found = [loss for loss in (*uncounted, *_without_rows(selection)) if loss.samples]
        total = int(dataset.counts.sum()) + sum(loss.samples for loss in uncounted)
        has_spans = selection.scan and selection.scan.measures.spans
        return cls(found, total, 0 if has_spans else FREE_FAILURES)

    def exceed(self, rate: float) -> bool:
        """A few are let pass whatever the rate: one file or sample, and some of a damaged shard."""
        damaged = sum(loss.samples for loss in self.found if loss.kind == _DAMAGED)
        return sum(loss.samples for loss in self.found) - min(damaged, self.free) > max(1, rate * self.total)

    def check(self, source: str, rate: float, *, strict: bool) -> None:
        causes = " ".join(f"{loss.cause.removesuffix('.')}." for loss in self.found[:3])
        lost = sum(loss.samples for loss in self.found)
        if self.exceed(rate):
            raise DataError(
                f"{source} would lose more than {spelt('max_error_rate', rate)} allows, "
                f"{lost:,} of {self.total:,} samples: {causes}"
            )
        for loss in self.found:
            if loss.kind == TOO_LONG:
                _log.warning("Left out %s.", printable(loss.cause))
            elif loss.kind in (UNJUDGED, _UNWEIGHED):
                if strict:
                    raise DataError(f"{loss.cause} Correct them or the setting, or pass {spelt('on_error', 'skip')}.")
                _log.warning("Left out since %s", printable(loss.cause))


def _uncounted(dataset: Dataset) -> Iterator[Loss]:
    """The samples that are in no shard's count."""
    for entry in dataset.left_out():
        if entry.lost:
            yield Loss(_FILES, entry.count, entry.explained)
    # Nothing says how many a shard without a declared count has lost, so it is taken to have been like the others.
    whole_counts = [notes.count for notes in dataset.seen.values() if not notes.damage]
    usual_count = sum(whole_counts) // max(len(whole_counts), 1)
    for number, notes in dataset.seen.items():
        if notes.damage and dataset.shards[number].samples is None:
            yield Loss(_DAMAGED, max(1, usual_count - notes.count), notes.damage[0])


def _without_rows(selection: Selection) -> Iterator[Loss]:
    """The samples that are counted, and that no pass will meet."""
    dataset = selection.dataset
    if scan := selection.scan:
        measures = scan.measures
        count = scan.total(UNJUDGED)
        cause = f"`where` cannot judge {count:,} of {dataset.counts.sum():,} samples, such as {scan.example(UNJUDGED)}"
        yield Loss(UNJUDGED, count, cause)
        if measures.kept or measures.value or measures.spans:  # Otherwise a lost sample keeps its row.
            cause = next(iter(dataset.damage), "shards have fewer samples than they are declared to have")
            yield Loss(_DAMAGED, scan.total(CUT), cause)
        if measures.lengths:
            count = scan.total(TOO_LONG)
            limits = measures.lengths.arrangement.shown()
            cause = f"{count:,} samples that are longer than a row of {limits}, such as {scan.example(TOO_LONG)}"
            yield Loss(TOO_LONG, count, f"{cause}. To train on them, raise that limit")
            count = scan.total(SHORTENED)
            cause = f"{count:,} samples lose their ends in a row of {limits}, such as {scan.example(SHORTENED)}"
            yield Loss(SHORTENED, count, f"{cause}. To keep those, raise that limit")
    if selection.weights and (count := selection.totals.unweighed):
        yield Loss(_UNWEIGHED, count, f"{count:,} samples have no weight, such as {unweighed_example(selection)}.")


class Ledger:
    """Adds the bad samples of a run to what was known at its start, logs them, and gives up when they are too many."""

    def __init__(self, max_error_rate: float, samples: int, known: Sequence[Losses], least_read: int = 0) -> None:
        """Bad samples are held against `least_read` samples at least, for an order in which they come together."""
        self._rate = max_error_rate
        self._samples = samples
        self._known: dict[str, int] = {}  # by kind
        for losses in known:
            for loss in losses.found:
                self._known[loss.kind] = self._known.get(loss.kind, 0) + loss.samples
        known_share = sum(self._known.values()) / sum(losses.total for losses in known)
        self._budget = self._reduced(max_error_rate, known_share)  # the share that the run itself may lose
        self.skipped = 0
        self.cut = 0  # the samples that the recipe has cut to fit
        self._read = 0
        self._least_read = least_read
        self._lost_rows = 0  # those of the skipped that a damaged shard no longer has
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
        newly_lost = max(0, self._in_shards - self._known.get(_DAMAGED, 0))
        if newly_lost > FREE_FAILURES + self._budget * self._samples:
            raise self._too_many(self._in_shards, self._samples, self._lost.values())
        skipped = self.skipped + plan.skipped
        lost_rows = self._lost_rows + plan.lost
        read = max(self._read, before) + plan.tried
        budget = self._reduced(self._budget, newly_lost / self._samples)
        if skipped - lost_rows > FREE_FAILURES + budget * max(read, self._least_read):
            raise self._too_many(skipped, read, self._seen.values())
        self.skipped = skipped
        self._lost_rows = lost_rows
        self._read = read
        self.cut += plan.cut

    def _reduced(self, budget: float, spent: float) -> float:
        """A rate of 1 allows anything."""
        return budget if self._rate >= 1 else max(0.0, budget - spent)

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
