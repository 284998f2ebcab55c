"""Makes a source's selection, and refuses one that cannot be what the user meant."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from daliload.base.errors import DataError, printable, suggestion
from daliload.planning.arranging.weights import Weighing
from daliload.planning.measuring import tables
from daliload.planning.measuring.scan import Scan
from daliload.planning.measuring.scanner import Scanner, measures_of, reads_classes, stored_columns_of
from daliload.planning.selecting.selection import Selection
from daliload.planning.selecting.weights import Weights
from daliload.recipes.base import Recipe
from daliload.recipes.contract.arrangement import Arrangement
from daliload.sources.filters import Filter, filter_of
from daliload.sources.indexing.dataset import Dataset
from daliload.sources.opening import examine

_log = logging.getLogger("daliload")
_MOST_USES = 2**50
_WELL_PACKED = 0.95
_FEW_ROWS = 30  # in a shard, whose last one is then a noticeable loss
_NO_COLUMNS = (
    "It reads a table's columns, or the keys of KEY.json. If those files have a per-modality folder that the recipe "
    "does not read, name it too, as in data/[rgb,metadata]."
)


def select(
    dataset: Dataset,
    recipe: Recipe | None = None,
    arrangement: Arrangement = Arrangement(),  # noqa: B008
    *,
    forks: bool = False,
) -> Selection:
    wanted = filter_of(dataset)
    columns = stored_columns_of(dataset, wanted)
    if _needs_classes(dataset, arrangement):
        examine(dataset)
    measures = measures_of(dataset, wanted, recipe, arrangement)
    scanner = Scanner(dataset, columns, measures, arrangement)
    dataset.while_downloaded = None  # Only the scanner needs those columns.
    scan = Scan(dataset, scanner, forks=forks) if any(measures) else None
    with never_cached(scan):
        if scan and measures.kept:
            _check_filter(dataset, scan, measures.kept.filter)
        if scan and (measures.bucket or measures.lengths or measures.spans):
            _check_any_left(dataset, scan, arrangement)
        weighing = Weighing.of(dataset.source.weights)
        selection = Selection(dataset, scan, Weights(dataset, weighing, scan) if weighing else None)
        if weighing:
            _check_sum(selection)
    if scan and (left_out := scan.total(tables.LEFT_OUT)):
        _log.info("The recipe's limits leave %s samples without a bucket.", f"{left_out:,}")
    if scan and (short := scan.total(tables.WITHOUT_SPANS) - scan.total(tables.CUT)) > 0:
        _log.info("The recipe gives %s samples no row.", f"{short:,}")
    if arrangement.packs:
        headline, *warnings = packing_report(selection, arrangement)
        _log.info("%s", headline)
        for warning in warnings:
            _log.warning("%s", warning)
    return selection


@contextmanager
def never_cached(scan: Scan | None) -> Iterator[None]:
    """After a refusal within this block, the next start looks at its causes again."""
    try:
        yield
    except DataError:
        if scan:
            scan.forget_faults()
        raise


def _needs_classes(dataset: Dataset, arrangement: Arrangement) -> bool:
    recipe_measures = bool(arrangement.bucket_count or arrangement.packs or arrangement.spans)
    return dataset.source.weights is not None or (recipe_measures and reads_classes(dataset))


def _check_filter(dataset: Dataset, scan: Scan, wanted: Filter) -> None:
    stored_columns = scan.names_from(tables.HAS)
    for column in wanted.columns:
        if printable(column) not in stored_columns:
            advice = suggestion(column, stored_columns) if stored_columns else _NO_COLUMNS
            raise DataError(f"where names {column!r}, which no sample of {dataset.label(0)} has. {advice}")
    stored = int(dataset.counts.sum())
    kept = scan.samples_with_rows + sum(map(scan.total, (tables.LEFT_OUT, tables.TOO_LONG, tables.WITHOUT_SPANS)))
    any_key = scan.example(tables.LISTED)
    if not kept:
        raise DataError(
            f"The filter keeps none of the {stored:,} samples of {dataset.label(0)} and the other shards. "
            f"{scan.example(tables.UNJUDGED)} Check `where` and `keys`; a key there is {any_key!r}."
        )
    keys = wanted.keys
    if keys is not None and scan.total(tables.LISTED_AS_FILES) < len(keys.file_names):
        raise DataError(
            f"`keys` has names of files, such as {min(keys.file_names)!r}. A key has no extension: one of "
            f"{dataset.layout.source} is {any_key!r}. Correct the list."
        )
    if keys is not None and (listed := scan.total(tables.LISTED)) < len(keys):
        _log.warning("Only %d of the %d given keys are in %s.", listed, len(keys), printable(dataset.layout.source))
    _log.info("The filter keeps %s of %s samples.", f"{kept:,}", f"{stored:,}")


def _check_any_left(dataset: Dataset, scan: Scan, arrangement: Arrangement) -> None:
    if scan.samples_with_rows > scan.total(tables.BAD):
        return
    causes = [f"One is {kind}: {scan.example(kind)}." for kind in (tables.BAD, tables.TOO_LONG) if scan.total(kind)]
    cause = " ".join(causes) or "The recipe's limits leave them all out."
    if arrangement.packs:
        raise DataError(
            f"No sample of {dataset.label(0)} and the other shards can be packed into a row of {arrangement.shown()}. "
            + cause
        )
    raise DataError(f"No sample of {dataset.layout.source} has a {'row' if arrangement.spans else 'bucket'}. {cause}")


def _check_sum(selection: Selection) -> None:
    totals = selection.totals
    are_probabilities = abs(totals.uses - 1) < 1e-3 and selection.dataset.counts.sum() > 2
    if 0.5 < totals.uses < _MOST_USES and not are_probabilities:
        return
    hint = ""
    if totals.unweighed:
        hint = f" Check the column's name: {totals.unweighed:,} are like {unweighed_example(selection)}."
    raise DataError(
        f"The weights of {selection.dataset.layout.source} add up to {totals.uses:.3g}, which would be the samples of "
        f"a pass. Each is how often its sample comes, so they should be about 1 on average.{hint}"
    )


def unweighed_example(selection: Selection) -> str:
    assert selection.weights and selection.totals.first_unweighed
    shard, number = selection.totals.first_unweighed
    is_by_class = selection.weights.weighing.is_by_class
    cause = "its label cannot be read" if is_by_class else "it is missing, negative or not finite"
    return str(selection.dataset.rows_of(shard, np.array([number])).bad(0, "weights", cause))


def packing_report(selection: Selection, arrangement: Arrangement) -> list[str]:
    """A line on the rows and their fill, and then any warnings."""
    scan = selection.scan
    assert scan
    rows = int(selection.counts.sum())
    fill = scan.total(tables.USED) / (rows * int(arrangement.limits[0]))
    lines = [f"Packed {selection.samples:,} samples into {rows:,} rows, which are {fill:.1%} full."]
    for cause in scan.names_from(tables.WARNED):
        lines.append(f"{scan.total(tables.WARNED + cause):,} samples are like {scan.example(tables.WARNED + cause)}.")
    if fill >= _WELL_PACKED or rows == selection.samples:
        return lines
    shards = int(np.count_nonzero(selection.counts))
    if shards > 1 and rows < _FEW_ROWS * shards:
        lines.append(
            f"The rows are only {fill:.0%} full. A row holds samples of one shard, and a shard has only "
            f"{rows / shards:.1f} rows. Write larger shards, as `daliload pack shard_size=` does."
        )
    elif rows >= _FEW_ROWS:
        lines.append(
            f"The rows are only {fill:.0%} full, with {selection.samples / rows:.1f} samples each. "
            f"Larger limits than {arrangement.shown()} would pack better."
        )
    return lines
