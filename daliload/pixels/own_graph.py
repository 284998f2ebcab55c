"""A user's own DALI graph, described as data. It takes the place of the views."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

# The key of a plan under which the graph's inputs stand: each field's by its name, and the keys of its draws.
GRAPH = "__graph__"
DRAWS = "__draws__"


class Feed(Enum):
    """How a field reaches the graph."""

    IMAGE = "image"  # a file's bytes. A view of it in the plan has it checked and read.
    LABEL = "label"  # int32 [1], as DALI's readers give one
    BYTES = "bytes"


@dataclass(frozen=True)
class OwnGraph:
    function: Callable[..., Any]
    feeds: Mapping[str, Feed]  # by field
    outputs: tuple[str, ...]
