"""Run every sample of a source through its recipe and the decoder, without a GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array
from daliload.base.draws import Random
from daliload.base.errors import BadSample, RejectedError, listed, printable
from daliload.base.processes import parallel_map
from daliload.pixels.views import Input
from daliload.planning.drafts import draft_rows
from daliload.planning.mixture import Part
from daliload.planning.parts import open_part
from daliload.planning.scans.buckets import marks_of
from daliload.planning.scans.packing import packing_report
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.sources import kinds
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.key_lists import key_line
from daliload.sources.opening import layout_of
from daliload.sources.selection import Selection
from daliload.sources.storage.urls import base_name
from daliload.tools.judging import Judge

_ROWS = 32


@dataclass
class Report:
    source: str
    shards: int
    samples: int
    stored: list[str]  # the names of the members or columns
    fields: dict[str, int]  # how many samples have each field of the recipe
    damaged_shards: list[str]
    inventory: dict[str, Any]
    classes: list[str]
    layout: str  # as it is printed
    bad: list[BadSample] = field(default_factory=list)
    doubtful: list[BadSample] = field(default_factory=list)  # one for each cause
    bad_keys: list[str] = field(default_factory=list)  # as the lines of a file of keys
    saved_selection: str | None = None
    packing: list[str] = field(default_factory=list)
    lost: list[dict[str, Any]] = field(default_factory=list)  # beside the bad samples: kind, samples and cause
    loses_too_much: bool = False  # for a loader to start
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # what the recipe counts: by title and value
    means: dict[str, float] = field(default_factory=dict)  # what it averages
    shares: dict[str, float] = field(default_factory=dict)  # each class's, after weighting

    def __str__(self) -> str:
        fields = ", ".join(f"{name} ({count:,})" for name, count in self.fields.items())
        lost = Counter((sample.shard, sample.cause) for sample in self.bad if sample.lost_with_it)
        lines = [
            *(f"damaged: {damage}" for damage in self.damaged_shards),
            *(f"bad: {sample}" for sample in self.bad if not sample.lost_with_it),
            *(f"bad: {count:,} samples of {shard}: {cause}" for (shard, cause), count in lost.items()),
            *(f"doubtful: {sample}" for sample in self.doubtful),
            *(f"lost: {own['samples']:,} ({own['kind']}): {own['cause']}" for own in self.lost),
            *self.layout.splitlines(),
            f"{self.source}: {self.samples:,} samples in {self.shards:,} shards; "
            f"{len(self.bad):,} bad samples, {len(self.damaged_shards):,} damaged shards.",
            f"Stored: {', '.join(self.stored)}",
            f"Read by the recipe: {fields}",
        ]
        for title, counts in self.counts.items():
            lines.append(f"By {title}: " + listed((f"{value} ({count:,})" for value, count in counts.items()), 100))
        lines += [f"Mean {title}: {mean:.3f}" for title, mean in self.means.items()]
        if self.shares:
            lines.append(
                "After weighting: " + listed((f"{name} ({own:.1%})" for name, own in self.shares.items()), 100)
            )
        lines += self.packing
        if self.saved_selection:
            lines.append(f"Saved the selection as {self.saved_selection}")
        return "\n".join(map(printable, lines))


def check_part(
    part: Part,
    recipe: Recipe | None,
    *,
    workers: int,
    seed: int = 0,
    max_error_rate: float = 0.05,
    save_selection: bool = False,
    alone: bool = True,
) -> Report:
    dataset, recipe, selection, losses, weights = open_part(part, recipe, strict=False, scan_all=True)
    notes = [dataset.notes(shard) for shard in range(len(dataset.shards))]
    layout = layout_of(dataset)
    report = Report(
        f"{dataset.label(0)} and others" if len(notes) > 1 else dataset.label(0),
        len(notes),
        selection.samples if selection else int(dataset.counts.sum()),
        list(dict.fromkeys(name for found in notes for name in found.stored)),
        dict.fromkeys(recipe.fields, 0),
        list(dataset.damage),
        {
            "source": layout.source,
            "layout": layout.format,
            "split": layout.split,
            "shards": len(notes),
            "samples": layout.samples,
            "files": sum(own.files for own in notes),
            "left_out": msgspec.to_builtins(layout.left_out),
        },
        list(layout.classes),
        str(layout),
    )
    report.lost = [loss._asdict() for loss in losses.found]
    report.loses_too_much, counted = losses.exceed(max_error_rate), defaultdict[str, Counter[Any]](Counter)
    jobs: Iterator[Any] = _by_bucket(dataset, selection) if selection and recipe.buckets else _jobs(dataset, selection)
    judges = {Input.of(view): Judge(Input.of(view)) for view in recipe.views.values()}
    results = parallel_map(lambda job: _check_rows(dataset, recipe, judges, seed, *job), jobs, workers)
    sums = defaultdict[str, Array](lambda: np.zeros(2))
    with tqdm(desc="Checking", total=report.samples, unit="sample", leave=False, disable=None) as progress:
        for count, present, bad, remarks, values in results:
            for title, own in values.items():
                if own and isinstance(own[0], float):
                    sums[title] += sum(own), len(own)
                else:
                    counted[title].update(own)
            report.bad += bad
            report.doubtful = list({(one.field, one.cause): one for one in [*remarks, *report.doubtful]}.values())
            report.fields = {name: total + present[name] for name, total in report.fields.items()}
            progress.update(count)
    for title, counts in counted.items():
        is_label = title in recipe.fields and recipe.fields[title].kind == kinds.LABEL
        names = dict(enumerate(layout.classes if is_label else ()))
        report.counts[title] = {str(names.get(value, value)): count for value, count in counts.most_common()}
    report.means = {title: float(total / count) for title, (total, count) in sorted(sums.items())}
    for label, share in (weights.shares() if weights else {}).items():
        report.shares[layout.classes[label] if label in range(len(layout.classes)) else str(label)] = share
    report.bad_keys = _key_lines(dataset, [sample for sample in report.bad if not sample.lost_with_it], alone=alone)
    if selection and recipe.capacity is not None:
        report.packing = packing_report(selection, recipe)
    for made in filter(None, (weights.stored if weights else None, selection)) if save_selection else ():
        report.saved_selection = made.save()
    return report


def _key_lines(dataset: Dataset, bad: list[BadSample], *, alone: bool) -> list[str]:
    """With its shard where a key could name other samples too. Unless the source is `alone`, any key could."""
    keys, counts = {sample.key for sample in bad}, Counter[str]()
    for shard, numbers in _jobs(dataset, None) if bad and alone else ():
        counts.update(filter(keys.__contains__, dataset.rows(np.full(len(numbers), shard), numbers).keys))
    names = Counter(base_name(dataset.label(shard)) for shard in range(len(dataset.shards)))
    shards = {one.shard: name if alone and names[name := base_name(one.shard)] == 1 else one.shard for one in bad}
    return list(dict.fromkeys(key_line(one.key, None if counts[one.key] == 1 else shards[one.shard]) for one in bad))


def _jobs(dataset: Dataset, selection: Selection | None) -> Iterator[tuple[int, Array]]:
    size = _ROWS if any(field.extensions for field in dataset.fields.values()) else 16 * _ROWS
    size = 4 if dataset.request.lead.timed else size
    for shard, count in enumerate(dataset.counts.tolist()):
        numbers = np.sort(selection.table(shard).values) if selection else np.arange(count)
        for start in range(0, len(numbers), size):
            yield shard, numbers[start : start + size]


def _by_bucket(dataset: Dataset, selection: Selection) -> Iterator[tuple[int, Array, int]]:
    for shard in range(len(dataset.shards)):
        buckets = marks_of(selection, shard)
        for bucket in np.unique(buckets).tolist():
            numbers = selection.table(shard).values[buckets == bucket]
            yield from ((shard, numbers[start : start + _ROWS], bucket) for start in range(0, len(numbers), _ROWS))


def _check_rows(
    dataset: Dataset, recipe: Recipe, judges: dict[Input, Judge], seed: int, shard: int, numbers: Any, bucket: int = 0
) -> tuple[int, dict[str, int], list[BadSample], list[BadSample], dict[str, list[Any]]]:
    rows = dataset.rows(np.full(len(numbers), shard), numbers)
    count, present = len(rows), {name: int(np.count_nonzero(rows.members(name).encoding)) for name in recipe.fields}
    bad: dict[int, BadSample] = {}
    remarks, values = [], {}
    while len(numbers):
        rows = dataset.rows(np.full(len(numbers), shard), numbers)
        try:
            draft = draft_rows(rows, recipe, Random(seed, rows.row_numbers()), {}, buckets=np.full(len(rows), bucket))
            counted = recipe.check_samples(Samples(rows, recipe.views.values(), draft.reading))
        except RejectedError as error:
            bad |= {numbers[row]: sample for row, sample in error.rows.items()}
            numbers = np.delete(numbers, list(error.rows))
            continue
        remarks, values = draft.reading.remarks, {title: np.asarray(own).tolist() for title, own in counted.items()}
        for wanted, judge in judges.items():
            owners = draft.reading.owners.get(wanted.field, range(len(rows)))
            videos = draft.reading.videos.get(wanted.field, {})
            for image, cause in judge.damaged(draft.reading.images[wanted.field], videos).items():
                bad.setdefault(numbers[owners[image]], rows.bad(owners[image], wanted.field, cause))
        break
    return count, present, [bad[number] for number in sorted(bad)], remarks, values
