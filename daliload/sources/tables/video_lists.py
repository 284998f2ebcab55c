"""The lists of VideoMAE, V-JEPA and MMAction: no header, and on each line a path and a label."""

import re
from collections.abc import Iterator
from itertools import islice

from daliload.sources.content.extensions import VIDEO_EXTENSIONS
from daliload.sources.tables.pieces import PIECE_ROWS, Piece, Reading

_ABOVE = 30  # the lines that may stand above a table's header
_GAP = r'"?(?:[ \t,;]+|::)"?'
_FILE = rf'"?(?P<video>.+\.(?:{"|".join(VIDEO_EXTENSIONS)}))'
# `0 -1` stands for all of a video.
_OF_FILE = re.compile(rf'{_FILE}(?:{_GAP}0{_GAP}-1|{_GAP}(?P<label>[^ \t,;"]+))?"?', re.IGNORECASE)
_OF_FRAMES = re.compile(rf'"?(?P<video>.+?){_GAP}\d+{_GAP}(?P<label>-?\d+)"?')
_OF_EITHER = re.compile(rf'"?(?P<video>.+?){_GAP}(?P<label>-?\d+)"?')  # a folder, or a video without its extension
_HEADER = re.compile(r"\w*(path|video|file|name)\w* +(label|class)", re.IGNORECASE)


def is_video_list(path: str, reading: Reading) -> bool:
    """Unless any of its first lines is a table's header."""
    request = reading.request
    if not request.lead.in_frames:
        return False
    with reading.text(path) as text:
        lines = [line.strip() for line in islice(filter(str.strip, text), _ABOVE)]
    cells = [cell.strip('" ') for line in lines for cell in re.split("[\t,;|]", line)]
    if any(request.header.columns(cells)):
        return False
    if request.lead.timed:
        return any(map(_parsed, lines[:2]))
    return any(_OF_FILE.fullmatch(_trimmed(line)) for line in lines[:2])  # It may as well be a table of anything else.


def read_video_list(path: str, reading: Reading) -> Iterator[Piece]:
    with reading.text(path) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if _is_data(line))
        while numbered := list(islice(lines, PIECE_ROWS)):
            rows = [_parsed(line) for _, line in numbered]
            faults = {
                row: f"line {number} is no path with a label"
                for row, (number, _) in enumerate(numbered)
                if not rows[row]
            }
            yield Piece.of_rows(rows, reading, faults)


def _is_data(line: str) -> bool:
    return bool(_trimmed(line)) and not _HEADER.fullmatch(line.strip())


def _trimmed(line: str) -> str:
    return line.strip(" \t,;\n")[:1024]


def _parsed(line: str) -> dict[str, str]:
    """Empty if the line has none of the forms."""
    for form in (_OF_FILE, _OF_FRAMES, _OF_EITHER):
        if parts := form.fullmatch(_trimmed(line)):
            row = {name: value for name, value in parts.groupdict().items() if value}
            if form is _OF_FRAMES:
                row["video"] += "/"  # With the slash, only a folder is found.
            return row
    return {}
