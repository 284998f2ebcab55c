"""RLDS, as TensorFlow Datasets writes it: each `tf.train.Example` is an episode, as features.json declares it."""

import json
import math
import os
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import DataError
from daliload.sources.content.checksums import masked_crc
from daliload.sources.content.members import Encoding
from daliload.sources.formats.episodes.base import Episode, Episodes, Frames, as_declared, check_length, wants_episodes
from daliload.sources.formats.episodes.description import Description, Feature, Form, as_column, runs_of
from daliload.sources.formats.tfrecord import TFRecords, records_in
from daliload.sources.indexing.index import Index, descriptor
from daliload.sources.indexing.rows import key_of_row
from daliload.sources.layout import Layout, Shard
from daliload.sources.locating.tree import Tree
from daliload.sources.storage.urls import has_no_folder, parent, shown
from daliload.sources.tables.example_proto import StoredList, stored_lists

_STEPS = "steps/"


class _Leaf(NamedTuple):
    path: str  # in a record
    feature: Feature
    encoding: str = "none"  # of numbers. With "bytes" and "zlib", each step has one byte string.


class Rlds(Episodes):
    name = "rlds"
    description = "RLDS episodes"
    settings = TFRecords.settings

    @classmethod
    def specialise(cls, layout: Layout, tree: Tree) -> Layout | None:
        urls = [shard.files[0].url for shard in layout.shards]
        if layout.reader is not TFRecords or not wants_episodes(tree.request) or any(map(has_no_folder, urls)):
            return None
        declared = [_declared_in(tree, folder) for folder in dict.fromkeys(map(parent, urls))]
        if any(leaves != declared[0] for leaves in declared):
            raise DataError(f"The folders of {layout.source} declare different features. Use a Mixture.")
        return replace(layout, reader=cls, details=declared[0]) if declared[0] else None

    @property
    def stored_description(self) -> Description:
        return Description({name: leaf.feature for name, leaf in self.layout.details.items()})

    def _declared_version(self) -> str:
        return repr(self.layout.details)

    def episodes_in(self, shard: Shard, index: Index, names: list[str]) -> Iterator[Episode]:
        label = shown(shard.files[0].url)
        with self.storage.opened(shard.files[0]) as file:
            for row, (offset, size, _) in enumerate(records_in(file, label, index.notes).tolist()):
                key = key_of_row(label, row)
                try:
                    if size > self.source.max_member_bytes:
                        raise ValueError("the record is over max_member_bytes")
                    record = os.pread(file.fileno(), size, offset)
                    if masked_crc(record[:-4]) != record[-4:]:
                        raise ValueError("the record's checksum is wrong")
                    yield self._episode(key, stored_lists(record[:-4]), names, offset)
                except ValueError as error:
                    yield Episode(key, None, {}, {}, str(error))

    def _episode(self, key: str, lists: dict[str, StoredList], names: list[str], offset: int) -> Episode:
        leaves: dict[str, _Leaf] = self.layout.details
        counts = {name: _steps_of(leaf, lists) for name, leaf in leaves.items() if leaf.feature.form != Form.UNREADABLE}
        votes = Counter(filter(None, counts.values()))  # A bad episode has the length that most of its features have.
        length = max(votes, key=lambda count: (votes[count], count), default=0)
        columns = _columns_of(lists)
        values: dict[str, Any] = {}
        try:
            for name, count in counts.items():
                if count is None:
                    raise ValueError(f"its feature {name!r} is not {leaves[name].feature}, as it is declared to be")
                check_length(name, count, length)
            for name, leaf in leaves.items():
                if leaf.feature.form == Form.TEXT and length:
                    values[name] = runs_of(text.decode(errors="replace") for text in lists[leaf.path].strings())
                    columns[name] = as_column([text for text, _ in values[name]])
                elif name in names and length:
                    values[name] = self._value(leaf, lists[leaf.path], length, offset)
        except (ValueError, zlib.error) as error:
            return Episode(key, length or None, {}, columns, str(error))
        return Episode(key, length or None, values, columns, "" if length else "it has no steps")

    def _value(self, leaf: _Leaf, stored: StoredList, length: int, offset: int) -> Array | Frames:
        feature = leaf.feature
        if feature.form == Form.CAMERA:
            return Frames((offset, descriptor(len(stored.record), 0, Encoding.IMAGES)), stored.places(), feature.shape)
        if leaf.encoding == "none":
            numbers = stored.numbers()
            if feature.dtype == "uint64" and numbers.dtype == np.int64:  # TensorFlow stores its bits.
                numbers = numbers.view(np.uint64)
            return as_declared(leaf.path, numbers, feature).reshape(length, *feature.shape)
        size = math.prod(feature.shape) * np.dtype(feature.dtype).itemsize
        strings = stored.strings()
        if leaf.encoding == "zlib":
            strings = [zlib.decompressobj().decompress(string, size + 1) for string in strings]
        if any(len(string) != size for string in strings):
            raise ValueError(f"a step of {leaf.path!r} is not {feature}, as it is declared to be")
        return np.frombuffer(b"".join(strings), feature.dtype).reshape(length, *feature.shape)


def _steps_of(leaf: _Leaf, lists: dict[str, StoredList]) -> int | None:
    """None if it does not fit its declaration."""
    stored = lists.get(leaf.path)
    if stored is None or not len(stored.content):
        return 0
    is_flat = leaf.feature.form == Form.NUMBERS and leaf.encoding == "none"
    if is_flat == stored.has_strings:
        return None
    if not is_flat:
        return len(stored.places())
    steps, rest = divmod(len(stored.numbers()), math.prod(leaf.feature.shape))
    return None if rest else steps


def _columns_of(lists: dict[str, StoredList]) -> dict[str, Any]:
    """What lies outside the steps, such as episode_metadata.file_path. Only numbers and texts are kept."""
    columns = {}
    for path, stored in lists.items():
        if not path.startswith(_STEPS):
            with suppress(UnicodeDecodeError):
                values = (
                    [text.decode() for text in stored.strings()] if stored.has_strings else stored.numbers().tolist()
                )
                columns[path.replace("/", ".")] = values[0] if len(values) == 1 else values
    return columns


def _declared_in(tree: Tree, folder: str) -> dict[str, _Leaf]:
    """The features of a step, by their names. Empty if the folder declares no steps."""
    url = f"{folder}/features.json"
    content = tree.request.storage.read_small(url)
    try:
        steps = json.loads(content or "{}").get("featuresDict", {}).get("features", {}).get("steps")
        leaves = _leaves(steps["sequence"]["feature"], _STEPS.rstrip("/")) if steps else ()
        return {
            leaf.path.removeprefix(_STEPS).replace("/", "."): leaf
            for leaf in sorted(leaves, key=lambda leaf: leaf.path)
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"{shown(url)} describes this data, and cannot be read ({error!r}). Restore it.") from None


def _leaves(node: dict[str, Any], path: str) -> Iterator[_Leaf]:
    if "featuresDict" in node:
        for name, inner in node["featuresDict"]["features"].items():
            yield from _leaves(inner, f"{path}/{name}")
    elif "text" in node:
        yield _Leaf(path, Feature(Form.TEXT))
    elif "classLabel" in node:
        yield _Leaf(path, Feature(Form.NUMBERS, "int64"))
    elif "image" in node:
        yield _Leaf(path, _image(node["image"]))
    elif "tensor" in node:
        yield _Leaf(path, _tensor(node["tensor"]), node["tensor"].get("encoding", "none"))
    else:
        yield _Leaf(path, Feature(Form.UNREADABLE, node["pythonClassName"].rpartition(".")[2]))


def _shape(node: dict[str, Any]) -> tuple[int, ...]:
    """-1 for a side that varies."""
    return tuple(map(int, node.get("shape", {}).get("dimensions", ())))


def _image(node: dict[str, Any]) -> Feature:
    shape = _shape(node)
    if node["dtype"] != "uint8" or shape[2:] not in ((1,), (3,)):
        return Feature(Form.UNREADABLE, f"an image of {node['dtype']}", shape)
    return Feature(Form.CAMERA, shape=shape[:2] if min(shape) > 0 else ())


def _tensor(node: dict[str, Any]) -> Feature:
    shape = _shape(node)
    dtype = node["dtype"]
    if dtype in ("string", "str", "object") and not shape:
        return Feature(Form.TEXT)
    is_number = dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf"
    is_known = is_number and min(shape, default=1) > 0 and node.get("encoding", "none") in ("none", "bytes", "zlib")
    return Feature(Form.NUMBERS if is_known else Form.UNREADABLE, dtype, shape)
