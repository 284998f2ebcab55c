"""What a state records of a run's parts, and how the next phase begins when they change."""

import logging
from collections.abc import Callable, Sequence

import msgspec

from daliload.base.errors import listed
from daliload.loader.states.contents import Contents, difference
from daliload.order.blend import Blend
from daliload.planning.selecting.cuts import Shares

_log = logging.getLogger("daliload")


class PartRecord(msgspec.Struct, omit_defaults=True):
    shards: str  # a digest of their names and counts
    sizes: str  # and of their bytes
    recipe: dict[str, str] = {}
    name: str | None = None
    selection: str = ""
    repeats: int = 1
    number: int = 0  # which keys its order, and stays when other parts come and go
    drawn: list[int] = []  # for each lane, the samples that it had given when the phase began
    classes: str = ""  # how many it has, and a digest of their names; empty if that is not on record
    label_offset: int | None = None  # None if that is not on record
    labels_from: str = ""  # their column or member, if that is on record
    contents: Contents | None = None
    outline: list[tuple[int, str]] = []  # the bands of its selection
    shares: Shares | None = None  # of those
    bucket_run: int = msgspec.field(default=0, name="group")  # how many positions share a bucket


class Phase(msgspec.Struct, omit_defaults=True):
    """A stretch of a run in which the parts and their weights stay the same."""

    parts: list[PartRecord]
    removed: list[PartRecord] = []  # which go on where they were, if they come back
    start: int = 0  # its first position
    shift: int = 0  # see Schedule

    @property
    def order(self) -> object:
        """All that the stream depends on."""
        return self.start, self.shift, [(part.number, part.drawn) for part in self.parts]

    @property
    def bucket_run(self) -> int:
        return self.parts[0].bucket_run


def blend_of(phase: Phase, weights: Sequence[float], seed: int, lanes: int) -> Blend:
    drawn = [part.drawn or [0] * lanes for part in phase.parts]
    return Blend(weights, seed=seed, lanes=lanes, start=phase.start, drawn=drawn, group=phase.bucket_run or 1)


def following(
    earlier: Sequence[PartRecord], parts: Sequence[PartRecord], lanes: int
) -> tuple[list[PartRecord], list[PartRecord]]:
    """These parts, each with the number and progress of the earlier one that it is; and those that are gone."""
    matches, gone = _matched(earlier, parts)
    records = []
    new_titles = []
    number = max(part.number for part in earlier)
    for place, part in enumerate(parts):
        if old := matches.get(place):
            _check_same(old, part, place)
            records.append(msgspec.structs.replace(part, number=old.number, drawn=old.drawn))
        else:
            _check_is_new(part, place, gone)
            number += 1
            records.append(msgspec.structs.replace(part, number=number, drawn=[0] * lanes))
            new_titles.append(title(part, place))
    new = listed(new_titles) or "none"
    _log.info("A new phase begins. %d parts go on, and %d rest. New: %s.", len(matches), len(gone), new)
    return records, [msgspec.structs.replace(part, outline=[], shares=None) for part in gone]


def _matched(
    earlier: Sequence[PartRecord], parts: Sequence[PartRecord]
) -> tuple[dict[int, PartRecord], list[PartRecord]]:
    """By its place, the earlier part that each is; and the earlier ones that are left."""
    names = {part.name for part in parts} - {None}
    # From the surest sign to the weakest. An unnamed part with the same files is the same part, whatever has changed.
    signs: list[Callable[[PartRecord, PartRecord], bool]] = [
        lambda old, new: new.name is not None and old.name == new.name,
        lambda old, new: old.name not in names and _stored(old) == _stored(new) and _order(old) == _order(new),
        lambda old, new: new.name is None and _stored(old) == _stored(new),
        lambda old, new: not (old.name and new.name) and _order(old) == _order(new),
    ]
    matches: dict[int, PartRecord] = {}
    left = list(earlier)
    for are_the_same in signs:
        for place, part in enumerate(parts):
            candidates = [old for old in left if are_the_same(old, part)]
            if candidates and place not in matches:
                matches[place] = candidates[0]
                left.remove(candidates[0])
    return matches, left


def _check_is_new(part: PartRecord, place: int, gone: Sequence[PartRecord]) -> None:
    """A state does not list its shards, so only a name can tell a new part from one that has gained or lost some."""
    if part.name is None and any(any(old.drawn) for old in gone):
        raise ValueError(
            f"Compared with the state, {title(part, place)} has new shards, and the run has a part that is gone. If it "
            "is that one with more or fewer shards, its samples would come again: keep that as it was, and add the "
            "new shards as a Part of their own. If it is new, name it, as in Mixture([Part(source, name='new')])."
        )


def title(part: PartRecord, place: int) -> str:
    return f"the part {part.name!r}" if part.name else f"part {place}"


def other_samples(old: PartRecord, new: PartRecord) -> str | None:
    return difference(old.contents, new.contents) if old.contents and new.contents else None


def _stored(part: PartRecord) -> tuple[str, str]:
    return part.shards, part.sizes


def _order(part: PartRecord) -> tuple[str, str, int]:
    return part.shards, part.selection, part.repeats


def _check_same(old: PartRecord, new: PartRecord, place: int) -> None:
    for what, same in (
        ("other shards", old.shards == new.shards),
        ("another selection, by its filter, packing, buckets or weights", old.selection == new.selection),
        (f"other samples ({other_samples(old, new)})", not other_samples(old, new)),
        ("other repeats", old.repeats == new.repeats),
        ("another number of rows that share a bucket", old.bucket_run == new.bucket_run),
    ):
        if not same:
            raise ValueError(
                f"Compared with the state, {title(new, place)} has {what}, so it cannot go on where it was. "
                "Restore it and add new shards as a new part; or give it a new name, to start it afresh."
            )
