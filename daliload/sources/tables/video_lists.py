"""The lists of VideoMAE, V-JEPA and MMAction: no header, and on each line a path and a label."""

import re
from collections.abc import Iterator
from itertools import islice

from daliload.sources.content.extensions import VIDEO_EXTENSIONS
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

_GAP, _LABEL = r"[ \t,;]+", r"(?P<label>-?\d+)"
_FORMS = [
    re.compile(rf'"?(?P<video>.+\.(?:{"|".join(VIDEO_EXTENSIONS)}))"?(?:{_GAP}{_LABEL})?', re.IGNORECASE),
    # A folder of frames, or a video without its ending. The count of its frames may stand before the label.
    re.compile(rf"(?P<video>[^ \t,;]+)(?:{_GAP}\d+)?{_GAP}{_LABEL}"),
]


def is_video_list(path: str, reading: Reading) -> bool:
    if not reading.request.videos:
        return False
    with reading.text(path) as text:
        return _parsed(next(filter(str.strip, text), "")) is not None


def read_video_list(path: str, reading: Reading) -> Iterator[Piece]:
    with reading.text(path) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip(" \t,;\n"))
        while own := list(islice(lines, PIECE_ROWS)):
            rows = [_parsed(line) for _, line in own]
            faults = {row: f"line {own[row][0]} is no path with a label" for row in range(len(own)) if not rows[row]}
            columns = {name: [row and row[name] for row in rows] for name in ("video", "label")}
            names = [name for name, values in columns.items() if any(values)]
            yield Piece(len(rows), names, {name: columns[name] for name in reading.wanted(names)}, faults)


def _parsed(line: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(line.strip(" \t,;\n")[:4096]) for form in _FORMS)), None)
