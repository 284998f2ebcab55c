"""A user's own DALI graph as a recipe."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from daliload.base.draws import Random
from daliload.base.errors import listed
from daliload.pixels.own_graph import DRAWS, GRAPH, Feed, OwnGraph
from daliload.pixels.views import Crops, View
from daliload.recipes.abilities import Graphed, Labelled
from daliload.recipes.base import Recipe
from daliload.recipes.crops import whole_image
from daliload.recipes.fields import LABEL, Field
from daliload.recipes.samples import Samples
from daliload.sources import kinds
from daliload.sources.wanted import Labelling

_ANY_NUMBER = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Graph(Graphed, Labelled):
    """A recipe whose work is a DALI graph, in place of a `@pipeline_def` with a reader.

    DALI's random operators draw from the step's position. So a resume with the same batch size and ranks gives the
    same pixels, and one with others the same samples.

    Args:
        function: Takes a node for each field, by name or else in order, and returns one for each output. A label is
            int32 [1], and any other field its stored bytes. It may use conditionals.
        fields: What to read of a sample.
        outputs: The batch's keys. Each tensor stays on the device where the graph has left it.
    """

    def __init__(self, function: Callable[..., Any], fields: Mapping[str, Field], outputs: Sequence[str]) -> None:
        _check(function, fields, outputs)
        self.function = function
        self.outputs = tuple(outputs)
        self.fields = {name: _with_usual_names(field) for name, field in fields.items()}
        self._feeds = {name: _feed_of(field) for name, field in fields.items()}
        images = [name for name, feed in self._feeds.items() if feed is Feed.IMAGE]
        self.views = {f"{GRAPH}/{name}": View(name, size=1) for name in images}

    @property
    def graph(self) -> OwnGraph:
        """What the pipeline is built from."""
        return OwnGraph(self.function, self._feeds, self.outputs)

    def plan(self, samples: Samples, random: Random) -> dict[str, Any]:
        """The graph's inputs."""
        inputs: dict[str, Any] = {DRAWS: random.keys("graph")}
        for name, feed in self._feeds.items():
            if feed is Feed.IMAGE:
                inputs[name] = Crops(whole_image(samples.sizes(name)))
            elif feed is Feed.LABEL:
                labels = samples.integers(name)
                samples.reject(name, labels != labels.astype(np.int32), "it does not fit into 32 bits")
                inputs[name] = labels.astype(np.int32)[:, None]
            else:
                inputs[name] = samples.bytes(name)
        return {GRAPH: inputs}

    def labelling(self) -> Labelling:
        """DALI's reader would give folders that are named by numbers other labels, so the loader asks."""
        return Labelling(doubts_numbered_folders=True)

    def for_evaluation(self) -> Recipe:
        """The graph as it is. Give an evaluation a graph of its own."""
        return self


def _with_usual_names(field: Field) -> Field:
    """A label of a usual name is also found under the others, such as the `cls` of a tar."""
    if field.kind == kinds.LABEL and set(field.names) <= set(LABEL.names) and not field.extensions:
        return Field.label(*dict.fromkeys(field.names + LABEL.names))
    return field


def _feed_of(field: Field) -> Feed:
    if field.kind == kinds.LABEL:
        return Feed.LABEL
    if field.kind == kinds.IMAGE:
        return Feed.IMAGE
    return Feed.BYTES


def _check(function: Any, fields: Any, outputs: Any) -> None:
    if not callable(function) or getattr(function, "_is_pipeline_def", False):
        raise ValueError("A Graph takes the plain function that builds it. Leave out @pipeline_def and the reader.")
    if not isinstance(fields, Mapping) or not all(isinstance(field, Field) for field in fields.values()):
        raise ValueError(f'fields must be a dict such as {{"image": daliload.Field.image()}}, not {fields!r}.')
    for name, field in fields.items():
        if field.parts or not field.required or "/" in name:
            raise ValueError(f"A graph takes one value a sample, so {name!r} must be required, without parts or a '/'.")
    parameters = inspect.signature(function).parameters.values()
    needed = [one.name for one in parameters if one.default is one.empty and one.kind not in _ANY_NUMBER]
    if len(needed) > len(fields):
        raise ValueError(
            f"The function needs {listed(needed)}, and gets only the fields {listed(fields)}. Give it its other "
            "arguments with functools.partial."
        )
    if isinstance(outputs, str) or not outputs or len(set(outputs)) < len(outputs):
        raise ValueError(f'outputs must list a name for each result, as in ["data", "label"], not {outputs!r}.')
