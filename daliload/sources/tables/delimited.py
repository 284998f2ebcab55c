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
        quoted = header.delimiter != "\t" or _is_quoted(text, reading)
        text.seek(0)
        for _ in range(header.lines):
            text.readline()
        done, last = header.lines, None
        try:
            for block in _blocks(text, header.delimiter if quoted else None, reading):
                table, faults = _parsed(block, header, done, reading, quoted=quoted)
                done += (lines := block.count("\n"))
                if lines >= table.num_rows + block.endswith("\n"):
                    _check_long_cells(table, header, reading)
                if table.num_rows:
                    columns = {name: table.column(header.names.index(name)) for name in reading.wanted(header.names)}
                    yield Piece(table.num_rows, list(filter(None, header.names)), columns, faults)
                    last = table.slice(table.num_rows - 1)
        except (_StrayQuoteError, csv.Error) as error:
            raise DataError(f"{reading.label} has a stray quote after line {done} ({error}). {_QUOTING}") from None
    cells = [cell.strip() for column in (last.columns if last else ()) if (cell := column[0].as_py())]
    if any(map(is_numeric, cells)) and (word := next(filter(_TOTAL.fullmatch, cells), None)):
        raise DataError(
            f"{reading.label} ends in a row of totals, {word!r}. Delete it; or if it is a sample, move it up."
        )


def _header(lines: list[str], reading: Reading) -> _Header | None:
    """The first of the rows that name most of the wanted columns. Whatever stands above it is a title."""
    request, first = reading.request, next((line for line in lines if line.strip(f" \n{_DELIMITERS}")), None)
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

    def fit(row: _Header) -> tuple[int, int, int]:
        known = sum(name is not None for name in request.header.columns(row.names))
        several = sum(map(bool, row.names)) > 1
        return known, -row.lines if several or known else -_ABOVE - row.lines, len(row.names)

    header = max(rows, key=fit)
    if not fit(header)[0] and any(map(is_numeric, header.names)):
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
            cells = re.findall(r'(?<![^\t\n])"((?:[^"]++|"")*+)"', block) if '"' in block and not marked else ()
            marked |= (not number and block.startswith('"')) or any(re.search('["\t\n]', cell) for cell in cells)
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
    names, kept, faults = header.names, list[list[Any]](), {}
    width = max(i for i, name in enumerate(names) if name) + 1
    votes = [
        i for i, name in enumerate(names) if re.fullmatch(reading.request.conventions.repeated_columns, name.lower())
    ]
    dialect: Any = {"skipinitialspace": header.delimiter != "\t"} if quoted else {"quoting": csv.QUOTE_NONE}
    for row in (reader := csv.reader(io.StringIO(block), delimiter=header.delimiter, strict=True, **dialect)):
        if not any(cells := [cell.strip() for cell in row]) or cells == names:
            continue
        # A row may have more or fewer votes than the header. One with a space in it is a sentence that has spilt over.
        start, end = (votes[0], len(row) - (width - 1 - votes[-1])) if votes else (0, -1)
        if len(row) != len(names) and start <= end and not any(" " in vote for vote in cells[start:end]):
            row = [*row[:start], *[*row[start:end], *[""] * len(votes)][: len(votes)], *row[end:]]
        elif len(row) < width or any(cells[width:]):
            faults[len(kept)] = f"line {before + reader.line_num} has {len(row)} cells, and the header has {width}"
            row = []
        kept.append([*row, *[None] * len(names)][: len(names)])
    columns = [arrow.array(column, arrow.large_string()) for column in zip(*kept, strict=True)]
    return arrow.table(columns, names=list(map(str, range(len(columns))))), faults


def _check_long_cells(table: Any, header: _Header, reading: Reading) -> None:
    """A bare quote at a cell's start, and another in a later row, make all between them one cell.

    That shows where each of its lines has a value in the place of another column, and most are such as that holds.
    """
    for at, column in enumerate(table.columns):
        if not (cells := column.filter(compute.match_substring(column, "\n")).to_pylist()):
            continue
        for other in (other for other in range(table.num_columns) if other != at):
            shapes = {_SHAPE.sub("0", value) for value in table.column(other)[:1000].unique().to_pylist() if value}
            for cell in cells:
                lines = cell.split("\n")[1:] if other < at else cell.split("\n")[:-1]
                rows = (line.split(header.delimiter) for line in lines if line.strip())
                place = other if other < at else other - table.num_columns
                least = at if other < at else table.num_columns - 1 - at
                values = [_SHAPE.sub("0", row[place]) if len(row) > least else "" for row in rows]
                if values and all(values) and 2 * sum(value in shapes for value in values) >= len(values):
                    raise DataError(
                        f"{reading.label} has a quote that makes the {len(lines)} rows after {cell[:30]!r} part of one "
                        f"cell. {_QUOTING}"
                    )
