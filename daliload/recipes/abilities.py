"""What only some recipes can do. A recipe declares each by subclassing it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol

from daliload.base.arrays import Array
from daliload.pixels.own_graph import OwnGraph
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import Card, Row, plain_card
from daliload.recipes.samples import Samples
from daliload.sources.labels import Labels
from daliload.sources.wanted import Labelling


class Survey(Protocol):
    def __call__(self, known: Sequence[str]) -> tuple[str, list[str]]:
        """A source's name, and its columns in lower case. A table's header is the row that has `known` ones."""

    def declaration(self, fields: Mapping[str, Field]) -> tuple[str, Any]:
        """A source's name, and what it declares of its samples to a recipe with such fields; or None."""


class Adaptive(Recipe):
    """A recipe whose fields depend on the data."""

    @abstractmethod
    def adapted(self, survey: Survey) -> Recipe:
        """A copy of this recipe that is ready for this data."""

    def mixed_with(self, others: Sequence[Recipe]) -> None:
        """Tells such a copy the recipes of a mixture's other parts. It may refuse them."""


class Labelled(Recipe):
    """A recipe that has a say in what its labels are."""

    @abstractmethod
    def labelling(self) -> Labelling:
        """What it expects of them."""

    def take_labels(self, labels: Labels) -> None:
        """Called when the classes have been found."""


class Tokenizing(Recipe):
    """A recipe that may turn text into ids.

    Attributes:
        text_tokenizer: A `tokenizers.Tokenizer`. A preview decodes with it, and a resume checks its vocabulary.
    """

    text_tokenizer: Any = None

    def preview_card(self, row: Row) -> Card:
        return plain_card(row, self.views, self.text_tokenizer)


class Arranging(Recipe):
    """A recipe that says itself how samples become rows, in place of `group_size`, `buckets` and `capacity`."""

    @abstractmethod
    def arrangement(self) -> Arrangement:
        """The same in every call."""


class Spanning(Recipe):
    """A recipe that makes several rows of one sample. `Samples.spans` says which of them a row is."""

    @abstractmethod
    def span_counts(self, samples: Samples) -> Array:
        """int [samples]: how many rows each gives, which may be 0. It may draw nothing, since the result is cached."""


class Reshaping(Recipe):
    """A recipe whose `finish` moves or cuts axes, which a JAX sharding has to know.

    Attributes:
        trimmed: The keys whose last axis `finish` cuts to the shortest row, as the sharding then does over all ranks.
    """

    trimmed: ClassVar[tuple[str, ...]] = ()

    def batch_axis(self, key: str) -> int | None:
        """The axis of a finished tensor that is divided. None for a tensor that tells of the whole batch."""
        return 0


class Precomputable(Recipe):
    """A recipe whose data `daliload.precompute` can write anew, with a model's outputs in place of the images."""

    @abstractmethod
    def for_precomputing(self) -> Recipe:
        """The recipe that makes the model's batches."""

    @abstractmethod
    def precomputed(self, batch: dict[str, Any], model: Any) -> list[dict[str, Any]]:
        """The members to store for each row of such a batch."""


class DataConfigured(Recipe):
    """A recipe that reads the file which the commands are given as `data_config`."""

    @abstractmethod
    def read_data_config(self, path: str, storage: Mapping[str, Any]) -> Any:
        """The source, its recipe, and the validation parts by name."""


class ModelChecking(Recipe):
    """A recipe whose batches only some models read rightly."""

    @abstractmethod
    def check_model(self, model: Any) -> None:
        """Raises ValueError for any other. `daliload.transformers.Trainer` calls it."""


class Graphed(Recipe):
    """A recipe whose pixel work is a DALI graph of its own."""

    @property
    @abstractmethod
    def graph(self) -> OwnGraph:
        """With what it is fed, and the names of its outputs."""


def arrangement_of(recipe: Recipe) -> Arrangement:
    spans = isinstance(recipe, Spanning)
    if isinstance(recipe, Arranging):
        return replace(recipe.arrangement(), spans=spans)
    return Arrangement(
        group_size=recipe.group_size,
        buckets=recipe.buckets,
        bucket_run=recipe.bucket_run,
        capacity=recipe.capacity,
        spans=spans,
    )
