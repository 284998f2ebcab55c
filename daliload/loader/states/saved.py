"""A loader's position as a saved state, and what it takes to go on from one.

Every version has the same keys, since `torch.distributed.checkpoint` loads only those of a fresh state. So the phase,
which varies in shape, is JSON text under "shards"; version 1 has a bare digest there.
"""

import hashlib
import json
import logging
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from daliload.base.errors import check_count, listed, printable, spelt
from daliload.base.identity import digest
from daliload.loader.states.contents import contents_of
from daliload.loader.states.phases import PartRecord, Phase, following, other_samples, title
from daliload.order.blend import Blend
from daliload.order.schedule import Step
from daliload.planning.parts import OpenPart
from daliload.recipes.signature import changes, signature

VERSION = 2
_log = logging.getLogger("daliload")
_LAST_POSITION = 2**62
_ORDER = ("seed", "shuffle", "shuffle_window", "lanes")  # which no phase may change
_CORRECTED = (
    " If the data is the same, this release reads it otherwise: it corrects the misreads that its changelog lists, so "
    "the old position names other samples."
)


class _Shards(msgspec.Struct):
    digest: str
    phase: Phase


class _Saved(NamedTuple):
    step: Step
    fingerprint: dict[str, Any]  # with the bare digest under "shards"
    phase: Phase | None  # None in version 1


class States:
    """Writes and reads the states of one stream. `order` are the settings that decide which sample stands where."""

    def __init__(self, parts: Sequence[OpenPart], names: Sequence[str | None], **order: Any) -> None:
        shards = [part.dataset.identity() for part in parts]
        self._fingerprint = {
            "shards": hashlib.sha256(json.dumps(shards).encode()).hexdigest()[:16],
            "samples": sum(count for own in shards for _, count in own),
            **order,
        }
        self._parts = parts
        self.first_phase = Phase(
            [
                PartRecord(
                    digest(shards[number])[:8],
                    digest(part.dataset.sizes())[:8],
                    signature(part.recipe),
                    names[number],
                    part.selected,
                    order["repeats"][number],
                    number,
                    classes=_classes(part.dataset.labels.classes) if part.dataset.examined else "",
                    outline=part.selection.outline() if part.selection else [],
                    group=part.group,
                )
                for number, part in enumerate(parts)
            ]
        )

    @cached_property
    def _records(self) -> list[PartRecord]:
        """With their contents, for which a start need not wait."""
        pairs = zip(self.first_phase.parts, self._parts, strict=True)
        return [msgspec.structs.replace(record, contents=contents_of(part.dataset)) for record, part in pairs]

    def save(self, step: Step, phase: Phase) -> dict[str, Any]:
        pairs = zip(phase.parts, self._records, strict=True)
        parts = [msgspec.structs.replace(part, contents=own.contents) for part, own in pairs]
        phase = msgspec.structs.replace(phase, parts=parts)
        shards = msgspec.json.encode(_Shards(self._fingerprint["shards"], phase)).decode()
        fingerprint = json.loads(json.dumps(self._fingerprint)) | {"shards": shards}
        return {"version": VERSION, "epoch": step.epoch, "offset": step.offset, "fingerprint": fingerprint}

    def load(self, state: Mapping[str, Any], *, strict: bool) -> tuple[Step, Phase]:
        saved = _read(state)
        step = Step(saved.step.epoch, min(saved.step.offset, self._fingerprint["epoch_size"]))
        self._check_reach(step.epoch)
        if differences := self._differences(saved):
            if not strict:
                return step, self.first_phase
            other_shards = saved.fingerprint.get("shards") != self._fingerprint["shards"]
            raise ValueError(
                f"The state belongs to another stream: {'; '.join(differences)}. Resuming would repeat and drop "
                f"samples.{_CORRECTED if other_shards and not saved.phase else ''} Restore those settings and shards. "
                "For new weights or parts, use loader.continue_from(state). Or pass strict=False to keep just the "
                "epoch and offset."
            )
        if not saved.phase:
            self._warn_of_new_numbers(self._parts, 1)
            return step, self.first_phase
        own = zip(self._records, saved.phase.parts, strict=True)
        parts = [msgspec.structs.replace(new, number=old.number, drawn=old.drawn) for new, old in own]
        self._warn_of_changes(saved.phase.parts, parts, strict=strict)
        return step, msgspec.structs.replace(saved.phase, parts=parts)

    def continued(self, state: Mapping[str, Any]) -> tuple[Step, Phase]:
        """As `load`, but with other parts, weights or epoch size a new phase begins."""
        saved, size, lanes = _read(state), self._fingerprint["epoch_size"], self._fingerprint["lanes"]
        names = [part.name for part in self._records]
        renamed = saved.phase and any(
            part.name and new and part.name != new for part, new in zip(saved.phase.parts, names, strict=False)
        )
        if not self._differences(saved) and not renamed:
            return self.load(state, strict=True)
        if not saved.phase:
            raise ValueError(
                "A state of version 1 does not tell its parts apart. Load it with load_state_dict() into a loader of "
                "the sources and weights that it was saved with, and pass that loader's state_dict() here."
            )
        if differences := self._differences(saved, _ORDER):
            raise ValueError(
                f"The state has another order: {'; '.join(differences)}. No part can go on where it was. Restore that."
            )
        old_size, old = saved.fingerprint["epoch_size"], saved.phase
        self._check_reach(saved.step.epoch)
        start = saved.step.epoch * old_size + min(saved.step.offset, old_size) + old.shift
        step = Step(saved.step.epoch, size if saved.step.offset >= old_size else min(saved.step.offset, size))
        if not old.start <= start < _LAST_POSITION:
            raise ValueError("The state's epoch and offset lie outside its own phase. Pass it as it was saved.")
        drawn = (
            blend_of(old, saved.fingerprint["weights"], self._fingerprint["seed"], lanes, old.parts[0].group or 1)
            .drawn_by(start)
            .tolist()
        )
        earlier = [msgspec.structs.replace(part, drawn=own) for part, own in zip(old.parts, drawn, strict=True)]
        parts, removed = following([*earlier, *old.removed], self._records, lanes)
        self._warn_of_changes([*earlier, *old.removed], parts)
        removed = [msgspec.structs.replace(part, recipe={}, outline=[]) for part in removed]
        return step, Phase(parts, removed, start, start - step.epoch * size - step.offset)

    def group_of(self, state: Mapping[str, Any]) -> int:
        """How many positions share a bucket in a state that knows any of these parts; otherwise 0."""
        saved, own = _read(state).phase, {part.shards for part in self._records}
        return next((old.group for old in (saved.parts if saved else ()) if old.shards in own), 0)

    def other_selections(self, state: Mapping[str, Any]) -> Iterator[tuple[OpenPart, PartRecord, PartRecord]]:
        """Each part whose shards a state knows with another selection; with its record now, and in that state."""
        saved = _read(state).phase
        for part, new in zip(self._parts, self._records, strict=True):
            alike = [old for old in (saved.parts if saved else ()) if (old.shards, old.name) == (new.shards, new.name)]
            if alike and all(old.selection != new.selection for old in alike):
                yield part, new, alike[0]

    def _check_reach(self, epoch: int) -> None:
        if (epoch + 1) * self._fingerprint["epoch_size"] >= _LAST_POSITION:
            raise ValueError(f"The state's epoch {reprlib.repr(epoch)} is beyond any run. Pass it as it was saved.")

    def _differences(self, saved: _Saved, names: Sequence[str] = ()) -> list[str]:
        found = [
            printable(f"{name} was {reprlib.repr(saved.fingerprint.get(name))} and is {now!r}")
            for name, now in self._fingerprint.items()
            if saved.fingerprint.get(name) != now and (not names or name in names)
        ]
        own = [part.selection for part in self._records]
        selections = [part.selection for part in saved.phase.parts] if saved.phase else [""] * len(own)
        if not names and (selections != own) and (any([*selections, *own]) or not found):
            found.append("the selection of samples, by `where`, `keys`, packing, buckets or weights, is another")
        if saved.phase and (old_group := saved.phase.parts[0].group) != self._records[0].group:
            found.append(f"the buckets' group_size was {old_group} and is {self._records[0].group}")
        if saved.phase and not found and not names:
            for old, new, part in zip(saved.phase.parts, self._records, self._parts, strict=False):
                if cause := other_samples(old, new):
                    found.append(printable(f"{part.dataset.layout.source} has changed, since {cause}"))
        return found

    def _warn_of_changes(
        self, earlier: Sequence[PartRecord], parts: Sequence[PartRecord], *, strict: bool = True
    ) -> None:
        by_number = {part.number: part for part in earlier}
        for place, part in enumerate(parts):
            if old := by_number.get(part.number):
                self._check_classes(old, self._parts[place], strict=strict)
                found = changes(old.recipe, part.recipe, self._parts[place].recipe) if old.recipe else []
                if old.sizes != part.sizes:
                    found.append("the shards have the same counts but other byte lengths, and may hold other samples")
                if found:
                    whose = f" of {title(part, place)}" if len(parts) > 1 else ""
                    _log.warning("Resuming with changes%s: %s.", whose, printable("; ".join(found)))

    def _check_classes(self, old: PartRecord, part: OpenPart, *, strict: bool) -> None:
        """Classes may be added at the end. Any other change would teach a model's outputs new meanings."""
        count, classes = old.classes.partition(":")[0], part.dataset.labels.classes
        if not count.isdecimal():
            self._warn_of_new_numbers([part], 2)
        elif strict and classes and old.classes != _classes(classes[: int(count[:9])]):
            raise ValueError(
                f"The state was saved with other classes than {listed(classes, 5)}, so labels would change their "
                "meaning. Give each Source the earlier loader's `classes`, or pass strict=False to load_state_dict."
            )

    def _warn_of_new_numbers(self, parts: Sequence[OpenPart], version: int) -> None:
        if any(part.dataset.labels.changed_since >= version for part in parts):
            _log.warning(
                "This state is from a release that numbered these classes otherwise. That is corrected, as the "
                f"changelog says, so some labels differ from before. {spelt('storage.classes', [...])} gives any order."
            )


def _classes(names: Sequence[str]) -> str:
    return f"{len(names)}:{digest(list(names))[:8]}"


def blend_of(phase: Phase, weights: Sequence[float], seed: int, lanes: int, group: int) -> Blend:
    drawn = [part.drawn or [0] * lanes for part in phase.parts]
    return Blend(weights, seed=seed, lanes=lanes, start=phase.start, drawn=drawn, group=group)


def _read(state: Mapping[str, Any]) -> _Saved:
    if not isinstance(state, Mapping) or not {"version", "epoch", "offset", "fingerprint"} <= state.keys():
        raise ValueError("This is not a daliload state. Pass what `loader.state_dict()` returned.")
    if state["version"] not in (1, VERSION):
        raise ValueError(
            f"The state has version {reprlib.repr(state['version'])}, which needs a newer daliload. Upgrade it."
        )
    for name in ("epoch", "offset"):
        check_count(f"The state's {name}", state[name], 0)
    step = Step(int(state["epoch"]), int(state["offset"]))
    fingerprint = dict(state["fingerprint"]) if isinstance(state["fingerprint"], Mapping) else {}
    if state["version"] == 1:
        return _Saved(step, fingerprint, None)
    try:
        shards = msgspec.json.decode(fingerprint["shards"], type=_Shards)
        _check_phase(shards.phase, fingerprint)
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, RecursionError):
        raise ValueError("The state's fingerprint is damaged. Pass it as `loader.state_dict()` returned it.") from None
    return _Saved(step, fingerprint | {"shards": shards.digest}, shards.phase)


def _check_phase(phase: Phase, fingerprint: Mapping[str, Any]) -> None:
    weights = msgspec.convert(fingerprint["weights"], list[float])
    records, size = [*phase.parts, *phase.removed], msgspec.convert(fingerprint["epoch_size"], int)
    numbers = [
        phase.start,
        abs(phase.shift),
        size,
        *weights,
        *(n for part in records for n in (part.number, part.group, *part.drawn)),
    ]
    fitting = len(weights) == len(phase.parts) and all(len(part.drawn) in (0, fingerprint["lanes"]) for part in records)
    if not fitting or not any(weights) or not all(0 <= number < _LAST_POSITION for number in numbers):
        raise ValueError("its numbers do not fit")
