"""Whether an `exclude` list means what it seems to."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from daliload.base.errors import DataError, listed
from daliload.sources.content.extensions import is_image
from daliload.sources.formats.dataset import Dataset
from daliload.sources.key_lists import KeyList, is_named

_ROWS = 8192
_MOST_SCANNED = 1 << 28  # bytes of shards, only to look for a key


def check_excluded(excluded: KeyList, datasets: Sequence[Dataset]) -> None:
    """Refuses a list that names no sample. Shards that are costly to look into may hold any key, but no file name."""
    for name in excluded.shards if len(datasets) > 1 else ():
        paths = [{own.label(n) for n in range(len(own.shards)) if is_named(own.label(n), name)} for own in datasets]
        if sum(map(bool, paths)) > 1 and len(alike := sorted(set().union(*paths))) > 1:
            raise DataError(
                f"In `exclude`, the shard {name!r} may be any of {listed(alike, 3)}. Give more of its path."
            )
    example, whole = "", True
    for dataset in datasets:
        at_hand = np.cumsum([sum(filter(None, sizes)) for sizes in dataset.sizes()]) < _MOST_SCANNED
        for shard in range(len(dataset.shards)):
            if shard not in dataset.seen and (dataset.remote or not at_hand[shard]):
                whole = False
            elif (key := _unless_listed(excluded, dataset, shard)) is None:
                return
            else:
                example = example or key
    if whole or is_image(excluded.first):
        keys = f"A key there is {example!r}" if example else "A key has no extension"
        raise DataError(
            f"`exclude` names no sample of {datasets[0].layout.source}. {keys}, and the list has {excluded.first!r}. "
            "Correct the list, or leave it out."
        )


def _unless_listed(excluded: KeyList, dataset: Dataset, shard: int) -> str | None:
    """One of a shard's keys, or None if the list has any of them."""
    count, label, key = int(dataset.counts[shard]), partial(dataset.label, shard), ""
    if dataset.layout.format == "objects" and not dataset.names.key_column(dataset.notes(shard).stored):
        return None if any(excluded.has(str(number), label) for number in range(count)) else "0"
    for start in range(0, count, _ROWS):
        numbers = np.arange(start, min(count, start + _ROWS))
        for key in dataset.rows(np.full(len(numbers), shard), numbers).keys:
            if excluded.has(key, label):
                return None
    return key
