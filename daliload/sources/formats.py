"""Opens a source as the format that it has."""

from dataclasses import replace

from daliload.arrays import Array
from daliload.sources.dataset import Dataset
from daliload.sources.discovery import Found, discover
from daliload.sources.fields import Fields, Names
from daliload.sources.folders import FolderRows, Folders
from daliload.sources.rows import Rows
from daliload.sources.source import Source
from daliload.sources.storage import Storage
from daliload.sources.tables import TableRows, Tables, export_hub_dataset, is_hub_dataset
from daliload.sources.tfrecord import RecordRows, TFRecords
from daliload.sources.webdataset import WebDataset

_DATASETS: dict[str, type[WebDataset | TFRecords | Tables]] = {
    "webdataset": WebDataset,
    "tfrecord": TFRecords,
    "table": Tables,
}
_ROWS: dict[type[Dataset], type[Rows]] = {
    WebDataset: Rows,
    TFRecords: RecordRows,
    Tables: TableRows,
    Folders: FolderRows,
}


def open_dataset(source: Source, fields: Fields, *, strict: bool) -> Dataset:
    """Find the shards, without reading any. `strict` refuses a shard that is cut off."""
    storage = Storage(source)
    if is_hub_dataset(source.path):
        shard = export_hub_dataset(source.path, storage)
        found, source = Found("table", [shard]), replace(source, path=shard.files[0].url)
    else:
        found = discover(source, storage, Names(fields, source.modality_name_map))
    if found.roots:
        return Folders(source, storage, fields, found.roots, strict=strict)
    if found.format == "folders":
        raise ValueError('format="folders" needs a folder as the path, not files.')
    if source.max_samples:
        raise ValueError(
            "max_samples is for folders of loose files. With shards, narrow the pattern or set epoch_size."
        )
    return _DATASETS[found.format](source, storage, fields, found.shards, strict=strict)


def select(dataset: Dataset, shards: Array, rows: Array) -> Rows:
    return _ROWS[type(dataset)](dataset, shards, rows)
