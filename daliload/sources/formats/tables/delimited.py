"""CSV and TSV, as spreadsheets and people save them."""

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from daliload.base.errors import DataError
from daliload.sources.content.values import is_numeric
from daliload.sources.formats.tables.pieces import PIECE_BYTES, PIECE_ROWS, Piece, Reading
from daliload.sources.formats.tables.text import lines_of

_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt|average|mean):?\s*", re.IGNORECASE)
_Row = tuple[int, list[str]]  # with the line on which it ends
_Lines = Callable[[], Iterator[str]]
_QUOTING = 'Put the cell in quotes and double the quotes inside it: "a ""b"" c".'


def read_delimited(path: str, reading: Reading, *, tabs: bool) -> Iterator[Piece]:
    head = "".join(line[:100_000] for line in islice(lines_of(path, reading), 500))
    announced = re.match(r"sep=(.)\n", head)  # Excel's hint
    delimiter = announced[1] if announced else _delimiter(head, tabs)
    reading.decimal_comma = delimiter == ";"

    def lines() -> Iterator[str]:
        return chain(["\n"], islice(lines_of(path, reading), 1, None)) if announced else lines_of(path, reading)

    csv.field_size_limit(max(csv.field_size_limit(), os.path.getsize(path) + 1))
    if delimiter == "\t" and not _quoted_by_a_program(lines):
        parsed: Iterator[_Row] = (
            (number, line.removesuffix("\n").split("\t")) for number, line in enumerate(lines(), 1)
        )
    else:
        parsed = _quoted_rows(lines(), delimiter, reading)
    rows = (row for row in parsed if row[1] and (row[1][0].strip() or any(map(str.strip, row[1]))))
    if first := list(islice(rows, 50)):
        header, start = _header(first, delimiter, reading)
        yield from _pieces(chain(first[start:], rows), header, reading, repeats_header=bool(start))


def _header(rows: list[_Row], delimiter: str, reading: Reading) -> tuple[list[str], int]:
    """The columns' names, and how many of these first rows come before the data."""
    # A title above the table fills one cell, where the header fills several.
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows]
    several = sorted(filled)[len(filled) // 2] > 1
    start = next((i for i, count in enumerate(filled[:10]) if count > 1), 0) if several else 0
    header = [cell.strip() for cell in rows[start][1]]
    for pattern, names in reading.conventions.headers.items():
        if re.fullmatch(pattern, delimiter.join(header)):
            return list(names), 0
    if any(map(is_numeric, header)):
        raise DataError(
            f"{reading.label} has no header row: line {rows[start][0]} holds numbers. Add one that names the columns."
        )
    if repeated := [name for name, count in Counter(name.lower() for name in header).items() if name and count > 1]:
        raise DataError(f"{reading.label} has the column {repeated[0]!r} twice. Rename one.")
    return header, start + 1


def _pieces(rows: Iterator[_Row], header: list[str], reading: Reading, *, repeats_header: bool) -> Iterator[Piece]:
    width = max(i for i, name in enumerate(header) if name) + 1
    votes = [i for i, name in enumerate(header) if re.fullmatch(reading.conventions.repeated_columns, name.lower())]
    last: list[Any] = []
    while True:
        kept: list[list[Any]] = []
        faults, size = {}, 0
        for line, row in rows:
            # Files that were joined by `cat` repeat their header.
            if repeats_header and row[0].strip() == header[0] and [cell.strip() for cell in row] == header:
                continue
            if len(row) != len(header) and votes and len(row) >= width - len(votes):
                row = _aligned(row, width, votes[0], votes[-1] + 1)
            if len(row) < width or (len(row) > width and any(map(str.strip, row[width:]))):
                faults[len(kept)] = f"line {line} has {len(row)} cells, and the header has {width}"
            kept.append(row if len(row) >= width else [*row, *[None] * (width - len(row))])
            if (size := size + sum(map(len, row))) > PIECE_BYTES or len(kept) == PIECE_ROWS:
                break
        if not kept:
            if last and _TOTAL.fullmatch(last[0]) and any(is_numeric(cell or "") for cell in last[1:]):
                reading.warn(
                    f"The last row of {reading.label}, {last[0]!r}, is read as a sample. Delete it if it is a sum."
                )
            return
        last = kept[-1]
        yield Piece(len(kept), {name: [row[i] for row in kept] for i, name in enumerate(header) if name}, faults)


def _aligned(row: list[str], width: int, start: int, end: int) -> list[str]:
    """The row with as many cells in the repeated columns, from `start` to `end`, as the header has."""
    after = len(row) - (width - end)
    votes = row[start:after]
    if any(" " in vote.strip() for vote in votes):
        return row  # A sentence has spilt over.
    return [*row[:start], *(votes + [""] * (end - start))[: end - start], *row[after:]]


def _delimiter(text: str, tabs: bool) -> str:
    """The one that gives most of the first lines the same number of cells."""
    lines = [re.sub(r'"[^"]*"', "", line) for line in text[:100_000].split("\n") if line.strip()][:50]

    def agreement(delimiter: str) -> tuple[int, int]:
        counts = Counter(line.count(delimiter) for line in lines)
        # The header counts most: sentences are full of commas, but column names are not.
        width = next((line.count(delimiter) for line in lines[:10] if delimiter in line), 0)
        return (counts[width], width) if width and 2 * counts[width] > len(lines) else (0, 0)

    if tabs and any("\t" in line for line in lines[:10]):
        return "\t"
    best = max(_DELIMITERS, key=agreement)
    if agreement(best)[0]:
        return best
    return max(("\t", *_DELIMITERS) if tabs else _DELIMITERS, key=lines[0].count) if lines else ","


def _quoted_rows(lines: Iterator[str], delimiter: str, reading: Reading) -> Iterator[_Row]:
    reader, line = _reader(lines, delimiter), 0
    try:
        for row in reader:
            if reader.line_num > line + 2:
                _check_long_cell(row, delimiter, line + 1, reading)
            line = reader.line_num
            yield line, row
    except csv.Error as error:
        if not reading.cut or "end of data" not in str(error):
            raise DataError(
                f"{reading.label} has a stray quote at or after line {line + 1} ({error}). {_QUOTING}"
            ) from None


def _reader(lines: Iterator[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")


def _check_long_cell(row: list[str], delimiter: str, line: int, reading: Reading) -> None:
    """A bare quote at a cell's start, and another many rows later, make all between them one cell."""
    at = max(range(len(row)), key=lambda i: row[i].count("\n"))
    inner = [text.split(delimiter) for text in row[at].split("\n")[1:-1] if text.strip()]
    if len(row) < 2 or not inner or any(len(cells) < len(row) for cells in inner):
        return
    # The numbers before the cell are counted from a line's start, and those after it from its end.
    numeric = [i if i < at else i - len(row) for i, cell in enumerate(row) if i != at and is_numeric(cell)]
    message = f"{reading.label} has a quote in line {line} that makes the next {len(inner) + 1} rows part of one cell."
    if numeric and all(is_numeric(cells[i]) for cells in inner for i in numeric):
        raise DataError(f"{message} {_QUOTING}")
    if not numeric and 2 * sum(len(cells) == len(row) for cells in inner) > len(inner):
        reading.warn(f"{message} If that is not meant: {_QUOTING}")


def _quoted_by_a_program(lines: _Lines) -> bool:
    """Whether a TSV file's quotes are CSV quoting. In GLUE's they are part of the sentences."""
    quoted, marked, widths = False, False, set()
    for number, line in enumerate(lines()):
        if '"' in line:
            quoted, marked = True, marked or '""' in line or (not number and line.startswith('"'))
        if line.strip():
            widths.add(line.count("\t"))
    if not quoted or not (marked or len(widths) > 1):
        return False
    try:
        parsed_widths = {len(row) for row in _reader(lines(), "\t") if row}
    except csv.Error:
        return False
    return marked or len(parsed_widths) == 1
