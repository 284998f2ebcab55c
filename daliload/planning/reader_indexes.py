"""Index files that steer `fn.readers.webdataset` through an epoch in the planned order."""

from itertools import groupby
from pathlib import Path

import numpy as np

from daliload.base.errors import DataError
from daliload.order.schedule import Schedule, Step
from daliload.pixels.views import Input
from daliload.planning.planner import Planner
from daliload.planning.plans import READER_EXTENSION
from daliload.planning.stand_ins import Seating

_STEPS_AT_ONCE = 64
_BLOCK = 512


def write_indexes(
    planner: Planner, schedule: Schedule, step: Step, folder: Path
) -> dict[Input, tuple[list[str], list[str]]]:
    """For each input: the tars in the order in which this rank reads them from `step` on, and an index for each."""
    (part,) = planner.parts
    entries: dict[Input, list[tuple[str, int, int]]] = {wanted: [] for wanted in planner.columns.regions}
    offsets = range(step.offset, schedule.epoch_size, schedule.global_batch)[: schedule.steps_from(step.offset)]
    for start in range(0, len(offsets), _STEPS_AT_ONCE):
        steps = [Step(step.epoch, offset) for offset in offsets[start : start + _STEPS_AT_ONCE]]
        positions = np.concatenate([schedule.positions(one)[0] for one in steps])
        _, inner = planner.order.blend.locate(positions)
        rows, _ = Seating(part, planner.order.passes[0], inner).samples()
        for wanted, found in entries.items():
            members = rows.members(wanted.field)
            # A missing image reads one byte of a header. The planner raises before that batch is taken.
            found += [
                (members.files.paths[file], max(offset, _BLOCK), max(size, 1))
                for file, offset, size in zip(
                    *(a.tolist() for a in (members.file, members.offset, members.size)), strict=True
                )
            ]
    return {wanted: _write(found, folder / str(number)) for number, (wanted, found) in enumerate(entries.items())}


def _write(entries: list[tuple[str, int, int]], folder: Path) -> tuple[list[str], list[str]]:
    folder.mkdir(exist_ok=True)
    tars: list[str] = []
    indexes = []
    for tar, group in groupby(entries, key=lambda entry: entry[0]):
        members = [(offset, size) for _, offset, size in group]
        # An entry past the end of its tar crashes the process.
        if not Path(tar).exists() or max(map(sum, members)) > Path(tar).stat().st_size:
            raise DataError(f"{tar} has shrunk or vanished since the loader started. Restore it, then resume the run.")
        index = folder / f"{len(tars)}.idx"
        lines = [f"{READER_EXTENSION} {offset} {size} {offset}.{READER_EXTENSION}\n" for offset, size in members]
        index.write_text("".join([f"v1.2 {len(lines)}\n", *lines]))
        tars.append(tar)
        indexes.append(str(index))
    return tars, indexes
