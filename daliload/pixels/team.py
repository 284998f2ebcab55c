"""The words in which a built-in step's kernel is written once, for both devices.

On the CPU, Numba compiles a kernel and one thread runs it. On a GPU, `pipeline/cuda/` translates it, and a team of
threads runs it on each image. Every thread runs every statement, except that these loops share out their turns:

    for i in each(count): ...
    for y in rows(height):
        for x in columns(width): ...

So arrays are written only in such loops, and no turn may read what another turn of its loop writes. The team waits for
all its threads before and after `each` and `rows`. Within a row, the same `x` always goes to the same thread.
"""

from typing import Any

from daliload.base.arrays import Array, subkernel

each = rows = columns = range


@subkernel
def flat(planes: Array) -> Array:
    return planes.reshape(planes.size)


@subkernel
def channel(planes: Array, number: int) -> Array:
    """One plane, flat."""
    return planes.reshape(planes.shape[0], planes.shape[1] * planes.shape[2])[number]


@subkernel
def team_sum(own: Any) -> Any:
    """Of a whole number that each thread has gathered in its turns."""
    return own


@subkernel
def team_max(own: Any) -> Any:
    return own


@subkernel
def tally(counts: Array, place: Any) -> None:
    """Add one to an int32 that other turns add to as well."""
    counts[place] += 1
