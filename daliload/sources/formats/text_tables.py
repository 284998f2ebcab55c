"""CSV, TSV and JSON Lines, as spreadsheets and people save them."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from daliload.base.errors import DataError

_DELIMITERS = ",;\t|"
_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


@dataclass
class Table:
    columns: dict[str, list[Any]]  # None is a missing value
    faults: dict[int, str] = field(default_factory=dict)  # rows that cannot be read, with the cause


def _text(content: bytes, label: str) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"{label} is not UTF-8: see line {line}. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    if "\0" in text[:200]:
        raise DataError(f"{label} is not a UTF-8 text table. Save it as UTF-8 ('CSV UTF-8' in Excel).")
    return text


def read_json_lines(content: bytes, label: str) -> Table:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = _text(content, label).encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    rows: list[dict[str, Any]] = []
    faults = {}
    if content.lstrip().startswith(b"["):
        try:
            rows = msgspec.json.decode(content, type=list[dict[str, Any]])
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{label} is neither JSON Lines nor a JSON list of objects: {error}.") from None
    else:
        decoder = msgspec.json.Decoder(dict[str, Any])
        for number, line in enumerate(content.splitlines(), 1):
            try:
                rows += [decoder.decode(line)] if line.strip() else []
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                faults[len(rows)] = f"line {number} is no JSON object: {error}"
                rows.append({})
        if faults and len(faults) == len(rows):
            raise DataError(f"{label} is not JSON Lines: {faults[0]}. Write one object a line, in UTF-8.")
    names = dict.fromkeys(name for row in rows for name in row)
    return Table({name: [row.get(name) for row in rows] for name in names}, faults)


def read_delimited(content: bytes, label: str, headers: Mapping[str, tuple[str, ...]], *, tabs: bool) -> Table:
    text = _text(content, label).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if announced := re.match(r"sep=(.)\n", text):  # Excel's hint
        delimiter, text = announced[1], "\n" + text[announced.end() :]
    else:
        delimiter = _delimiter(text, tabs)
    rows = [(line, row) for line, row in _rows(text, delimiter, label) if any(cell.strip() for cell in row)]
    if not rows:
        return Table({})
    # A title above the table fills one cell, where the header fills several.
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in rows[:50]]
    start = (
        next((i for i, count in enumerate(filled[:10]) if count > 1), 0) if sorted(filled)[len(filled) // 2] > 1 else 0
    )
    header, body = [cell.strip() for cell in rows[start][1]], rows[start + 1 :]
    known = next((names for first, names in headers.items() if re.fullmatch(first, delimiter.join(header))), None)
    if known:
        header, body = list(known), rows
    elif any(map(_NUMBER.fullmatch, header)):
        raise DataError(
            f"{label} has no header row: line {rows[start][0]} holds numbers. Add one that names the columns."
        )
    if repeated := [name for name, count in Counter(name.lower() for name in header).items() if name and count > 1]:
        raise DataError(f"{label} has the column {repeated[0]!r} twice. Rename one.")
    body = [(line, row) for line, row in body if [cell.strip() for cell in row] != header or known]
    table = Table(
        {name: [row[i] if i < len(row) else None for _, row in body] for i, name in enumerate(header) if name}
    )
    width = max(i for i, name in enumerate(header) if name) + 1
    for number, (line, row) in enumerate(body):
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            table.faults[number] = f"line {line} has {len(row)} cells, and the header has {width}"
    return table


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


def _rows(text: str, delimiter: str, label: str) -> list[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 1))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    try:
        rows = [(reader.line_num, row) for row in reader]
        if delimiter != "\t" or _quoted_by_a_program(text, rows):
            return rows
    except csv.Error as error:
        if delimiter != "\t":
            raise DataError(
                f"{label} has a stray quote at or before line {reader.line_num} ({error}). "
                'Put the cell in quotes and double the quotes inside it: "a ""b"" c".'
            ) from None
    return [(number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1)]


def _quoted_by_a_program(text: str, rows: list[tuple[int, list[str]]]) -> bool:
    """Whether a TSV file's quotes are CSV quoting. In GLUE's they are part of the sentences."""
    if '""' in text or text.startswith('"'):
        return True
    widths = {len(line.split("\t")) for line in text.split("\n") if line.strip()}
    return len(widths) > 1 and len({len(row) for _, row in rows if row}) == 1


def kind_of(values: list[Any]) -> str:
    """ "int", "float", "text" or "other", from what most of a column's values are."""
    kinds: Counter[str] = Counter()
    for value in values[:: max(1, len(values) // 1000)]:
        if isinstance(value, str):
            if value := value.strip():
                kinds[
                    "text" if not _NUMBER.fullmatch(value) else "int" if value.lstrip("+-").isdigit() else "float"
                ] += 1
        elif value is not None:
            kinds["int" if isinstance(value, int) else "float" if isinstance(value, float) else "other"] += 1
    numbers = kinds["int"] + kinds["float"]
    if numbers > kinds["text"] + kinds["other"]:
        return "float" if kinds["float"] else "int"
    return "text" if kinds["text"] > kinds["other"] else "other"
