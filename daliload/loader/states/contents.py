"""What a state records of a part's samples, so that a resume notices when a position would hold another one.

It costs the same for any number of samples: indexes have the sums already, and of shards whose counts are declared
only a few are looked into.
"""

import msgspec
import numpy as np

from daliload.base.errors import DataError
from daliload.base.identity import digest
from daliload.sources.content.sums import Sums
from daliload.sources.indexing.dataset import Dataset

_PROBED_SAMPLES = 4096
_PROBED_SHARDS = 32


class Contents(msgspec.Struct, array_like=True):
    seen: str  # a digest of which shards and fields the next two are of
    keys: Sums
    values: Sums
    order: str  # as the manifests declare it
    sizes: Sums | None  # of the shards, unless all were looked into


def contents_of(dataset: Dataset) -> Contents:
    try:
        probed = dataset.notes_of(_probed_shards(dataset))
    except DataError:  # A shard that has vanished since the start must not cost the run its checkpoint.
        probed = {}
    whole = [shard for shard, notes in probed.items() if not notes.damage and notes.count == dataset.counts[shard]]
    starts = (dataset.counts.cumsum() - dataset.counts).tolist()
    keys = Sums()
    values = Sums()
    for shard in whole:
        keys = keys.followed_by(probed[shard].keys, starts[shard])
        values = values.followed_by(dataset.value_sums(probed[shard]), starts[shard])
    seen = digest(whole, list(dataset.fields.values()), dataset.source.modality_name_map)[:8]
    sizes = None if len(probed) == len(dataset.shards) else _sums_of_sizes(dataset)
    return Contents(seen, keys, values, dataset.layout.order, sizes)


def _probed_shards(dataset: Dataset) -> list[int]:
    count = len(dataset.shards)
    if all(shard.samples is None for shard in dataset.shards):
        return list(range(count))
    if dataset.remote:
        return []
    affordable = _PROBED_SAMPLES // max(int(dataset.counts.max()), 1)
    probed = min(count, _PROBED_SHARDS, affordable) or 1
    return [number * count // probed for number in range(probed)]


def _sums_of_sizes(dataset: Dataset) -> Sums | None:
    """None if any is unknown, or is known to have changed."""
    sizes = [sum(filter(None, of_files)) for of_files in dataset.sizes()]
    if not all(sizes) or any(shard.changed for shard in dataset.shards):
        return None
    return Sums.of(np.array(sizes))


def difference(old: Contents, new: Contents) -> str | None:
    """Why a position may now hold another sample. A mended sample or shard is the same one."""
    if old.order and new.order and old.order != new.order:
        return "its manifest declares other keys, or another order"
    if old.seen == new.seen:
        if old.keys != new.keys:
            return "its samples have moved" if old.keys.only_moved(new.keys) else "it has samples of other keys"
        if old.values.only_moved(new.values):
            return "its samples have moved"
        # Up to release 0.3.0, a state had no values of a Python data set.
        if not any(new.keys) and any(old.values) and old.values.differs_in_several(new.values):
            return "several of its rows have changed, and have no keys that would show them to be the same samples"
    if not (old.order and new.order) and old.sizes and new.sizes and old.sizes.differs_in_several(new.sizes):
        return "several of its shards have other lengths in bytes"
    return None
