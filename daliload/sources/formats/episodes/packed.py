"""Episodes as `pack` writes them. The manifest has their `Description`, and the tars these members:

KEY.json          a `Record`
KEY.NAME.npy      numbers [steps, ...]
KEY.NAME.json     texts, as `Runs`
KEY.NAME.frames   a camera's images
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from daliload.base.errors import DataError
from daliload.sources.content import npy
from daliload.sources.content.members import Encoding
from daliload.sources.formats.episodes.base import Episode, Episodes, Frames, check_length, wants_episodes
from daliload.sources.formats.episodes.description import Description, Feature, Form, Runs
from daliload.sources.formats.webdataset import Place, WebDataset, open_tar
from daliload.sources.indexing.index import Index, descriptor
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating import declared
from daliload.sources.locating.tree import Tree
from daliload.sources.storage.urls import has_no_folder, parent
from daliload.sources.videos import frames

RECORD = "json"
_Read = Callable[[int, int], bytes]  # from an offset and a size


class Record(msgspec.Struct):
    length: int
    members: dict[str, str]  # by feature
    sizes: dict[str, tuple[int, int]]  # each camera's height and width
    columns: dict[str, Any]


class PackedEpisodes(Episodes):
    name = "webdataset"
    description = "WebDataset tars of episodes"
    settings = ("config",)

    @classmethod
    def specialise(cls, layout: Layout, tree: Tree) -> Layout | None:
        urls = [shard.files[0].url for shard in layout.shards]
        if layout.reader is not WebDataset or not wants_episodes(tree.request) or any(map(has_no_folder, urls)):
            return None
        listings = [declared.listed_in(tree.request.storage, folder) for folder in dict.fromkeys(map(parent, urls))]
        first, *others = (listing and listing.manifest and listing.manifest.episodes for listing in listings)
        if not first:
            return None
        if any(not other or other["features"] != first["features"] for other in others):
            raise DataError(f"The folders of {layout.source} declare different features. Use a Mixture.")
        try:
            if first.get("version") != 1:
                raise ValueError("it needs a newer daliload")
            return replace(layout, reader=cls, details=msgspec.convert(first, Description))
        except ValueError as error:
            raise DataError(f"The episodes in the manifest of {layout.source} cannot be read: {error}.") from None

    @property
    def stored_description(self) -> Description:
        description: Description = self.layout.details
        return description

    def episodes_in(self, shard: Shard, index: Index, names: list[str]) -> Iterator[Episode]:
        tar = open_tar(self, shard.files[0], 0, index.left_out)
        index.notes.damage += [tar.damage] if tar.damage else []
        samples: dict[str, dict[str, Place]] = defaultdict(dict)
        for path, _, place in tar.files:
            folder, name = os.path.split(path)
            stem, _, member = name.partition(".")
            samples[os.path.join(folder, stem)][member] = place
        keys = list(samples)[:-1] if tar.damage else list(samples)  # Nothing shows whether the last one is whole.
        with self.storage.opened(shard.files[0]) as file:
            for key in keys:
                yield self._episode(key, samples[key], names, file.fileno())

    def _episode(self, key: str, places: dict[str, Place], names: list[str], file: int) -> Episode:
        def read(member: str, offset: int, size: int) -> bytes:
            if member not in places:
                raise ValueError(f"it has no member {member!r}")
            place = places[member]
            return os.pread(file, max(min(size, place.size - offset), 0), place.offset + offset)

        record = None
        try:
            record = msgspec.json.decode(read(RECORD, 0, self.source.max_member_bytes), type=Record)
            values = {}
            for name in names:
                member = record.members.get(name, name)
                feature = self.stored_description.features[name]
                read(member, 0, 0)
                values[name] = _value(name, feature, record, places[member], partial(read, member))
            return Episode(key, record.length, values, record.columns)
        except ValueError as error:
            if record is None:
                return Episode(key, None, {}, {}, str(error))
            return Episode(key, record.length, {}, record.columns, str(error))


def _value(name: str, feature: Feature, record: Record, place: Place, read: _Read) -> Any:
    if feature.form == Form.TEXT:
        runs = msgspec.json.decode(read(0, place.size), type=Runs)
        check_length(name, sum(count for _, count in runs), record.length)
        return runs
    if feature.form == Form.CAMERA:
        _, bounds = frames.unpacked(read, place.size)
        check_length(name, len(bounds) - 1, record.length)
        member = place.offset, descriptor(place.size, 0, Encoding.IMAGES)
        return Frames(member, np.column_stack([bounds[:-1], np.diff(bounds)]), record.sizes.get(name, ()))
    header = npy.header_of(read(0, npy.USUAL_HEADER))
    if not header or (header.dtype, header.shape[1:], header.end) != (feature.dtype, feature.shape, place.size):
        raise ValueError(f"its feature {name!r} is not {feature}, as it is declared to be")
    check_length(name, header.shape[0], record.length)
    return place.offset, descriptor(place.size, 0, Encoding.NPY)
