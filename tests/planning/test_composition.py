"""Filters, weights, buckets, packing, groups, mixtures and exclusion work together."""

import itertools
import json
import os
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import DataError, Mixture, Part, Source
from daliload.steps import Mix
from tests.builders import Numbers, Photos, joined, load, numbered, photo, put, small, write_shards, write_tar
from tests.planning.arranged import (
    Arranged,
    batches_of,
    bucket_of,
    class_of,
    length_of,
    rows_on_ranks,
    score_of,
    write_set,
)

FEATURES = ("filter", "weights", "buckets", "packing", "groups", "mixture", "exclusion")
WEIGHTS = {0: 0, 1: 1, 2: 3}
EXCLUDED = range(1, 150, 9)
FIRST, SECOND = range(150), range(1000, 1060)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("composed")
    return write_set(root / "a", [40, 23, 50, 37]), write_set(root / "b", [31, 29], first=1000)


def run_with(features, sets):
    settings = {"where": [("score", ">", 1)]} if "filter" in features else {}
    settings |= {"weights": WEIGHTS} if "weights" in features else {}
    first, second = (Source(folder, **settings) for folder in sets)
    recipe = Arranged("buckets" in features, "packing" in features, "groups" in features)
    options = {"seed": len("".join(features)), "drop_last": False, "shuffle_window": 3}
    if "exclusion" in features:
        options["exclude"] = [f"{number:04d}" for number in EXCLUDED]
    if "mixture" in features:
        return Mixture([Part(first, 2), Part(second, 1)]), recipe, options | {"epoch_size": 1200}
    return first, recipe, options


def uses_of(number, features):
    """In a pass."""
    if ("filter" in features and score_of(number) <= 1) or ("exclusion" in features and number in EXCLUDED):
        return 0
    return WEIGHTS[class_of(number)] if "weights" in features else 1


@pytest.mark.parametrize("features", [*itertools.combinations(FEATURES, 2), FEATURES], ids="+".join)
def test_each_feature_holds_beside_the_others_and_after_a_resume_on_other_ranks(sets, features):
    source, recipe, options = run_with(features, sets)
    with load(source, recipe, batch_size=8, **options) as loader:
        batches = batches_of(loader)
        loader.set_epoch(0)
        list(itertools.islice(loader, 2))
        state = json.loads(json.dumps(loader.state_dict()))
    rows = [row for batch in batches for row in batch]

    uses = Counter(number for row in rows if not row["__filler__"] for number in row["numbers"])
    if "mixture" in features:
        for part in (FIRST, SECOND):
            expected = np.array([uses_of(number, features) for number in part])
            found = np.array([uses[number] for number in part])
            passes = found.sum() / expected.sum()
            assert passes > 1 and (np.abs(found - passes * expected) <= expected).all()
    else:
        assert uses == {number: count for number in FIRST if (count := uses_of(number, features))}
    assert all(uses_of(number, features) for row in rows for number in row["numbers"])

    if "packing" in features:
        assert max(sum(map(length_of, row["numbers"])) for row in rows) == 12
    if "buckets" in features:
        assert all(len({bucket for row in batch for bucket in row["buckets"]}) == 1 for batch in batches)
        assert all(len(set(map(bucket_of, row["numbers"]))) == 1 for row in rows)
        assert np.mean([row["buckets"][0] == bucket_of(row["numbers"][0]) for row in rows]) > 0.5
    if "groups" in features:
        assert [row["places"][0] for row in rows] == [0, 1] * (len(rows) // 2)
        assert all(one["shared"][0] == other["shared"][0] for one, other in zip(rows[::2], rows[1::2], strict=True))

    resumed = rows_on_ranks(source, recipe, 3, state, batch_size=2, **options)
    assert [row for row in resumed if not row["__filler__"]] == [row for row in rows[16:] if not row["__filler__"]]


@pytest.mark.parametrize("lanes", [1, 2])
def test_a_resume_within_a_larger_batch_splits_no_group_of_a_bucket(sets, lanes):
    recipe = Arranged(buckets=True, groups=True)
    recipe.bucket_run = 8
    options = {"drop_last": False, "lanes": lanes}
    whole = rows_on_ranks(sets[0], recipe, lanes, batch_size=2, **options)
    with load(sets[0], recipe, batch_size=2, rank=0, world_size=lanes, **options) as loader:
        next(iter(loader))
        resumed = rows_on_ranks(sets[0], recipe, 2 * lanes, loader.state_dict(), batch_size=8, **options)

    def real(rows):
        return sorted((row["numbers"], row["shared"], row["places"]) for row in rows if not row["__filler__"])

    assert real(resumed) == real(whole[2 * lanes :])


class MixedShapes(daliload.Recipe):
    fields = {"image": daliload.Field.image()}
    views = {"image": daliload.View(size=None, steps=[Mix()])}
    buckets = [(16, 8), (8, 16)]
    group_size = 2

    def plan(self, samples, random):
        sizes = samples.sizes("image")
        mixing = {"partner": 1 - 2 * random.places, "share": np.full(len(samples), 0.25)}
        shapes = np.array(self.buckets)[samples.buckets, ::-1]
        return {"image": daliload.Crops(np.column_stack([0 * sizes, sizes]), size=shapes, steps=[mixing])}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixup_works_within_buckets(device):
    items = [{"image": Image.new("RGB", (32, 16) if n % 2 else (16, 32), (10 * n,) * 3)} for n in range(16)]
    shapes = set()
    with load(items, MixedShapes(), device=device) as loader:
        for batch in loader:
            own = torch.tensor([10.0 * int(key) for key in batch["__key__"]]) / 255
            expected = 0.75 * own + 0.25 * own[[1, 0, 3, 2]]
            assert torch.allclose(batch["image"].cpu(), expected[:, None, None, None], atol=0.005)
            shapes.add(tuple(batch["image"].shape[2:]))
    assert shapes == {(8, 16), (16, 8)}


@pytest.mark.parametrize(
    ("settings", "attributes", "cause"),
    [
        ({"weights": "score"}, {"capacity": 12}, "a column of weights cannot act"),
        ({"weights": np.ones(150)}, {"capacity": 12}, "an array of weights cannot act"),
        ({}, {"buckets": [(1, 1)] * 3, "group_size": 4, "bucket_run": 6}, "multiple of group_size"),
        ({}, {"buckets": [(1, 1)] * 3, "group_size": 8}, "set the recipe's bucket_run"),
        ({}, {"bucket_run": 8}, "has no `buckets`"),
    ],
)
def test_what_cannot_be_defined_is_refused(sets, settings, attributes, cause):
    vars(recipe := Arranged()).update(attributes)
    with pytest.raises(ValueError, match=cause):
        load(Source(sets[0], **settings), recipe)


@pytest.mark.parametrize(
    ("arrangement", "settings"),
    [
        ({"buckets": True}, {}),
        ({}, {"weights": "balanced"}),
        ({}, {"weights": "score"}),
        ({}, {"weights": np.arange(400) % 3 / 2, "where": [("score", ">", 1)]}),
        ({"buckets": True}, {"weights": {0: 0.3, 2: 2.5}, "where": [("score", ">", 1)]}),
        ({"buckets": True, "packing": True}, {"weights": "balanced"}),
        ({"packing": True}, {}),
    ],
)
@pytest.mark.parametrize("left", [700, 30_000])
def test_after_a_cut_no_other_shards_sample_moves(tmp_path, arrangement, settings, left):
    source = Source(write_set(tmp_path, [20] * 20), samples_per_shard=20, **settings)
    with load(source, Arranged(**arrangement), drop_last=False) as loader:
        state = json.loads(json.dumps(loader.state_dict()))
        before = [row for _ in range(2) for batch in batches_of(loader) for row in batch]
    os.truncate(tmp_path / "shard-017.tar", left)
    for _ in range(2):  # A state that is saved after that goes on too.
        with load(source, Arranged(**arrangement), drop_last=False) as loader:
            loader.load_state_dict(state)
            state = loader.state_dict()
            after = [row for _ in range(2) for batch in batches_of(loader) for row in batch]
        pairs = list(zip(before, after, strict=True))
        assert all(old == new for old, new in pairs if not 340 <= old["numbers"][0] < 360)
        assert any(old != new for old, new in pairs)


def test_a_first_shard_that_is_cut_within_its_first_sample_does_not_hide_the_fields(tmp_path):
    write_shards(tmp_path, [4, 4])
    os.truncate(tmp_path / "shard-000.tar", 700)
    batches = load(Source(tmp_path, samples_per_shard=4), shuffle=False)
    assert joined(batches)["label"].tolist() == [4, 5, 6, 7]


def test_a_cut_hides_no_change_of_the_weights(tmp_path):
    write_set(tmp_path, [20])
    state = load(Source(tmp_path, samples_per_shard=20, weights={0: 2}), Arranged()).state_dict()
    os.truncate(tmp_path / "shard-000.tar", 17 * 3072)
    with pytest.raises(ValueError, match="weights, is another"):
        load(Source(tmp_path, samples_per_shard=20, weights={0: 1.5}), Arranged()).load_state_dict(state)


@pytest.mark.parametrize("damage", [{"seed": 1}, {"epoch_size": 8}])
def test_a_refused_state_changes_nothing(sets, damage):
    state = load(sets[0], Arranged(buckets=True), batch_size=8).state_dict()
    state["fingerprint"] |= damage
    loader = load(sets[0], Arranged(buckets=True), batch_size=2)
    with pytest.raises(ValueError, match=next(iter(damage))):
        loader.load_state_dict(state)
    assert batches_of(loader) == batches_of(load(sets[0], Arranged(buckets=True), batch_size=2))


@pytest.mark.parametrize("wrapped", [list, lambda items: torch.utils.data.Subset(items, range(len(items)))])
def test_a_resume_on_items_in_another_order_is_refused_and_one_with_a_mended_item_is_not(wrapped):
    items = [{"cls": number} for number in range(20)]
    state = load(wrapped(items), Numbers()).state_dict()
    load(wrapped([{"cls": 77}, *items[1:]]), Numbers()).load_state_dict(state)
    with pytest.raises(ValueError, match="have moved"):
        load(wrapped([items[1], items[0], *items[2:]]), Numbers()).load_state_dict(state)


@pytest.mark.parametrize(
    "image_of",
    [
        lambda root, n: photo(n, 16, 16),
        lambda root, n: np.pad(np.asarray(photo(n, 16, 16)), ((6, 6), (6, 6), (0, 0))),
        lambda root, n: str(put(root / f"scene{n}", ["rgb.jpg"]) / "rgb.jpg"),
    ],
)
def test_a_list_is_known_by_its_images_wherever_they_lie_and_by_nothing_unread(tmp_path, image_of):
    def items(folder):
        return [{"image": image_of(tmp_path / folder, n), "unread": f"{folder} {n}"} for n in range(8)]

    state = load(items("here"), Photos()).state_dict()
    load(items("moved"), Photos()).load_state_dict(state)
    with pytest.raises(ValueError, match="have moved"):
        load(items("here")[::-1], Photos()).load_state_dict(state)


def test_a_resume_with_labels_from_another_column_is_refused(tmp_path):
    table = put(tmp_path, {"t.csv": "fine,coarse\n" + "3,1\n" * 4}) / "t.csv"
    fine, coarse = (load(Source(table, modality_name_map={name: "cls"}), Numbers()) for name in ("fine", "coarse"))
    with pytest.raises(ValueError, match="labels in fine"):
        coarse.load_state_dict(fine.state_dict())


def test_a_resume_with_another_label_offset_is_refused(sets):
    state = load(sets[0], Arranged()).state_dict()
    load(Source(sets[0], label_offset=0), Arranged()).load_state_dict(state)
    with pytest.raises(ValueError, match="label_offset=0, which is now 1"):
        load(Source(sets[0], label_offset=1), Arranged()).continue_from(state)


class Shifted(Numbers):
    def __init__(self, shift, unrelated=None):
        self.shift = shift
        self.unrelated = unrelated

    def _shifted(self, labels):
        return labels + self.shift

    def finish(self, batch):
        return batch | {"label": self._shifted(batch["label"])}


class Doubled(Shifted):
    def _shifted(self, labels):
        return labels + 2 * self.shift


def shifted_by(recipe, batch):
    return batch | {"label": batch["label"] + recipe.shift}


class ShiftedElsewhere(Numbers):
    def __init__(self, shift):
        self.shift = shift

    def finish(self, batch):
        return shifted_by(self, batch)


@pytest.mark.parametrize(
    ("loaders", "first", "second", "shift"),
    [
        (None, Shifted(10), Shifted(10, "other"), 10),
        (Shifted(10), None, Numbers(), 10),
        (None, Shifted(10), Numbers(), None),
        (None, Numbers(), Shifted(10), None),
        (None, Shifted(10), Shifted(20), None),
        (Numbers(), None, Shifted(10), None),
        (None, Shifted(10), Doubled(10), None),
        (None, ShiftedElsewhere(10), ShiftedElsewhere(20), None),
    ],
)
def test_a_parts_finish_acts_or_is_refused(loaders, first, second, shift):
    mixture = Mixture([Part([{"cls": 0}], recipe=first), Part([{"cls": 1}], recipe=second)])
    options = {"batch_size": 16, "epoch_size": 16, "num_workers": 0}
    if shift is None:
        with pytest.raises(ValueError, match="one `finish`"):
            daliload.Loader(mixture, loaders, **options)
    else:
        assert set(joined(daliload.Loader(mixture, loaders, **options))["label"].tolist()) == {shift, shift + 1}


def test_a_row_without_a_label_is_ignored_by_a_loss(tmp_path):
    put(tmp_path, ["a/cat/1.jpg", "a/dog/2.jpg", "b/3.jpg"])
    mixture = Mixture([Part(tmp_path / "a"), Part(tmp_path / "b", recipe=daliload.preset("images", size=16))])
    batch = joined(load(mixture, small(), epoch_size=16))
    assert dict(zip(batch["__key__"], batch["label"].tolist(), strict=True)) == {"cat/1": 0, "dog/2": 1, "3": -100}


def test_a_mixture_with_buckets_has_all_keys_in_every_batch(sets):
    class Wider(Arranged):
        def plan(self, samples, random):
            return super().plan(samples, random) | {"more": np.ones((len(samples), 2))}

    mixture = Mixture([Part(sets[0]), Part(sets[1], recipe=Wider(buckets=True))])
    batches = list(load(mixture, Arranged(buckets=True), epoch_size=64))
    assert {(batch["numbers"][0][0] in SECOND, batch["more"].sum().item()) for batch in batches} == {
        (True, 8),
        (False, 0),
    }


@pytest.mark.parametrize("declared", [None, 6])
def test_shards_that_are_sorted_by_class_need_a_window_and_mixed_ones_none(tmp_path, declared):
    for shard in range(70):
        write_tar(tmp_path / f"sorted/{shard}.tar", {f"{shard}_{n}.cls": shard for n in range(6)})
        write_tar(tmp_path / f"mixed/{shard}.tar", {f"{shard}_{n}.cls": (shard + n * n) % 3 for n in range(6)})
        write_tar(tmp_path / f"faces/{shard}.tar", {f"{shard}_{n}.cls": 20 * shard + n // 2 for n in range(40)})
    assert len(load(tmp_path / "faces", Numbers())) == 700
    write_shards(tmp_path / "unique", [6] * 70, numbered)
    with pytest.raises(DataError, match=r"sorted by class.*shuffle_window=70"):
        load(Source(tmp_path / "sorted", samples_per_shard=declared), Numbers())
    with load(
        Source(tmp_path / "sorted", samples_per_shard=declared), Numbers(), shuffle_window=70, batch_size=140
    ) as one:
        assert len(next(iter(one))["label"].unique()) > 50
    for name in ("mixed", "unique"):
        assert len(load(Source(tmp_path / name, samples_per_shard=declared), Numbers())) == 105


def test_an_evaluation_has_the_stored_order_with_lanes(shards):
    assert joined(load(shards, small(), evaluation=True, lanes=3))["label"].tolist() == list(range(45))
