import itertools
import json
import shutil

import pytest
import torch

from daliload import Mixture, Part
from tests.builders import FIXTURES, Numbers, assert_same, fixture, joined, load, numbered, read, write_shards


def interleaved(loaders):
    """The rest of an epoch over all ranks, without padding, as (key, draw) in the order of the positions."""
    rows = []
    for batches in zip(*loaders, strict=True):
        assert len({len(batch["label"]) for batch in batches}) == 1
        found = joined(batches)
        rows += zip(
            found["label"][~found["__filler__"]].tolist(), found["draw"][~found["__filler__"]].tolist(), strict=True
        )
    return rows


@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("world", [1, 2, 3])
def test_resume_on_fewer_ranks_neither_repeats_nor_drops_a_sample(shards, world, lanes):
    def ranks(count):
        options = {"batch_size": 2, "drop_last": False, "shuffle_window": 2, "lanes": lanes, "world_size": count}
        return [load(shards, Numbers(), rank=rank, **options) for rank in range(count)]

    before, after, whole, states = ranks(4), ranks(world), [], []
    for _ in range(2):
        for batches in zip(*before, strict=True):
            whole += interleaved([[batch] for batch in batches])
            assert all(loader.state_dict() == before[0].state_dict() for loader in before)
            states.append((len(whole), json.dumps(before[0].state_dict())))
    whole += interleaved(before)
    assert len(whole) == len(set(whole)) == 3 * 45
    for done, state in states:
        for loader in after:
            loader.load_state_dict(json.loads(state))
        rest = []
        while len(rest) < len(whole) - done:
            rest += interleaved(after)
        # Lanes reorder a global batch, so there the samples and their draws are compared without their order.
        assert (sorted if lanes > 1 else list)(rest) == (sorted if lanes > 1 else list)(whole[done:])


def test_resume_at_every_step_gives_the_same_pixels(shards):
    with load(shards, batch_size=8, num_workers=1) as unbroken, load(shards, batch_size=8, num_workers=2) as resumed:
        run = [(batch, unbroken.state_dict()) for _ in range(2) for batch in unbroken]
        for step, (_, state) in enumerate(run[:-1], 1):
            resumed.load_state_dict(state)
            rest = list(itertools.islice(itertools.chain(resumed, resumed), len(run) - step))
            assert_same(joined(rest), joined(batch for batch, _ in run[step:]))


def test_the_stream_is_the_same_for_any_workers_threads_and_batch_size(shards):
    expected = read(shards, shuffle=True, drop_last=False, batch_size=45)
    assert_same(read(shards, shuffle=True, drop_last=False, batch_size=7, num_workers=2, num_threads=3), expected)
    assert read(shards, shuffle=True, drop_last=False, seed=1)["__key__"] != expected["__key__"]


def test_a_far_position_is_reached_without_planning_those_before_it(shards):
    class Counted(Numbers):
        planned = 0

        def plan(self, samples, random):
            Counted.planned += 1
            return super().plan(samples, random)

    with load(shards, Counted(), epoch_size=10**9) as loader:
        loader.load_state_dict(loader.state_dict() | {"epoch": 1000, "offset": 4 * 10**7})
        assert len(next(iter(loader))["label"]) == 4
    assert Counted.planned <= 4


def test_a_finished_epoch_goes_on_to_the_next_unless_it_is_named(shards):
    with load(shards, Numbers()) as loader, load(shards, Numbers()) as resumed:
        list(loader)
        state, second = loader.state_dict(), joined(loader)
        resumed.load_state_dict(state)
        assert_same(joined(resumed), second)
        resumed.load_state_dict(state)
        resumed.set_epoch(0)
        assert list(resumed) == []
        assert_same(joined(resumed), second)


def test_set_epoch_keeps_a_loaded_position_only_in_that_epoch(shards):
    with load(shards, Numbers()) as loader:
        loader.set_epoch(3)
        next(iter(loader))
        state = loader.state_dict()
        for epoch, batches in ((3, 10), (4, 11)):
            loader.load_state_dict(state)
            loader.set_epoch(epoch)
            assert len(list(loader)) == batches


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"lanes": 2}, {"repeats": 2}, {"shuffle_window": 3}, {"epoch_size": 20}, {"shuffle": False}]
)
def test_a_state_of_another_stream_is_refused_unless_not_strict(shards, change):
    state, other = load(shards).state_dict() | {"offset": 8}, load(shards, **change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} was .*strict=False"):
        other.load_state_dict(state)
    other.load_state_dict(state, strict=False)
    assert other.state_dict()["offset"] == 8


def test_a_state_follows_its_data_to_another_folder_but_not_to_other_shards(shards, tmp_path):
    state, moved = load(shards).state_dict(), shutil.copytree(shards, tmp_path / "moved")
    assert shards not in json.dumps(state)
    load(moved).load_state_dict(state)
    (moved / "shard-002.tar").unlink()
    with pytest.raises(ValueError, match="samples was 45 and is 44"):
        load(moved).load_state_dict(state)
    for wrong, message in (
        ({}, "not a daliload state"),
        (state | {"version": 3}, "newer"),
        (state | {"offset": -1}, "offset"),
    ):
        with pytest.raises(ValueError, match=message):
            load(shards).load_state_dict(wrong)


@pytest.mark.parametrize("case", fixture("version1/states.json"), ids=lambda case: case["name"])
def test_a_state_of_version_1_resumes_at_the_same_samples(case):
    folder = FIXTURES / "version1/packed"
    source = (
        Mixture([Part(folder / "train", 3), Part(folder / "val", 1, repeats=2)])
        if case["name"] == "mixture"
        else folder / "train"
    )
    with load(source, Numbers(), **case["options"]) as loader:
        loader.load_state_dict(case["state"])
        assert joined([*loader, *loader])["__key__"] == case["keys"]


def test_a_mixture_resumes_exactly_after_a_small_part_has_wrapped_around(tmp_path):
    large = write_shards(tmp_path / "large", [30, 30], numbered)
    tiny = write_shards(tmp_path / "tiny", [3], lambda numbers: numbered(n + 100 for n in numbers))
    mixture = Mixture([Part(large, 0.75), Part(tiny, 0.25)])
    with (
        load(mixture, Numbers(), epoch_size=2048, batch_size=128) as loader,
        load(mixture, Numbers(), epoch_size=2048, batch_size=64) as resumed,
    ):
        run = [(batch, loader.state_dict()) for batch in loader]
        labels = joined(batch for batch, _ in run)["label"]
        assert (labels >= 100).sum() == 512
        assert all(sorted(turn.tolist()) == [100, 101, 102] for turn in labels[labels >= 100][:510].view(-1, 3))
        assert torch.equal(labels[labels < 100][:60].sort().values, torch.arange(60))
        for step, (_, state) in enumerate(run[:-1], 1):
            resumed.load_state_dict(state)
            assert_same(joined(resumed), joined(batch for batch, _ in run[step:]))
