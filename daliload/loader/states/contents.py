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

_PROBED_SAMPLES, _PROBED_SHARDS = 4096, 32


class Contents(msgspec.Struct, array_like=True):
    seen: str  # a digest of which shards and fields the next two are of
    keys: Sums
    values: Sums
    order: str  # as the manifests declare it
    sizes: Sums | None  # of the shards, unless all were looked into


def contents_of(dataset: Dataset) -> Contents:
    count = len(dataset.shards)
    if all(shard.samples is None for shard in dataset.shards):
        numbers = list(range(count))
    else:
        most = min(count, _PROBED_SHARDS, _PROBED_SAMPLES // max(int(dataset.counts.max()), 1)) or 1
        numbers = [] if dataset.remote else [number * count // most for number in range(most)]
    try:
        notes = dataset.notes_of(numbers)
    except DataError:  # A shard that has vanished since the start must not cost the run its checkpoint.
        notes, numbers = {}, []
    whole = [number for number in numbers if not notes[number].damage and notes[number].count == dataset.counts[number]]
    keys, values, starts = Sums(), Sums(), (dataset.counts.cumsum() - dataset.counts).tolist()
    for number in whole:
        keys = keys.followed_by(notes[number].keys, starts[number])
        values = values.followed_by(notes[number].values, starts[number])
    sizes = [sum(filter(None, own)) for own in dataset.sizes()]
    telling = len(numbers) < count and all(sizes) and not any(shard.changed for shard in dataset.shards)
    seen = digest(whole, list(dataset.fields.values()), dataset.source.modality_name_map)[:8]
    return Contents(seen, keys, values, dataset.layout.order, Sums.of(np.array(sizes)) if telling else None)


def difference(old: Contents, new: Contents) -> str | None:
    """Why a position may now hold another sample. A mended sample or shard is the same one."""
    if old.order and new.order and old.order != new.order:
        return "its manifest declares other keys, or another order"
    if old.seen == new.seen:
        if old.keys != new.keys:
            return "its samples have moved" if old.keys.only_moved(new.keys) else "it has samples of other keys"
        if old.values.only_moved(new.values):
            return "its samples have moved"
        if not any(new.keys) and old.values.differs_in_several(new.values):
            return "several of its rows have changed, and have no keys that would show them to be the same samples"
    if not (old.order and new.order) and old.sizes and new.sizes and old.sizes.differs_in_several(new.sizes):
        return "several of its shards have other lengths in bytes"
    return None
