"""Changing the mix of a run, and what a resume notices."""

import dataclasses
import itertools
import json
import random
import shutil
from collections import Counter

import pytest
import tokenizers

import daliload
from daliload import Mixture, Part, Source
from tests.builders import (
    FIXTURES,
    Numbers,
    assert_same,
    fixture,
    joined,
    load,
    numbered,
    small,
    warnings,
    write_shards,
    write_tar,
)

COUNTS = {"a": [7, 9, 5], "b": [3, 4], "c": [12, 1, 6, 11], "d": [3, 4]}  # b and d differ only in their labels


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """A label's hundreds tell its set."""
    root = tmp_path_factory.mktemp("sets")
    return {
        name: write_shards(root / name, counts, lambda numbers, k=k: numbered(100 * k + n for n in numbers))
        for k, (name, counts) in enumerate(COUNTS.items())
    }


def mixed(sets, weights, **options):
    parts = [Part(sets[name], weight, name=name) for name, weight in weights.items()]
    return load(Mixture(parts), Numbers(), **{"epoch_size": 50, "drop_last": False} | options)


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def taken(loader, steps):
    return joined(itertools.islice(endless(loader), steps))["label"].tolist()


def assert_whole_passes(labels, size):
    for start in range(0, len(labels), size):
        assert len(set(labels[start : start + size])) == len(labels[start : start + size])


@pytest.mark.parametrize("seed", range(8))
def test_no_part_repeats_or_skips_a_sample_through_any_changes(sets, seed):
    chance, state, drawn = random.Random(seed), None, {name: [] for name in COUNTS}
    for _ in range(7):
        names = chance.sample(list(COUNTS), chance.randint(1, 4))
        weights = {name: chance.choice([0, 0.3, 1, 5]) if place else 1 for place, name in enumerate(names)}
        world = chance.randint(1, 3)
        options = {"batch_size": chance.randint(1, 7), "epoch_size": chance.choice([50, 50, 23]), "world_size": world}
        ranks = [mixed(sets, weights, rank=rank, seed=seed, shuffle_window=2, **options) for rank in range(world)]
        for loader in ranks if state else ():
            loader.continue_from(json.loads(state))
            loader.load_state_dict(loader.state_dict())
        for batches in itertools.islice(zip(*map(endless, ranks), strict=True), chance.randint(0, 9)):
            found = joined(batches)
            for label in found["label"][~found["__filler__"]].tolist():
                drawn[name := list(COUNTS)[label // 100]].append(label)
                assert weights.get(name)
        (state,) = {json.dumps(loader.state_dict()) for loader in ranks}
        assert len(state) < 1800
    assert any(len(labels) > sum(COUNTS[name]) for name, labels in drawn.items())
    for name, labels in drawn.items():
        assert_whole_passes(labels, sum(COUNTS[name]))


@pytest.mark.parametrize("seed", range(3))
def test_each_lane_of_a_part_goes_on_where_it_was(sets, seed):
    chance, state, lanes = random.Random(seed), None, [[], [], []]
    for _ in range(6):
        weights = {"a": 1} | {name: chance.choice([0.2, 1]) for name in chance.sample("bc", chance.randint(0, 2))}
        loader = mixed(sets, weights, batch_size=1, lanes=3, epoch_size=chance.choice([50, 23]))
        if state:
            loader.continue_from(state)
        for label in taken(loader, chance.randint(5, 30)):
            lanes[0].append(label)
            lanes.append(lanes.pop(0))
        state = loader.state_dict()
    alone = taken(mixed(sets, {"a": 1}, batch_size=1, lanes=3), 200)
    for lane in lanes:
        own = [label for label in lane if label < 100]
        assert own in [alone[start::3][: len(own)] for start in range(3)]


def test_a_later_phase_has_its_weights_and_resumes_exactly_with_workers(sets):
    before, options = mixed(sets, {"a": 1, "b": 1}, epoch_size=9000), {"epoch_size": 9000, "batch_size": 256}
    taken(before, 3)
    with (
        mixed(sets, {"c": 3, "a": 1}, **options) as after,
        mixed(sets, {"c": 3, "a": 1}, num_workers=1, **options) as resumed,
    ):
        next(iter(resumed))
        with pytest.raises(ValueError, match="continue_from"):
            after.load_state_dict(before.state_dict())
        after.continue_from(before.state_dict())
        assert sum(label < 100 for label in taken(after, 4)) == 256
        resumed.load_state_dict(after.state_dict())
        after.load_state_dict(after.state_dict())
        assert_same(joined(resumed), joined(after))


def test_a_plain_source_is_a_mixture_of_one_and_unnamed_parts_match_by_their_shards(sets):
    plain = load(sets["a"], Numbers(), drop_last=False)
    labels = taken(plain, 2)
    mixture = load(Mixture([Part(sets["c"]), Part(sets["a"])]), Numbers(), epoch_size=400)
    mixture.continue_from(plain.state_dict())
    labels += taken(mixture, 20)
    plain.continue_from(mixture.state_dict())
    own = [label for label in labels + taken(plain, 9) if label < 100]
    assert own == taken(load(sets["a"], Numbers(), drop_last=False), 40)[: len(own)]


@pytest.mark.parametrize("change", ["other shards", "another selection", "other repeats"])
def test_a_part_that_cannot_go_on_is_refused_until_it_gets_a_new_name(sets, change):
    taken(before := mixed(sets, {"a": 1}), 2)
    source = {"other shards": sets["c"], "another selection": Source(sets["a"], keys=["0001"])}.get(change, sets["a"])
    part = Part(source, repeats=2 if change == "other repeats" else 1, name="a")
    with pytest.raises(ValueError, match=f"the part 'a' has {change}"):
        load(Mixture([part]), Numbers(), epoch_size=50).continue_from(before.state_dict())
    renamed = load(Mixture([dataclasses.replace(part, name="new")]), Numbers(), epoch_size=50, drop_last=False)
    renamed.continue_from(before.state_dict())
    size = renamed.num_samples * part.repeats
    assert set(Counter(taken(renamed, 13)[:size]).values()) == {part.repeats}


def test_a_folder_that_has_gained_shards_does_not_start_again_in_silence(sets, tmp_path):
    taken(before := load(folder := shutil.copytree(sets["a"], tmp_path / "a"), Numbers()), 2)
    write_tar(folder / "shard-003.tar", numbered([50, 51]))
    with pytest.raises(ValueError, match="its samples would come again"):
        load(folder, Numbers()).continue_from(before.state_dict())
    afresh = load(Mixture([Part(folder, name="again")]), Numbers(), epoch_size=8)
    afresh.continue_from(before.state_dict())
    assert afresh.remaining == 0


@pytest.mark.parametrize("change", [{"seed": 1}, {"lanes": 2}, {"shuffle_window": 2}, {"fixed_epoch": True}])
def test_a_new_phase_cannot_change_the_order(sets, change):
    taken(before := mixed(sets, {"a": 1}), 2)
    with pytest.raises(ValueError, match=next(iter(change))):
        mixed(sets, {"a": 1, "b": 1}, **change).continue_from(before.state_dict())


def test_a_state_of_version_1_changes_its_mix_once_it_is_saved_again():
    (case,) = (case for case in fixture("version1/states.json") if case["name"] == "default")
    train, val = (FIXTURES / "version1/packed" / split for split in ("train", "val"))
    old, new = load(train, Numbers()), load(Mixture([Part(val), Part(train, 9)]), Numbers(), epoch_size=100)
    with pytest.raises(ValueError, match=r"version 1 .* load_state_dict"):
        new.continue_from(case["state"])
    old.continue_from(case["state"])
    new.continue_from(old.state_dict())
    assert [key for key in joined(new)["__key__"] if key < "100"][:12] == case["keys"][:12]


def version2_loader(case):
    folder = FIXTURES / "version1/packed"
    parts = [Part(Source(folder / split, keys=keys), weight, name=name) for name, split, weight, keys in case["parts"]]
    return load(Mixture(parts), Numbers(), **case["options"])


@pytest.mark.parametrize("case", fixture("version2/states.json"), ids=lambda case: case["name"])
def test_a_state_of_version_2_resumes_at_the_same_samples(case, caplog):
    with version2_loader(case) as loader:
        getattr(loader, case["method"])(case["state"])
        assert joined([*loader, *loader])["__key__"] == case["keys"]
    assert "Resuming" not in warnings(caplog)


def damaged(value):
    """Each way to put something absurd in one place of a state."""
    yield from (None, -1, 2**70, 1.5, float("nan"), "x", [], {}, [[]], True)
    if isinstance(value, str) and value.startswith('{"'):
        yield from map(json.dumps, damaged(json.loads(value)))
    elif isinstance(value, dict):
        for key in value:
            yield {name: own for name, own in value.items() if name != key}
            yield from (value | {key: other} for other in damaged(value[key]))
    elif isinstance(value, list):
        for place in range(len(value)):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in damaged(value[place]))


@pytest.mark.parametrize("method", ["load_state_dict", "continue_from"])
def test_an_absurd_state_is_refused_with_a_short_message_or_can_be_followed(sets, method):
    taken(first := mixed(sets, {"a": 1, "b": 1}, lanes=2), 2)
    (loader := mixed(sets, {"a": 1, "c": 1}, lanes=2)).continue_from(first.state_dict())
    taken(loader, 2)
    state, messages = loader.state_dict(), []
    loader = loader if method == "load_state_dict" else mixed(sets, {"a": 2, "b": 1}, lanes=2)
    for wrong in damaged(state):
        try:
            getattr(loader, method)(wrong)
        except ValueError as error:
            messages.append(str(error))
        else:
            assert len(loader.explain(100)) == 4
            loader.describe()
    assert len(messages) > 200
    assert [message for message in messages if "state" not in message or len(message) > 500] == []


def test_an_unchanged_resume_is_silent_and_another_size_warns(shards, caplog):
    state = load(shards).state_dict()
    load(shards, batch_size=2, exclude=["0001"]).load_state_dict(state)
    assert not warnings(caplog)
    load(shards, small(size=32)).load_state_dict(state)
    assert "size was 16 and is 32" in warnings(caplog)
    load(shards, Numbers()).load_state_dict(state)
    assert "the recipe was Classification and is Numbers" in warnings(caplog)


def test_a_tokenizer_may_move_but_another_vocabulary_is_refused(tokenizer, tmp_path, caplog):
    (tmp_path / "texts.jsonl").write_text('{"text": "a red circle", "label": 1}\n' * 4)

    def loader(path):
        return load(tmp_path / "texts.jsonl", daliload.preset("bert_classification", tokenizer=str(path)))

    state = loader(tokenizer).state_dict()
    loader(shutil.copy(tokenizer, tmp_path / "moved.json")).load_state_dict(state)
    assert not warnings(caplog)
    (other := tokenizers.Tokenizer.from_file(tokenizer)).add_tokens(["novel"])
    other.save(str(tmp_path / "other.json"))
    with pytest.raises(ValueError, match="another vocabulary"):
        loader(tmp_path / "other.json").load_state_dict(state)
    loader(tmp_path / "other.json").load_state_dict(state, strict=False)
    assert "tokenizer differs" in warnings(caplog)


def test_shards_of_other_byte_lengths_warn_and_another_selection_is_refused(tmp_path, caplog):
    state = load(write_shards(tmp_path, [4, 4], numbered), Numbers()).state_dict()
    write_shards(tmp_path, [4, 4], lambda numbers: numbered(numbers) | {f"{numbers[-1]:04d}.txt": "x" * 20000})
    load(tmp_path, Numbers()).load_state_dict(state)
    assert "same counts but other byte lengths" in warnings(caplog)
    one, other = (load(Source(tmp_path, keys=[key]), Numbers(), batch_size=1) for key in ("0001", "0002"))
    with pytest.raises(ValueError, match="selection of samples"):
        other.load_state_dict(one.state_dict())


def test_assigning_to_a_built_recipe_raises():
    recipe = small()
    with pytest.raises(AttributeError, match="`size` cannot be set"):
        recipe.size = 32
