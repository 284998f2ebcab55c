"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as arrow
import pyarrow.parquet as parquet

from daliload.base.errors import DamageError
from daliload.sources.content.annotations import CLASS_KEYS
from daliload.sources.tables.pieces import PIECE_BYTES, PIECE_ROWS, Piece, Reading

_JSON = "arrow.json"


def read_arrow(path: str, reading: Reading, *, is_parquet: bool) -> Iterator[Piece]:
    try:
        with open(path, "rb") as file:
            if is_parquet:
                # With a buffer, a row group is read a page at a time.
                stored = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
                schema = stored.schema_arrow
                groups = map(stored.metadata.row_group, range(stored.num_row_groups))
                rows = rows_a_piece(stored.metadata.num_rows, sum(group.total_byte_size for group in groups))
                # Without threads: a planning worker is a fork, and inherits none of Arrow's.
                batches = stored.iter_batches(rows, columns=reading.wanted(schema.names), use_threads=False)
            elif file.peek(6).startswith(b"ARROW1"):
                stored = arrow.ipc.open_file(file)
                schema = stored.schema
                batches = map(stored.get_batch, range(stored.num_record_batches))
            else:
                batches = arrow.ipc.open_stream(file)
                schema = batches.schema
            yield from arrow_pieces(schema, batches, reading)
    except (arrow.ArrowException, OSError) as error:
        raise DamageError(f"{reading.label} cannot be read as a table ({error})") from None
    arrow.default_memory_pool().release_unused()


def footer_of(file: Any, reading: Reading) -> tuple[int, list[Any]] | None:
    """A Parquet file's rows, and the values of its column of splits. None leaves that to the scan."""
    try:
        stored = parquet.ParquetFile(file)
        column = reading.request.names.split_column(stored.schema_arrow.names)
        values = stored.read([column], use_threads=False).column(0).unique().to_pylist() if column else []
    except ValueError:  # A damaged file, or a server without ranges
        return None
    return int(stored.metadata.num_rows), values


def parquet_classes(path: str) -> dict[str, list[str]]:
    try:
        return schema_classes(parquet.read_schema(path))
    except (arrow.ArrowException, OSError):  # The file is reported if it is ever read.
        return {}


def rows_a_piece(rows: int, size: int) -> int:
    return max(1, min(PIECE_ROWS, rows * PIECE_BYTES // max(size, 1)))


def arrow_pieces(schema: Any, batches: Iterable[Any], reading: Reading) -> Iterator[Piece]:
    wanted = reading.wanted(schema.names)
    classes = schema_classes(schema)
    for batch in batches:
        step = rows_a_piece(batch.num_rows, batch.nbytes)
        for start in range(0, batch.num_rows, step):
            rows = batch.slice(start, step)
            yield Piece(
                rows.num_rows, schema.names, {name: _cells(rows[name]) for name in wanted}, {}, classes, padded=True
            )


def schema_classes(schema: Any) -> dict[str, list[str]]:
    """Hugging Face's columns of a `ClassLabel`, of lists of one, or of objects that have one."""
    with suppress(TypeError, LookupError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: names for name, feature in features.items() if (names := _names(feature))}
    return {}


def _names(feature: Any) -> list[str]:
    feature = feature[0] if isinstance(feature, list) else feature
    if isinstance(feature.get("names"), list):
        return list(map(str, feature["names"]))
    return next(
        (_names(feature[key]) for key in ("feature", *CLASS_KEYS) if isinstance(feature.get(key), dict | list)), []
    )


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
