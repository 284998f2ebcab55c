"""What a source is asked for. It comes as data, since sources know no recipe."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

Role = Literal["image", "label", "key", "objects", "map"]
KEY, SPLIT = "__key__", "split"  # the columns that name a table's rows, and their splits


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
    def role(self) -> Role | None: ...


@runtime_checkable
class WholeRow(Protocol):
    """A field that, in a table or a Python data set, is made from all columns of a row."""

    def of_row(self, columns: dict[str, Any], images: Any, *, padded: bool) -> tuple[bytes, Any]:
        """Its JSON, and the row's list of images, which may lie within the `columns`.

        `padded`: whether nested objects have a null for each key that only others have, as in Parquet.
        """


Fields = Mapping[str, Wanted]


@dataclass(frozen=True)
class Labelling:
    """What a recipe says of its labels."""

    classes: tuple[str, ...] = ()
    several: bool | str = False  # whether a sample has a list of them; a text is their separator
    score: bool | None = False  # whether a label is any number; None if that depends on the data


@dataclass(frozen=True)
class Conventions:
    """The habits of well-known data sets."""

    aliases: Mapping[str, str] = field(default_factory=dict)  # a column's, feature's or folder's usual name
    ids: tuple[str, ...] = ()  # columns that name the image of a table which has no other for it
    keys: tuple[str, ...] = ()  # the features that hold a record's key, best first
    # For a table without a header row: a pattern of its first line, and its columns.
    headers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    repeated_columns: str = "(?!)"  # a pattern of columns of which a row may have more or fewer than the header
    maps: str = "(?!)"  # a pattern of the words that mark an image as a depth map, a mask or the like
    photos: str = "(?!)"  # and of those that mark the photo among them
    scores: tuple[str, ...] = ()  # columns whose labels are never lists
    segments: tuple[str, ...] = ()  # columns that name a part of a video
    counted_from_one: tuple[str, ...] = ()  # labels that some of their writers count from 1


class Names:
    """Finds the fields that a stored name stands for, through the user's renaming."""

    def __init__(self, fields: Fields, renames: Mapping[str, str] | None, conventions: Conventions) -> None:
        self.fields = list(fields.values())
        self._renames = {old.lower(): new.lower() for old, new in (renames or {}).items()}
        self._aliases, self._ids = conventions.aliases, conventions.ids
        self._read: dict[tuple[str, ...], set[str]] = {}
        self.lists = [number for number, field in enumerate(self.fields) if field.parts == "all"]
        self.whole = next((number for number, field in enumerate(self.fields) if isinstance(field, WholeRow)), None)

    def with_whole(self, chosen: list[str | None]) -> list[str | None]:
        """The columns of a table's fields, for its layout."""
        return [column or ("its whole row" if number == self.whole else None) for number, column in enumerate(chosen)]

    def of_row(self, row: Mapping[str, Any], images: Any, *, padded: bool = False) -> tuple[bytes, Any]:
        """As `WholeRow.of_row`, from the columns that no other field reads."""
        if (read := self._read.get(stored := tuple(row))) is None:
            others = [number for number in range(len(self.fields)) if number != self.whole]
            read = self._read[stored] = {name for n in others for name in self.alternatives(list(stored), n)} | {KEY}
        rest = {self.resolve(name): value for name, value in row.items() if name not in read and value is not None}
        whole: Any = self.fields[self.whole or 0]
        return whole.of_row(rest, images, padded=padded)

    def with_role(self, role: Role) -> list[int]:
        return [number for number, field in enumerate(self.fields) if field.role == role]

    def resolve(self, stored: str) -> str:
        name = stored.strip().lower()
        return self._renames.get(name, name)

    def matches(self, stored: str, *, extensions: bool = True, aliases: bool = False) -> list[tuple[int, int]]:
        """(field number, preference) for each match; a lower preference wins. A renaming beats any other name."""
        name = self.resolve(stored)
        alias = self._aliases.get(name) if aliases else None
        found = []
        for number, wanted in enumerate(self.fields):
            if name in (wanted.spellings if extensions else wanted.names):
                found.append((number, -1 if stored.strip().lower() in self._renames else wanted.spellings.index(name)))
            elif alias in wanted.spellings or (alias == "image" and wanted.role == "image" and "video" in wanted.names):
                found.append((number, len(wanted.spellings) + list(self._aliases).index(name)))
        return found

    def columns(self, stored: Iterable[str]) -> list[str | None]:
        """The best of the stored names for each field. Of WIDTH and width, a field named just so takes its own."""
        best: dict[int, tuple[int, bool, str]] = {}
        resolved = {name: self.resolve(name) for name in stored}
        for name in resolved:
            for number, preference in self.matches(name, aliases=True):
                rank = preference, name not in self.fields[number].names, name
                best[number] = min(best.get(number, rank), rank)
        chosen: list[str | None] = [best[number][2] if number in best else None for number in range(len(self.fields))]
        ids = [name for known in self._ids for name in resolved if resolved[name] == known]
        for number in self.with_role("image") if ids and "url" not in resolved.values() else ():
            if chosen[number] is None and self.fields[number].required:
                chosen[number] = ids[0]
        return chosen

    def picked(self, value: Any, number: int) -> Any:
        """Of an object such as KEY.json, what it has under a field's name. Any other value is the field's own."""
        return value.get(self.columns(value)[number]) if isinstance(value, dict) else value

    def alternatives(self, stored: list[str], number: int) -> list[str]:
        """Where a row may have a field, best first. Merged data sets keep a list as `image` here and `images` there."""
        best, names = self.columns(stored)[number], self.fields[number].names
        others = [name for name in stored if number in self.lists and name != best and self.resolve(name) in names]
        return [best, *others] if best is not None else []

    def key_column(self, stored: list[str]) -> str | None:
        if KEY in stored:
            return KEY
        return next((self.columns(stored)[number] for number in self.with_role("key")), None)

    def split_column(self, stored: Iterable[str]) -> str | None:
        return next((name for name in stored if self.resolve(name) == SPLIT), None)
