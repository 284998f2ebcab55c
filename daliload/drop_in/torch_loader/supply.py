"""The engine's reader and cache, for a DataLoader's plans."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from daliload.base.identity import digest
from daliload.drop_in.torch_loader.moving.twins import leaves
from daliload.drop_in.torch_loader.ordering.loads import Load
from daliload.drop_in.torch_loader.outcomes import VIEW, LoadPlan
from daliload.loader.caching import Caching, Reuse
from daliload.loader.supply import Supply
from daliload.pixels.table import BLANK_IMAGE
from daliload.planning.plans import Plan
from daliload.planning.stand_ins import Banned
from daliload.sources.storage.cache import cache_folder


class ItemCaching(Caching):
    def __init__(self, dataset: Any, limit: int) -> None:
        super().__init__(len(dataset), limit)
        self._dataset = dataset
        self._reuse = Reuse()

    @property
    def _folder(self) -> Path:
        return cache_folder(None)

    def _lasting_name(self) -> str:
        """An entry is named by its image's content, so data sets that share this name only share their room."""
        return digest(*((type(leaf).__name__, str(getattr(leaf, "root", ""))) for leaf in leaves(self._dataset)))

    def idle_since(self, schedule: Any, step: Load) -> int:
        self._reuse.go_to_pass(step.epoch, self.nodes)
        return self._reuse.since


class ItemSupply(Supply):
    def describe(self, step: Load) -> str:
        return str(step)

    def _planned_again(self, step: Load, plan: Plan, banned: Banned) -> Plan:
        """With blanks, since the user's code must not run on this thread. Those rows are fetched again later."""
        assert isinstance(plan, LoadPlan)
        rows = plan.seats[VIEW][:, 0].tolist()
        rejected = plan.rejected_rows | ({row for row, _, _ in banned} or set(rows))
        ((wanted, members),) = plan.images.items()
        lines = [line for line, row in enumerate(rows) if row in rejected and line not in members.decoded]
        table = plan.table.copy()
        table[lines] = self.setup.columns.blank(len(lines))
        images = {wanted: members.replaced(dict.fromkeys(lines, BLANK_IMAGE))}
        return replace(plan, table=table, images=images, rejected_rows=rejected)
