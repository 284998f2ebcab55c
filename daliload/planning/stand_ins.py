"""Drafts some rows of one part. Bad and excluded samples leave their rows, and an empty row gets a stand-in."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.draws import Random, fold_pairs
from daliload.base.errors import BadSample, DataError, RejectedError, spelt
from daliload.order.buckets import BucketPasses
from daliload.order.passes import WINDOW_ATTEMPTS, Passes
from daliload.planning.drafts import Draft, Seats, draft_rows
from daliload.planning.parts import OpenPart
from daliload.sources.indexing.rows import Rows
from daliload.sources.key_lists import KeyList

_MOST_ATTEMPTS = 10 * WINDOW_ATTEMPTS
# Samples that only the decoder found bad: (row, attempt, slot), with the field and the cause.
Banned = Mapping[tuple[int, int, int], tuple[str, str]]


class Spots(NamedTuple):
    """Where some rows of one part stand."""

    positions: Array  # in the stream
    inner: Array  # in the part's own passes
    groups: Array  # as `Random` takes them


class Seating:
    """The samples that some rows have at present."""

    def __init__(self, part: OpenPart, passes: Passes, inner: Array) -> None:
        self._part = part
        self._passes = passes
        self._inner = inner
        self.attempts = np.zeros_like(inner)  # for each row, how many have been passed over
        self.skipped = np.zeros_like(inner)  # its slots that have met a bad sample
        self.lost = np.zeros_like(inner)  # those of them whose own sample a shard has lost
        self.bad: list[BadSample] = []
        self._dropped: set[tuple[int, int]] = set()  # the row and the slot of each
        self._counted: set[tuple[int, int]] = set()

    def samples(self) -> tuple[Rows, Seats]:
        shards, rows = self._passes.locate(self._inner, self.attempts)
        members, spans = self._part.selection.members(shards, rows)
        owners = members.owners
        slots = np.arange(len(owners)) - members.bounds[owners]
        stays = np.ones(len(owners), bool)
        stays[[members.bounds[row] + slot for row, slot in self._dropped]] = False
        samples = self._part.dataset.rows(shards[owners[stays]], members.values[stays])
        return samples, Seats(owners[stays], slots[stays], spans)

    def drop(self, unwanted: Mapping[int, BadSample | None], seats: Seats) -> None:
        """Some of the last `samples`, by their number there. An excluded one comes with None."""
        remaining = np.bincount(seats.rows)
        for number, bad in unwanted.items():
            row = int(seats.rows[number])
            seat = row, int(seats.slots[number])
            if bad and seat not in self._counted:
                self._counted.add(seat)
                self.skipped[row] += 1
                self.lost[row] += bool(bad.lost_with_it)
            self._dropped.add(seat)
            remaining[row] -= 1
            if not remaining[row]:
                self._dropped = {other for other in self._dropped if other[0] != row}
                self.attempts[row] = self._next_attempt(row, bad)

    def _next_attempt(self, row: int, failed: BadSample | None) -> int:
        attempt = int(self.attempts[row])
        if failed is None:
            if attempt >= _MOST_ATTEMPTS:
                raise DataError(f"`exclude` leaves almost no sample. To keep a few, use {spelt('storage.keys', ...)}.")
            return attempt + 1
        if self._leaves_its_window(row, failed):
            return WINDOW_ATTEMPTS
        if (attempt + 1) % WINDOW_ATTEMPTS == 0:
            raise DataError(f"{WINDOW_ATTEMPTS} samples in a row are bad. {BadSample.summary(self.bad)}")
        return attempt + 1

    def _leaves_its_window(self, row: int, failed: BadSample) -> bool:
        """Stand-ins come from beyond a position's window only if its shards have lost samples."""
        attempt = self.attempts[row]
        is_last_try = attempt == WINDOW_ATTEMPTS - 1
        has_lost_its_own = attempt == 0 and failed.lost_with_it
        if not is_last_try and not has_lost_its_own:
            return False
        dataset = self._part.dataset
        shards = self._passes.window_at(int(self._inner[row]))[0]
        whole = sum(dataset.extent(shard)[0] for shard in shards)
        return bool(whole < dataset.counts[shards].sum()) if is_last_try else not whole


class Drafter(NamedTuple):
    """`skip`: whether a bad sample is dropped. Otherwise it is an error."""

    seed: int
    skip: bool
    excluded: KeyList | None = None

    def draft(self, part: OpenPart, passes: Passes, spots: Spots, banned: Banned) -> Draft:
        seating = Seating(part, passes, spots.inner)
        buckets = passes.buckets(spots.inner) if isinstance(passes, BucketPasses) else None
        while True:
            samples, seats = seating.samples()
            random = self._random(part, spots, seats)
            samples.draw_from(partial(random.keys, "item"))
            if excluded := self._excluded_among(samples):
                seating.drop(dict.fromkeys(excluded), seats)
                continue
            refused = _refused(banned, seats, seating.attempts)
            of_samples = None if buckets is None else buckets[seats.rows]
            try:
                draft = draft_rows(samples, part.recipe, random, refused, seats, of_samples)
                break
            except RejectedError as error:
                if not self.skip:
                    raise DataError(
                        f"{error.rows[min(error.rows)]}.\n"
                        f"Run `daliload check` to list all such samples, or pass {spelt('on_error', 'skip')}."
                    ) from None
                rejected = error.rows
            seating.bad += rejected.values()
            seating.drop(rejected, seats)
        draft.attempts = seating.attempts
        draft.skipped = seating.skipped
        draft.lost = seating.lost
        draft.bad = seating.bad
        return draft

    def _random(self, part: OpenPart, spots: Spots, seats: Seats) -> Random:
        if not part.arrangement.packs:
            return Random(self.seed, spots.positions, spots.groups)
        return Random(self.seed, fold_pairs(spots.positions[seats.rows], seats.slots), spots.groups[seats.rows])

    def _excluded_among(self, samples: Rows) -> list[int]:
        if not self.excluded:
            return []
        return [row for row, key in enumerate(samples.keys) if self.excluded.has(key, partial(samples.shard, row))]


def _refused(banned: Banned, seats: Seats, attempts: Array) -> dict[int, tuple[str, str]]:
    if not banned:
        return {}
    seated = zip(seats.rows.tolist(), attempts[seats.rows].tolist(), seats.slots.tolist(), strict=True)
    return {number: banned[seat] for number, seat in enumerate(seated) if seat in banned}
