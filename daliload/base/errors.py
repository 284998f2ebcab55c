"""The errors that users see."""

import difflib
import importlib
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from daliload.base.secrecy import scrubbed

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


class DataError(Exception):
    """Something is wrong with files or their content. The message names shard, key, field and cause."""

    def __str__(self) -> str:
        return "\n".join(map(printable, scrubbed(super().__str__()).split("\n")))


class DamageError(DataError):
    """A whole shard is unreadable, and stays so. Under on_error="skip" the run goes on without it."""


class DoubtError(Exception):
    """A sample can be read in two ways, and its text names the setting that decides. `Samples.map` ends the run then.

    To replace such samples would remove exactly one kind of them.
    """


@dataclass(frozen=True)
class BadSample:
    """Where a sample is stored, and why it cannot be used."""

    shard: str
    key: str
    field: str
    cause: str
    lost_with_it: int = 0  # if its shard has lost samples: how many

    def __str__(self) -> str:
        return printable(scrubbed(f"{self.shard}, sample {self.key!r}, field {self.field!r}: {self.cause}"))

    @staticmethod
    def summary(samples: Iterable["BadSample"]) -> str:
        """The end of the message that gives up on a stream: the commonest causes, each with an example."""
        groups: dict[tuple[str, str], list[BadSample]] = {}
        for sample in dict.fromkeys(samples):
            groups.setdefault((sample.field, re.sub(r"\d+|'[^']*'", "", sample.cause)), []).append(sample)
        lines = [f"  {len(group)} like {group[0]}" for group in sorted(groups.values(), key=len, reverse=True)[:8]]
        return "\n".join(["The causes:", *lines, "Check the source and the recipe; `daliload check` lists them all."])


class RejectedError(DataError):
    """Some rows of a batch are bad. The planner replaces them and plans the batch again."""

    def __init__(self, rows: dict[int, BadSample]) -> None:
        super().__init__(rows)
        self.rows = rows

    def __str__(self) -> str:
        return "\n".join(map(str, self.rows.values()))


def _in_python(name: str, *value: Any) -> str:
    option = name.removeprefix("storage.")
    if not value:
        return option
    given = f"{option}={value[0]!r}".replace("Ellipsis", "...")
    return given if option == name else f"Source(..., {given})"


_spellings: list[Callable[..., str]] = [_in_python]


def spelt(name: str, *value: Any) -> str:
    """For a message: a setting, perhaps with a value, as this user writes it. `Source`'s are "storage.NAME"."""
    return _spellings[-1](name, *value)


@contextmanager
def spelling(function: Callable[..., str]) -> Iterator[None]:
    """For a command, whose settings are not Python's arguments."""
    _spellings.append(function)
    try:
        yield
    finally:
        _spellings.pop()


def listed(items: Iterable[object], most: int = 20) -> str:
    """Join items for a message, and count those beyond `most`."""
    names = [printable(str(item)) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(name: object, known: Collection[str]) -> str:
    """The sentence that follows 'unknown name': the nearest known one, or all of them."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listed(known, 60)}."


def check_choice(setting: str, value: object, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | None) or value not in choices:
        raise ValueError(f"{spelt(setting, value)} is not known. {suggestion(value, list(map(str, choices)))}")


def check_count(setting: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{spelt(setting)} must be a whole number of at least {least}, not {reprlib.repr(value)}.")


def check_fraction(setting: str, value: Any) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError(f"{spelt(setting)} must be a number from 0 to 1, not {value!r}.")


def check_seconds(setting: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        raise ValueError(f"{spelt(setting)} must be a number of seconds above 0, not {value!r}.")


def check_flags(**settings: object) -> None:
    for setting, value in settings.items():
        if value not in (True, False):
            raise ValueError(f"{spelt(setting)} must be True or False, not {value!r}.")


def parse_bytes(setting: str, value: int | float | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\+?\d+)?)\s*((?:[kmgt]i?)?)b?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{spelt(setting, value)} is not a size. Give bytes, or a text such as '200GB'.")
    return int(float(match[1]) * _UNITS[match[2]])


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module} ({error}). Run: pip install 'daliload[{extra}]'") from None


def printable(text: str) -> str:
    """Text from users' files, with the characters that would steer a terminal spelt out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
