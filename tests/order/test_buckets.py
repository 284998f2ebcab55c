"""The order with buckets and weights, beside plain counting."""

from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daliload.order.buckets import BucketPasses
from daliload.order.cells import CellPasses, Cells

ASPECTS = np.array([1.0, 0.5, 2.0, 0.8])
SHARDS = st.lists(st.lists(st.integers(0, 3), max_size=25), min_size=1, max_size=6).filter(
    lambda own: sum(map(len, own)) > 2
)
ORDER = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 9),
        "shuffle": st.booleans(),
        "window": st.integers(1, 4),
        "lanes": st.integers(1, 3),
        "repeats": st.integers(1, 2),
    }
)


def cells(shards, weights=None):
    shards = [np.array(own, int) for own in shards]
    found = Cells(np.array([np.bincount(own, minlength=4) for own in shards]), shards.__getitem__)
    if weights is None:
        return found
    masses = np.array([np.bincount(own, each, 4) for own, each in zip(shards, weights, strict=True)], float)
    return found._replace(masses=masses, weights_of=lambda shard: (weights[shard], weights[shard]))


def rows_at(passes, positions, attempt=0):
    return list(zip(*(own.tolist() for own in passes.locate(positions, np.full(len(positions), attempt))), strict=True))


@given(SHARDS, st.integers(1, 6), st.booleans(), ORDER)
def test_a_pass_has_each_sample_once_and_each_group_one_bucket(shards, group, rigid, order):
    passes = BucketPasses(cells(shards), ASPECTS, group, rigid=rigid, **order)
    positions = passes.size + np.arange(passes.size)
    rows, buckets, repeated = rows_at(passes, positions), passes.buckets(positions), passes.repeated(positions)
    everything = {(shard, row): order["repeats"] for shard, own in enumerate(shards) for row in range(len(own))}
    assert Counter(row for row, again in zip(rows, repeated, strict=True) if not again) == everything
    assert (np.ptp(buckets.reshape(-1, group, order["lanes"]), axis=1) == 0).all()
    assert rows[:: len(rows) // 3 + 1] == rows_at(passes, positions[:: len(rows) // 3 + 1])
    if rigid:
        for found in (rows, rows_at(passes, positions, attempt=1)):
            assert [shards[shard][row] for shard, row in found] == buckets.tolist()


def test_only_what_a_bucket_leaves_over_is_cropped_to_another():
    shards = np.random.default_rng(0).integers(0, 4, (4, 500))
    passes, positions = (
        BucketPasses(cells(shards), ASPECTS, 8, rigid=False, seed=0, shuffle=True, window=4),
        np.arange(2000),
    )
    own, given = shards[passes.locate(positions, 0 * positions)], passes.buckets(positions)
    assert (own != given).sum() <= 4 * 7
    assert (np.diff(given[::8]) != 0).mean() > 0.6


@given(SHARDS, ORDER, st.booleans())
def test_each_sample_comes_as_often_as_its_weight_says(shards, order, bucketed):
    weights = [np.resize([0, 0.3, 1, 2.5], len(own)) for own in shards]
    weights[np.argmax(list(map(len, shards)))][0] = 4
    given, order = cells(shards, weights), order | {"repeats": 1, "shuffle": True}
    passes = BucketPasses(given, ASPECTS, 3, rigid=False, **order) if bucketed else CellPasses(given, **order)
    total = sum(own.sum() for own in weights)
    assert abs(passes.used - total) <= 0.5 + 1e-9
    counts = Counter(row for turn in range(30) for row in rows_at(passes, turn * passes.size + np.arange(passes.used)))
    for shard, own in enumerate(weights):
        for row, weight in enumerate(own):
            assert abs(counts[shard, row] / 30 - weight * passes.used / total) <= (0.45 if weight else 0)
