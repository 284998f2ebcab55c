"""Run every sample of a source through its recipe and the decoder, without a GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import BadSample, RejectedError, printable
from daliload.base.processes import parallel_map
from daliload.pipeline.decoder import Decoder
from daliload.pipeline.probe import undecodable
from daliload.pipeline.runner import Setup
from daliload.pixels.table import Columns
from daliload.planning.mixture import Part
from daliload.planning.parts import draft_rows, open_part
from daliload.recipes.base import Recipe
from daliload.sources.formats.dataset import Dataset

_ROWS = 32


@dataclass
class Report:
    source: str
    shards: int
    samples: int
    stored: list[str]  # the names of the members or columns
    fields: dict[str, int]  # how many samples have each field of the recipe
    damaged_shards: list[str]
    bad: list[BadSample] = field(default_factory=list)

    def __str__(self) -> str:
        fields = ", ".join(f"{name} ({count:,})" for name, count in self.fields.items())
        lines = [
            *(f"damaged: {damage}" for damage in self.damaged_shards),
            *(f"bad: {sample}" for sample in self.bad),
            f"{self.source}: {self.samples:,} samples in {self.shards:,} shards; "
            f"{len(self.bad):,} bad samples, {len(self.damaged_shards):,} damaged shards.",
            f"Stored: {', '.join(self.stored)}",
            f"Read by the recipe: {fields}",
        ]
        return "\n".join(map(printable, lines))


def check_part(part: Part, recipe: Recipe | None, *, workers: int, seed: int = 0) -> Report:
    dataset, recipe = open_part(part, recipe, strict=False, scan_all=True)
    notes = [dataset.notes(shard) for shard in range(len(dataset.shards))]
    report = Report(
        f"{dataset.label(0)} and others" if len(notes) > 1 else dataset.label(0),
        len(notes),
        int(dataset.counts.sum()),
        list(dict.fromkeys(name for found in notes for name in found.stored)),
        dict.fromkeys(recipe.fields, 0),
        [damage for found in notes for damage in found.damage],
    )
    results = parallel_map(lambda job: _check_rows(dataset, recipe, seed, *job), _jobs(dataset), workers)
    with tqdm(desc="Checking", total=report.samples, unit="sample", leave=False, disable=None) as progress:
        for count, present, bad in results:
            report.bad += bad
            report.fields = {name: total + present[name] for name, total in report.fields.items()}
            progress.update(count)
    return report


def _jobs(dataset: Dataset) -> Iterator[tuple[int, Array]]:
    size = _ROWS if any(field.extensions for field in dataset.fields.values()) else 16 * _ROWS
    for shard, count in enumerate(dataset.counts.tolist()):
        for start in range(0, count, size):
            yield shard, np.arange(start, min(start + size, count))


def _check_rows(
    dataset: Dataset, recipe: Recipe, seed: int, shard: int, numbers: Any
) -> tuple[int, dict[str, int], list[BadSample]]:
    rows = dataset.rows(np.full(len(numbers), shard), numbers)
    count, present = len(rows), {name: int(np.count_nonzero(rows.members(name).encoding)) for name in recipe.fields}
    bad: dict[int, BadSample] = {}
    while len(numbers):
        rows = dataset.rows(np.full(len(numbers), shard), numbers)
        try:
            draft = draft_rows(rows, recipe, Random(seed, rows.row_numbers()), {})
        except RejectedError as error:
            bad |= {numbers[row]: sample for row, sample in error.rows.items()}
            numbers = np.delete(numbers, list(error.rows))
            continue
        columns = Columns(recipe.views)
        # Whole images, since a crop need not reach the damage.
        table = columns.blank(len(rows))
        for wanted, start in columns.regions.items():
            table[:, start + 2 : start + 4] = draft.images[wanted.field].sizes
        encoded = {wanted: draft.images[wanted.field].members.read().rows() for wanted in columns.regions}
        setup = Setup(
            columns=columns, batch_size=len(rows), device=torch.device("cpu"), num_threads=1, decoder=Decoder()
        )
        bad |= {numbers[row]: rows.bad(row, *reason) for row, reason in undecodable(setup, table, encoded).items()}
        break
    return count, present, [bad[number] for number in sorted(bad)]
