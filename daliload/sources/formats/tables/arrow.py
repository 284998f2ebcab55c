"""Parquet and Arrow files."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from daliload.base.errors import DamageError, require
from daliload.sources.formats.tables.pieces import PIECE_BYTES, PIECE_ROWS, Piece, Reading

_JSON = "arrow.json"
_KINDS = {
    "text": r"(large_)?string(_view)?|dictionary<values=(large_)?string.*",
    "int": r"u?int\d+|bool",
    "fraction": "float|double|halffloat",
}


def read_arrow(path: str, reading: Reading, *, is_parquet: bool) -> Iterator[Piece]:
    arrow, parquet = (require(module, "hf", "Reading Parquet and Arrow") for module in ("pyarrow", "pyarrow.parquet"))
    try:
        with open(path, "rb") as file:
            if is_parquet:
                # With a buffer, a row group is read a page at a time.
                stored = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
                schema, groups = stored.schema_arrow, map(stored.metadata.row_group, range(stored.num_row_groups))
                rows = rows_a_piece(stored.metadata.num_rows, sum(group.total_byte_size for group in groups))
                # Without threads: a planning worker is a fork, and inherits none of Arrow's.
                batches = stored.iter_batches(rows, columns=reading.wanted(schema.names), use_threads=False)
            elif file.peek(6).startswith(b"ARROW1"):
                stored = arrow.ipc.open_file(file)
                schema, batches = stored.schema, map(stored.get_batch, range(stored.num_record_batches))
            else:
                batches = arrow.ipc.open_stream(file)
                schema = batches.schema
            yield from arrow_pieces(schema, batches, reading)
    except (arrow.ArrowException, OSError) as error:
        raise DamageError(f"{reading.label} cannot be read as a table ({error})") from None
    arrow.default_memory_pool().release_unused()


def rows_a_piece(rows: int, size: int) -> int:
    return max(1, min(PIECE_ROWS, rows * PIECE_BYTES // max(size, 1)))


def arrow_pieces(schema: Any, batches: Iterable[Any], reading: Reading) -> Iterator[Piece]:
    kinds = {column.name: _kind(str(column.type)) for column in schema}
    wanted, classes = reading.wanted(schema.names), _classes(schema)
    for batch in batches:
        step = rows_a_piece(batch.num_rows, batch.nbytes)
        for start in range(0, batch.num_rows, step):
            rows = batch.slice(start, step)
            yield Piece(rows.num_rows, {name: _cells(rows[name]) for name in wanted}, {}, kinds, classes)


def _kind(name: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), "other")


def _classes(schema: Any) -> dict[str, list[str]]:
    """Hugging Face's `ClassLabel` columns."""
    with suppress(TypeError, LookupError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        labels = {name: own for name, own in features.items() if isinstance(own, dict) and "names" in own}
        return {name: list(map(str, feature["names"])) for name, feature in labels.items()}
    return {}


def _cells(column: Any) -> list[Any]:
    try:
        values = column.to_pylist()
    except UnicodeDecodeError:  # As bytes, only the rows that are not UTF-8 are bad.
        return column.cast("large_binary").to_pylist()
    return [_parsed(value, column.type) for value in values] if _JSON in str(column.type) else values


def _parsed(value: Any, kind: Any) -> Any:
    """Arrow keeps values of mixed types as JSON text. A text that looks like a number is stored bare, so it stays."""
    if isinstance(value, dict):
        return {name: _parsed(item, kind.field(name).type) for name, item in value.items()}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_parsed(item, kind.value_type) for item in value]
    if isinstance(value, str) and getattr(kind, "extension_name", "") == _JSON:
        with suppress(ValueError, RecursionError):
            if not isinstance(found := json.loads(value), int | float):
                return found
    return value
