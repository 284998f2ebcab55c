"""Whether an `exclude` list means what it seems to."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from daliload.base.errors import DataError, listed
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.key_lists import KeyList, is_named

_MOST_SCANNED = 1 << 28  # bytes of shards, only to look for a key


def check_excluded(excluded: KeyList, datasets: Sequence[Dataset]) -> None:
    """Refuses a list that names no sample. Shards that are costly to look into may hold any key, but no file name."""
    for name in excluded.shards if len(datasets) > 1 else ():
        paths = [{own.label(n) for n in range(len(own.shards)) if is_named(own.label(n), name)} for own in datasets]
        if sum(map(bool, paths)) > 1 and len(alike := sorted(set().union(*paths))) > 1:
            raise DataError(
                f"In `exclude`, the shard {name!r} may be any of {listed(alike, 3)}. Give more of its path."
            )
    search = _Search(excluded)
    for dataset in datasets:
        search.look_into(dataset)
    if search.unmet_files:
        raise search.refusal(f"names no sample by {min(search.unmet_files)!r}, which is a file's name", datasets[0])
    if search.is_complete and not search.has_met_any:
        raise search.refusal(f"names no sample, and begins with {excluded.first!r}", datasets[0])


class _Search:
    """Goes through keys until one is on the list, and each entry that looks like a file's name has been met."""

    def __init__(self, excluded: KeyList) -> None:
        self._excluded = excluded
        self._example = ""
        self.unmet_files = set(excluded.file_names)
        self.has_met_any = False
        self.is_complete = True

    def look_into(self, dataset: Dataset) -> None:
        at_hand = np.cumsum([sum(filter(None, sizes)) for sizes in dataset.sizes()]) < _MOST_SCANNED
        for shard in range(len(dataset.shards)):
            if shard not in dataset.seen and (dataset.remote or not at_hand[shard]):
                self.is_complete = False
                continue
            label = partial(dataset.label, shard)
            for key in dataset.keys_of(shard):
                if self.has_met_any and not self.unmet_files:
                    return
                self._example = self._example or key
                self.has_met_any = self.has_met_any or self._excluded.has(key, label)
                self.unmet_files.discard(key)

    def refusal(self, fault: str, dataset: Dataset) -> DataError:
        keys = f"A key of {dataset.layout.source} is {self._example!r}" if self._example else "A key has no extension"
        return DataError(f"`exclude` {fault}. {keys}. Correct the list, or leave it out.")
