"""What a set of episodes declares of itself. A packed set's manifest stores it."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import groupby

import msgspec

LENGTH = "length"  # the column that has each episode's count of steps
Runs = list[tuple[str, int]]  # a text feature: each text, and for how many steps it holds


class Form(StrEnum):
    NUMBERS = "numbers"
    TEXT = "text"
    CAMERA = "camera"
    UNREADABLE = "unreadable"


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    form: Form
    dtype: str = ""  # of numbers. For what is unreadable, this says what it is.
    shape: tuple[int, ...] = ()  # of one step. A camera's is its height and width, or empty if those vary.

    def __str__(self) -> str:
        return f"{self.dtype or self.form} {list(self.shape)}"


class Description(msgspec.Struct):
    features: dict[str, Feature]
    fps: float | None = None
    statistics: dict[str, dict[str, object]] = {}  # by feature, and then by "mean", "std" and so on
    version: int = 1


def runs_of(texts: Iterable[str]) -> Runs:
    return [(text, sum(1 for _ in run)) for text, run in groupby(texts)]


def text_at(runs: Sequence[tuple[str, int]], step: int) -> str:
    for text, count in runs:
        if step < count:
            return text
        step -= count
    raise ValueError("it has fewer texts than steps")


def as_column(texts: str | Sequence[str]) -> str | list[str]:
    """An episode's texts, for a filter. Several different ones stay a list, which no comparison with one can judge."""
    different = [texts] if isinstance(texts, str) else list(dict.fromkeys(texts))
    return different[0] if len(different) == 1 else different
