"""A sample with all that is stored of it, for a copy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

FIRST, SECOND = "__first__", "__second__"  # the columns of an item that is a pair, and so does not name its values


class Content(NamedTuple):
    """A file that has been read."""

    data: bytes
    ending: str  # its extension, with any `.gz`


@dataclass(slots=True)
class Whole:
    """Either files with names of their own, or a table's row with the files that it names."""

    key: str
    members: dict[str, Path | bytes] = field(default_factory=dict)  # by what follows the key, as in "depth.png"
    label: Any = None  # as it is stored, wherever that is
    label_member: str | None = None  # that holds nothing but it
    shard: int = 0
    number: int = 0  # its place in the unshuffled data
    row: dict[str, Any] | None = None
    lead: str | None = None  # the row's column that holds its image, or the like
    label_column: str | None = None
    files: dict[str, Path | Content] = field(default_factory=dict)  # by the text in the row that names each
    place: tuple[int, str] | None = None  # of an episode that has not been read yet: its row, and its index's name
    episode: Any = None  # its steps, once it has been
    fault: str = ""  # why it cannot be read

    def __repr__(self) -> str:
        """For messages."""
        first = next(iter(self.members.values()), None)
        return repr(str(first) if isinstance(first, Path) else self.key)
