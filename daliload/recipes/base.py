"""What the loader asks of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.views import View
from daliload.recipes.fields import Field
from daliload.recipes.samples import Samples
from daliload.sources.labels import Labels
from daliload.sources.wanted import Labelling


class Recipe(ABC):
    """Turns stored samples into a batch. Subclass it with `fields`, `views` and `plan`.

    Attributes:
        fields: What to read of a sample, by the names that `plan` and the views use.
        views: The batch's image tensors, by their key in it. "a/b" is the key of `batch["a"]["b"]`.
        row_wise: Whether every tensor of a finished batch has one row for each sample, so that rows can be dropped.
        group_size: This many neighbouring rows always share a batch, whatever the ranks and the batch size. They can
            draw together, by `random.group` and `random.places`, and meet in a paired step or in `finish`.
        capacity: To pack several samples into a row: how much a row holds of what `lengths` measures. Several numbers
            limit several things, of which the first is filled.
    """

    fields: Mapping[str, Field] = {}
    views: Mapping[str, View] = {}
    row_wise: bool = True
    group_size: int = 1
    capacity: int | Sequence[int] | None = None

    @abstractmethod
    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        """The batch, as a (nested) dict of NumPy arrays [batch, ...], lists, and a `Crops` for each view.

        Row i must depend on sample i and row i of `random` alone: that keeps the stream the same for any batch size,
        and after a resume. This runs in worker processes, and must not use CUDA.

        With a `capacity`, `samples` and `random` have an entry for each sample and the result one for each row.
        """

    def lengths(self, samples: Samples) -> Array:
        """With a `capacity`: int [samples], or [samples, limits]. It may draw nothing, since the result is cached.

        A sample that is longer than a row is left out, counted and reported. So are the causes given to `samples.warn`.
        """
        raise ValueError(f"{type(self).__name__} has a `capacity`, so it needs a method `lengths(samples)`.")

    def lengths_key(self) -> Any:  # noqa: B027
        """Plain values that change whenever `lengths` would. None: all of the recipe's attributes and code."""

    def absent(self, key: str) -> Any:
        """In a mixture: what fills the array at `key` for the samples of a part that lacks it."""
        return 0

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A last change to the batch of torch tensors, on the training thread. Keep it cheap."""
        return batch


class Survey(Protocol):
    def __call__(self, known: Sequence[str]) -> tuple[str, list[str]]:
        """A source's name, and its columns in lower case. A table's header is the row that has `known` ones."""


class Adaptive(Recipe):
    """A recipe whose fields depend on the data."""

    @abstractmethod
    def adapted(self, survey: Survey) -> Recipe:
        """A copy of this recipe that is ready for this data."""


class Labelled(Recipe):
    """A recipe that has a say in what its labels are."""

    @abstractmethod
    def labelling(self) -> Labelling: ...

    @abstractmethod
    def take_labels(self, labels: Labels) -> None:
        """Called when the classes have been found."""
