"""Packs lengths into rows of a given capacity."""

import numpy as np

from daliload.base.arrays import Array, Ragged, kernel, subkernel

_PROBES = 64  # rows that have room in the first limit and lack it in another, before the search gives up


def pack_rows(lengths: Array, capacity: Array) -> Ragged:
    """Each row's items, ascending, and the rows by their first. `lengths` is int64 [items, limits]; each item fits."""
    order = (-lengths[:, 0]).argsort(kind="stable")
    bins = np.empty(len(order), np.int64)
    bins[order] = _best_fit(np.ascontiguousarray(lengths[order]), capacity)
    _, firsts, rows = np.unique(bins, return_index=True, return_inverse=True)
    rows = firsts.argsort().argsort()[rows]
    return Ragged(rows.argsort(kind="stable"), np.append(0, np.bincount(rows).cumsum()))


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
