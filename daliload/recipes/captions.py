"""Captions, stored as text or as JSON."""

from typing import Any

from daliload.base.arrays import Array
from daliload.recipes.samples import Samples


def pick(count: int, choice: int, wrap: bool, what: str) -> int:
    """Which of a sample's `count` alternatives goes with crop number `choice`. A lone one goes with every crop."""
    if not count:
        raise ValueError(f"it holds no {what}")
    if choice >= count > 1 and not wrap:
        raise ValueError(
            f"it has {count} {what}, and crop {choice} was drawn; "
            "if they do not belong to the crops, pass aligned_captions=False"
        )
    return choice % count


def read_captions(samples: Samples, field: str, choices: Array, *, wrap: bool) -> list[str]:
    """From a string, `{"caption": ...}` or a list of them, of which `choices` picks one."""

    def caption(value: Any, choice: int) -> str:
        for _ in range(3):
            if isinstance(value, list):
                value = value[pick(len(value), choice, wrap, "captions")]
            elif isinstance(value, dict):
                value = value.get("caption", value.get("text"))
        if not isinstance(value, str):
            raise ValueError('it is not a string, {"caption": ...} or a list of them')
        return value

    values = samples.values(field)
    return values if all(type(value) is str for value in values) else samples.map(field, caption, values, choices)
