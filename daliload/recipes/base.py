"""What the loader and the commands ask of a recipe."""

import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.pixels.views import View
from daliload.recipes.crops import nearest_bucket
from daliload.recipes.fields import Field
from daliload.recipes.hooks.cards import Card, Row, plain_card
from daliload.recipes.hooks.demo import Demo
from daliload.recipes.samples import Samples
from daliload.sources import kinds
from daliload.sources.labels import IGNORED

_NAMES_LABELS = re.compile(r"(^|[/_])labels?$")


class Recipe(ABC):
    """Turns stored samples into a batch. Subclass it with `fields`, `views` and `plan`.

    `daliload.recipes.abilities` has what only some recipes need.

    Attributes:
        fields: What to read of a sample, by the names that `plan` and the views use.
        views: The batch's image tensors, by their key in it. "a/b" is the key of `batch["a"]["b"]`.
        row_wise: Whether every tensor of a finished batch has one row for each sample, so that rows can be dropped.
        group_size: This many neighbouring rows always share a batch, whatever the ranks and the batch size. They can
            draw together, by `random.group` and `random.places`, and meet in a paired step or in `finish`.
        capacity: To pack several samples into a row: how much a row holds of what `lengths` measures. Several numbers
            limit several things, of which the first is filled.
        buckets: For batches of one shape from samples of many: each shape's width and height.
        bucket_run: This many neighbouring rows share a bucket. It is a multiple of `group_size` and of the batch size.
            None: the batch size, or after a resume what the state has.
        tiny_model: The import path of the model that `daliload train` takes by default.
    """

    fields: Mapping[str, Field] = {}
    views: Mapping[str, View] = {}
    row_wise: bool = True
    group_size: int = 1
    buckets: Sequence[Sequence[int]] | None = None
    bucket_run: int | None = None
    capacity: int | Sequence[int] | None = None
    tiny_model: ClassVar[str] = "daliload.recipes.hooks.models.Probe"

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

    def bucket_of(self, samples: Samples) -> Array:
        """With `buckets`: int [samples], or -1 to leave one out. By default, that of the nearest aspect.

        It may draw nothing, since the result is cached. `plan` must go by `samples.buckets`, which may be others.
        """
        return nearest_bucket(samples.sizes(next(iter(self.views.values())).field), self.buckets or ())[0]

    def lengths_key(self) -> Any:  # noqa: B027
        """Plain values for whatever `lengths` or `bucket_of` depends on, beside the recipe's attributes and code."""

    def absent(self, key: str) -> Any:
        """In a mixture: what fills the array at `key` for the samples of a part that lacks it.

        By default that is -100 for labels, which cross-entropy ignores, and otherwise 0.
        """
        reads_a_label = key in self.fields and self.fields[key].kind == kinds.LABEL
        return IGNORED if reads_a_label or _NAMES_LABELS.search(key) else 0

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A last change to the batch of torch tensors, on the training thread. Keep it cheap."""
        return batch

    def for_evaluation(self) -> "Recipe":
        """This recipe without its augmentation, for `Loader(evaluation=True)`. Return `self` if it has none."""
        raise ValueError(
            f"{type(self).__name__} has no evaluation form, so its augmentation could change the results. Give it a "
            "method `for_evaluation` that returns the recipe without that, or `self` if it has none."
        )

    def check_samples(self, samples: Samples) -> Mapping[str, Sequence[Any] | Array]:
        """For `daliload check`, on samples that `plan` takes: values by title, to count or if floats to average."""
        return {}

    def preview_card(self, row: Row) -> Card:
        """How `daliload preview` draws `row.values`. Add to the card with `say(title, text)`, or to its `pictures`."""
        return plain_card(row, self.views, None)

    def unmasked(self) -> "Recipe":
        """A recipe with the same crops that hides nothing. A preview gets its values as `row.unmasked`."""
        return self

    @classmethod
    def demo_data(cls, folder: Path) -> Demo:
        """What `daliload demo` and `bench` draw for it. Files that its settings name may go into `folder`."""
        return Demo()


# Kept apart from the recipes, since all attributes of those go into the names of caches and states.
_classes: dict[int, tuple[str, ...]] = {}


def earlier_classes(recipe: Recipe | None) -> tuple[str, ...]:
    """Those of the last training loader that this very object has served."""
    return _classes.get(id(recipe), ())


def note_classes(recipes: Sequence[Recipe | None], classes: tuple[str, ...]) -> None:
    for recipe in recipes:
        if recipe is not None and classes:
            if id(recipe) not in _classes:
                weakref.finalize(recipe, _classes.pop, id(recipe))
            _classes[id(recipe)] = classes
