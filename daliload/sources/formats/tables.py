"""Tables: Parquet, Arrow, CSV, TSV and JSON Lines.

None of them can be read a row at a time, so the columns that a recipe needs are copied into the index once.
"""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import BadSample, DataError, require
from daliload.base.files import atomic, locked
from daliload.sources.content.members import Encoding
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import Index
from daliload.sources.formats.rows import Rows
from daliload.sources.formats.text_tables import Table, kind_of, read_delimited, read_json_lines
from daliload.sources.locating.discovery import Found, Shard
from daliload.sources.request import Request
from daliload.sources.storage.storage import File, digest
from daliload.sources.storage.urls import base_name, is_remote, shown


class TableRows(Rows):
    def faults(self) -> dict[int, BadSample]:
        causes = self._at(self._cells[:, -1])
        texts = causes.read().as_bytes() if causes.size.any() else []
        return {row: self.bad(row, "*", text.decode()) for row, text in enumerate(texts) if text} | super().faults()


class Tables(Dataset):
    name = "table"
    holds_values = True
    rows_class = TableRows

    @property
    def cell_count(self) -> int:
        return len(self.fields) + 1  # The last one says why a row is unreadable.

    def declared(self) -> list[int | None]:
        with ThreadPoolExecutor(16 if self.remote else 1) as pool:
            return list(pool.map(self._footer_count, self.shards))

    def _footer_count(self, shard: Shard) -> int | None:
        url = shard.files[0].url
        if self.source.samples_per_shard or not base_name(url).lower().endswith(".parquet") or url.startswith("pipe:"):
            return self.source.samples_per_shard
        parquet = require("pyarrow.parquet", "hf", "Reading Parquet")

        def count() -> int | None:
            try:
                with self.storage.remote.open(url) if is_remote(url) else open(url, "rb") as file:
                    return int(parquet.read_metadata(file).num_rows)
            except ValueError:  # A damaged file, or a server without ranges: the scan will tell.
                return None

        return self.storage.remote.retry(url, count) if is_remote(url) else count()

    def scan(self, shard: Shard) -> Index:
        index = Index()
        table, count = self.storage.reading(shard.files[0], lambda path: self._read(path, shard.files[0].url, index))
        index.notes.stored = list(index.notes.kinds) if count else []
        chosen = self.names.columns(index.notes.stored)
        index.notes.present = [name is not None for name in chosen]
        cells = np.zeros((count, self.cell_count, 2), np.int64)
        for number, name in enumerate(chosen):
            if name is not None and count:
                cells[:, number] = _hold(index, table.columns[name])
        for row, cause in table.faults.items():
            cells[row, -1] = index.hold(cause.encode())
        return index.fill(list(map(str, table.columns["__key__"])) if "__key__" in table.columns else count, cells)

    def _read(self, path: str, url: str, index: Index) -> tuple[Table, int]:
        name, label = base_name(url).lower().removesuffix(".gz"), shown(url)
        if name.endswith((".parquet", ".arrow")):
            return self._read_arrow(path, label, name.endswith(".parquet"), index)
        content = Path(path).read_bytes()
        if re.search(r"\.(nd)?jsonl?$", name):
            table = read_json_lines(content, label)
        else:
            table = read_delimited(content, label, self.conventions.headers, tabs=name.endswith(".tsv"))
        index.notes.kinds = {column: kind_of(values) for column, values in table.columns.items()}
        return table, len(next(iter(table.columns.values()), ()))

    def _read_arrow(self, path: str, label: str, is_parquet: bool, index: Index) -> tuple[Table, int]:
        arrow, parquet = (
            require(module, "hf", "Reading Parquet and Arrow") for module in ("pyarrow", "pyarrow.parquet")
        )
        try:
            with open(path, "rb") as file:
                if is_parquet:
                    stored = parquet.ParquetFile(file, pre_buffer=False)
                    schema, count = stored.schema_arrow, stored.metadata.num_rows
                else:
                    is_file = file.peek(6).startswith(b"ARROW1")
                    data = (arrow.ipc.open_file if is_file else arrow.ipc.open_stream)(file).read_all()
                    schema, count = data.schema, data.num_rows
                wanted = list({*filter(None, self.names.columns(schema.names)), *({"__key__"} & set(schema.names))})
                # Without threads: a planning worker is a fork, and inherits none of Arrow's.
                data = stored.read(wanted, use_threads=False) if is_parquet else data
        except (arrow.ArrowException, OSError) as error:
            raise DataError(f"{label} cannot be read as a table ({error}). Copy it again.") from None
        index.notes.kinds = {column.name: _arrow_kind(str(column.type)) for column in schema}
        return Table({name: _cells(data[name]) for name in wanted}), count


def _cells(column: Any) -> list[Any]:
    try:
        return column.to_pylist()
    except UnicodeDecodeError:  # As bytes, only the rows that are not UTF-8 are bad.
        return column.cast("large_binary").to_pylist()


def _arrow_kind(name: str) -> str:
    if re.fullmatch(r"(large_)?string(_view)?|dictionary<values=(large_)?string.*", name):
        return "text"
    return (
        "int"
        if re.fullmatch(r"u?int\d+|bool", name)
        else "float"
        if name in ("float", "double", "halffloat")
        else "other"
    )


def _hold(index: Index, values: list[Any]) -> Array:
    contents, encodings = zip(*map(_encoded, values), strict=True)
    return index.hold_all(Ragged.of_bytes(contents), np.array(encodings))


def _encoded(value: Any) -> tuple[bytes, int]:
    if isinstance(value, dict) and "bytes" in value:  # Hugging Face's Image feature
        value = value["bytes"]
    if value is None:
        return b"", Encoding.MISSING
    if isinstance(value, str | bytes):
        return value.encode(errors="surrogatepass") if isinstance(value, str) else value, Encoding.RAW
    if isinstance(value, float):
        return np.float64(value).tobytes(), Encoding.FLOAT64
    numbers = value if isinstance(value, list) else [value]
    if numbers and all(isinstance(number, int) and abs(number) < 2**63 for number in numbers):
        return np.array(numbers, np.int64).tobytes(), Encoding.INT64
    return msgspec.json.encode(value), Encoding.JSON


class ArrowTables(Tables):
    file_names = re.compile(r"\.(parquet|arrow)$", re.IGNORECASE)


class TextTables(Tables):
    file_names = re.compile(r"(\.(jsonl|ndjson|csv|tsv)(\.gz)?|-of-\d+\.json(\.gz)?)$", re.IGNORECASE)
    named_only = re.compile(r"\.json$")
    describes_images = True


class HubDataset(Tables):
    """A `datasets.Dataset`. It is written to a Parquet file in the cache, with its selection and order applied."""

    def __init__(self, request: Request, found: Found) -> None:
        super().__init__(request, found)
        self.source = replace(self.source, path=found.shards[0].files[0].url)

    @classmethod
    def takes(cls, thing: object) -> bool:
        return "datasets" in sys.modules and isinstance(thing, sys.modules["datasets"].Dataset)

    @classmethod
    def locate(cls, request: Request) -> Found:
        dataset, storage = request.source.path, request.storage
        path = Path(storage.cache, "tables", digest(dataset._fingerprint), "dataset.parquet")
        with locked(storage.lock_for(path.parent.name)):
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                parquet = require("pyarrow.parquet", "hf", "Reading a Hugging Face data set")
                with atomic(path, durable=True) as file, parquet.ParquetWriter(file, dataset.data.schema) as writer:
                    for table in dataset.with_format("arrow").iter(10_000):
                        writer.write_table(table)
        return Found([Shard((File(str(path), path.stat().st_size, ""),), ())])
