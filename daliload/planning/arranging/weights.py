"""`Source(weights=...)`: from a sample's class or number to how often it comes in a pass."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from daliload.base.arrays import Array
from daliload.base.errors import listed, spelt

ClassWeights = dict[float, float]


class Weighing(Enum):
    """What a source's weights go by."""

    BALANCED = "balanced"
    DICT = "a dict by class"
    COLUMN = "a column"
    ARRAY = "an array"

    @classmethod
    def of(cls, weights: Any) -> "Weighing | None":
        if weights is None:
            return None
        if isinstance(weights, Mapping):
            return cls.DICT
        if isinstance(weights, str):
            return cls.BALANCED if weights == "balanced" else cls.COLUMN
        return cls.ARRAY

    @property
    def is_by_class(self) -> bool:
        return self in (Weighing.BALANCED, Weighing.DICT)


def is_sound(weights: Any) -> Any:
    return (weights >= 0) & (weights < np.inf)


def as_array(given: Any, count: int) -> Array:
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


def balancing(class_sizes: Mapping[float, int]) -> ClassWeights:
    if not class_sizes:
        return {}
    share = sum(class_sizes.values()) / len(class_sizes)
    return {label: share / size for label, size in class_sizes.items()}


def as_given(given: Mapping[Any, Any], class_sizes: Mapping[float, int], names: Sequence[str]) -> ClassWeights:
    """The classes that the dict leaves out have 1."""
    weights = dict.fromkeys(class_sizes, 1.0)
    for name, weight in given.items():
        label = _label_of(name, names)
        if label is None or (label not in class_sizes and label >= len(names)):
            known = listed(names or map(int, class_sizes), 10)
            raise ValueError(f"weights names the class {name!r}, and the data has {known}.")
        if not isinstance(weight, int | float | np.number) or not is_sound(weight):
            raise ValueError(f"{spelt('storage.weights')} has {weight!r} for {name!r}. Give a number of 0 or more.")
        weights[label] = float(weight)
    return weights


def _label_of(name: Any, names: Sequence[str]) -> int | None:
    if name in names:
        return names.index(name)
    return int(name) if str(name).isdecimal() else None


def of_classes(labels: Array, class_weights: ClassWeights) -> Array:
    """NaN for a label that could not be read."""
    classes, which = np.unique(labels, return_inverse=True)
    return np.array([class_weights.get(label, np.nan) for label in classes.tolist()], np.float64)[which]
