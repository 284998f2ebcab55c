"""The lists of VideoMAE, V-JEPA and MMAction: no header, and on each line a path and a label."""

import re
from collections.abc import Iterator
from itertools import islice

from daliload.sources.content.extensions import VIDEO_EXTENSIONS
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

_GAP, _ABOVE = r'"?(?:[ \t,;]+|::)"?', 30
_FILE = rf'"?(?P<video>.+\.(?:{"|".join(VIDEO_EXTENSIONS)}))'
_FORMS = [
    re.compile(rf'{_FILE}(?:{_GAP}0{_GAP}-1|{_GAP}(?P<label>[^ \t,;"]+))?"?', re.IGNORECASE),  # 0 -1 is all of it.
    re.compile(rf'"?(?P<video>.+?){_GAP}(?P<frames>\d+){_GAP}(?P<label>-?\d+)"?'),  # a folder
    re.compile(rf'"?(?P<video>.+?){_GAP}(?P<label>-?\d+)"?'),  # that, or a video without its ending
]
_HEADER = re.compile(r"\w*(path|video|file|name)\w* +(label|class)", re.IGNORECASE)


def is_video_list(path: str, reading: Reading) -> bool:
    """Unless any of its first lines is a table's header."""
    request = reading.request
    if not request.needs_video:
        return False
    with reading.text(path) as text:
        lines = [line.strip() for line in islice(filter(str.strip, text), _ABOVE)]
    cells = [cell.strip('" ') for line in lines for cell in re.split("[\t,;|]", line)]
    return any(map(_parsed, lines[:2])) and not any(request.header.columns(cells))


def read_video_list(path: str, reading: Reading) -> Iterator[Piece]:
    with reading.text(path) as text:
        lines = (
            (number, line)
            for number, line in enumerate(text, 1)
            if line.strip(" \t,;\n") and not _HEADER.fullmatch(line.strip())
        )
        while own := list(islice(lines, PIECE_ROWS)):
            rows = [_parsed(line) for _, line in own]
            faults = {row: f"line {own[row][0]} is no path with a label" for row in range(len(own)) if not rows[row]}
            columns = {name: [row and row[name] for row in rows] for name in ("video", "label")}
            names = [name for name, values in columns.items() if any(values)]
            yield Piece(len(rows), names, {name: columns[name] for name in reading.wanted(names)}, faults)


def _parsed(line: str) -> dict[str, str] | None:
    found = next(filter(None, (form.fullmatch(line.strip(" \t,;\n")[:1024]) for form in _FORMS)), None)
    # With the slash, only a folder is found.
    return found and {"video": found["video"] + "/" * ("frames" in found.groupdict()), "label": found["label"]}
