"""`where`: conditions on a sample's columns, as Parquet's filters spell them."""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import msgspec

from daliload.base.config import plain
from daliload.base.errors import check_choice
from daliload.sources.content.values import as_number

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("==", "="), operator.eq),
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SETS = ("in", "not in")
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
        alike = _as_text if any(isinstance(value, str) for value in values) else _as_number
        if self.operator in _SETS:
            return lambda stored: (alike(stored) in values) == (self.operator == "in")
        compare = _COMPARISONS[self.operator]
        return lambda stored: (own := alike(stored)) is not None and compare(own, self.value)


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
            test, values, passed = condition.test(), columns[condition.column], []
            for row in rows:
                try:
                    if test(values[row]):
                        passed.append(row)
                except MismatchError:
                    stored = f"{condition.column} is {values[row]!r:.40}"
                    doubts[row] = f"{stored}, which cannot be compared with {condition.value!r:.40}"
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


def _as_number(stored: Any) -> float | None:
    """A text table holds its numbers as text."""
    if isinstance(stored, str):
        text = stored.strip().lower()
        try:
            return _TRUTHS[text] if text in _TRUTHS else as_number(text) if text else None
        except ValueError:
            raise MismatchError from None
    if stored is not None and not isinstance(stored, int | float):
        raise MismatchError
    return stored
