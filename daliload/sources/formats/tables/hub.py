"""Hugging Face's data sets: in memory, and as `save_to_disk` writes them."""

import logging
import os
import sys
from contextlib import suppress
from typing import Any

import msgspec

from daliload.sources.formats.index import Index
from daliload.sources.formats.tables.arrow import arrow_pieces, rows_a_piece
from daliload.sources.formats.tables.copying import Copier
from daliload.sources.formats.tables.files import Tables
from daliload.sources.locating.found import Folder, Found, Shard
from daliload.sources.locating.manifest import Declared
from daliload.sources.locating.splits import choose, several_splits
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name

_log = logging.getLogger("daliload")
_NAME = "dataset.parquet"  # Saved states and the keys of its rows have this name.


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct, rename={"files": "_data_files"}):
    files: list[_DataFile]


class SavedDataset(Tables):
    """Its folder also collects the results of `map` and `filter`, so only state.json tells which files it is."""

    layout = "a saved Hugging Face data set"

    @classmethod
    def claim(cls, request: Request, folder: Folder) -> list[str]:
        files = {base_name(url): url for url in folder.files}
        if "state.json" in files:
            with suppress(msgspec.DecodeError, RecursionError):
                state = msgspec.json.decode(request.storage.read_small(files["state.json"]) or b"", type=_State)
                return [f"{folder.path.rstrip('/')}/{os.path.basename(file.filename)}" for file in state.files]
        return []


class HubDataset(Tables):
    """A `datasets.Dataset`, with its selection and order applied; or a split of a `DatasetDict`."""

    layout = "a Hugging Face data set"

    @classmethod
    def takes(cls, thing: object) -> bool:
        library: Any = sys.modules.get("datasets")
        return hasattr(library, "DatasetDict") and isinstance(thing, library.Dataset | library.DatasetDict)

    @classmethod
    def locate(cls, request: Request) -> Found:
        given, found = request.source.path, Found()
        names: list[Any] = [None]
        if isinstance(given, dict):
            if not request.source.split and len(given) > 1:
                raise several_splits("The DatasetDict", given)
            found.split, names = choose({name: [name] for name in given}, request.source.split, "The DatasetDict")
            found.other_splits = [name for name in given if name not in names]
        for name in names:
            dataset = given if name is None else given[name]
            if dataset.format["type"] == "custom":
                _log.warning("The data set's transform is not applied: the recipe reads its stored columns.")
            found.shards.append(Shard((File(_NAME, None, dataset._fingerprint),), ()))
        return found

    def declared(self) -> Declared:
        return Declared([None] * len(self.shards))

    def root(self, number: int) -> str:
        return super().root(number) if self.source.image_root is not None else os.getcwd()

    def scan(self, shard: Shard, index: Index) -> None:
        given: Any = self.source.path
        splits = given.values() if isinstance(given, dict) else [given]
        dataset = next(split for split in splits if split._fingerprint == shard.files[0].version).with_format("arrow")
        reading, rows = self._reading_of(_NAME, index), rows_a_piece(dataset.data.num_rows, dataset.data.nbytes)
        schema = dataset.features.arrow_schema
        Copier(self.request, reading, index).run(lambda: arrow_pieces(schema, dataset.iter(rows), reading))
