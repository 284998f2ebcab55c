"""The weights of a source's stored samples."""

import copy
from collections import Counter

import numpy as np

from daliload.base.arrays import Array
from daliload.base.identity import digest, identity
from daliload.planning.arranging import weights
from daliload.planning.arranging.weights import ClassWeights, Weighing
from daliload.planning.measuring.scan import Scan
from daliload.planning.measuring.tables import Table
from daliload.sources.indexing.dataset import Dataset


class Weights:
    """Each stored sample has a value: its class, or else its weight itself."""

    def __init__(self, dataset: Dataset, weighing: Weighing, scan: Scan | None) -> None:
        given = dataset.source.weights
        self.weighing = weighing
        self.class_sizes: dict[float, int] = {}  # of the samples that have rows
        self.of_class: ClassWeights | None = None
        if weighing is Weighing.ARRAY:
            self.array = weights.as_array(given, int(dataset.counts.sum()))
            self._bounds = np.append(0, dataset.counts.cumsum())
            self.setting = self.digest = digest(identity(self.array.tobytes()))[:8]
            return
        assert scan
        of_values = digest([summary.values_digest for summary in scan.summaries])[:8]
        if weighing is Weighing.COLUMN:
            self.setting = digest(given)[:8]
            self.digest = digest(of_values)[:8]
            return
        self.class_sizes = _class_sizes(scan)
        if weighing is Weighing.BALANCED:
            self.of_class = weights.balancing(self.class_sizes)
            self.setting = weighing.value
        else:
            self.of_class = weights.as_given(given, self.class_sizes, dataset.labels.classes)
            self.setting = digest(sorted((float(label), own) for label, own in self.of_class.items() if own != 1))[:8]
        self.digest = digest((of_values, sorted(self.of_class.items())))[:8]

    def values_of(self, shard: int, table: Table | None) -> Array:
        """For each of a shard's stored samples."""
        if self.weighing is Weighing.ARRAY:
            return self.array[self._bounds[shard] : self._bounds[shard + 1]]
        assert table
        return table.stored_values

    def of(self, values: Array) -> Array:
        """Not all need be sound."""
        return values if self.of_class is None else weights.of_classes(values, self.of_class)

    def balanced_for(self, class_sizes: dict[float, int]) -> "Weights":
        """As they were before some samples were lost."""
        earlier = copy.copy(self)
        earlier.class_sizes = class_sizes
        earlier.of_class = weights.balancing(class_sizes)
        return earlier


def _class_sizes(scan: Scan) -> dict[float, int]:
    sizes: Counter[float] = Counter()
    for shard in range(len(scan.summaries)):
        table = scan.table(shard)
        labels = table.rows.of_each_row(table.stored_values[table.rows.members.values])
        classes, counts = np.unique(labels[~np.isnan(labels)], return_counts=True)
        sizes.update(dict(zip(classes.tolist(), counts.tolist(), strict=True)))
    return dict(sizes)
