"""A saved selection: a scan's tables in a file beside the shards, which spares a remote run the scan."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import xxhash

from daliload.base.errors import DataError, spelt
from daliload.planning.measuring import saved_version_1
from daliload.planning.measuring.scanner import Scanner
from daliload.planning.measuring.tables import Table
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.storage.storage import File, Storage
from daliload.sources.storage.urls import base_name, shown

VERSION = 2


class _Shard(msgspec.Struct):
    table: Table
    contents: list[str]  # a hash of each of its files


class _File(msgspec.Struct):
    version: int
    shards: dict[str, _Shard]  # by a shard's name, size and count


class SavedSelection:
    """Only remote shards have one. A local one's own time says more surely whether it has changed."""

    def __init__(self, dataset: Dataset, scanner: Scanner) -> None:
        self.tables: dict[int, Table] = {}
        self._dataset = dataset
        self._unchecked: dict[int, list[str]] = {}  # the contents that the shards should have
        if not dataset.remote or dataset.folder() is None:
            return
        self._url = _url_of(dataset, scanner.key)
        names = [_name_of(dataset, shard) for shard in range(len(dataset.shards))]
        if saved := _read(dataset, scanner.key, _File, VERSION):
            for shard, name in enumerate(names):
                if name in saved.shards:
                    self.tables[shard] = saved.shards[name].table
                    self._unchecked[shard] = saved.shards[name].contents
        else:
            self.tables = saved_version_1.tables_of(dataset, scanner, names, partial(_read, dataset))
        if self._unchecked:
            dataset.while_downloaded = self._note_contents

    def check(self, shard: int) -> None:
        """A shard can be rewritten at the same size, and that shows only once it has been downloaded."""
        if shard not in self._unchecked:
            return
        if _contents_of(self._dataset, shard) != self._unchecked[shard]:
            raise DataError(
                f"{self._dataset.label(shard)} has been rewritten since its selection was saved. Delete "
                f"{shown(self._url)}, and make it anew with `daliload check` and {spelt('save_selection', True)}."
            )
        self._unchecked.pop(shard, None)

    def _note_contents(self, shard: int) -> None:
        _contents_of(self._dataset, shard)


def save_selection(dataset: Dataset, key: str, table_of: Callable[[int], Table]) -> str:
    """The file keeps what it has of other shards in that folder."""
    if dataset.folder() is None:
        raise ValueError("A selection can be saved only beside shards that lie in a folder.")
    saved = _read(dataset, key, _File, VERSION) or _File(VERSION, {})
    for shard in range(len(dataset.shards)):
        saved.shards[_name_of(dataset, shard)] = _Shard(table_of(shard), _contents_of(dataset, shard))
    dataset.storage.write_small(_url_of(dataset, key), msgspec.msgpack.encode(saved))
    return shown(_url_of(dataset, key))


def _url_of(dataset: Dataset, key: str) -> str:
    return f"{dataset.folder()}/.selection-{key}"


def _name_of(dataset: Dataset, number: int) -> str:
    shard = dataset.shards[number]
    name = f"{base_name(shard.files[0].url)} {[file.size for file in shard.files]} {dataset.counts[number]}"
    return f"{name} {shard.part}" if shard.part else name


def _read(dataset: Dataset, key: str, kind: type, version: int) -> Any:
    url = _url_of(dataset, key)
    content = dataset.storage.read_small(url)
    if content is None:
        return None
    try:
        saved: Any = msgspec.msgpack.decode(content, type=kind)
    except msgspec.DecodeError:
        saved = None
    if saved is None or saved.version != version:
        raise DataError(f"{shown(url)} is damaged, or needs a newer daliload. Delete it, or upgrade.")
    return saved


def _contents_of(dataset: Dataset, shard: int) -> list[str]:
    storage = dataset.storage
    files = dataset.shards[shard].files
    return [storage.remembered(("hash", file), str, partial(_hash_of, storage, file)) for file in files]


def _hash_of(storage: Storage, file: File) -> str:
    hashed = xxhash.xxh3_128()
    with storage.opened(file) as stored:
        while piece := stored.read(1 << 22):
            hashed.update(piece)
    return hashed.hexdigest()
