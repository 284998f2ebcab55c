"""A table's rows for a copy, each with the files that it names."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from daliload.sources import kinds, paths
from daliload.sources.content.python_values import is_empty
from daliload.sources.indexing.rows import key_of_path, key_of_row
from daliload.sources.indexing.whole import Whole
from daliload.sources.request import Request
from daliload.sources.tables.pieces import Json, Piece

_FIRST = 16  # rows, which show whether a column holds paths and where those start
_LIKE_A_FILE = re.compile(r"[^\n\0]{1,1000}\.[a-z]\w{0,7}", re.IGNORECASE)


class WholeRows:
    """For one table.

    Args:
        label: Its name.
        chosen: The column of each of the request's fields.
        root_of: Gives the folder in which its paths start, from some of those; or None if they cannot be reached.
    """

    def __init__(
        self, request: Request, label: str, chosen: Sequence[str | None], root_of: Callable[[list[str]], str | None]
    ) -> None:
        self._request = request
        self._label = label
        self._lead = next((chosen[number] for number in request.names.leading), None)
        self._label_column = next((chosen[number] for number in request.names.of_kind(kinds.LABEL)), None)
        self._root_of = root_of
        self._root: str | None = None
        self._knows_root = False
        self._count = 0

    def of(self, piece: Piece) -> Iterator[Whole]:
        rows = piece.rows()
        if piece.padded:
            rows = [{name: _unpadded(value) for name, value in row.items()} for row in rows]
        if not self._knows_root:
            self._find_root(rows)
        names = self._request.names
        # Beside the best column, a record may name its videos in another.
        media = {
            name
            for name in piece.columns
            for match in names.matches(name, aliases=True)
            if match.field in names.leading
        }
        for number, row in enumerate(rows):
            whole = self.whole(row, media)
            whole.fault = piece.faults.get(number, whole.fault)
            yield whole

    def whole(self, row: dict[str, Any], media: set[str]) -> Whole:
        """`media` are the columns whose texts may name an image or the like by an id."""
        whole = Whole(self._key(row), row=row, lead=self._lead, label_column=self._label_column)
        whole.label = row.get(self._label_column or "")
        self._count += 1
        for name, value in row.items():
            if isinstance(value, Json):
                row[name] = msgspec.json.decode(value)
            elif name == self._lead:
                self._add_lead(whole, value)
            else:
                self._add_others(whole, value, is_medium=name in media)
        return whole

    def _find_root(self, rows: list[dict[str, Any]]) -> None:
        leading = [path for row in rows for path in _paths(row.get(self._lead or ""))][:_FIRST]
        others = [text for row in rows[:_FIRST] for text in _texts(row) if _LIKE_A_FILE.fullmatch(text)]
        self._root = self._root_of([path for path in leading or others if not os.path.isabs(path)])
        self._knows_root = bool(leading) or (bool(others) and self._lead is None)
        if leading and not any(map(self._may_be_a_medium, leading)):
            self._lead = None  # a column such as `id` or `path`, in a table of texts

    def _may_be_a_medium(self, path: str) -> bool:
        if "://" in path:
            return False
        return self._request.is_medium(path.strip()) or paths.exists(self._root or "/", path, self._request.lead)

    def _key(self, row: dict[str, Any]) -> str:
        if row.get(kinds.KEY_COLUMN) not in (None, ""):
            return str(row[kinds.KEY_COLUMN])
        lead = row.get(self._lead or "")
        if not isinstance(lead, list) and (path := next(_paths(lead), None)):
            return key_of_path(self._request, path)
        return key_of_row(self._label, self._count)

    def _add_lead(self, whole: Whole, value: Any) -> None:
        for path in _paths(value):
            if self._root is None:
                whole.fault = "it names a file, and its table is remote; download the files, and give image_root"
                return
            try:
                whole.files[path] = Path(paths.find_file(self._root, path, self._request.lead)[0])
            except ValueError as error:
                whole.fault = str(error)

    def _add_others(self, whole: Whole, value: Any, *, is_medium: bool) -> None:
        """Any text may name a file, for some recipe. But a caption must not bring just any file into the copy."""
        if self._root is None:
            return
        for text in _texts(value):
            if not is_medium and not _LIKE_A_FILE.fullmatch(text):
                continue
            if self._request.is_medium(text) or self._is_visible_in_root(text):
                with suppress(ValueError):
                    kind = self._request.lead if is_medium else kinds.FILE
                    whole.files[text] = Path(paths.find_file(self._root, text, kind)[0])

    def _is_visible_in_root(self, path: str) -> bool:
        """A path that leads out of it begins with `..`, which counts as hidden too."""
        with suppress(ValueError):
            inside = os.path.relpath(os.path.join(self._root or "", path), self._root)
            return not any(name.startswith(".") for name in inside.split("/"))
        return False


def _paths(value: Any) -> Iterator[str]:
    """Those in a cell that holds files: one, or a list of them."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _paths(item)
    elif isinstance(value, Mapping) and value.get("bytes") is None:  # Hugging Face's Image feature
        yield from _paths(value.get("path"))
    elif isinstance(value, str | int | os.PathLike) and not is_empty(value):
        yield str(value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.strip():
            yield value
    elif isinstance(value, Mapping):
        if value.get("bytes") is None:
            for item in value.values():
                yield from _texts(item)
    elif isinstance(value, list | tuple) and not (value and isinstance(value[0], int | float)):
        for item in value:
            yield from _texts(item)


def _unpadded(value: Any) -> Any:
    """Parquet gives each nested object a null for every key that only others have."""
    if isinstance(value, dict):
        return {name: _unpadded(item) for name, item in value.items() if item is not None} or None
    if isinstance(value, list) and value and isinstance(value[0], dict | list | None):
        return list(map(_unpadded, value))
    return value
