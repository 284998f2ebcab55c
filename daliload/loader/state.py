"""Where a loader stands in its epochs, and that position as a saved state."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from daliload.base.errors import check_count
from daliload.order.schedule import Step

VERSION = 1


def fingerprint(shards: list[list[tuple[str, int]]], **order: Any) -> dict[str, Any]:
    """All that decides which sample stands at a position: each part's shard names and counts, and the settings."""
    digest = hashlib.sha256(json.dumps(shards).encode()).hexdigest()[:16]
    return {"shards": digest, "samples": sum(count for part in shards for _, count in part), **order}


class Progress:
    """Follows `iter`, `set_epoch` and loaded states, and says where the next epoch starts."""

    def __init__(self, epoch_size: int, identity: dict[str, Any]) -> None:
        self._epoch_size, self._identity = epoch_size, identity
        self.position = Step(0, 0)  # just after the last batch that was handed out
        self._begun = False  # whether an iterator has taken that epoch
        self._picked: int | None = None

    def pick(self, epoch: int) -> None:
        check_count("epoch", epoch, 0)
        self._picked = int(epoch)

    def upcoming(self) -> Step:
        """Where the next iterator starts."""
        epoch, offset = self.position
        if self._picked is not None:
            return self.position if self._picked == epoch and not self._begun else Step(self._picked, 0)
        return Step(epoch + 1, 0) if self._begun or offset >= self._epoch_size else self.position

    def begin(self) -> Step:
        self.position, self._begun, self._picked = self.upcoming(), True, None
        return self.position

    def save(self) -> dict[str, Any]:
        moved = self._picked not in (None, self.position.epoch)
        epoch, offset = self.upcoming() if moved else self.position
        return {
            "version": VERSION,
            "epoch": epoch,
            "offset": offset,
            "fingerprint": json.loads(json.dumps(self._identity)),
        }

    def load(self, state: Mapping[str, Any], *, strict: bool) -> None:
        if not isinstance(state, Mapping) or not {"version", "epoch", "offset", "fingerprint"} <= state.keys():
            raise ValueError("This is not a daliload state. Pass what `loader.state_dict()` returned.")
        if state["version"] != VERSION:
            raise ValueError(f"The state has version {state['version']!r}, which needs a newer daliload. Upgrade it.")
        for name in ("epoch", "offset"):
            check_count(f"The state's {name}", state[name], 0)
        saved = state["fingerprint"] if isinstance(state["fingerprint"], Mapping) else {}
        changes = [
            f"{name} was {saved.get(name)!r} and is {now!r}"
            for name, now in self._identity.items()
            if saved.get(name) != now
        ]
        if changes and strict:
            raise ValueError(
                f"The state belongs to another stream: {'; '.join(changes)}. Resuming would repeat and drop samples. "
                "Restore those settings and shards, or pass strict=False to keep just the epoch and offset."
            )
        self.position = Step(int(state["epoch"]), min(int(state["offset"]), self._epoch_size))
        self._begun, self._picked = False, None
