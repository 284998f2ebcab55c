"""Saves the states of one stream, and finds where a saved one goes on. None of it changes the loader."""

import reprlib
from collections.abc import Sequence
from typing import Any

import msgspec

from daliload.base.errors import printable
from daliload.loader.states.meanings import check_meaning, warn_of_changes, warn_of_new_numbers
from daliload.loader.states.phases import PartRecord, Phase, blend_of, following, other_samples, title
from daliload.loader.states.records import Records
from daliload.loader.states.saved import LAST_POSITION, SavedState, written_state
from daliload.order.schedule import Step

_OF_EVERY_PHASE = ("seed", "shuffle", "shuffle_window", "lanes")
_CORRECTED = (
    " If the data is the same, this release reads it otherwise: it corrects the misreads that its changelog lists, so "
    "the old position names other samples."
)


class States:
    """`order` are the settings that decide which sample stands where."""

    def __init__(self, records: Records, order: dict[str, Any]) -> None:
        self._records = records
        self._fingerprint = {"shards": records.shards_digest, "samples": records.samples, **order}
        self._epoch_size: int = order["epoch_size"]

    def save(self, step: Step, phase: Phase) -> dict[str, Any]:
        return written_state(step, self._fingerprint, self._as_now(phase))

    def load(self, saved: SavedState, *, strict: bool) -> tuple[Step, Phase]:
        self._check_reach(saved.step.epoch)
        step = Step(saved.step.epoch, min(saved.step.offset, self._epoch_size))
        if differences := self._differences(saved):
            if strict:
                raise self._of_another_stream(saved, differences)
            return step, self._records.first_phase
        if not saved.phase:
            warn_of_new_numbers(self._records.parts, 1)
            return step, self._records.first_phase
        phase = self._as_now(saved.phase)
        self._compare(saved.phase.parts, phase.parts, strict=strict)
        return step, phase

    def continued(self, saved: SavedState) -> tuple[Step, Phase]:
        """As `load`, but with other parts, weights or epoch size a new phase begins."""
        if not self._differences(saved) and not self._are_renamed(saved):
            return self.load(saved, strict=True)
        if not saved.phase:
            raise ValueError(
                "A state of version 1 does not tell its parts apart. Load it with load_state_dict() into a loader of "
                "the sources and weights that it was saved with, and pass that loader's state_dict() here."
            )
        if differences := self._other_settings(saved, _OF_EVERY_PHASE) + self._other_bucket_run(saved):
            raise ValueError(
                f"The state has another order: {'; '.join(differences)}. No part can go on where it was. Restore that."
            )
        self._check_reach(saved.step.epoch)
        start, step = self._place_of(saved, saved.phase)
        earlier = [*self._parts_at(start, saved, saved.phase), *saved.phase.removed]
        parts, removed = following(earlier, self._records.complete, self._fingerprint["lanes"])
        self._compare(earlier, parts, strict=True)
        return step, Phase(parts, removed, start, shift=start - step.epoch * self._epoch_size - step.offset)

    def _as_now(self, phase: Phase) -> Phase:
        """With the present records of its parts."""
        pairs = zip(self._records.complete, phase.parts, strict=True)
        parts = [msgspec.structs.replace(new, number=old.number, drawn=old.drawn) for new, old in pairs]
        return msgspec.structs.replace(phase, parts=parts)

    def _place_of(self, saved: SavedState, phase: Phase) -> tuple[int, Step]:
        """A state's position in the stream, and the step that stands for it in epochs of the present size."""
        epoch, offset = saved.step
        earlier_size = saved.fingerprint["epoch_size"]
        position = epoch * earlier_size + min(offset, earlier_size) + phase.shift
        if not phase.start <= position < LAST_POSITION:
            raise ValueError("The state's epoch and offset lie outside its own phase. Pass it as it was saved.")
        if offset >= earlier_size:
            return position, Step(epoch, self._epoch_size)
        return position, Step(epoch, min(offset, self._epoch_size))

    def _parts_at(self, position: int, saved: SavedState, phase: Phase) -> list[PartRecord]:
        """Each with the samples that it had given by then."""
        blend = blend_of(phase, saved.fingerprint["weights"], self._fingerprint["seed"], self._fingerprint["lanes"])
        pairs = zip(phase.parts, blend.drawn_by(position).tolist(), strict=True)
        return [msgspec.structs.replace(part, drawn=drawn) for part, drawn in pairs]

    def _check_reach(self, epoch: int) -> None:
        if (epoch + 1) * self._epoch_size >= LAST_POSITION:
            raise ValueError(f"The state's epoch {reprlib.repr(epoch)} is beyond any run. Pass it as it was saved.")

    def _are_renamed(self, saved: SavedState) -> bool:
        pairs = zip(saved.phase.parts if saved.phase else (), self._records.first_phase.parts, strict=False)
        return any(old.name and new.name and old.name != new.name for old, new in pairs)

    def _differences(self, saved: SavedState) -> list[str]:
        """Why a position may now hold another sample."""
        differences = self._other_settings(saved, list(self._fingerprint))
        selections = [record.selection for record in self._records.first_phase.parts]
        earlier = [record.selection for record in saved.phase.parts] if saved.phase else [""] * len(selections)
        if earlier != selections and (any([*earlier, *selections]) or not differences):
            differences.append("the selection of samples, by `where`, `keys`, packing, buckets or weights, is another")
        differences += self._other_bucket_run(saved)
        if differences or not saved.phase:
            return differences
        for old, new, part in zip(saved.phase.parts, self._records.complete, self._records.parts, strict=True):
            if cause := other_samples(old, new):
                differences.append(printable(f"{part.dataset.layout.source} has changed, since {cause}"))
        return differences

    def _other_settings(self, saved: SavedState, names: Sequence[str]) -> list[str]:
        return [
            printable(f"{name} was {reprlib.repr(saved.fingerprint.get(name))} and is {self._fingerprint[name]!r}")
            for name in names
            if saved.fingerprint.get(name) != self._fingerprint[name]
        ]

    def _other_bucket_run(self, saved: SavedState) -> list[str]:
        run = self._records.first_phase.bucket_run
        if saved.phase and saved.phase.bucket_run != run:
            return [f"the rows that share a bucket were {saved.phase.bucket_run} and are {run}"]
        return []

    def _of_another_stream(self, saved: SavedState, differences: list[str]) -> ValueError:
        may_be_corrected = not saved.phase and saved.fingerprint.get("shards") != self._fingerprint["shards"]
        return ValueError(
            f"The state belongs to another stream: {'; '.join(differences)}. Resuming would repeat and drop "
            f"samples.{_CORRECTED if may_be_corrected else ''} Restore those settings and shards. "
            "For new weights or parts, use loader.continue_from(state). Or pass strict=False to keep just the "
            "epoch and offset."
        )

    def _compare(self, earlier: Sequence[PartRecord], records: Sequence[PartRecord], *, strict: bool) -> None:
        """Each part that goes on, with what it was."""
        by_number = {record.number: record for record in earlier}
        for place, (new, part) in enumerate(zip(records, self._records.parts, strict=True)):
            if old := by_number.get(new.number):
                if strict:
                    check_meaning(old, new, part)
                warn_of_changes(old, new, part, f" of {title(new, place)}" if len(records) > 1 else "")
