"""The one key of all that is worked out from a source: a scan, a saved selection, or precomputed outputs.

It takes every setting of `Source` but those listed here. So a new setting is in the key unless somebody takes it out.
"""

import dataclasses
import math
import os
import uuid
from array import array
from collections.abc import Iterable

import xxhash

from daliload.base.config import plain
from daliload.base.identity import digest, identity, installed_code, is_ours, our_release
from daliload.recipes.base import Recipe
from daliload.sources.indexing.dataset import Dataset

_TRANSPORT = ("cache_dir", "cache_size", "storage_options", "retry_seconds", "timeout", "allow_commands")
# These choose the shards and give their counts. A shard's own key has the outcome, however it was spelt.
_OF_SHARDS = ("path", "format", "split", "config", "skip_missing", "samples_per_shard")
# The keys of the measures have these, with a file of keys by its content.
_OF_MEASURES = ("where", "keys", "weights")
_BLOCK = 1 << 16
_HASHED_BLOCKS = 4096


def source_key(dataset: Dataset) -> str:
    """How the samples are read. It is the same on every machine, wherever the shards lie."""
    settings = {}
    for setting in dataclasses.fields(dataset.source):
        value = getattr(dataset.source, setting.name)
        # Without the defaults, so that a later release may add a setting.
        if setting.name not in (*_TRANSPORT, *_OF_SHARDS, *_OF_MEASURES) and value != setting.default:
            settings[setting.name] = plain(value)
    own_format = None if isinstance(dataset.source.format, str) else dataset.source.format
    split_within_shards = None if dataset.layout.split else dataset.settled.split
    fields = [(name, repr(field), field.kind.name) for name, field in dataset.fields.items()]
    return identity(sorted(settings.items()), dataset.layout.format, own_format, split_within_shards, fields)


def code_key(recipe: Recipe) -> str:
    """What a recipe's `lengths` and `bucket_of` depend on. Our presets list that. Of a user's, all of it counts."""
    listed = recipe.lengths_key()
    if is_ours(type(recipe)) and listed is not None:
        return digest(type(recipe).__name__, listed)
    return digest(listed, identity(recipe), installed_code(type(recipe)))


def shard_key(dataset: Dataset, shard: int) -> str:
    """A shard as it is on this machine, and as this release reads it."""
    return digest(our_release(), dataset.index_name(shard), int(dataset.counts[shard]))


def files_key(dataset: Dataset, shard: int, paths: Iterable[str | bytes]) -> str:
    """The versions of these files, which a shard's rows name."""
    stamps = array("q")
    for path in paths:
        try:
            status = os.stat(path)
            stamps.extend((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except (OSError, ValueError):
            stamps.append(-1)
    return identity(dataset.root(shard), stamps.tobytes()) if stamps else ""


def data_key(dataset: Dataset) -> str:
    """All that the fields hold. Nothing shows whether a Python data set has changed, so its key is always new."""
    if not dataset.is_versioned:
        return uuid.uuid4().hex
    shards = [
        (shard_key(dataset, shard), files_key(dataset, shard, _named_files(dataset, shard)))
        for shard in range(len(dataset.shards))
    ]
    return digest(source_key(dataset), shards)


def copied_key(dataset: Dataset) -> str:
    """As `data_key`, for local shards whose outputs lie beside them and are copied with them.

    No path or date can go into it then, so it goes by their bytes: up to 256 MiB, spread over all shards.
    """
    files = [file for shard in dataset.shards for file in shard.files]
    blocks_of_each = max(_HASHED_BLOCKS // len(files), 1)
    hashed = xxhash.xxh3_128()
    for file in files:
        blocks = range(0, file.size or 0, _BLOCK)
        with open(file.url, "rb", buffering=0) as stored:
            for start in blocks[:: max(math.ceil(len(blocks) / blocks_of_each), 1)]:
                hashed.update(os.pread(stored.fileno(), _BLOCK, start))
    return digest(source_key(dataset), dataset.identity(), dataset.sizes(), hashed.hexdigest())


def _named_files(dataset: Dataset, shard: int) -> list[str]:
    """A remote shard can name files only in an `image_root`, and is not downloaded to find that it has none."""
    may_name_files = not dataset.is_archive and (not dataset.remote or dataset.source.image_root is not None)
    return dataset.named_files(shard) if may_name_files else []
