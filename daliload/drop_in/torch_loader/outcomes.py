"""What a worker makes of one batch, and of a load of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daliload.base.errors import BadSample
from daliload.planning.plans import Plan

VIEW = "image"
NO_TABLE = np.empty((0, 0), np.float32)


@dataclass
class Lines:
    """Stands in a collated batch for the tensor of these images."""

    numbers: list[int]


@dataclass
class Outcome:
    """`content` is the batch, which may have `Lines` for its images; or else its items, with a `Line` for each."""

    size: int
    content: Any = None
    error: Exception | None = None  # It is raised when the batch is due.
    bad: list[BadSample] = field(default_factory=list)  # the items that have a stand-in
    seconds: float = 0.0
    is_collated: bool = True
    has_real_images: bool = False  # whether the worker has transformed some items itself
    # Its share of the load's:
    rows: range = range(0)
    lines: range = range(0)

    @property
    def account(self) -> Plan:
        """As the engine's ledger and clock take it."""
        plan = Plan(self.size, NO_TABLE, {}, {}, {}, bad=self.bad, plan_seconds=self.seconds)
        plan.tried = self.size
        plan.skipped = len(self.bad)
        return plan


@dataclass
class LoadPlan(Plan):
    outcomes: list[Outcome] = field(default_factory=list)
    rejected_rows: frozenset[int] = frozenset()  # DALI could not decode their images, and shows blanks
