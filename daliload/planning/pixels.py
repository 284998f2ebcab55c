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


def describe_pixels(drafts: Sequence[tuple[Array, Choices]], columns: Columns, count: int) -> Pixels:
    """For a batch of `count` rows. `drafts` come with their rows."""
    cropped = {
        wanted: [found for rows, draft in drafts if (found := _crop(rows, draft, columns, wanted))]
        for wanted in columns.regions
    }
    lines, lengths = {}, {}
    leading: dict[str, tuple[int, ...]] = {name: (count, *view.time_axes) for name, view in columns.views.items()}
    for name, view in columns.views.items():
        own = cropped[Input.of(view)]
        if view.pieces:
            lines[Input.of(view)], lengths[name], leading[name] = _line_up(own, columns, name, view.pieces, count)
        else:
            each = math.prod(view.time_axes)
            lines[Input.of(view)] = [(found.seats[:, 0] * each + found.within)[found.needed] for found in own]
    needs = [len(lengths[name]) if name in lengths else math.prod(leading[name]) for name in columns.views]
    pixels = Pixels(columns.blank(max([1, *needs]) if needs else count), {}, {}, leading, {})
    for wanted, own in cropped.items():
        _fill(pixels, columns, wanted, list(zip(lines[wanted], own, strict=True)))
    for name, own_lengths in lengths.items():
        pixels.table[: len(own_lengths), columns.starts[name] + LENGTH] = own_lengths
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
        members, sizes, orientations = members.take(first.image), sizes[first.image], orientations[first.image]
    shown = {name: np.broadcast_to(np.asarray(found.present, bool), len(sizes)) for name, found in crops.items()}
    windows = {name: window_of(found, columns.views[name], sizes) for name, found in crops.items()}
    table = columns.blank(len(sizes))
    region, needed = _region(list(windows.values()), list(shown.values()), sizes)
    for name, found in crops.items():
        write_crops(table, columns, name, found, windows[name], region[:, :2])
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
    each = np.arange(len(table)).repeat(view.frames)
    within = np.arange(len(each)) % math.prod(view.time_axes)
    return _Cropped(table[each], members, seats[each], needed[each], {n: own[each] for n, own in shown.items()}, within)


def _region(windows: list[Array], shown: list[Array], sizes: Array) -> tuple[Array, Array]:
    """The smallest box of each image that holds what its views show of it, and whether they show anything."""
    low, high = sizes.copy(), np.zeros_like(sizes)
    for window, own in zip(windows, shown, strict=True):
        np.minimum(low, window[:, :2], out=low, where=own[:, None])
        np.maximum(high, window[:, :2] + window[:, 2:], out=high, where=own[:, None])
    low = low.clip(0, sizes - 1)
    return np.concatenate([low, high.clip(low + 1, sizes) - low], axis=1), np.any(shown, axis=0)


def _line_up(
    cropped: list[_Cropped], columns: Columns, name: str, pieces: Pieces, count: int
) -> tuple[list[Array], Array, tuple[int, ...]]:
    """The line of each draft's crops, how many pieces each line gives, and the first axes of the view's tensor."""
    rows = [found.seats[found.needed, 0] for found in cropped]
    lengths = [found.table[found.needed, columns.starts[name] + LENGTH].astype(np.int64) for found in cropped]
    totals = np.zeros(count, np.int64)
    for own_rows, own_lengths in zip(rows, lengths, strict=True):
        np.add.at(totals, own_rows, own_lengths)
    width = int(totals.max()) if pieces.per_row == "most" else int(pieces.per_row or 0)
    if pieces.per_row and totals.max() > width:
        raise ValueError(f"A row of the view {name!r} has {totals.max()} pieces, more than per_row={width}.")
    # A row's last crop carries its padding. A row without any gets a blank line for it.
    empty = (totals == 0).nonzero()[0] if width else totals[:0]
    all_rows, all_lengths = np.concatenate([*rows, empty]), np.concatenate([*lengths, np.zeros_like(empty)])
    order = all_rows.argsort(kind="stable")
    all_lengths = all_lengths[order]
    if width:
        all_lengths[all_rows[order].searchsorted(np.arange(count), "right") - 1] += width - totals
    lines = np.split(order.argsort(), np.cumsum(list(map(len, rows)), dtype=int))[:-1]
    return lines, all_lengths, (count, width) if pieces.per_row else (int(totals.sum()),)


def _fill(pixels: Pixels, columns: Columns, wanted: Input, placed: list[tuple[Array, _Cropped]]) -> None:
    """Enter one input, from each draft's needed crops and their lines."""
    size, views, start = len(pixels.table), columns.of(wanted), columns.regions[wanted]
    pixels.seats[wanted.field] = seats = np.zeros((size, 2), np.int64)
    present = {name: np.zeros(math.prod(pixels.leading[name]), bool) for name, view in views.items() if not view.pieces}
    for lines, found in placed:
        table, seats[lines] = found.table[found.needed], found.seats[found.needed]
        for span in (slice(start, start + PER_INPUT), *(columns.spans[name] for name in views)):
            pixels.table[lines, span] = table[:, span]
        for name in present.keys() & found.shown.keys():
            present[name][lines] = found.shown[name][found.needed]
    pixels.absent.update({name: ~present[name] for name in present if not present[name].all()})
    members = Members.placed([(lines, found.members.take(found.needed)) for lines, found in placed], size, BLANK_IMAGE)
    pixels.images[wanted] = _with_regions_alone(members, pixels.table, columns, wanted)


def _with_regions_alone(members: Members, table: Array, columns: Columns, wanted: Input) -> Members:
    """Of an image that is decoded already, only what its views show goes on to the pipeline."""
    if not members.decoded:
        return members
    boxes = columns.stored_regions(table, wanted).astype(int).tolist()
    regions = {line: region_of(image, boxes[line], wanted.channels) for line, image in members.decoded.items()}
    columns.narrow_to_regions(table, wanted, list(regions))
    return replace(members, decoded=regions)
