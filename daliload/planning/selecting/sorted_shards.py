"""Shards that are sorted by class give batches of only as many classes as a shuffle window has shards."""

from collections.abc import Iterator

import numpy as np

from daliload.base.draws import fold_each, key_of
from daliload.base.errors import DataError, spelt
from daliload.planning.measuring.scanner import class_field
from daliload.sources.indexing.dataset import Dataset

_FEW = 3  # shards, which may agree by chance


def refuse_if_sorted(dataset: Dataset, window: int) -> None:
    """For a loader that shuffles, and has not been given a `shuffle_window`."""
    all_classes_fit = 0 < len(dataset.labels.classes) <= window
    if len(dataset.shards) <= window or all_classes_fit or not class_field(dataset.request):
        return
    if len(set(filter(None, _typical_labels(dataset, window)))) > window:
        raise DataError(
            f"The shards of {dataset.layout.source} are sorted by class, and {window} are mixed at a time, so a batch "
            f"would have few classes. Pass {spelt('shuffle_window', len(dataset.shards))} to mix them all, or shuffle "
            f"them once with `daliload pack`. To keep that order, pass {spelt('shuffle_window', window)}."
        )


def _typical_labels(dataset: Dataset, window: int) -> Iterator[str]:
    """Of the shards that have been seen. Other local ones are looked into at random, as long as most differ."""
    yield from (notes.typical_label for notes in dataset.seen.values())
    if dataset.remote or not any(notes.typical_label for notes in dataset.seen.values()):
        return
    shuffled = fold_each(key_of("sorted"), np.arange(len(dataset.shards))).argsort()
    unseen = [shard for shard in shuffled[: 4 * window].tolist() if shard not in dataset.seen]
    labels = set()
    for count, shard in enumerate(unseen, 1):
        label = dataset.notes_of([shard])[shard].typical_label
        yield label
        labels.add(label)
        if count >= _FEW * len(labels) or len(labels) > window + 1:
            return
