"""CSV and TSV, as spreadsheets and people save them. Arrow parses the regular stretches, and `csv` the others."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, TextIO

import pyarrow as arrow
import pyarrow.compute as compute
import pyarrow.csv

from daliload.base.errors import DamageError, DataError
from daliload.sources.content.values import is_numeric
from daliload.sources.tables.pieces import HOLE, PIECE_BYTES, Piece, Reading

_DELIMITERS = "\t,;|"
_ABOVE = 30  # the lines that may stand above a header
_LONGEST_ROW = 1 << 27
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_QUOTING = 'Put the cell in quotes and double the quotes inside it: "a ""b"" c".'
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"')  # of a TSV file
_SHAPE = re.compile(r"\d[\d.]*|.*(?=\.\w{3,4}$)")  # What is left of a value is alike for numbers, ids and file names.


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int  # before the data


class _StrayQuoteError(Exception):
    pass


def read_delimited(path: str, reading: Reading) -> Iterator[Piece]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_ROW))
    with reading.text(path) as text:
        if not (header := _header([line[:100_000] for line in islice(text, _ABOVE)], reading)):
            return
        names = list(filter(None, header.names))
        last_row = None
        for table, faults in _tables(text, header, reading):
            columns = {name: table.column(header.names.index(name)) for name in reading.wanted(names)}
            yield Piece(table.num_rows, names, columns, faults)
            last_row = table.slice(table.num_rows - 1)
    if last_row:
        _refuse_totals([cell.strip() for column in last_row.columns if (cell := column[0].as_py())], reading)


def _tables(text: TextIO, header: _Header, reading: Reading) -> Iterator[tuple[Any, dict[int, str]]]:
    """For each block that has rows, what `_parsed` gives."""
    quoted = header.delimiter != "\t" or _is_quoted(text, reading)
    text.seek(0)
    for _ in range(header.lines):
        text.readline()
    lines_before = header.lines
    try:
        for block in _blocks(text, header.delimiter if quoted else None, reading):
            table, faults = _parsed(block, header, lines_before, reading, quoted=quoted)
            lines_before += block.count("\n")
            has_more_lines_than_rows = block.removesuffix("\n").count("\n") >= table.num_rows
            if has_more_lines_than_rows:
                _check_long_cells(table, header, reading)
            if table.num_rows:
                yield table, faults
    except (_StrayQuoteError, csv.Error) as error:
        raise DataError(f"{reading.label} has a stray quote after line {lines_before} ({error}). {_QUOTING}") from None


def _refuse_totals(cells: list[str], reading: Reading) -> None:
    if any(map(is_numeric, cells)) and (word := next(filter(_TOTAL.fullmatch, cells), None)):
        raise DataError(
            f"{reading.label} ends in a row of totals, {word!r}. Delete it; or if it is a sample, move it up."
        )


def _header(lines: list[str], reading: Reading) -> _Header | None:
    """The first of the rows that name most of the wanted columns. Whatever stands above it is a title."""
    request = reading.request
    first = next((line for line in lines if line.strip(f" \n{_DELIMITERS}")), None)
    if first is None:
        return None
    if first.startswith(HOLE):
        raise DamageError(f"{reading.label} has zeros where its header should be")
    for pattern, names in request.conventions.headers.items():
        if re.fullmatch(pattern, first.rstrip("\n")):
            return _Header(list(names), "\t", 0)
    rows = [
        _Header([cell.strip() for cell in next(csv.reader([line], delimiter=mark, skipinitialspace=True))], mark, n + 1)
        for n, line in enumerate(lines)
        for mark in _DELIMITERS
        if line.strip()
    ]

    def known_names(row: _Header) -> int:
        return sum(name is not None for name in request.header.columns(row.names))

    def fit(row: _Header) -> tuple[int, bool, int, int]:
        known = known_names(row)
        is_no_title = known > 0 or sum(map(bool, row.names)) > 1
        return known, is_no_title, -row.lines, len(row.names)

    header = max(rows, key=fit)
    if not known_names(header) and any(map(is_numeric, header.names)):
        raise DataError(
            f"{reading.label} has no header row: line {header.lines} holds numbers. Add one, with the columns."
        )
    if repeated := [name for name, count in Counter(map(str.lower, header.names)).items() if name and count > 1]:
        raise DataError(f"{reading.label} has the column {repeated[0]!r} twice. Rename one.")
    return header


def _blocks(text: TextIO, delimiter: str | None, reading: Reading) -> Iterator[str]:
    """Whole rows. With a `delimiter`, a quote that begins a cell must end it, and may span lines."""
    edge = f"[^{re.escape(delimiter or '')}\n]"
    sound = re.compile(rf'(?:[^"]++|(?<={edge})"|"(?:[^"]++|"")*+"(?!{edge}))*+')
    block = ""
    while more := text.read(PIECE_BYTES):
        block += more + text.readline()
        if HOLE in block:
            reading.report_hole()
            block = "".join(line for line in block.splitlines(True) if HOLE not in line)
        block = block.removesuffix("\x1a")  # with which DOS ends a file
        matched = sound.match(block) if delimiter and '"' in block else None
        if not matched or matched.end() == len(block):
            yield block
            block = ""
        elif len(block) > _LONGEST_ROW or re.match(r'"(?:[^"]++|"")*+"', block[matched.end() :]):
            raise _StrayQuoteError(repr(block[matched.end() :][:40]))
        else:  # The cell goes on in the next block.
            start = _row_start(block, matched.end(), sound)
            yield block[:start]
            block = block[start:]
    if block and not reading.cut:
        raise _StrayQuoteError(repr(block[:40]))


def _row_start(block: str, place: int, sound: Any) -> int:
    start = block.rfind("\n", 0, place) + 1
    while (end := sound.match(block, 0, start).end()) < start:  # That line begins inside an earlier cell.
        start = block.rfind("\n", 0, end) + 1
    return start


def _is_quoted(text: TextIO, reading: Reading) -> bool:
    """Whether a program has quoted a TSV file's cells. In GLUE's, quotes are part of the sentences."""
    text.seek(0)
    marked = False
    try:
        for number, block in enumerate(_blocks(text, "\t", reading)):
            if not marked and '"' in block:
                has_a_quoted_header = number == 0 and block.startswith('"')
                cells = _QUOTED_CELL.findall(block)
                marked = has_a_quoted_header or any(re.search('["\t\n]', cell) for cell in cells)
    except _StrayQuoteError:
        return False
    return marked


def _parsed(block: str, header: _Header, before: int, reading: Reading, *, quoted: bool) -> tuple[Any, dict[int, str]]:
    """A table of texts without its blank rows, and the faults of its rows."""
    places = list(map(str, range(len(header.names))))
    try:
        table = pyarrow.csv.read_csv(
            io.BytesIO(content := block.encode()),
            # Without threads: a planning worker is a fork, and inherits none of Arrow's.
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter, quote_char=quoted and '"', newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, arrow.large_string())),
        )
    except arrow.ArrowInvalid:
        return _row_by_row(block, header, before, reading, quoted=quoted)
    # A space before a cell, a blank row, and the header again, as in files that `cat` has joined
    odd = [compute.starts_with(column, " ") for column in table.columns]
    odd.append(compute.is_in(table.column(0), arrow.array([header.names[0]] * bool(header.names[0]), "large_string")))
    odd.append(compute.and_(compute.equal(table.column(0), ""), compute.equal(table.columns[-1], "")))
    if any(compute.any(rows).as_py() for rows in odd):
        return _row_by_row(block, header, before, reading, quoted=quoted)
    return table, {}


def _row_by_row(
    block: str, header: _Header, before: int, reading: Reading, *, quoted: bool
) -> tuple[Any, dict[int, str]]:
    names = header.names
    width = max(place for place, name in enumerate(names) if name) + 1
    repeated = re.compile(reading.request.conventions.repeated_columns, re.IGNORECASE)
    votes = [place for place, name in enumerate(names) if repeated.fullmatch(name)]
    dialect: Any = {"skipinitialspace": header.delimiter != "\t"} if quoted else {"quoting": csv.QUOTE_NONE}
    reader = csv.reader(io.StringIO(block), delimiter=header.delimiter, strict=True, **dialect)
    kept: list[list[Any]] = []
    faults = {}
    for row in reader:
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == names:
            continue
        if votes and len(row) != len(names) and (mended := _with_as_many_votes(row, votes, width)):
            row = mended
        elif len(row) < width or any(cells[width:]):
            faults[len(kept)] = f"line {before + reader.line_num} has {len(row)} cells, and the header has {width}"
            row = []
        kept.append(row[: len(names)] + [None] * (len(names) - len(row)))
    columns = [arrow.array(column, arrow.large_string()) for column in zip(*kept, strict=True)]
    return arrow.table(columns, names=list(map(str, range(len(columns))))), faults


def _with_as_many_votes(row: list[str], votes: list[int], width: int) -> list[str] | None:
    """A row may have more or fewer than the header. A vote with a space in it is a sentence that has spilt over."""
    start = votes[0]
    end = len(row) - (width - 1 - votes[-1])
    if start > end or any(" " in vote.strip() for vote in row[start:end]):
        return None
    padded = row[start:end] + [""] * len(votes)
    return row[:start] + padded[: len(votes)] + row[end:]


def _check_long_cells(table: Any, header: _Header, reading: Reading) -> None:
    """A bare quote at a cell's start, and another in a later row, make all between them one cell.

    That shows where each of its lines has a value in the place of another column, and most are such as that holds.
    """
    for place, column in enumerate(table.columns):
        if not (cells := column.filter(compute.match_substring(column, "\n")).to_pylist()):
            continue
        for other in range(table.num_columns):
            if other == place:
                continue
            shapes = {_SHAPE.sub("0", value) for value in table.column(other)[:1000].unique().to_pylist() if value}
            for cell in cells:
                values = [_SHAPE.sub("0", value) for value in _swallowed(cell, place, other, header)]
                if values and all(values) and sum(value in shapes for value in values) >= len(values) / 2:
                    raise DataError(
                        f"{reading.label} has a quote that makes the {len(values)} rows after {cell[:30]!r} part of "
                        f"one cell. {_QUOTING}"
                    )


def _swallowed(cell: str, place: int, other: int, header: _Header) -> list[str]:
    """What the lines of a cell in the column `place` would have in the `other`, if they were rows; or ''."""
    lines = cell.split("\n")
    if other < place:  # The first line began in its own row, and the last one goes on in its own.
        rows = [line.split(header.delimiter) for line in lines[1:] if line.strip()]
        return [row[other] if len(row) > place else "" for row in rows]
    width = len(header.names)
    rows = [line.split(header.delimiter) for line in lines[:-1] if line.strip()]
    return [row[other - width] if len(row) >= width - place else "" for row in rows]
