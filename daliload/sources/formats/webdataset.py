"""WebDataset tars, alone or one for each modality."""

import os
import re
import zlib
from pathlib import Path

import msgspec
import numpy as np

from daliload.base.errors import DataError, listed
from daliload.base.files import atomic, locked
from daliload.sources.formats.dataset import Dataset
from daliload.sources.formats.index import MAGIC, NO_CELL, Cell, Index, descriptor
from daliload.sources.formats.join import Join, split_name
from daliload.sources.formats.tar import Listing, NotTarError, list_tar
from daliload.sources.locating.discovery import Shard
from daliload.sources.storage.storage import File, digest
from daliload.sources.storage.urls import base_name, parent, shown


class WebDataset(Dataset):
    name = "webdataset"
    file_names = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)

    def scan(self, shard: Shard) -> Index:
        index, join = Index(), Join[Cell](self.names, shard.folders)
        cut: set[str] = set()
        for slot, file in enumerate(shard.files):
            listing = self._listing(file)
            members = [
                (name, (offset, descriptor(size, slot, name.encoding)))
                for path, offset, size in listing.members
                if (name := split_name(os.fsdecode(path)))
            ]
            if listing.damage:
                index.notes.damage.append(f"{shown(file.url)} is incomplete: {listing.damage}")
                if name := split_name(os.fsdecode(listing.cut_member)):
                    cut |= {name.stem, name.stem.rpartition(".")[0]}
            join.add(shard.folders[slot] if shard.folders else base_name(parent(file.url)), members)
        samples = join.samples()
        if index.notes.damage:
            samples = {key: sample for key, sample in samples.items() if join.complete(sample) and key not in cut}
        if join.repeated:
            index.notes.warnings.append(
                f"{shown(shard.files[0].url)} repeats names; the last of each counts: {listed(join.repeated, 5)}"
            )
        index.notes.stored = [name for name, _ in join.stored.most_common(60)]
        cells = [[NO_CELL] * len(self.fields) for _ in samples]
        for row, sample in zip(cells, samples.values(), strict=True):
            for number, (_, cell) in sample.found.items():
                row[number] = cell
            for number, pages in sample.pages.items():
                row[number] = index.hold(msgspec.msgpack.encode(pages))
        return index.fill(list(samples), np.array(cells, np.int64).reshape(len(cells), len(self.fields), 2))

    def _listing(self, file: File) -> Listing:
        """A tar's members, cached apart from the index, so that another recipe need not scan again."""
        path = Path(self.storage.cache, "listings", digest(MAGIC, file))
        with locked(self.storage.lock_for(path.name)):
            stored = path.read_bytes() if path.exists() else b""
            if len(stored) > 4 and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4, "little"):
                return msgspec.msgpack.decode(stored[4:], type=Listing)
            listing = self.storage.reading(file, lambda local: _list(local, file))
            content = msgspec.msgpack.encode(listing)
            path.parent.mkdir(exist_ok=True)
            with atomic(path) as out:
                out.write(zlib.crc32(content).to_bytes(4, "little") + content)
            return listing


def _list(path: str, file: File) -> Listing:
    try:
        return list_tar(path)
    except NotTarError:
        raise DataError(
            f"{shown(file.url)} is not a tar file. If it is a TFRecord file or a table, pass Source(..., format=...); "
            "otherwise copy it again, or leave it out of the pattern."
        ) from None
