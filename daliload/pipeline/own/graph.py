"""Calls the user's function with a node for each field, and makes its random operators draw by position."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn
from nvidia.dali import types as dali
from nvidia.dali.data_node import DataNode

from daliload.base.arrays import Array
from daliload.base.draws import key_of
from daliload.base.errors import listed
from daliload.pipeline.internals import with_conditionals, with_random_states
from daliload.pixels.own_graph import DRAWS, Feed, OwnGraph

_STATE_WORDS = 7  # of DALI's generator. The first two are its key, and the others count its draws.


def define_own(graph: OwnGraph, pipeline: Pipeline) -> dict[str, Any]:
    """The outputs, as "own NAME"."""
    function = with_conditionals(pipeline, graph.function)
    # These sources copy what they are fed, since the function may return one as it is.
    nodes = {
        name: fn.external_source(name=_source_of(name), dtype=dali.INT32 if feed is Feed.LABEL else dali.UINT8, ndim=1)
        for name, feed in graph.feeds.items()
    }
    states = fn.external_source(name=_source_of(DRAWS), dtype=dali.UINT32, ndim=1)

    def state_for(purpose: str) -> Any:
        return states ^ dali.Constant(_states_of(np.array([key_of(purpose)]))[0], device="cpu")

    with with_random_states(pipeline, state_for):
        by_name = nodes.keys() <= inspect.signature(graph.function).parameters.keys()
        returned = function(**nodes) if by_name else function(*nodes.values())

    results = returned if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(graph.outputs) or not all(isinstance(result, DataNode) for result in results):
        raise ValueError(
            f"The graph must return one of DALI's nodes for each of its outputs ({listed(graph.outputs)}), and it "
            f"returns: {listed(type(result).__name__ for result in results)}."
        )
    return {f"own {name}": result for name, result in zip(graph.outputs, results, strict=True)}


def own_feeds(values: Mapping[str, Sequence[Array] | Array], keys: Array) -> dict[str, Any]:
    """What those sources take, for each field's `values` and each row's key."""
    return {_source_of(name): own for name, own in values.items()} | {_source_of(DRAWS): _states_of(keys)}


def raise_if_an_output_is_ragged(error: RuntimeError) -> None:
    if "IsDenseTensor" in str(error):
        raise ValueError(
            "The samples of one of the graph's outputs differ in shape, so they make no tensor. Resize or crop them, "
            "or use fn.pad."
        ) from None


def _source_of(field: str) -> str:
    return f"field {field}"


def _states_of(keys: Array) -> Array:
    states = np.zeros((len(keys), _STATE_WORDS), np.uint32)
    states[:, :2] = np.ascontiguousarray(keys, np.int64).view(np.uint32).reshape(-1, 2)
    return states
