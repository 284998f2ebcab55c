"""Packing, through a recipe that has only public names."""

import os

import hypothesis.strategies as st
import numpy as np
import pytest
import torch
from hypothesis import given

import daliload
from daliload import Field, Mixture, Part, Source
from daliload.order.bins import pack_rows
from daliload.tools.check import check_part
from tests.builders import load, read, warnings, write_shards

LENGTHS = np.random.default_rng(0).integers(1, 30, 400)


class Sentences(daliload.Recipe):
    fields = {"ids": Field("ids")}

    def __init__(self, capacity=100):
        self.capacity = capacity

    def lengths(self, samples):
        return np.array(list(map(len, samples.arrays("ids"))))

    def plan(self, samples, random):
        draws = [
            np.full(len(ids), draw)
            for ids, draw in zip(samples.arrays("ids"), random.integers("x", 2**40), strict=True)
        ]
        return {
            name: samples.joined("ids", own, self.capacity, -1)
            for name, own in (("ids", samples.arrays("ids")), ("draws", draws))
        }


def members(numbers):
    return {
        f"{n:04d}.{name}": value
        for n in numbers
        for name, value in (("ids.npy", np.full(LENGTHS[n], n)), ("json", {"n": n}))
    }


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("sentences"), [150, 120, 130], members)


def rows(source, state=None, ranks=1, **options):
    """The rest of an epoch, step by step and rank by rank."""
    found = []
    for rank in range(ranks):
        with load(source, Sentences(), drop_last=False, rank=rank, world_size=ranks, **options) as loader:
            if state:
                loader.load_state_dict(state)
            for step, batch in enumerate(loader):
                for keys, ids, draws, filler in zip(
                    *(batch[key] for key in ("__key__", "ids", "draws", "__filler__")), strict=True
                ):
                    assert ids[ids >= 0].tolist() == [int(key) for key in keys for _ in range(LENGTHS[int(key)])]
                    found += (
                        []
                        if filler
                        else [(step, rank, dict(zip(keys, draws[ids >= 0].unique_consecutive().tolist(), strict=True)))]
                    )
    return [row for *_, row in sorted(found, key=lambda own: own[:2])]


def all_keys(found):
    return sorted(int(key) for row in found for key in row)


@given(
    st.lists(st.tuples(st.integers(0, 200) | st.integers(40, 60), st.integers(0, 3)), max_size=60), st.integers(3, 200)
)
def test_rows_hold_their_limits_and_are_no_more_than_best_fit_decreasings(items, most):
    lengths = np.array(items, np.int64).reshape(-1, 2)
    found = pack_rows(lengths, np.array([200, most])).rows()
    assert sorted(item for row in found for item in row) == list(range(len(items)))
    assert all((lengths[row].sum(axis=0) <= (200, most)).all() for row in found)
    if most >= lengths[:, 1].sum():
        rooms = []
        for length in sorted(lengths[:, 0], reverse=True):
            best = min((room for room in rooms if room >= length), default=None)
            rooms.append((200 if best is None else rooms.pop(rooms.index(best))) - length)
        assert len(found) <= len(rooms)


@pytest.mark.parametrize(("capacity", "images", "fill"), [(4096, 9, 0.97), (8192, 99, 0.99), (8192, 11, 0.9)])
def test_lengths_that_are_much_alike_fill_their_rows(capacity, images, fill):
    """Best-fit-decreasing fills 90% and 96% without a limit on images."""
    lengths = np.random.default_rng(0).integers((850, 1), (1301, 3), (5000, 2))
    found = pack_rows(lengths, np.array([capacity, images]))
    assert sorted(found.values) == list(range(5000))
    assert all((lengths[row].sum(axis=0) <= (capacity, images)).all() for row in found.rows())
    assert lengths[:, 0].sum() / (capacity * len(found.lengths)) > fill


@pytest.mark.parametrize("lanes", [1, 2])
def test_rows_are_full_and_each_sample_comes_once_a_pass(sentences, lanes):
    found = rows(sentences, ranks=2, lanes=lanes, num_workers=1)
    assert all_keys(found) == list(range(400))
    assert LENGTHS.sum() / (100 * len(found)) > 0.97
    with load(sentences, Sentences(), batch_size=1, lanes=lanes) as loader:
        assert (len(loader), loader.num_samples) == (len(found), 400)
        assert [row["key"] for row in loader.explain(0)] == next(iter(loader))["__key__"]
        assert loader.stats()["samples"] == len(found[0])


def test_a_resume_at_every_step_on_other_ranks_is_exact(sentences):
    whole = rows(sentences, batch_size=8)
    with load(sentences, Sentences(), batch_size=8, drop_last=False) as loader:
        states = [loader.state_dict() for _ in loader][:-1]
    for step, state in enumerate(states, 1):
        assert rows(sentences, state, ranks=3, batch_size=2) == whole[8 * step :]
    with pytest.raises(ValueError, match=r"selection|filter|pack"), load(sentences, Sentences(99)) as loader:
        loader.load_state_dict(states[0])


def test_a_filter_is_packed_and_an_excluded_sample_leaves_its_row_as_it_was(sentences):
    kept = rows(Source(sentences, where=[("n", "<", 200)]))
    assert all_keys(kept) == list(range(200))
    assert LENGTHS[:200].sum() / (100 * len(kept)) > 0.93
    gone = [next(iter(kept[0])), list(kept[3])[-1]]
    found = rows(Source(sentences, where=[("n", "<", 200)]), exclude=gone)
    assert found == [{key: draw for key, draw in row.items() if key not in gone} for row in kept]
    assert rows(sentences, exclude=list(rows(sentences)[0])) == rows(sentences)[1:]


def test_a_mixtures_weights_count_rows(sentences):
    halves = [Source(sentences, where=[("n", sign, 200)]) for sign in ("<", ">=")]
    found = rows(Mixture([Part(halves[0], 3), Part(halves[1], 1)]), epoch_size=1024, batch_size=256)
    assert sum(int(next(iter(row))) < 200 for row in found) == 768


def test_a_bad_sample_costs_only_itself_and_check_lists_it(tmp_path, caplog):
    source = write_shards(
        tmp_path, [100], lambda numbers: members(numbers) | {"0007.ids.npy": b"x", "0009.ids.npy": np.ones(101, int)}
    )
    assert all_keys(rows(source)) == [n for n in range(100) if n not in (7, 9)]
    assert "Skipping" in warnings(caplog)
    assert "Left out 1 samples that are longer than a row of [100]" in warnings(caplog)
    report = check_part(Part(source), Sentences(), workers=1)
    assert [sample.key for sample in report.bad] == ["0007"]
    assert "% full" in str(report)


def test_bad_samples_are_held_against_all_samples_of_the_rows(tmp_path):
    broken = {f"{n:04d}.ids.npy": b"x" for n in range(0, 300, 2)}
    source = write_shards(tmp_path, [300], lambda numbers: members(numbers) | broken)
    assert all_keys(rows(source, batch_size=64, max_error_rate=0.5)) == list(range(1, 300, 2))
    with pytest.raises(daliload.DataError, match=r"150 of 3\d\d samples are bad"):
        rows(source, batch_size=64)


def test_small_shards_are_warned_of_and_rows_that_hold_nothing_refused(tmp_path, caplog):
    source = write_shards(tmp_path, [8] * 10, members)
    load(source, Sentences())
    assert "Write larger shards" in warnings(caplog)
    with pytest.raises(daliload.DataError, match="No sample"):
        load([{"ids": np.ones(5, int)}], Sentences(4))


def test_a_sample_that_has_grown_since_it_was_measured_is_reported(tmp_path, caplog):
    class Growing(Sentences):
        def plan(self, samples, random):
            return {"ids": samples.joined("ids", [np.append(ids, 0) for ids in samples.arrays("ids")], 100, -1)}

    source = write_shards(tmp_path, [50], members)
    with load(source, Growing()) as loader:
        next(iter(loader))
        assert loader.stats()["skipped"] > 0
    assert "has grown since it was measured" in warnings(caplog)


def test_samples_that_are_too_long_count_against_the_budget(sentences):
    long = int((LENGTHS > 20).sum())
    with pytest.raises(daliload.DataError, match=f"would lose more .* {long} of 400 samples"):
        load(sentences, Sentences(20))
    assert load(sentences, Sentences(20), max_error_rate=0.5).stats()["lost"] == {"too long": long}
    assert f"lost: {long} (too long)" in str(check_part(Part(sentences), Sentences(20), workers=1))


class Padded(Sentences):
    def __init__(self, padding):
        super().__init__()
        self._padding = padding

    def lengths(self, samples):
        return super().lengths(samples) + self._padding


def test_a_private_attribute_is_part_of_the_packings_name(sentences):
    assert len(load(sentences, Padded(0), batch_size=1)) < len(load(sentences, Padded(20), batch_size=1))


def test_a_state_outlives_a_cut_in_a_packed_shard(tmp_path):
    write_shards(tmp_path, [100] * 4, members)
    source = Source(tmp_path, samples_per_shard=100)
    state, before = load(source, Sentences()).state_dict(), read_keys(load(source, Sentences(), shuffle=True))
    os.truncate(cut := tmp_path / "shard-001.tar", cut.stat().st_size * 9 // 10)
    (loader := load(source, Sentences())).load_state_dict(state)
    kept = [(old, new) for old, new in zip(before, read_keys(loader), strict=True) if not 100 <= int(old[0]) < 200]
    assert len(kept) > 30
    assert all(old == new for old, new in kept)


def read_keys(loader):
    return [keys for batch in loader for keys in batch["__key__"]]


@pytest.mark.parametrize(
    ("values", "fill", "dtype"),
    [(np.float32([0.5, 1.25]), 0, torch.float32), ([3, 4], -0.5, torch.float32), (np.uint8([3, 4]), -100, torch.int64)],
)
def test_joined_keeps_fractions(values, fill, dtype):
    class Weights(daliload.Recipe):
        fields, capacity = {"ids": daliload.Field("ids")}, 5

        def lengths(self, samples):
            return np.full(len(samples), 2)

        def plan(self, samples, random):
            return {"weights": samples.joined("ids", [values] * len(samples), 5, fill)}

    found = read([{"ids": 1}] * 2, Weights())["weights"]
    assert (found.dtype, found.tolist()) == (dtype, [[*values, *values, fill]])
