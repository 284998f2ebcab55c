"""The lines of a text table, in the encodings that spreadsheets write."""

import codecs
from collections.abc import Iterator
from itertools import count

from daliload.base.errors import DamageError, DataError
from daliload.sources.formats.tables.pieces import HOLE, Reading

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_FIX = "Save it as UTF-8 ('CSV UTF-8' in Excel)."


def encoding_of(path: str) -> str:
    with open(path, "rb") as file:
        start = file.read(4)
    return next((name for mark, name in _MARKS if start.startswith(mark)), "utf-8")


def lines_of(path: str, reading: Reading) -> Iterator[str]:
    """Each with a plain newline at its end, but perhaps the last."""
    with open(path, encoding=encoding_of(path), errors="ignore" if reading.cut else "strict") as file:
        try:
            if (start := file.read(200)).startswith(HOLE):
                raise DamageError(f"{reading.label} has zeros where its header should be")
            if "\0" in start and HOLE[:8] not in start:
                raise DataError(f"{reading.label} is not a UTF-8 text table. {_FIX}")
            file.seek(0)
            for number, line in enumerate(file, 1):
                if HOLE in line:
                    reading.report_hole(f"line {number}")
                    yield "\n"
                elif line[-1] == "\n":
                    yield line
                elif not reading.cut:
                    yield line.rstrip("\x1a")
        except UnicodeError:
            raise DataError(f"{reading.label} is not UTF-8: see line {_first_bad_line(path)}. {_FIX}") from None


def _first_bad_line(path: str) -> int:
    decoder, numbers = codecs.getincrementaldecoder(encoding_of(path))(), count(1)
    with open(path, "rb") as file:
        for line, number in zip(file, numbers, strict=False):
            try:
                decoder.decode(line)
            except UnicodeError:
                return number
    return next(numbers) - 1
