"""Reads the selections that releases 0.2 and 0.3 have saved.

A filter, buckets or packing, and weights each had a file of their own, under a name of their own. None has a hash of
its shards, so a shard is known by its name, size and count alone.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from daliload.base.identity import digest, is_ours
from daliload.planning.measuring.measures import Class
from daliload.planning.measuring.scanner import Measures, Scanner
from daliload.planning.measuring.tables import Summary, Table
from daliload.sources.indexing.dataset import Dataset


class _Summary(msgspec.Struct):
    rows: int = 0
    samples: int = 0
    digest: str = ""
    counts: dict[str, int] = {}  # with each bucket's rows under its number
    examples: dict[str, str] = {}


class _Table(msgspec.Struct):
    summary: _Summary
    numbers: bytes
    lengths: bytes
    marks: bytes = b""  # each row's bucket, or each stored sample's value


class _File(msgspec.Struct):
    version: int
    tables: dict[str, _Table]


def tables_of(dataset: Dataset, scanner: Scanner, names: list[str], read: Callable[..., Any]) -> dict[int, Table]:
    """Of each shard that has all that the scanner would measure. `names` are those of the shards."""
    if scanner.measures.spans:
        return {}
    files = {}
    for role, key in _keys(dataset, scanner.measures).items():
        saved = key and read(key, _File, 1)
        if not saved:
            return {}
        files[role] = saved.tables
    tables = {}
    for shard, name in enumerate(names):
        if all(name in saved for saved in files.values()):
            of_shard = {role: saved[name] for role, saved in files.items()}
            tables[shard] = _joined(of_shard, scanner.arrangement.bucket_count)
    return tables


def _keys(dataset: Dataset, measures: Measures) -> dict[str, str | None]:
    """By the role of each file that is needed. None for one whose name could not show that it still holds."""
    source = dataset.source
    fields = list(dataset.fields.values())
    keys: dict[str, str | None] = {}
    if measures.kept:
        wanted = measures.kept.filter
        reading = fields, source.modality_name_map, source.companions
        keys["kept"] = digest(wanted.where, wanted.keys_digest, reading, digest([]) if wanted.where else "")
    if measures.bucket or measures.lengths:
        keys["rows"] = _key_of_rows(dataset, measures, keys.get("kept"))
    if measures.value:
        value = measures.value
        name = ("labels", value.labels.classes, source.label_offset) if isinstance(value, Class) else value.key
        keys["values"] = digest("weights", name, fields, source.modality_name_map, [])
    return keys


def _key_of_rows(dataset: Dataset, measures: Measures, kept: str | None) -> str | None:
    measure = measures.bucket or measures.lengths
    assert measure
    source = dataset.source
    listed = measure.recipe.lengths_key()
    kind = type(measure.recipe)
    # Such a key knew neither image_root, nor the settings of a subclass that inherits `lengths_key`.
    is_telling = listed is not None and source.image_root is None and (is_ours(kind) or "lengths_key" in vars(kind))
    was_possible = not (measures.lengths and (measures.bucket or measures.value))
    if not is_telling or not was_possible:
        return None
    if measures.bucket:
        title, settings = "bucketing", np.array(measure.arrangement.buckets).tolist()
    else:
        title, settings = "packing", measure.arrangement.limits.tolist()
    reading: tuple[object, ...] = (
        source.modality_name_map,
        source.companions,
        source.max_pixels,
        source.max_member_bytes,
    )
    if source.frame_rate:
        reading += (source.frame_rate,)
    code = type(measure.recipe).__name__, listed
    return digest(title, settings, code, list(dataset.fields.values()), reading, kept)


def _joined(tables: dict[str, _Table], bucket_count: int) -> Table:
    values = tables.get("values")
    rows = tables.get("rows") or tables.get("kept") or tables["values"]
    counts = {name: count for table in tables.values() for name, count in table.summary.counts.items()}
    examples = {name: example for table in tables.values() for name, example in table.summary.examples.items()}
    summary = Summary(
        cells=[counts.pop(str(bucket), 0) for bucket in range(bucket_count)] or [rows.summary.rows],
        samples=rows.summary.samples,
        digest="" if rows is values else rows.summary.digest,
        values_digest=values.summary.digest if values else "",
        counts=counts,
        examples=examples,
    )
    return Table(
        summary, rows.numbers, rows.lengths, rows.marks if bucket_count else b"", values.marks if values else b""
    )
