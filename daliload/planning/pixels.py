"""From a recipe's crops to the parameter table and the image bytes that the pipeline takes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daliload.base.arrays import Array
from daliload.pixels.cropping import window_of, write_crops
from daliload.pixels.table import BLANK_IMAGE, LENGTH, PER_INPUT, SIZE, Columns
from daliload.pixels.views import Input, Pieces
from daliload.planning.drafts import Choices
from daliload.sources.content.decoded import region_of
from daliload.sources.content.members import Members


class Pixels(NamedTuple):
    table: Array
    images: dict[Input, Members]  # one for each line
    seats: dict[str, Array]  # by field, int [lines, 2]: the row and the slot of each line's sample
    leading: dict[str, tuple[int, ...]]  # the first axes of each view's tensor
    absent: dict[str, Array]  # for a view without pieces that is not shown in all rows: where


class _Cropped(NamedTuple):
    """One draft's crops of one input."""

    table: Array
    members: Members
    seats: Array
    needed: Array  # which of them any view shows
    shown: dict[str, Array]  # which each view does
    within: Array  # each one's place among its row's frames


class _LineUp(NamedTuple):
    """Where the crops of a view with pieces stand."""

    lines: list[Array]  # of each draft's crops
    lengths: Array  # how many pieces each line gives
    leading: tuple[int, ...]  # the first axes of the view's tensor


def describe_pixels(drafts: Sequence[tuple[Array, Choices]], columns: Columns, count: int) -> Pixels:
    """For a batch of `count` rows. `drafts` come with their rows."""
    cropped: dict[Input, list[_Cropped]] = {}
    for wanted in columns.regions:
        cropped[wanted] = list(filter(None, (_crop(rows, draft, columns, wanted) for rows, draft in drafts)))

    lines: dict[Input, list[Array]] = {}
    piece_counts: dict[str, Array] = {}
    leading: dict[str, tuple[int, ...]] = {}
    line_count = 1 if columns.views else count
    for name, view in columns.views.items():
        wanted = Input.of(view)
        if view.pieces:
            line_up = _line_up(cropped[wanted], columns, name, view.pieces, count)
            lines[wanted], piece_counts[name], leading[name] = line_up
            line_count = max(line_count, len(line_up.lengths))
        else:
            per_row = math.prod(view.time_axes)
            lines[wanted] = [(crops.seats[:, 0] * per_row + crops.within)[crops.needed] for crops in cropped[wanted]]
            leading[name] = (count, *view.time_axes)
            line_count = max(line_count, count * per_row)

    pixels = Pixels(columns.blank(line_count), {}, {}, leading, {})
    for wanted, of_drafts in cropped.items():
        _fill(pixels, columns, wanted, list(zip(lines[wanted], of_drafts, strict=True)))
    for name, lengths in piece_counts.items():
        pixels.table[: len(lengths), columns.starts[name] + LENGTH] = lengths
    for name, view in columns.views.items():
        if view.size is None and not view.padded:
            _share_size(pixels, columns, name)
    return pixels


def _share_size(pixels: Pixels, columns: Columns, name: str) -> None:
    """DALI stacks its lines, so the blank ones need the batch's size too."""
    sizes = pixels.table[:, columns.starts[name] + SIZE :][:, :2]
    shown = sizes[: math.prod(pixels.leading[name])]
    if len(np.unique(shown[~pixels.absent[name]] if name in pixels.absent else shown, axis=0)) > 1:
        raise ValueError(f"The crops of {name!r} differ in size. Go by `samples.buckets`, or make the view `padded`.")
    sizes[:] = sizes.max(axis=0)


def _crop(rows: Array, draft: Choices, columns: Columns, wanted: Input) -> _Cropped | None:
    drafted = draft.crops
    crops = {name: drafted[name] for name in columns.of(wanted) if name in drafted}
    first = next(iter(crops.values()), None)
    if first is None or not len(first.box):
        return None
    members, sizes, orientations, _ = draft.reading.images[wanted.field]
    if first.image is not None:
        members = members.take(first.image)
        sizes = sizes[first.image]
        orientations = orientations[first.image]
    shown = {name: np.broadcast_to(np.asarray(crops[name].present, bool), len(sizes)) for name in crops}
    windows = {name: window_of(crops[name], columns.views[name], sizes) for name in crops}
    table = columns.blank(len(sizes))
    region, needed = _region(list(windows.values()), list(shown.values()), sizes)
    for name, of_view in crops.items():
        write_crops(table, columns, name, of_view, windows[name], region[:, :2])
    if decoded := draft.decoded.get(wanted.field):
        cuts = decoded.cuts if first.image is None else decoded.cuts[first.image]
        members = decoded.members
        sizes = cuts[:, 2:]
        region[:, :2] -= cuts[:, :2]
    columns.write_regions(table, wanted, region, sizes, orientations)
    owners = draft.owners(first, wanted.field)
    seats = np.column_stack([rows[draft.seats.rows[owners]], draft.seats.slots[owners]])
    view = columns.views[next(iter(crops))]
    if not view.frames:
        return _Cropped(table, members, seats, needed, shown, np.zeros(len(table), np.int64))
    of_line = np.arange(len(table)).repeat(view.frames)  # Each frame has a line, with its crop's values.
    within = np.arange(len(of_line)) % math.prod(view.time_axes)
    shown = {name: flags[of_line] for name, flags in shown.items()}
    return _Cropped(table[of_line], members, seats[of_line], needed[of_line], shown, within)


def _region(windows: list[Array], shown: list[Array], sizes: Array) -> tuple[Array, Array]:
    """The smallest box of each image that holds what its views show of it, and whether they show anything."""
    low = sizes.copy()
    high = np.zeros_like(sizes)
    for window, is_shown in zip(windows, shown, strict=True):
        np.minimum(low, window[:, :2], out=low, where=is_shown[:, None])
        np.maximum(high, window[:, :2] + window[:, 2:], out=high, where=is_shown[:, None])
    low = low.clip(0, sizes - 1)
    return np.concatenate([low, high.clip(low + 1, sizes) - low], axis=1), np.any(shown, axis=0)


def _line_up(cropped: list[_Cropped], columns: Columns, name: str, pieces: Pieces, count: int) -> _LineUp:
    rows_of_drafts = [crops.seats[crops.needed, 0] for crops in cropped]
    lengths_of_drafts = [crops.table[crops.needed, columns.starts[name] + LENGTH].astype(np.int64) for crops in cropped]
    totals = np.zeros(count, np.int64)  # the pieces of each row
    for rows, lengths in zip(rows_of_drafts, lengths_of_drafts, strict=True):
        np.add.at(totals, rows, lengths)
    width = int(totals.max()) if pieces.per_row == "most" else int(pieces.per_row or 0)
    if pieces.per_row and totals.max() > width:
        raise ValueError(f"A row of the view {name!r} has {totals.max()} pieces, more than per_row={width}.")

    # A row's last crop carries its padding. A row without any gets a blank line for it.
    empty_rows = np.flatnonzero(totals == 0) if width else totals[:0]
    rows = np.concatenate([*rows_of_drafts, empty_rows])
    by_row = rows.argsort(kind="stable")
    lengths = np.concatenate([*lengths_of_drafts, np.zeros_like(empty_rows)])[by_row]
    if width:
        last_lines = rows[by_row].searchsorted(np.arange(count), "right") - 1
        lengths[last_lines] += width - totals
    ends_of_drafts = np.cumsum(list(map(len, rows_of_drafts)), dtype=int)
    lines = np.split(by_row.argsort(), ends_of_drafts)[:-1]
    return _LineUp(lines, lengths, (count, width) if pieces.per_row else (int(totals.sum()),))


def _fill(pixels: Pixels, columns: Columns, wanted: Input, placed: list[tuple[Array, _Cropped]]) -> None:
    """Enter one input, from each draft's needed crops and their lines."""
    views = columns.of(wanted)
    start = columns.regions[wanted]
    spans = [slice(start, start + PER_INPUT), *(columns.spans[name] for name in views)]
    seats = np.zeros((len(pixels.table), 2), np.int64)
    present = {name: np.zeros(math.prod(pixels.leading[name]), bool) for name, view in views.items() if not view.pieces}
    for lines, crops in placed:
        table = crops.table[crops.needed]
        for span in spans:
            pixels.table[lines, span] = table[:, span]
        seats[lines] = crops.seats[crops.needed]
        for name in present.keys() & crops.shown.keys():
            present[name][lines] = crops.shown[name][crops.needed]
    pixels.seats[wanted.field] = seats
    pixels.absent.update({name: ~is_shown for name, is_shown in present.items() if not is_shown.all()})
    needed_members = [(lines, crops.members.take(crops.needed)) for lines, crops in placed]
    members = Members.placed(needed_members, len(pixels.table), BLANK_IMAGE)
    pixels.images[wanted] = _with_regions_alone(members, pixels.table, columns, wanted)


def _with_regions_alone(members: Members, table: Array, columns: Columns, wanted: Input) -> Members:
    """Of an image that is decoded already, only what its views show goes on to the pipeline."""
    if not members.decoded:
        return members
    boxes = columns.stored_regions(table, wanted).astype(int).tolist()
    regions = {line: region_of(image, boxes[line], wanted.channels) for line, image in members.decoded.items()}
    columns.narrow_to_regions(table, wanted, list(regions))
    return replace(members, decoded=regions)
