"""The format of a saved state.

Every version has the same keys, since `torch.distributed.checkpoint` loads only those of a fresh state. So the phase,
which varies in shape, is JSON text under "shards"; version 1 has a bare digest there.
"""

import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from daliload.base.errors import check_count
from daliload.loader.states.phases import Phase
from daliload.order.schedule import Step

VERSION = 2
LAST_POSITION = 2**62


class _Shards(msgspec.Struct):
    digest: str
    phase: Phase


class SavedState(NamedTuple):
    step: Step
    fingerprint: dict[str, Any]  # with the bare digest under "shards"
    phase: Phase | None  # None in version 1


def written_state(step: Step, fingerprint: dict[str, Any], phase: Phase) -> dict[str, Any]:
    shards = msgspec.json.encode(_Shards(fingerprint["shards"], phase)).decode()
    copied = json.loads(json.dumps(fingerprint))
    return {"version": VERSION, "epoch": step.epoch, "offset": step.offset, "fingerprint": copied | {"shards": shards}}


def read_state(state: Mapping[str, Any]) -> SavedState:
    if not isinstance(state, Mapping) or not {"version", "epoch", "offset", "fingerprint"} <= state.keys():
        raise ValueError("This is not a daliload state. Pass what `loader.state_dict()` returned.")
    if state["version"] not in (1, VERSION):
        raise ValueError(
            f"The state has version {reprlib.repr(state['version'])}, which needs a newer daliload. Upgrade it."
        )
    for name in ("epoch", "offset"):
        check_count(f"The state's {name}", state[name], 0)
    step = Step(int(state["epoch"]), int(state["offset"]))
    fingerprint = dict(state["fingerprint"]) if isinstance(state["fingerprint"], Mapping) else {}
    if state["version"] == 1:
        return SavedState(step, fingerprint, None)
    try:
        shards = msgspec.json.decode(fingerprint["shards"], type=_Shards)
        _check_phase(shards.phase, fingerprint)
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, RecursionError):
        raise ValueError("The state's fingerprint is damaged. Pass it as `loader.state_dict()` returned it.") from None
    return SavedState(step, fingerprint | {"shards": shards.digest}, shards.phase)


def _check_phase(phase: Phase, fingerprint: Mapping[str, Any]) -> None:
    weights = msgspec.convert(fingerprint["weights"], list[float])
    if len(weights) != len(phase.parts) or not any(weights):
        raise ValueError("its weights do not fit")
    numbers = [phase.start, abs(phase.shift), msgspec.convert(fingerprint["epoch_size"], int), *weights]
    for part in (*phase.parts, *phase.removed):
        if len(part.drawn) not in (0, fingerprint["lanes"]):
            raise ValueError("its lanes do not fit")
        numbers += [part.number, part.bucket_run, *part.drawn, *(rows for rows, _ in part.outline)]
    if not all(0 <= number < LAST_POSITION for number in numbers):
        raise ValueError("its numbers do not fit")
