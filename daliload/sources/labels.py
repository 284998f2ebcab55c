"""From a stored label to its number. One parser serves every format."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

from daliload.base.errors import listed, spelt
from daliload.base.parallel.properties import cached_property
from daliload.sources.content.values import as_whole, is_numeric

IGNORED = -100
# As spreadsheets, pandas, R, databases and GLUE write it
_NO_LABEL = re.compile(r"|-|\?|N/?A|n/a|<NA>|-?NaN|-?nan|NULL|null|\\N|#N/?A|#[A-Z/0]+[!?]")
_AS_NUMPY_PRINTS = re.compile(r"\['[^']*'(\s+'[^']*')+\]")
UNUSED = "N/A "  # with its number: the name of an id that no class has
SEPARATORS = "[,;|]"


def label_text(value: Any) -> str:
    """A label in the one form that every format's has. A list of several is JSON."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, list):
        return json.dumps(list(map(label_text, value)))
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).strip()


def is_missing(text: str) -> bool:
    return bool(_NO_LABEL.fullmatch(text))


def folded(name: str) -> str:
    """The same for `cat`, `Cat` and `cat.`, and for `1` and `1.0`. A lone letter's case is meant."""
    with suppress(ValueError):
        return str(as_whole(name))
    plain = " ".join(normalize("NFKC", name).rstrip(".").replace("_", " ").split())
    return plain.casefold() if len(plain) > 1 else plain or name


def items_of(text: str, separator: str) -> list[str]:
    """The labels in a cell that may hold several. `separator` is a pattern."""
    if _AS_NUMPY_PRINTS.fullmatch(text):
        return re.findall(r"'([^']*)'", text)
    if text.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(map(label_text, ast.literal_eval(text)))
    return [item for piece in re.split(separator, text.strip("[]")) if (item := piece.strip(" '\""))]


@dataclass(frozen=True)
class Labels:
    """How a data set's labels are read."""

    classes: tuple[str, ...] = ()
    stored: tuple[str, ...] = ()  # what the stored numbers stand for, if the data declares that
    named: bool = False  # whether labels are stored as the names of their classes
    depth: int | None = None  # which folder of a key is its label, if any is
    offset: int = 0
    scores: bool = False  # whether they are any numbers, and no classes
    vectors: bool = False  # whether a list of them is a 0 or a 1 for each class
    commas: bool = False  # whether those have decimal commas
    separator: str = SEPARATORS
    changed_since: int = 0  # the last version of a loader's state under which the classes had other numbers

    def among(self, classes: tuple[str, ...]) -> "Labels":
        """The same names, numbered by a longer list."""
        has_moved = classes[: len(self.classes)] != self.classes
        stored = self.stored if self._renumbers else self.classes
        return replace(self, classes=classes, stored=stored, changed_since=2 if has_moved else self.changed_since)

    def of_key(self, key: str) -> str | None:
        folders = key.split("/")[:-1]
        return folders[self.depth] if self.depth is not None and self.depth < len(folders) else None

    def number(self, text: str) -> int:
        """Raises ValueError with the cause."""
        if is_missing(text) and text not in self._numbers:
            fix = "; if it is a class, name it in `classes`" if text else ""
            raise ValueError(f"{text!r} is a mark for no label{fix}")
        if (self.named and not self._counted_from_one) or (self.classes and not is_numeric(text)):
            return self._shifted(self._named(text))
        number = as_whole(text)
        if number == IGNORED or (number < 0 and self.stored):
            return IGNORED
        if number < 0:
            raise ValueError(f"{number} is negative, and so no label; if it is a class, name all in `classes`")
        number = self._shifted(number)
        names = self.stored or self.classes
        if names and number >= len(names):
            raise ValueError(f"{number} is beyond the {len(names)} classes {listed(names, 5)}")
        return self._named(names[number]) if self._renumbers else number

    def numbers(self, text: str) -> list[int]:
        items = items_of(text, self.separator)
        if self.vectors:
            return [number for number, item in enumerate(items) if as_whole(item)]
        return list(map(self.number, items))

    def _shifted(self, number: int) -> int:
        if number + self.offset < 0:
            raise ValueError(f"label_offset={self.offset} takes it below 0")
        return number + self.offset

    def stored_number(self, number: int) -> int:
        """Of one of the `classes`; -1 for one that the data does not declare."""
        if not self._renumbers:
            return number
        return next((stored for stored, name in enumerate(self.stored) if self._numbers.get(name) == number), -1)

    def of_object(self, stored: Any) -> int:
        """The number of an object's class. A stored one stays, unless the classes are listed in another order."""
        if isinstance(stored, str) and (stored in self._numbers or not is_numeric(stored)):
            if not self.classes:
                fix = f"list all as {spelt('storage.classes', [...])}"
                raise ValueError(f"an object's class is the name {stored[:40]!r}; {fix}")
            return self._named(stored)
        number = as_whole(stored)
        names = self.stored if self._renumbers else self.classes
        if not 0 <= number < (len(names) or 2**31) or (names and names[number].startswith(UNUSED)):
            raise ValueError(f"an object has the class {number}, which is not among the data's classes")
        return self._named(names[number]) if self._renumbers else number

    def _named(self, name: str) -> int:
        number = self._numbers.get(name if name in self._numbers else folded(name))
        if number is None:
            raise ValueError(f"{name[:40]!r} is not among the classes {listed(self.classes, 5)}")
        return number

    @cached_property
    def _counted_from_one(self) -> bool:
        """With the classes 1, 2 and 3, an offset of -1 says the same as their order does."""
        return [str(number - self.offset) for number in range(len(self.classes))] == list(self.classes)

    @cached_property
    def _renumbers(self) -> bool:
        """Classes that share no name with the declared ones only give those other names."""
        used = [(number, name) for number, name in enumerate(self.stored) if not name.startswith(UNUSED)]
        are_in_place = all(self.classes[number : number + 1] == (name,) for number, name in used)
        return not are_in_place and any(name in self._numbers or folded(name) in self._numbers for _, name in used)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """By each name, and by any other spelling that fits only that one."""
        spellings = Counter(map(folded, self.classes))
        others = {folded(name): number for number, name in enumerate(self.classes) if spellings[folded(name)] == 1}
        return others | {name: number for number, name in enumerate(self.classes)}


def joined_classes(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The first list, and then what each later one adds. An added class keeps its number, if that is free."""
    joined = list(lists[0]) if lists else []
    known = set(joined)
    for names in lists[1:]:
        has_gaps = any(name.startswith(UNUSED) for name in names)
        for number, name in enumerate(names):
            if name in known or name.startswith(UNUSED):
                continue
            known.add(name)
            if has_gaps:  # as COCO's ids have
                joined += [f"{UNUSED}{gap}" for gap in range(len(joined), number + 1)]
            if has_gaps and joined[number].startswith(UNUSED):
                joined[number] = name
            else:
                joined.append(name)
    return tuple(joined)
