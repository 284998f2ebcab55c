"""A table is read a few megabytes at a time. This is what its readers get and give."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from daliload.sources.content.values import AMBIGUOUS, NUMBER, THOUSANDS
from daliload.sources.formats.index import Index
from daliload.sources.wanted import Conventions

PIECE_BYTES = 1 << 22
PIECE_ROWS = 1 << 14
HOLE = "\0" * 64


@dataclass
class Reading:
    label: str  # for messages
    conventions: Conventions
    wanted: Callable[[list[str]], list[str]]  # picks the columns to read; a reader may give the others too
    index: Index | None = None  # takes the warnings, and what is left out
    cut: bool = False  # whether the file ends in the middle of a row
    decimal_comma: bool = False  # set by the reader, where its dialect says so

    def warn(self, message: str) -> None:
        if self.index:
            self.index.notes.warnings.append(message)

    def report_hole(self, place: str) -> None:
        """Zeros in a text, as a lost block or an unfinished download leaves them, stand for any number of rows."""
        if self.index and not self.index.notes.damage:
            self.index.notes.damage.append(f"{self.label} is incomplete: {place} has zeros where rows should be")


@dataclass
class Piece:
    count: int
    columns: dict[str, list[Any]]  # None is a missing value
    faults: dict[int, str] = field(default_factory=dict)  # rows that cannot be read, with the cause
    kinds: dict[str, str] | None = None  # those of all columns, where the format has types
    classes: dict[str, list[str]] = field(default_factory=dict)  # the names of a column's numbers


def tally(values: list[Any]) -> Counter[str]:
    """How many values are "int", "whole" (1.0), "fraction", "text" or "other"; and how their commas are meant."""
    texts = [value for value in values if type(value) is str]
    kinds: Counter[str] = Counter()
    for value in () if len(texts) == len(values) else values:
        if isinstance(value, float):
            kinds["whole" if value.is_integer() else "fraction"] += 1
        elif value is not None and not isinstance(value, str):
            kinds["int" if isinstance(value, int) else "other"] += 1
    texts = list(filter(None, map(str.strip, texts)))
    numbers = Counter(filter(NUMBER.fullmatch, texts))
    kinds["text"] += len(texts) - numbers.total()
    for number, count in numbers.items():
        if AMBIGUOUS.fullmatch(number):
            kinds["ambiguous"] += count
            continue
        if THOUSANDS.fullmatch(number):
            kinds["thousands"], number = 1, number.replace(",", "")
        elif "," in number:
            kinds["decimal comma"], number = 1, number.replace(",", ".")
        elif "." in number:
            kinds["thousands"] = 1
        whole = "whole" if float(number).is_integer() else "fraction"
        kinds["int" if number.lstrip("+-").isdigit() else whole] += count
    return +kinds


def kind_of(counts: Mapping[str, int]) -> str:
    """A column's "int", "float", "text" or "other". One 1.0 among integers makes no float, and one 1.5 does."""
    found = Counter(counts)
    if found["int"] + found["whole"] + found["fraction"] + found["ambiguous"] > found["text"] + found["other"]:
        return "float" if found["fraction"] or found["whole"] > found["int"] else "int"
    return "text" if found["text"] > found["other"] else "other"
