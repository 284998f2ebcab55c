"""`where`: conditions on a sample's columns, as Parquet's filters spell them."""

import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec

from daliload.base.config import plain
from daliload.base.errors import check_choice
from daliload.sources.content.values import as_number, is_numeric

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("==", "="), operator.eq),
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SETS = ("in", "not in")
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,4}(\1\d{1,4}\b|$)")
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?:[ T](\d\d?)(:.*))?")
_MISSING = ("", "nan", "na", "n/a", "#n/a", "null")
_TRUTHS = {"true": 1, "false": 0}
_FORM = 'where must be a list of conditions such as [("score", ">=", 5)], or a list of such lists'


class MismatchError(ValueError):
    """A stored value cannot be compared with a condition's."""


class Condition(NamedTuple):
    column: str
    operator: str
    value: Any  # a sorted tuple for "in" and "not in"

    def test(self) -> Callable[[Any], bool]:
        """A missing value passes only "not in" and `== None`."""
        if self.value is None:
            return lambda stored: (stored in (None, "")) == (self.operator != "!=")
        values = frozenset(self.value if self.operator in _SETS else [self.value])
        if values <= {None}:  # Nothing tells the column's type.
            return lambda stored: (bool(values) and stored in (None, "")) == (self.operator == "in")
        texts = [value for value in values if isinstance(value, str)]
        ordered = self.operator[0] in "<>"
        alike: Callable[[Any], Any] = _as_text
        if texts and all(map(_moment, texts)):
            alike = _as_moment
        elif not texts:
            alike = _as_number
        elif ordered and texts[0][:1].isdigit():
            alike = partial(_as_sorted_text, texts[0])
        values = frozenset(map(alike, values))
        if self.operator in _SETS:
            return lambda stored: (alike(stored) in values) == (self.operator == "in")
        compare = _COMPARISONS[self.operator]
        (value,) = values
        return lambda stored: (own := alike(stored)) is not None and compare(own, value)


Where = tuple[tuple[Condition, ...], ...]  # A sample is kept if it meets all conditions of any one group.


def parse_where(given: Any) -> Where:
    given = plain(given)
    if not _is_list(given) or not given:
        raise ValueError(f"{_FORM}, not {given!r}.")
    if isinstance(given[0], str):
        given = [given]
    groups = [given] if _is_list(given[0]) and given[0] and isinstance(given[0][0], str) else given
    if not all(_is_list(group) and group for group in groups):
        raise ValueError(f"{_FORM}, not {given!r}.")
    return tuple(tuple(map(_condition, group)) for group in groups)


def matches(where: Where, columns: Mapping[str, Sequence[Any]], count: int) -> tuple[list[int], dict[int, str]]:
    """The rows that are kept; and for those that cannot be judged, why."""
    kept: set[int] = set()
    doubts = {}
    for group in where:
        rows = list(range(count))
        for condition in group:
            test = condition.test()
            values = columns[condition.column]
            passed = []
            for row in rows:
                try:
                    if test(values[row]):
                        passed.append(row)
                except MismatchError as error:
                    stored = f"{condition.column} is {values[row]!r:.40}"
                    doubts[row] = f"{stored}, which cannot be compared with {condition.value!r:.40}{error}"
            rows = passed
        kept.update(rows)
    return sorted(kept), {row: doubt for row, doubt in doubts.items() if row not in kept}


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _condition(given: Any) -> Condition:
    if not _is_list(given) or len(given) != 3 or not isinstance(given[0], str):
        raise ValueError(f"{_FORM}. {given!r} is not (column, operator, value).")
    column, name, value = given
    check_choice("where's operator", name, [*_COMPARISONS, *_SETS])
    if name in _SETS:
        if isinstance(value, str | bytes) or not isinstance(value, Collection):
            raise ValueError(f"In where, {name!r} takes a list of values, not {value!r}.")
        value = tuple(sorted(set(map(_plain, value)), key=repr))
        if len({isinstance(one, str) for one in value if one is not None}) > 1:
            raise ValueError(f"In where, the values for {column!r} mix text and numbers. Give them all as one kind.")
    elif value is None and name not in ("==", "=", "!="):
        raise ValueError(f"In where, {name!r} cannot compare {column!r} with None. Use == or !=.")
    elif (
        name[0] in "<>" and isinstance(value, str) and _DATE.match(value) and not (_moment(value) or is_numeric(value))
    ):
        raise ValueError(f"In where, write the date {value!r} whole and with its year first, as in '2020-01-31'.")
    return Condition(column, "==" if name == "=" else name, value if name in _SETS else _plain(value))


def _plain(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, date):
        return msgspec.to_builtins(value)
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError(f"In where, a value is a number, a text, a date or None, not {value!r}.")
    return value


def _as_text(stored: Any) -> str | None:
    if stored is not None and not isinstance(stored, str):
        raise MismatchError
    return stored


def _as_sorted_text(value: str, stored: Any) -> str | None:
    """As texts, 10 comes before 5, and 3/15/2019 after 2020."""
    if (text := _as_text(stored)) and is_numeric(text):
        if is_numeric(value) and not re.match(r"0\d", text) and (text < value) != (float(text) < float(value)):
            raise MismatchError(" as a text; give a number")
    elif text and _DATE.match(text):
        _as_moment(text)
    return text


def _moment(text: str) -> datetime | None:
    """Only with its year first is a date free of doubt. Without a zone, it is UTC's."""
    if parts := _YEAR_FIRST.fullmatch(text.strip()):
        year, _, month, day, hour, rest = parts.groups("")
        with suppress(ValueError):
            moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest.removesuffix(' UTC')}")
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _as_moment(stored: Any) -> datetime | None:
    if not (text := (_as_text(stored) or "").strip()):
        return None
    if not (moment := _moment(text)):
        raise MismatchError(", since it is no date with its year first")
    return moment


def _as_number(stored: Any) -> float | None:
    """A text table holds its numbers as text."""
    if isinstance(stored, str):
        text = stored.strip().lower()
        try:
            return _TRUTHS[text] if text in _TRUTHS else None if text in _MISSING else as_number(text)
        except ValueError:
            raise MismatchError from None
    if stored is not None and not isinstance(stored, int | float):
        raise MismatchError
    return stored
