import tracemalloc
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daliload.base.draws import Random, fold
from daliload.order.blend import BLOCK, Blend
from daliload.order.passes import Passes
from daliload.order.permutation import permute
from daliload.order.schedule import Schedule, Step

counts = st.lists(st.integers(0, 12), min_size=1, max_size=9).filter(any)


def samples_at(passes, positions, attempt=0):
    positions = np.asarray(positions)
    return list(zip(*(a.tolist() for a in passes.locate(positions, np.full_like(positions, attempt))), strict=True))


def test_the_generator_is_splitmix64():
    assert [fold(0, n) % 2**64 for n in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_a_draw_depends_on_its_position_and_not_on_the_batch():
    together = Random(3, np.arange(10)).uniform("a", shape=(2,))
    assert np.array_equal(together[7], Random(3, np.array([7])).uniform("a", shape=(2,))[0])
    assert not np.isin(together, Random(3, np.arange(10)).uniform("b", shape=(2,))).any()


@given(st.integers(1, 300), st.integers(-(2**63), 2**63 - 1))
def test_a_keyed_permutation_is_a_permutation(size, key):
    assert sorted(permute(i, size, key) for i in range(size)) == list(range(size))


def test_small_permutations_are_evenly_likely():
    found = Counter(tuple(permute(i, 3, key) for i in range(3)) for key in range(6000))
    assert len(found) == 6
    assert all(880 < count < 1120 for count in found.values())


@given(counts, st.booleans(), st.integers(1, 5), st.integers(1, 4), st.integers(1, 3), st.integers(0, 10**6))
def test_every_pass_holds_every_sample_repeats_times(counts, shuffle, window, lanes, repeats, turn):
    passes = Passes(counts, seed=1, shuffle=shuffle, window=window, lanes=lanes, repeats=repeats)
    found = Counter(samples_at(passes, turn * passes.size + np.arange(passes.size)))
    assert found == {(shard, row): repeats for shard, count in enumerate(counts) for row in range(count)}


def test_passes_and_seeds_differ_and_the_unshuffled_order_is_the_stored_one():
    one, other = (Passes([20] * 4, seed=seed, shuffle=True, window=2) for seed in (0, 1))
    assert len({tuple(samples_at(p, range(start, start + 80))) for p in (one, other) for start in (0, 80)}) == 4
    assert samples_at(Passes([2, 0, 1], seed=0, shuffle=False, window=9), range(3)) == [(0, 0), (0, 1), (2, 0)]


def test_a_window_and_its_stand_ins_stay_within_its_shards():
    passes = Passes([10] * 12, seed=0, shuffle=True, window=3)
    for start in range(0, 120, 30):
        shards, end = passes.window_at(start)
        assert end == start + 30
        for attempt in (0, 1, 50):
            assert {shard for shard, _ in samples_at(passes, range(start, end), attempt)} == set(shards)


def test_lanes_read_disjoint_shards():
    passes = Passes([10] * 8, seed=0, shuffle=True, window=32, lanes=2)
    first, second = ({shard for shard, _ in samples_at(passes, range(lane, 80, 2))} for lane in (0, 1))
    assert len(first) == len(second) == 4
    assert not first & second


def test_a_billion_samples_are_addressed_without_a_table():
    samples_at(Passes([1], seed=0, shuffle=True, window=1), [0])
    tracemalloc.start()
    found = samples_at(
        Passes([100_000] * 10_000, seed=0, shuffle=True, window=32), 7 * 10**9 + 123_456_789 + np.arange(256)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(found)) == 256
    assert peak < 2**21


@given(st.lists(st.sampled_from([0, 0.001, 0.2, 0.6, 1, 7]), min_size=2, max_size=4).filter(any), st.integers(1, 3))
def test_each_part_of_a_blend_takes_its_own_positions_in_order_and_its_share(weights, lanes):
    total = 3 * BLOCK * lanes
    parts, inner = Blend(weights, seed=0, lanes=lanes).locate(np.arange(total))
    for part, weight in enumerate(weights):
        assert abs((parts == part).sum() - total * weight / sum(weights)) <= len(weights) * lanes
        for lane in range(lanes):
            own = inner[lane::lanes][parts[lane::lanes] == part]
            assert own.tolist() == list(range(lane, len(own) * lanes, lanes))


@given(st.integers(1, 60), st.integers(1, 7), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_ranks_share_an_epoch_in_equal_batches_with_the_least_padding(size, batch, world, lanes, drop_last):
    ranks = [
        Schedule(epoch_size=size, batch_size=batch, drop_last=drop_last, rank=r, world_size=world, lanes=lanes)
        for r in range(world)
    ]
    taken, padded = [], 0
    for number in range(ranks[0].steps_from(0)):
        batches = [rank.positions(Step(2, number * batch * world)) for rank in ranks]
        assert len({len(positions) for positions, _ in batches} - {0}) == 1
        taken += [p for positions, padding in batches for p in positions[~padding]]
        padded += sum(padding.sum() for _, padding in batches)
    assert sorted(taken) == list(range(2 * size, 3 * size - size % (batch * world) * drop_last))
    assert padded < world
