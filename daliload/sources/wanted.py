"""What a source is asked for. It comes as data, since sources know no recipe."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from daliload.sources.kinds import VALUE, Kind

SPLIT = "split"  # the column that names each row's split
_STARTS = ("start", "begin", "from")
_ENDS = ("end", "stop", "to")


class Wanted(Protocol):
    """One value of a sample. `daliload.Field` explains these."""

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def extensions(self) -> tuple[str, ...]: ...
    @property
    def spellings(self) -> tuple[str, ...]: ...
    @property
    def required(self) -> bool: ...
    @property
    def parts(self) -> bool | Literal["all"]: ...
    @property
    def kind(self) -> Kind: ...


@runtime_checkable
class WholeRow(Protocol):
    """A field that, in a table or a Python data set, is made from all columns of a row."""

    def of_row(self, columns: dict[str, Any], images: Any, *, padded: bool) -> tuple[bytes, Any]:
        """Its JSON, and the row's list of images, which may lie within the `columns`.

        `padded`: whether nested objects have a null for each key that only others have, as in Parquet.
        """


@dataclass(frozen=True)
class Unasked:
    """A `Wanted` that no recipe has declared."""

    names: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    required: bool = False
    parts: bool = False
    kind: Kind = VALUE

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.names + self.extensions


Fields = Mapping[str, Wanted]


@dataclass(frozen=True)
class Labelling:
    """What a recipe says of its labels."""

    classes: tuple[str, ...] = ()
    several: bool | str = False  # whether a sample has a list of them; a text is their separator
    score: bool | None = False  # whether a label is any number; None if that depends on the data
    settings: tuple[str, ...] = ()  # which it has of `multi_label` and `regression`, for advice
    doubts_numbered_folders: bool = False  # whether its user may expect them to be numbered in sorted order
    earlier: tuple[str, ...] = ()  # the classes as it has had them numbered for another loader


@dataclass(frozen=True)
class Conventions:
    """The habits of well-known data sets."""

    aliases: Mapping[str, str] = field(default_factory=dict)  # a column's, feature's or folder's usual name
    paths: tuple[str, ...] = ()  # columns that name a sample's file, of whatever kind
    ids: tuple[str, ...] = ()  # columns that name the image of a table which has no other for it
    keys: tuple[str, ...] = ()  # the features that hold a record's key, best first
    # For a table without a header row: a pattern of its first line, and its columns.
    headers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repeated_columns: str = "(?!)"  # a pattern of columns of which a row may have more or fewer than the header
    maps: str = "(?!)"  # a pattern of the words that mark an image as a depth map, a mask or the like
    photos: str = "(?!)"  # and of those that mark the photo among them
    scores: tuple[str, ...] = ()  # columns whose labels are never lists
    segment_words: tuple[str, ...] = ()  # that may stand beside "start" or "end", where those are times in a video
    counted_from_one: tuple[str, ...] = ()  # labels that some of their writers count from 1

    def segment_columns(self, names: Iterable[str]) -> list[str]:
        """Those that seem to name a part of a video: any pair of a start and an end, or either one with a time."""
        words = {name: _words_of(name) for name in names}
        found = set()
        for name, own in words.items():
            edges = own & {*_STARTS, *_ENDS}
            rest = own - edges
            is_a_time = rest <= set(self.segment_words)
            if edges and is_a_time and (rest or not edges & {"from", "to"}):
                found.add(name)
            if "start" in own:
                ends = [other for other in words if words[other] - {"end", "stop"} == rest != words[other]]
                found.update([name, *ends] if ends else [])
        return [name for name in words if name in found]


def _words_of(name: str) -> set[str]:
    """Of `start_time`, `startTime` or `starttime`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"^(start|end|stop)|(start|end|stop)$", r" \g<0> ", spaced)
    return set(re.findall(r"[a-z]+|\d+", spaced))
