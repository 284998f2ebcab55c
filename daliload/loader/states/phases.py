"""What a state records of a run's parts, and how the next phase begins when they change."""

import logging
from collections.abc import Sequence

import msgspec

from daliload.base.errors import listed
from daliload.loader.states.contents import Contents, difference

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
    contents: Contents | None = None
    outline: list[tuple[int, str]] = []  # of its selection
    group: int = 0  # how many positions share a bucket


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


def following(
    earlier: Sequence[PartRecord], parts: Sequence[PartRecord], lanes: int
) -> tuple[list[PartRecord], list[PartRecord]]:
    """These parts, each with the number and progress of the earlier one that it is; and those that are gone."""
    free, found = list(earlier), dict[int, PartRecord]()
    named = {part.name for part in parts} - {None}
    # From the surest sign to the weakest. An unnamed part with the same files is the same part, whatever has changed.
    for same in (
        lambda old, new: new.name is not None and old.name == new.name,
        lambda old, new: old.name not in named and _stored(old) == _stored(new) and _order(old) == _order(new),
        lambda old, new: new.name is None and _stored(old) == _stored(new),
        lambda old, new: not (old.name and new.name) and _order(old) == _order(new),
    ):
        for place, part in enumerate(parts):
            if (
                place not in found
                and (at := next((n for n, old in enumerate(free) if same(old, part)), None)) is not None
            ):
                found[place] = free.pop(at)
    records, number = [], max(part.number for part in earlier)
    for place, part in enumerate(parts):
        if old := found.get(place):
            _check_same(old, part, place)
            records.append(msgspec.structs.replace(part, number=old.number, drawn=old.drawn))
        else:
            number += 1
            records.append(msgspec.structs.replace(part, number=number, drawn=[0] * lanes))
    new = [place for place in range(len(parts)) if place not in found]
    titles = listed([title(parts[place], place) for place in new]) or "none"
    _log.info("A new phase begins. %d parts go on, and %d rest. New: %s.", len(found), len(free), titles)
    if any(part.name is None for part in free) and any(parts[place].name is None for place in new):
        _log.warning(
            "A part without a name has other shards than any in the state, and starts at its beginning. If it has "
            "only gained shards, its old samples come again: keep it as it was, and add those as a new Part."
        )
    return records, free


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
        ("another group_size", old.group == new.group),
    ):
        if not same:
            raise ValueError(
                f"Compared with the state, {title(new, place)} has {what}, so it cannot go on where it was. "
                "Restore it and add new shards as a new part; or give it a new name, to start it afresh."
            )
