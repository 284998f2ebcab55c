"""`Source(weights=...)`: how often each row comes in a pass."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from daliload.base.arrays import Array, Ragged
from daliload.base.errors import DataError, listed, spelt
from daliload.base.identity import digest, identity
from daliload.planning.scans.measuring import Measuring
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.sources import kinds
from daliload.sources.content.values import as_number
from daliload.sources.filters import column_of
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.locating.walk import files_version
from daliload.sources.selection import Selection, Table

_MOST_USES = 2**50


class Weights:
    """Those of the rows that a source has `selected`. A row whose weight is no number of 0 or more never comes."""

    def __init__(self, dataset: Dataset, recipe: Recipe, selected: Selection | None) -> None:
        self._dataset, self._recipe, self._selected = dataset, recipe, selected
        given, self.stored = dataset.source.weights, None
        self._by_class: dict[float, float] | None = None
        if recipe.capacity is not None:
            raise ValueError("weights cannot act on packed rows. Give each kind of sample its own Part of a Mixture.")
        if isinstance(given, Mapping) or (isinstance(given, str) and given == "balanced"):
            self.stored = self._labels()
            self._by_class = self._of_classes(given)
            name: Any = self.stored.digest, sorted(self._by_class.items())
        elif isinstance(given, str):
            self.stored = self._values(("column", given), partial(_numbers, column_of(dataset, given)))
            name = self.stored.digest
        else:
            self._array = self._checked(given)
            name = identity(self._array.tobytes())
        self.digest = digest(name)[:8]
        self.bad, self.example = self._faults()

    def of(self, shard: int) -> tuple[Array, Array]:
        """The weights and the strata of a shard's rows."""
        weights, strata = self._unchecked(shard)
        return np.where(_sound(weights), weights, 0), strata

    def shares(self) -> dict[int, float]:
        """Each class's share of a pass. Empty for a recipe without a label."""
        if not self._label_field():
            return {}
        labels, sums = self._labels(), dict[int, float]()
        for shard in range(len(self._dataset.shards)):
            classes, which = np.unique(self._in_rows(labels.marks(shard, "<f8"), shard), return_inverse=True)
            for label, mass in zip(classes.tolist(), np.bincount(which, self.of(shard)[0]).tolist(), strict=True):
                if not np.isnan(label):
                    sums[int(label)] = sums.get(int(label), 0) + mass
        return {label: mass / sum(sums.values()) for label, mass in sorted(sums.items())}

    def _unchecked(self, shard: int) -> tuple[Array, Array]:
        if self.stored is None:
            start = int(self._dataset.counts[:shard].sum())
            values = self._in_rows(self._array[start : start + self._dataset.counts[shard]], shard)
        else:
            values = self._in_rows(self.stored.marks(shard, "<f8"), shard)
        if self._by_class is None:
            return values, values
        labels, which = np.unique(values, return_inverse=True)
        return np.array([self._by_class.get(label, np.nan) for label in labels.tolist()])[which], values

    def _in_rows(self, values: Array, shard: int) -> Array:
        return values[self._selected.table(shard).values] if self._selected else values

    def _faults(self) -> tuple[int, str]:
        count, example, total = 0, "", 0.0
        for shard in range(len(self._dataset.shards)):
            weights = self._unchecked(shard)[0]
            bad = np.flatnonzero(~_sound(weights))
            count, total = count + len(bad), total + np.delete(weights, bad).sum()
            if len(bad) and not example:
                stored = self._in_rows(np.arange(self._dataset.counts[shard]), shard)[bad[:1]]
                cause = "its label cannot be read" if self._by_class else "it is missing, negative or not finite"
                example = str(self._dataset.rows(np.array([shard]), stored).bad(0, "weights", cause))
        if not 0.5 < total < _MOST_USES or (abs(total - 1) < 1e-3 and self._dataset.counts.sum() > 2):
            raise DataError(
                f"The weights of {self._dataset.layout.source} add up to {total:.3g}, which would be the samples of a "
                "pass. Each is how often its sample comes, so they should be about 1 on average."
                + (f" Check the column's name: {count:,} are like {example}." if count else "")
            )
        return count, example

    def _checked(self, given: Any) -> Array:
        count = int(self._dataset.counts.sum())
        try:
            array = np.array(given, np.float64)
        except (TypeError, ValueError):
            array = np.empty(0)
        if array.shape != (count,):
            raise ValueError(
                f'weights must be "balanced", a column\'s name, a dict by class, or a number for each of the {count:,} '
                f"stored samples, before any filter; not {given!r:.60}."
            )
        return array

    def _label_field(self) -> str | None:
        names = [name for name, field in self._recipe.fields.items() if field.kind == kinds.LABEL]
        labelling = self._dataset.request.labelling
        return names[0] if names and not labelling.several and not labelling.score else None

    def _labels(self) -> Selection:
        if not (field := self._label_field()):
            raise ValueError(
                "Weights by class need a recipe that reads one class of each sample. Give a column instead."
            )
        measuring = Measuring(self._dataset, self._recipe, None, partial(_classes, field), 1)
        name = "labels", self._dataset.labels.classes, self._dataset.source.label_offset
        return self._values(name, partial(_measured, measuring))

    def _values(self, name: object, read: Any) -> Selection:
        dataset, roots = self._dataset, [path for root in self._dataset.layout.roots for path in root.paths]
        edits = roots and files_version(dataset.storage, roots)
        settings = digest("weights", name, list(dataset.fields.values()), dataset.source.modality_name_map, edits)
        return Selection(dataset, settings, partial(_with_values, dataset, read), "Weighing")

    def _of_classes(self, given: Any) -> dict[float, float]:
        assert self.stored
        counts: dict[float, int] = {}
        for shard in range(len(self._dataset.shards)):
            labels = self._in_rows(self.stored.marks(shard, "<f8"), shard)
            for label, count in zip(*np.unique(labels[~np.isnan(labels)], return_counts=True), strict=True):
                counts[float(label)] = counts.get(label, 0) + int(count)
        if not isinstance(given, Mapping):
            return {label: sum(counts.values()) / len(counts) / count for label, count in counts.items()}
        weights, names = dict.fromkeys(counts, 1.0), self._dataset.labels.classes
        for name, weight in given.items():
            label = names.index(name) if name in names else int(name) if str(name).isdecimal() else None
            if label is None or (label not in counts and label >= len(names)):
                raise ValueError(
                    f"weights names the class {name!r}, and the data has {listed(names or map(int, counts), 10)}."
                )
            if not isinstance(weight, int | float | np.number) or not _sound(weight):
                raise ValueError(f"{spelt('storage.weights')} has {weight!r} for {name!r}. Give a number of 0 or more.")
            weights[label] = float(weight)
        return weights


def _sound(weights: Any) -> Any:
    return (weights >= 0) & (weights < np.inf)


def _measured(measuring: Measuring, shard: int) -> Array:
    found = measuring.of(shard)
    return np.where(found.bad, np.nan, found.values[:, 0])


def _numbers(column: Any, shard: int) -> Array:
    def number(value: Any) -> float:
        try:
            return float(as_number(value) if isinstance(value, str) else value)
        except (TypeError, ValueError, OverflowError):
            return np.nan

    return np.array(list(map(number, column(shard))), np.float64)


def _with_values(dataset: Dataset, read: Any, shard: int) -> Table:
    values, count = read(shard), int(dataset.counts[shard])
    marks = np.pad(values, (0, count - len(values)), constant_values=np.nan).astype("<f8").tobytes()
    return Table.of(Ragged(np.arange(count), np.arange(count + 1)), count, {}, {}, marks)


def _classes(field: str, samples: Samples) -> Array:
    return samples.integers(field)[:, None]
