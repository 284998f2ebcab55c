"""A user's own format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from daliload.sources.content.python_values import plain
from daliload.sources.formats.tables import Tables
from daliload.sources.layout import Shard
from daliload.sources.tables.pieces import PIECE_BYTES, PIECE_ROWS, Piece, Reading


class Format(ABC):
    """A format of your own, whose files each hold rows. Give the subclass itself as `Source(path, format=...)`.

    Its rows are then read as a table's are, with splits, classes, filters and remote files, and `pack` copies them.

    Attributes:
        extensions: Those of its files, by which they are found in a folder.
    """

    extensions: ClassVar[Sequence[str]] = ()

    @abstractmethod
    def rows(self, path: Path) -> Iterable[Mapping[str, Any]]:
        """Each row of a local file, in the same order every time. It is called once, and the result is cached.

        A value is a text, a number, bytes, None, or a list or dict of them. An image is its bytes or its path.
        """


class _OwnRows(Tables):
    format: ClassVar[type[Format]]
    settings = ("config", "image_root")

    def _pieces(self, shard: Shard, reading: Reading) -> Iterator[Piece]:
        rows: list[dict[str, Any]] = []
        size = 0
        for row in self.format().rows(Path(self.storage.fetch(shard.files[0]))):
            if not isinstance(row, Mapping):
                raise ValueError(f"{self.name}.rows must give a dict for each row, not a {type(row).__name__}.")
            rows.append({str(name): _as_cell(value) for name, value in row.items()})
            size += sum(len(value) for value in row.values() if isinstance(value, bytes | str))
            if len(rows) == PIECE_ROWS or size > PIECE_BYTES:
                yield Piece.of_rows(rows, reading, {})
                rows = []
                size = 0
        if rows:
            yield Piece.of_rows(rows, reading, {})

    def _footer(self, shard: Shard) -> None:
        return None


def _as_cell(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else plain(value)


@cache
def reader_of(format: type[Format]) -> type[Tables]:
    given = [format.extensions] if isinstance(format.extensions, str) else format.extensions
    extensions = tuple(re.escape(extension.lstrip(".")) for extension in given)
    described = {
        "format": format,
        "name": format.__name__,
        "description": f"{format.__name__} files",
        "extensions": extensions,
        "endings": tuple(rf"\.{extension}" for extension in extensions),
        "named_endings": (),
        "is_table": False,  # Its files are the samples, also among images.
    }
    return type(format.__name__, (_OwnRows,), described)
