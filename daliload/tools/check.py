"""Run every sample of a source through its recipe and the decoder, without a GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from tqdm import tqdm

from daliload.base.arrays import Array, in_pieces
from daliload.base.draws import Random
from daliload.base.errors import BadSample
from daliload.base.parallel.processes import parallel_map
from daliload.pixels.views import Input
from daliload.planning.drafts import Draft, Seats, draft_rows
from daliload.planning.measuring.measures import without_bad
from daliload.planning.measuring.scanner import class_field
from daliload.planning.mixture import Part
from daliload.planning.parts import OpenPart, open_part
from daliload.planning.selecting.making import packing_report
from daliload.recipes.base import Recipe
from daliload.recipes.samples import Samples
from daliload.sources import kinds
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.key_lists import key_line
from daliload.sources.opening import layout_of
from daliload.sources.storage.urls import base_name
from daliload.tools.check_report import Report
from daliload.tools.judging import Judge

_SAMPLES = 32  # of a job


class _Job(NamedTuple):
    """Some samples of one shard and one bucket."""

    shard: int
    bucket: int
    numbers: Array  # ascending
    weights: Array | None


class _Findings(NamedTuple):
    samples: int
    present: dict[str, int]  # how many have each field
    bad: list[BadSample]
    remarks: list[BadSample]
    values: dict[str, list[Any]]  # as the recipe's `check_samples` gives them
    masses: dict[int, float]  # the sum of the weights of each class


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
    """`alone`: whether the run has no other source."""
    opened = open_part(part, recipe, strict=False, scan_all=True)
    report = _blank_report(opened, max_error_rate)
    totals = _Totals(report)
    results = parallel_map(_Checker(opened, seed), _jobs(opened), workers)
    with tqdm(desc="Checking", total=report.samples, unit="sample", leave=False, disable=None) as progress:
        for findings in results:
            totals.add(findings)
            progress.update(findings.samples)
    totals.complete(opened.recipe)

    still_stored = [sample for sample in report.bad if not sample.lost_with_it]
    report.bad_keys = _key_lines(opened.dataset, still_stored, alone=alone)
    if opened.arrangement.packs:
        report.packing = packing_report(opened.selection, opened.arrangement)
    if save_selection and opened.selection.scan:
        report.saved_selection = opened.selection.scan.save()
    return report


def _blank_report(part: OpenPart, max_error_rate: float) -> Report:
    """With what is known before any sample is read."""
    dataset = part.dataset
    all_notes = [dataset.notes(shard) for shard in range(len(dataset.shards))]
    layout = layout_of(dataset)
    return Report(
        source=f"{dataset.label(0)} and others" if len(all_notes) > 1 else dataset.label(0),
        shards=len(all_notes),
        samples=scan.samples_with_rows if (scan := part.selection.scan) else part.selection.samples,
        stored=list(dict.fromkeys(name for notes in all_notes for name in notes.stored)),
        fields=dict.fromkeys(part.recipe.fields, 0),
        damaged_shards=list(dataset.damage),
        inventory={
            "source": layout.source,
            "layout": layout.format,
            "split": layout.split,
            "shards": len(all_notes),
            "samples": layout.samples,
            "files": sum(notes.files for notes in all_notes),
            "left_out": msgspec.to_builtins(layout.left_out),
        },
        classes=list(layout.classes),
        layout=str(layout),
        lost=[loss._asdict() for loss in part.losses.found],
        loses_too_much=part.losses.exceed(max_error_rate),
    )


def _jobs(part: OpenPart) -> Iterator[_Job]:
    size = _job_size(part.dataset)
    for shard in range(len(part.dataset.shards)):
        numbers = part.selection.samples_of(shard)
        rows, weights, _, _ = part.selection.rows_of(shard)
        ascending = numbers.argsort()
        owners = rows.members.owners[ascending]
        buckets = rows.buckets[owners]
        for bucket in np.unique(buckets).tolist():
            for piece in in_pieces(np.flatnonzero(buckets == bucket), size):
                yield _Job(
                    shard, bucket, numbers[ascending[piece]], None if weights is None else weights[owners[piece]]
                )


def _job_size(dataset: Dataset) -> int:
    if any(kind.timed for kind in dataset.request.kinds.values()):
        return _SAMPLES // 8
    reads_files = any(field.extensions for field in dataset.fields.values())
    return _SAMPLES if reads_files else 16 * _SAMPLES


class _Checker:
    def __init__(self, part: OpenPart, seed: int) -> None:
        self._part = part
        self._seed = seed
        self._judges = {wanted: Judge(wanted) for wanted in map(Input.of, part.recipe.views.values())}

    def __call__(self, job: _Job) -> _Findings:
        rows = self._part.dataset.rows_of(job.shard, job.numbers)
        present = {name: int(np.count_nonzero(rows.members(name).encoding)) for name in self._part.recipe.fields}
        planned, bad = without_bad(partial(self._planned, job), job.numbers)
        remarks = []
        values = {}
        if planned:
            draft, counted = planned
            bad |= self._undecodable(draft, np.setdiff1d(job.numbers, list(bad)))
            remarks = draft.reading.remarks
            values = {title: np.asarray(of_samples).tolist() for title, of_samples in counted.items()}
        in_order = [bad[number] for number in sorted(bad)]
        return _Findings(len(rows), present, in_order, remarks, values, self._masses(job))

    def _planned(self, job: _Job, numbers: Array) -> tuple[Draft, Any]:
        recipe = self._part.recipe
        rows = self._part.dataset.rows_of(job.shard, numbers)
        random = Random(self._seed, rows.row_numbers())
        seats = Seats.alone(len(rows))
        if self._part.arrangement.spans:  # Each sample's first row stands for it, and all its frames are decoded.
            seats = seats._replace(spans=np.zeros(len(rows), np.int64))
        draft = draft_rows(rows, recipe, random, {}, seats, np.full(len(rows), job.bucket))
        return draft, recipe.check_samples(Samples(rows, recipe.views.values(), draft.reading))

    def _undecodable(self, draft: Draft, numbers: Array) -> dict[int, BadSample]:
        reading = draft.reading
        bad: dict[int, BadSample] = {}
        for wanted, judge in self._judges.items():
            owners = reading.owners.get(wanted.field, range(len(numbers)))
            causes = judge.damaged(reading.images[wanted.field], reading.videos.get(wanted.field, {}))
            for image, cause in causes.items():
                row = owners[image]
                bad.setdefault(int(numbers[row]), draft.samples.bad(row, wanted.field, cause))
        return bad

    def _masses(self, job: _Job) -> dict[int, float]:
        dataset = self._part.dataset
        field = class_field(dataset.request)
        if not field or job.weights is None:
            return {}
        labels, bad = without_bad(
            lambda numbers: Samples(dataset.rows_of(job.shard, numbers), ()).integers(field), job.numbers
        )
        masses: dict[int, float] = defaultdict(float)
        if labels is not None:
            weights = job.weights[~np.isin(job.numbers, list(bad))]
            for label, weight in zip(labels.tolist(), weights.tolist(), strict=True):
                masses[label] += weight
        return masses


class _Totals:
    """Gathers the findings of all jobs in a report."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._counts: dict[str, Counter[Any]] = defaultdict(Counter)
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))  # with how many values each has
        self._masses: dict[int, float] = defaultdict(float)
        self._doubtful: dict[tuple[str, str], BadSample] = {}

    def add(self, findings: _Findings) -> None:
        self._report.bad += findings.bad
        for name, count in findings.present.items():
            self._report.fields[name] += count
        for remark in findings.remarks:
            self._doubtful.setdefault((remark.field, remark.cause), remark)
        for label, mass in findings.masses.items():
            self._masses[label] += mass
        for title, values in findings.values.items():
            if values and isinstance(values[0], float):
                self._sums[title] += sum(values), len(values)
            else:
                self._counts[title].update(values)

    def complete(self, recipe: Recipe) -> None:
        report = self._report
        class_names = dict(enumerate(report.classes))
        for title, counts in self._counts.items():
            is_label = title in recipe.fields and recipe.fields[title].kind == kinds.LABEL
            names = class_names if is_label else {}
            report.counts[title] = {str(names.get(value, value)): count for value, count in counts.most_common()}
        report.means = {title: float(total / count) for title, (total, count) in sorted(self._sums.items())}
        report.doubtful = list(self._doubtful.values())
        if whole := sum(self._masses.values()):
            for label, mass in sorted(self._masses.items()):
                report.shares[class_names.get(label, str(label))] = mass / whole


def _key_lines(dataset: Dataset, bad: list[BadSample], *, alone: bool) -> list[str]:
    """With its shard where a key could name other samples too. Unless the source is `alone`, any key could."""
    if not bad or not alone:
        return list(dict.fromkeys(key_line(sample.key, sample.shard) for sample in bad))
    shards = range(len(dataset.shards))
    bad_keys = {sample.key for sample in bad}
    key_counts = Counter(key for shard in shards for key in dataset.keys_of(shard) if key in bad_keys)
    name_counts = Counter(base_name(dataset.label(shard)) for shard in shards)
    lines = []
    for sample in bad:
        name = base_name(sample.shard)
        if key_counts[sample.key] == 1:
            lines.append(key_line(sample.key))
        else:
            lines.append(key_line(sample.key, name if name_counts[name] == 1 else sample.shard))
    return list(dict.fromkeys(lines))
