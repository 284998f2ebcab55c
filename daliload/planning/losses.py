"""What is known before the first batch to be missing from a stream, or to have no effect on it."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np

from daliload.base.errors import DataError, printable
from daliload.sources.content.extensions import is_image
from daliload.sources.filters import UNJUDGED
from daliload.sources.formats.dataset import Dataset
from daliload.sources.key_lists import KeyList
from daliload.sources.selection import Selection

_log = logging.getLogger("daliload")
_ROWS = 8192
_MOST_SCANNED = 1 << 28  # bytes of shards, only to look for a key


def check_losses(dataset: Dataset, kept: Selection | None, rate: float) -> None:
    """Unreadable shards, files that would be samples, and samples that `where` cannot judge count as bad samples do."""
    allowed, total = f"more than max_error_rate={rate} allows", int(dataset.counts.sum())
    unreadable = [notes.damage[0] for notes in dataset.seen.values() if notes.unreadable]
    if len(unreadable) > max(1, rate * len(dataset.shards)):
        count = f"{len(unreadable)} of {len(dataset.shards)}"
        raise DataError(f"{count} shards cannot be read, {allowed}. The first: {unreadable[0]}.")
    lost = [entry for entry in dataset.left_out() if entry.lost]
    if (files := sum(entry.count for entry in lost)) > max(1, rate * (total + files)):
        causes = " ".join(entry.explained for entry in lost[:3])
        raise DataError(f"{dataset.layout.source} has {total:,} samples, and would lose {allowed}: {causes}")
    unjudged, example = kept.total(UNJUDGED) if kept else (0, "")
    problem = f"`where` cannot judge {unjudged:,} of {total:,} samples"
    if unjudged > (0 if dataset.request.strict else max(1, rate * total)):
        raise DataError(f"{problem}, such as {example} Correct them or the condition, or raise max_error_rate.")
    if unjudged:
        _log.warning("%s, and leaves them out, such as %s", problem, printable(example))


def check_excluded(excluded: KeyList, datasets: Sequence[Dataset]) -> None:
    """Refuses a list that names no sample. Shards that are costly to look into may hold any key, but no file name."""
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
