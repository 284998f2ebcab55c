"""Where a loader stands in its epochs."""

from daliload.base.errors import check_count
from daliload.order.schedule import Step


class Progress:
    """Follows `iter`, `set_epoch` and loaded states, and says where the next epoch starts."""

    def __init__(self, epoch_size: int, position: Step) -> None:
        self._epoch_size = epoch_size
        self.position = position  # just after the last batch that was handed out
        self._begun = False  # whether an iterator has taken that epoch
        self._picked: int | None = None

    def pick(self, epoch: int) -> None:
        check_count("epoch", epoch, 0)
        self._picked = int(epoch)

    def upcoming(self) -> Step:
        """Where the next iterator starts."""
        epoch, offset = self.position
        if self._picked is not None:
            goes_on = self._picked == epoch and not self._begun
            return self.position if goes_on else Step(self._picked, 0)
        if self._begun or offset >= self._epoch_size:
            return Step(epoch + 1, 0)
        return self.position

    def begin(self) -> Step:
        self.position = self.upcoming()
        self._begun = True
        self._picked = None
        return self.position

    def to_save(self) -> Step:
        return self.position if self._picked in (None, self.position.epoch) else self.upcoming()
