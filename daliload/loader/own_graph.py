"""Feeds a user's own DALI graph with the files and labels of each plan."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from daliload.base.arrays import Array
from daliload.loader.settings import Settings
from daliload.loader.supply import IndexedSupply, Work
from daliload.pipeline.own.graph import own_feeds
from daliload.pipeline.tensors import assemble
from daliload.pixels.own_graph import DRAWS, GRAPH, Feed, OwnGraph
from daliload.pixels.table import Columns
from daliload.planning.parts import OpenPart
from daliload.planning.plans import Plan
from daliload.planning.workers.base import Ticket
from daliload.recipes.abilities import Graphed


def graph_of(parts: list[OpenPart], settings: Settings) -> OwnGraph | None:
    graphs = [part.recipe.graph if isinstance(part.recipe, Graphed) else None for part in parts]
    if any(graph != graphs[0] for graph in graphs):
        raise ValueError("A mixture's batch goes through one DALI graph. Give all parts the same Graph.")
    if graphs[0] and settings.reader == "dali":
        raise ValueError('reader="dali" cannot feed a Graph. Use reader="indexed".')
    if graphs[0] and settings.decoder.cache_limit():
        raise ValueError("A Graph decodes its own images, so none can be cached. Leave out cache_bytes.")
    return graphs[0]


class GraphSupply(IndexedSupply):
    _latest: Work | None = None

    def fit(self, work: Work) -> bool:
        return False

    def blank(self, ticket: Ticket, error: Exception | None = None) -> Work:
        """The user's graph might fail on a blank image, so the last batch is fed again."""
        blank = super().blank(ticket, error)
        if self._latest is None:  # It is the first, and its error is raised before any pipeline is built.
            return blank
        return replace(blank, bundle=np.zeros((len(self._latest.table), 1), np.uint8), feeds=self._latest.feeds)

    def assemble(self, plan: Plan, outputs: dict[str, torch.Tensor]) -> dict[str, Any]:
        assert self.setup.graph
        others = [address for address in plan.order if address[0] != GRAPH]
        batch = {name: outputs[f"own {name}"] for name in self.setup.graph.outputs}
        return batch | assemble(replace(plan, order=others), outputs, Columns({}))

    def _read(self, ticket: Ticket, plan: Plan) -> Work:
        assert self.setup.graph
        images = {wanted: members.rows() for wanted, members in plan.images.items()}
        values: dict[str, Any] = {wanted.field: files for wanted, files in images.items()}
        for name, feed in self.setup.graph.feeds.items():
            if feed is Feed.LABEL:
                values[name] = _array(plan, name)
            elif feed is Feed.BYTES:
                values[name] = [np.frombuffer(bytearray(content), np.uint8) for content in plan.lists[GRAPH, name]]
        feeds = own_feeds(values, _array(plan, DRAWS))
        self._latest = Work(ticket, plan.bundle, plan.table, images, plan, feeds=feeds)
        return self._latest


def _array(plan: Plan, name: str) -> Array:
    slot = plan.slots[GRAPH, name]
    return np.array(plan.bundle.ravel()[slot.start : slot.end].view(slot.dtype).reshape(slot.shape))
