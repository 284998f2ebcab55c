"""Finds the fields that a stored name stands for: a column's, a member's or a folder's."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from daliload.sources import kinds
from daliload.sources.kinds import KEY_COLUMN, Kind
from daliload.sources.wanted import SPLIT, Conventions, Fields, WholeRow

_RENAMED = -1  # the preference of a name that the user has renamed, which beats any other
_GAPS = re.compile(r"[\s-]+")


class Sought(NamedTuple):
    """A recipe's field, as it is looked for."""

    names: tuple[str, ...]
    extensions: tuple[str, ...]
    required: bool
    parts: bool | Literal["all"]
    kind: Kind

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.names + self.extensions


class Match(NamedTuple):
    field: int  # its number among the recipe's
    preference: int  # The lowest wins.


class Names:
    """`shown` are the fields that the recipe's views show. Those are images, whatever else is said of them."""

    def __init__(
        self, fields: Fields, renames: Mapping[str, str] | None, conventions: Conventions, shown: Collection[str] = ()
    ) -> None:
        self.fields = [_sought(name, fields, is_shown=name in shown) for name in fields]
        self.renames = {str(old).lower(): str(new).lower() for old, new in (renames or {}).items()}
        self.leading = [number for number, field in enumerate(self.fields) if field.kind.leads]
        self.lists = [number for number, field in enumerate(self.fields) if field.parts == "all"]
        self._conventions = conventions
        self._taken: dict[tuple[str, ...], set[str]] = {}  # for a row's columns: those that other fields read
        self.whole: int | None = None  # the field that is made from a whole row
        for number, field in enumerate(fields.values()):
            if isinstance(field, WholeRow):
                self.whole = number
                self._whole_row = field

    def of_kind(self, *wanted: Kind) -> list[int]:
        return [number for number, field in enumerate(self.fields) if field.kind in wanted]

    def resolve(self, stored: str) -> str:
        """A stored name in lower case, or what the user has renamed it to."""
        name = stored.strip().lower()
        return self.renames.get(name, name)

    def matches(self, stored: str, *, extensions: bool = True, aliases: bool = False) -> list[Match]:
        """The fields that go by this name. With `aliases`, as in a table, also by the habits of well-known sets."""
        name = self.resolve(stored)
        is_renamed = stored.strip().lower() in self.renames
        joined = _GAPS.sub("_", name)  # A spreadsheet's "File Name" is `file_name`.
        matches = []
        for number, field in enumerate(self.fields):
            spellings = field.spellings if extensions else field.names
            spelling = name if name in spellings else joined
            if spelling in spellings:
                matches.append(Match(number, _RENAMED if is_renamed else spellings.index(spelling)))
            elif aliases and self._is_alias(joined, field):
                matches.append(Match(number, len(field.spellings) + list(self._conventions.aliases).index(joined)))
        return matches

    def columns(self, stored: Iterable[str]) -> list[str | None]:
        """The best of a table's columns for each field."""
        stored = list(stored)
        ranks: list[list[tuple[int, bool, str]]] = [[] for _ in self.fields]
        for name in stored:
            for number, preference in self.matches(name, aliases=True):
                # Of WIDTH and width, a field takes the one that is written as its own name is.
                ranks[number].append((preference, name not in self.fields[number].names, name))
        chosen = [min(candidates)[2] if candidates else None for candidates in ranks]
        for number in self.leading:
            if chosen[number] is None and self.fields[number].required:
                chosen[number] = self._id_column(stored)
        return chosen

    def alternatives(self, stored: list[str], number: int) -> list[str]:
        """Where a row may have a field, best first. Merged data sets keep a list as `image` here and `images` there."""
        best = self.columns(stored)[number]
        if best is None:
            return []
        if number not in self.lists:
            return [best]
        return [best, *(name for name in stored if name != best and self.resolve(name) in self.fields[number].names)]

    def picked(self, value: Any, number: int) -> Any:
        """Of an object such as KEY.json, what it has under a field's name. Any other value is the field's own."""
        return value.get(self.columns(value)[number]) if isinstance(value, dict) else value

    def key_column(self, stored: list[str]) -> str | None:
        if KEY_COLUMN in stored:
            return KEY_COLUMN
        return next((self.columns(stored)[number] for number in self.of_kind(kinds.KEY)), None)

    def split_column(self, stored: Iterable[str]) -> str | None:
        return next((name for name in stored if self.resolve(name) == SPLIT), None)

    def with_whole(self, chosen: list[str | None]) -> list[str | None]:
        """The columns of a table's fields, for its layout."""
        described = list(chosen)
        if self.whole is not None:
            described[self.whole] = described[self.whole] or "its whole row"
        return described

    def of_row(self, row: Mapping[str, Any], images: Any, *, padded: bool = False) -> tuple[bytes, Any]:
        """As `WholeRow.of_row`, from the columns that no other field reads."""
        stored = tuple(row)
        if stored not in self._taken:
            others = [number for number in range(len(self.fields)) if number != self.whole]
            taken = {name for number in others for name in self.alternatives(list(stored), number)}
            self._taken[stored] = taken | {KEY_COLUMN}
        taken = self._taken[stored]
        rest = {self.resolve(name): value for name, value in row.items() if name not in taken and value is not None}
        return self._whole_row.of_row(rest, images, padded=padded)

    def _is_alias(self, name: str, field: Sought) -> bool:
        if self._conventions.aliases.get(name) in field.spellings:
            return True
        is_the_usual_one = field.kind.leads and not set(field.names).isdisjoint(field.kind.names)
        return is_the_usual_one and name in self._conventions.paths

    def _id_column(self, stored: list[str]) -> str | None:
        """An id may be a file's name without its extension; but not beside a URL, which has yet to be downloaded."""
        by_name = {self.resolve(name): name for name in reversed(stored)}
        if "url" in by_name:
            return None
        return next((by_name[name] for name in self._conventions.ids if name in by_name), None)


def _sought(name: str, fields: Fields, *, is_shown: bool) -> Sought:
    field = fields[name]
    names = field.names
    kind = field.kind
    if is_shown and not kind.is_file:
        kind = kinds.FURTHER_IMAGE
    # Two cameras may both be `Field.video()`. Only the recipe's own names for them then tell them apart.
    alike = [other for other in fields.values() if other.spellings == field.spellings]
    if kind.is_file and len(alike) > 1 and name.lower() not in names:
        names = (name.lower(), *names)
    return Sought(names, field.extensions, field.required, field.parts, kind)
