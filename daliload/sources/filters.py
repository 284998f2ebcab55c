"""Which of a source's samples are wanted."""

from typing import NamedTuple

from daliload.sources.conditions import Condition, Where
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.key_lists import KeyList
from daliload.sources.locating import splits
from daliload.sources.opening import split_groups
from daliload.sources.wanted import SPLIT


class Filter(NamedTuple):
    where: Where
    keys: KeyList | None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(condition.column for group in self.where for condition in group))

    @property
    def keys_digest(self) -> str | None:
        return None if self.keys is None else self.keys.digest


def filter_of(dataset: Dataset) -> Filter | None:
    """None if all are."""
    where = _with_split(dataset)
    keys = None if dataset.source.keys is None else KeyList("keys", dataset.source.keys)
    if not where and keys is None:
        return None
    return Filter(where, keys)


def _with_split(dataset: Dataset) -> Where:
    """A table may tell its splits apart by a column."""
    where = dataset.source.conditions
    groups = split_groups(dataset)
    if not groups or dataset.settled.split == splits.ALL:
        return where
    chosen = splits.choose(groups, dataset.source.split, dataset.layout.source)[1]
    return tuple((*group, Condition(SPLIT, "in", tuple(sorted(chosen)))) for group in where or [()])
