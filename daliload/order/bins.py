"""Packs lengths into rows of a given capacity."""

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel, subkernel

_PROBES = 64  # rows that have room in the first limit and lack it in another, before the search gives up
_PAIRS = 16  # that are tried as a row's last two items
_FULL = 0.995


def pack_rows(lengths: Array, capacity: Array) -> Ragged:
    """Each row's items, ascending, and the rows by their first. `lengths` is int64 [items, limits]; each item fits.

    Best-fit-decreasing, unless packing its emptier rows anew, or all of them, saves a row.
    """
    order = (-lengths[:, 0]).argsort(kind="stable")
    lengths = np.ascontiguousarray(lengths[order])
    best = first = _best_fit(lengths, capacity)
    used = np.bincount(first, lengths[:, 0])
    if len(used) > np.ceil(used.sum() / (_FULL * capacity[0])):
        tries = (_repacked(lengths, capacity, first, loose) for loose in (used < _FULL * capacity[0], used >= 0))
        best = min(first, *tries, key=lambda bins: np.count_nonzero(np.bincount(bins)))
    bins = np.empty_like(best)
    bins[order] = best
    _, firsts, rows = np.unique(bins, return_index=True, return_inverse=True)
    rows = firsts.argsort().argsort()[rows]
    return Ragged(rows.argsort(kind="stable"), np.append(0, np.bincount(rows).cumsum()))


def _repacked(lengths: Array, capacity: Array, bins: Array, loose: Array) -> Array:
    """`bins`, with new rows for the items of the `loose` ones. The lengths descend."""
    items, bins = loose[bins].nonzero()[0][::-1], bins.copy()
    rows = _most_items(lengths[items, 0], capacity[0])
    bins[items] = len(bins) + rows
    totals = np.column_stack([np.bincount(rows, own) for own in lengths[items].T])
    items = items[(totals[rows] > capacity).any(axis=1)][::-1]  # That has minded the first limit alone.
    bins[items] = 2 * len(bins) + _best_fit(lengths[items], capacity)
    return bins


@kernel
def _most_items(lengths: Array, capacity: int) -> Array:
    """Each row takes the shortest item, and as many more as it can hold, chosen so as to fill it. The lengths ascend.

    This suits lengths that are much alike, where best fit leaves nearly an item's room in every row.
    """
    count = len(lengths)
    # Items count from 1 here, between two that are never taken. A taken one points towards its next free neighbour.
    sizes, bins = np.zeros(count + 2, np.int64), np.empty(count + 2, np.int64)
    up, down, last = np.arange(count + 2), np.arange(count + 2), np.zeros(capacity + 1, np.int64)
    sizes[count + 1] = capacity + 1
    for item in range(1, count + 1):
        sizes[item], last[lengths[item - 1]] = lengths[item - 1], item
    for size in range(capacity):  # `last` is the last item of at most each size
        last[size + 1] = max(last[size], last[size + 1])
    row, last_seats, top = 0, 0, 0
    while _free(up, 1) <= count:
        seats, room, item, longest = 0, capacity, _free(up, 1), 0  # `longest` fits beside the shortest others
        while sizes[item] <= room:
            seats, longest, room, item = seats + 1, room, room - sizes[item], _free(up, item + 1)
        if seats != last_seats:
            last_seats, top = seats, _last_within_mean(sizes, up, capacity, seats)
        room = capacity
        for left in range(seats, 0, -1):
            if left == seats:
                item = _free(up, 1)
            elif left == seats - 1 and left > 1:  # Long items are the hardest to place, so each row takes one.
                item = _free(down, min(top, last[longest])) or _free(up, 1)
            elif left == 2:
                item = _first_of_pair(sizes, up, down, last, room, _free(down, last[room // left]))
            else:
                item = _free(down, last[room // left])
            bins[item], up[item], down[item] = row, item + 1, item - 1
            room -= sizes[item]
        row += 1
    return bins[1:-1]


@subkernel
def _free(towards: Array, item: int) -> int:
    while towards[item] != item:
        towards[item] = towards[towards[item]]
        item = towards[item]
    return item


@subkernel
def _last_within_mean(sizes: Array, up: Array, capacity: int, seats: int) -> int:
    """The free items up to this one are, on average, short enough for rows of so many seats."""
    spare, last, item = 0, 0, _free(up, 1)
    while item < len(sizes) - 1 and spare + capacity >= seats * sizes[item]:
        spare, last, item = spare + capacity - seats * sizes[item], item, _free(up, item + 1)
    return last


@subkernel
def _first_of_pair(sizes: Array, up: Array, down: Array, last: Array, room: int, best: int) -> int:
    """The item that leaves the least room with its best partner. `best` is the longest of at most half the room."""
    other = _free(down, last[room - sizes[best]])
    most, item = sizes[best] + sizes[other], _free(up, last[room // 2] + 1)
    for _ in range(_PAIRS):
        if most == room or sizes[item] > room:
            break
        other = _free(down, last[room - sizes[item]])
        if other and sizes[item] + sizes[other] > most:
            best, most = item, sizes[item] + sizes[other]
        item = _free(up, last[sizes[item]] + 1)
    return best


@kernel
def _best_fit(lengths: Array, capacity: Array) -> Array:
    """Each item goes to the fullest row that has room for it. The open rows stand in a list for each amount of room."""
    count = len(lengths)
    room, bins, after = np.empty_like(lengths), np.empty(count, np.int64), np.empty(count, np.int64)
    heads, rows = np.full(capacity[0] + 1, -1), 0
    open_near = np.zeros(capacity[0] // 64 + 1, np.int64)  # how many rows each run of 64 lists holds
    least = lengths.copy()  # what any of the items from here on needs
    for item in range(count - 2, -1, -1):
        for limit in range(len(capacity)):
            least[item, limit] = min(least[item, limit], least[item + 1, limit])
    for item in range(count):
        row = _take(heads, after, open_near, room, lengths[item])
        if row < 0:
            row, rows = rows, rows + 1
            for limit in range(len(capacity)):
                room[row, limit] = capacity[limit]
        bins[item] = row
        for limit in range(len(capacity)):
            room[row, limit] -= lengths[item, limit]
        if _fits(least[item], room[row]):
            after[row], heads[room[row, 0]] = heads[room[row, 0]], row
            open_near[room[row, 0] // 64] += 1
    return bins


@subkernel
def _fits(length: Array, room: Array) -> bool:
    fits = True
    for limit in range(len(length)):
        fits &= length[limit] <= room[limit]
    return fits


@subkernel
def _take(heads: Array, after: Array, open_near: Array, room: Array, length: Array) -> int:
    """Remove the best row from its list. -1 if there is none."""
    amount = length[0]
    while amount < len(heads):
        if not open_near[amount // 64]:
            amount = (amount // 64 + 1) * 64
            continue
        before, row, probes = -1, heads[amount], 0
        while row >= 0 and probes < _PROBES:
            if _fits(length, room[row]):
                if before < 0:
                    heads[amount] = after[row]
                else:
                    after[before] = after[row]
                open_near[amount // 64] -= 1
                return row
            before, row, probes = row, after[row], probes + 1
        amount += 1
    return -1
