"""The loader behaves as a DataLoader does."""

import copy
import io
import itertools
import logging
import pickle
import time
from collections import Counter

import pytest
import torch
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from nvidia.dali.plugin.pytorch import DALIGenericIterator

import daliload
from daliload import Mixture, Part
from daliload.base.config import CONF
from tests.builders import Numbers, assert_same, joined, load, numbered, read, small, write_shards


def test_batches_come_out_of_a_dali_generic_iterator(shards, monkeypatch):
    taken, original = [], DALIGenericIterator.__next__
    monkeypatch.setattr(DALIGenericIterator, "__next__", lambda self: taken.append(original(self)) or taken[-1])
    with load(shards) as loader:
        assert next(iter(loader))["image"].data_ptr() == taken[0][0]["view 0"].data_ptr()


@pytest.mark.parametrize(
    ("options", "sizes"), [({}, [8] * 5), ({"drop_last": False}, [8] * 5 + [5]), ({"shuffle": False}, [8] * 5 + [5])]
)
def test_len_is_the_number_of_batches(shards, options, sizes):
    with load(shards, batch_size=8, **options) as loader:
        assert [len(batch["image"]) for batch in loader] == sizes
        assert len(loader) == len(sizes)


def test_every_sample_appears_once_over_more_ranks_than_shards(shards):
    found = [
        read(shards, Numbers(), shuffle=True, drop_last=False, rank=rank, world_size=7, batch_size=3)
        for rank in range(7)
    ]
    assert [len(rank["label"]) for rank in found] == [7] * 7
    assert sorted(torch.cat([rank["label"][~rank["__filler__"]] for rank in found]).tolist()) == list(range(45))


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_contiguous_and_safe_to_keep_and_save(demo, workers):
    with load(demo("fourm7").source(), demo("fourm7").recipe(), num_workers=workers, batch_size=8) as loader:
        pairs = [(batch, copy.deepcopy(batch)) for _ in range(3) for batch in loader]
    for kept, copied in pairs:
        assert_same(joined([kept]), joined([copied]))
    assert all(tensor.is_contiguous() for name in ("caption", "rgb@224") for tensor in kept[name].values())
    torch.save(kept, file := io.BytesIO())
    assert_same(joined([torch.load(io.BytesIO(file.getvalue()))]), joined([kept]))


def test_each_used_iterator_takes_the_next_epoch(shards):
    def first_of(epoch):
        other.sampler.set_epoch(epoch)
        return next(iter(other))["__key__"]

    with load(shards, Numbers(), num_workers=1) as loader, load(shards, Numbers()) as other:
        iter(loader)
        assert [next(iter(loader))["__key__"] for _ in range(3)] == [first_of(0), first_of(1), first_of(2)]
        late = iter(loader)
        loader.sampler.set_epoch(7)
        assert next(late)["__key__"] == first_of(7) != first_of(3)
        assert next(iter(loader))["__key__"] == first_of(8)


def test_two_iterators_do_not_disturb_each_other(shards):
    with load(shards, Numbers()) as loader, load(shards, Numbers()) as other:
        first, second = zip(*zip(loader, loader, strict=True), strict=True)
        assert_same(joined(first + second), joined([*other, *other]))


def test_epochs_of_a_given_size_are_cuts_of_the_passes(shards):
    with load(shards, Numbers(), epoch_size=18, batch_size=6) as loader, load(shards, Numbers(), batch_size=5) as whole:
        assert_same(joined(b for _ in range(5) for b in loader), joined([*whole, *whole]))


def test_repeats_give_each_use_its_own_draws(shards):
    found = read(shards, Numbers(), shuffle=True, repeats=3, batch_size=15)
    assert Counter(found["label"].tolist()) == dict.fromkeys(range(45), 3)
    assert len(set(found["draw"].tolist())) == 135


def test_class_sorted_shards_come_out_mixed(tmp_path):
    """Each shard is a class, and there are three windows of them."""
    with load(write_shards(tmp_path, [16] * 96, numbered), Numbers(), batch_size=256) as loader:
        epochs = [[set((batch["label"] // 16).tolist()) for batch in loader] for _ in range(2)]
    assert all(28 <= len(classes) <= 32 for epoch in epochs for classes in epoch)
    # A window's shards come from all over the set, and are others in the next pass.
    assert all({number // 24 for number in classes} == {0, 1, 2, 3} for classes in epochs[0])
    assert max(len(epochs[0][0] & classes) for classes in epochs[1]) < 20


def test_a_loader_pickles_closes_and_starts_again_where_it_stood(shards):
    expected = read(shards, shuffle=True, batch_size=4)
    with load(shards, num_workers=1) as loader:
        batches = iter(loader)
        begun = [next(batches), next(batches)]
        with pickle.loads(pickle.dumps(loader)) as twin:
            twin.load_state_dict(loader.state_dict())
            assert_same(joined([*begun, *twin]), expected)
        loader.close()
        assert_same(joined([*begun, *batches]), expected)


def test_the_loader_leaves_torchs_generator_alone_and_logs_its_device(shards, caplog):
    caplog.set_level(logging.INFO, "daliload")
    before = torch.get_rng_state()
    assert read(shards, num_workers=1, device="auto", with_info=False).keys() == {"image", "label"}
    assert torch.equal(torch.get_rng_state(), before)
    assert f"Loading on {'cuda' if torch.cuda.is_available() else 'cpu'}" in caplog.text


def test_describe_costs_no_epoch(shards):
    with load(shards, with_info=False) as loader:
        assert loader.describe() == {
            "num_samples": 45,
            "batch": {"image": ((4, 3, 16, 16), torch.float32), "label": ((4,), torch.int64)},
        }
        assert_same(joined(loader), read(shards, shuffle=True, batch_size=4, with_info=False))


def test_stats_blame_the_slow_stage_and_name_its_setting(shards):
    class Slow(Numbers):
        def plan(self, samples, random):
            time.sleep(0.05)
            return super().plan(samples, random)

    with load(shards, Slow()) as loader:
        assert loader.stats()["bottleneck"] is None
        list(itertools.islice(loader, 8))
        stats = loader.stats()
    assert (stats["samples"], stats["batches"], stats["skipped"], stats["bottleneck"]) == (32, 8, 0, "planning")
    assert "num_workers" in stats["advice"]
    assert stats["stage_seconds"].keys() == {"reading", "planning", "decoding"}
    assert 0 < stats["wait_share"] <= 1


def test_hydra_builds_the_same_loader(shards):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose(
            "config", [f"loader.source={shards}", "loader.batch_size=4", "recipe.size=16", "loader.device=cpu"]
        )
    with instantiate(config.loader) as loader:
        assert_same(joined(loader), read(shards, shuffle=True, batch_size=4, with_info=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 46}, "45 samples, fewer than one global batch"),
        ({"on_error": "skipp"}, "Did you mean 'skip'"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"device": "gpu"}, "device='gpu' is not known"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"world_size": 2}, "needs `rank`"),
        ({"num_workers": -1}, "num_workers"),
        ({"max_error_rate": 5}, "from 0 to 1"),
        ({"recipe": "fourm7"}, r"daliload.preset\('fourm7'\)"),
        ({"source": Mixture([Part("anywhere")])}, "epoch_size"),
    ],
)
def test_a_wrong_setting_is_named_when_the_loader_is_built(shards, options, message):
    with pytest.raises(ValueError, match=message):
        load(**{"source": shards, **options})


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("fourm8", {}, "Did you mean 'fourm7'"),
        ("fourm7", {}, "needs `tokenizer`"),
        ("image_text", {"tokenizer": "missing.json"}, "cannot be loaded"),
        ("classification", {"sise": 3}, "Did you mean 'size'"),
        ("classification", {"mean": [124, 116, 104]}, "Divide levels by 255"),
        ("classification", {"crop": "centre"}, "Did you mean 'center'"),
        ("loca", {"focal": {"sise": 3}}, "Did you mean 'size'"),
    ],
)
def test_a_wrong_preset_setting_is_named(name, overrides, message):
    with pytest.raises(ValueError, match=message):
        daliload.preset(name, **overrides)


def test_parts_that_cannot_share_a_batch_are_refused(shards):
    with pytest.raises(ValueError, match="differ in their view 'image'"):
        load(Mixture([Part(shards, 1, small(size=8)), Part(shards)]), epoch_size=8)
