"""Each sample's bucket, and the cells that the order takes."""

import logging
from functools import partial

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError, check_count
from daliload.order.cells import Cells
from daliload.planning.scans.measuring import BAD, Measuring
from daliload.planning.scans.weights import Weights
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.selection import Selection, Table

_log = logging.getLogger("daliload")
_BUCKET, _MOST_BUCKETS = "<u2", 4096
_LEFT_OUT = "left out"


def buckets_of(dataset: Dataset, recipe: Recipe, kept: Selection | None, *, forks: bool) -> Selection:
    """Each row is a sample, and its mark is its bucket."""
    table = recipe.buckets or ()
    if not 0 < len(table) <= _MOST_BUCKETS or any(np.shape(own) != (2,) for own in table):
        raise ValueError(f"buckets must be a list of up to {_MOST_BUCKETS} pairs of width and height.")
    for side in (side for own in table for side in own):
        check_count("A bucket's side", side)
    measuring = Measuring(dataset, recipe, kept, partial(_chosen, recipe), 1)
    selection = measuring.selection(
        "Bucketing", np.array(table).tolist(), partial(_marked, dataset, measuring), forks=forks
    )
    if selection.samples == selection.total(BAD)[0]:
        example = selection.total(BAD)[1]
        cause = f"One is bad: {example}" if example else "The recipe's limits leave them all out"
        raise DataError(f"No sample of {dataset.layout.source} has a bucket. {cause}.")
    if left_out := selection.total(_LEFT_OUT)[0]:
        _log.info("The recipe's limits leave %s samples without a bucket.", f"{left_out:,}")
    return selection


def _chosen(recipe: Recipe, samples: Samples) -> Array:
    found = np.asarray(recipe.bucket_of(samples))
    if found.shape != (len(samples),) or not np.isin(found, range(-1, len(recipe.buckets or ()))).all():
        raise ValueError(f"{type(recipe).__name__}.bucket_of must give each sample the number of a bucket, or -1.")
    return found[:, None]


def _marked(dataset: Dataset, measuring: Measuring, shard: int) -> Table:
    found = measuring.of(shard)
    buckets = found.values[:, 0]
    # A bad sample keeps a row, so that every run meets, counts and reports it as it does any other.
    buckets[found.bad] = np.bincount(buckets[buckets >= 0], minlength=1).argmax()
    found.counts[_LEFT_OUT], used = int((buckets < 0).sum()), buckets >= 0
    found.counts.update(
        {str(bucket): count for bucket, count in enumerate(np.bincount(buckets[used]).tolist()) if count}
    )
    rows, marks = Ragged(found.numbers[used], np.arange(used.sum() + 1)), buckets[used].astype(_BUCKET).tobytes()
    return Table.of(rows, int(dataset.counts[shard]), dict(found.counts), found.examples, marks)


def marks_of(selection: Selection, shard: int) -> Array:
    return selection.marks(shard, _BUCKET)


def cells_of(counts: Array, recipe: Recipe, selection: Selection | None, weights: Weights | None) -> Cells:
    if selection and recipe.buckets:
        names = list(map(str, range(len(recipe.buckets))))
        sizes = np.array([[own.counts.get(name, 0) for name in names] for own in selection.summaries], np.int64)
        cells = Cells(sizes, partial(marks_of, selection))
    else:
        cells = Cells(counts[:, None], partial(_one_bucket, counts))
    if not weights:
        return cells
    width = cells.sizes.shape[1]
    masses = [np.bincount(cells.buckets_of(shard), weights.of(shard)[0], width) for shard in range(len(counts))]
    return cells._replace(masses=np.array(masses, np.float64), weights_of=weights.of)


def _one_bucket(counts: Array, shard: int) -> Array:
    return np.zeros(counts[shard], np.uint8)
