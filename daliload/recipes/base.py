"""What the loader asks of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from daliload.base.draws import Random
from daliload.pixels.views import View
from daliload.recipes.fields import Field
from daliload.recipes.samples import Samples


class Recipe(ABC):
    """Turns stored samples into a batch. Subclass it with `fields`, `views` and `plan`.

    Attributes:
        fields: What to read of a sample, by the names that `plan` and the views use.
        views: The batch's image tensors, by their key in it. "a/b" is the key of `batch["a"]["b"]`.
        row_wise: Whether every tensor of a finished batch has one row for each sample, so that rows can be dropped.
    """

    fields: Mapping[str, Field] = {}
    views: Mapping[str, View] = {}
    row_wise: bool = True

    @abstractmethod
    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        """The batch, as a (nested) dict of NumPy arrays [batch, ...], lists, and a `Crops` for each view.

        Row i must depend on sample i and row i of `random` alone: that keeps the stream the same for any batch size,
        and after a resume. This runs in worker processes, and must not use CUDA.
        """

    def absent(self, key: str) -> Any:
        """In a mixture: what fills the array at `key` for the samples of a part that lacks it."""
        return 0

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A last change to the batch of torch tensors, on the training thread. Keep it cheap."""
        return batch


class Survey(NamedTuple):
    """What a data set holds, for a recipe that picks its own fields."""

    label: str  # for messages
    kinds: dict[str, str]  # each stored name, with "text", "int", "float" or "other"


class Surveyor(Protocol):
    def survey(self) -> Survey:
        """Look at one shard."""

    def classes(self, field: Field) -> list[str]:
        """The values that a field has: the training split's, sorted, and then those of the other splits."""


class Adaptive(Recipe):
    """A recipe whose fields depend on the data."""

    @abstractmethod
    def adapted(self, data: Surveyor) -> Recipe:
        """A copy of this recipe that is ready for this data."""
