"""The engine's steps. Each costs some milliseconds whatever its size, so quick batches go through it together."""

from collections.abc import Sequence

from daliload.base.errors import listed
from daliload.drop_in.torch_loader.ordering.order import Batch
from daliload.order.schedule import Step

_SECONDS = 0.06  # that a worker should spend on one load


class Load:
    """Neighbouring batches. No result depends on how they are grouped."""

    def __init__(self, first: Batch, count: int) -> None:
        self.epoch = first.epoch
        self.batches = [first]
        while len(self.batches) < count and (following := self.batches[-1].following):
            self.batches.append(following)
        self.next_load: Load | None = None

    def __str__(self) -> str:
        return f"epoch {self.epoch} at the indices {listed(self.batches[0].request.indices, 8)}"


class Loads:
    """Takes the place of the engine's schedule, up to an epoch's end. A load has at `most` so many batches."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._count = 1

    def following(self, load: Load) -> Load | None:
        if load.next_load is None and (first := load.batches[-1].following):
            load.next_load = Load(first, self._count)
        return load.next_load

    def after(self, step: Load) -> Load | Step:
        return self.following(step) or Step(step.epoch + 1, 0)

    def adapt(self, batches: Sequence[Batch], seconds: float) -> None:
        """To the time that a worker has taken for these. Loads grow by degrees, for a short epoch's sake."""
        affordable = int(len(batches) * _SECONDS / max(seconds, 1e-6))
        self._count = max(1, min(affordable, self._count + 1, self._most))
