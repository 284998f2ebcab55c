"""`Source(weights=...)`."""

import json
from collections import Counter

import numpy as np
import pytest

from daliload import DataError, Mixture, Part, Source
from daliload.recipes.fields import LABEL
from tests.builders import Numbers, assert_same, joined, load, picture, put, read, write_shards


@pytest.fixture(scope="module")
def by_class(tmp_path_factory):
    """90, 24 and 6 samples of three classes, in shards that are sorted by class. A sample's weight is its class."""
    labels = np.repeat([0, 1, 2], [90, 24, 6]).tolist()

    def members(numbers):
        return {
            f"{n:04d}.{ext}": own
            for n in numbers
            for ext, own in (("cls", labels[n]), ("json", {"W": labels[n]}), ("jpg", picture()))
        }

    return write_shards(tmp_path_factory.mktemp("sorted"), [40, 40, 20, 20], members)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ("balanced", [40, 40, 40]),
        ({0: 0.1, "2": 3}, [9, 24, 18]),
        ("w", [0, 24, 12]),
        (np.repeat([0.5, 0, 2], [90, 24, 6]), [45, 0, 12]),
    ],
)
def test_each_class_has_its_share_of_a_pass(by_class, weights, expected):
    with load(Source(by_class, weights=weights), Numbers(), batch_size=1) as loader:
        assert len(loader) == sum(expected)
        for _ in range(3):
            assert np.abs(np.bincount(joined(loader)["label"], minlength=3) - expected).max() <= 2


def test_light_samples_take_turns_and_a_filter_holds(by_class):
    with load(Source(by_class, weights={0: 0.3}, where=[("w", "==", 0)]), Numbers(), batch_size=9) as loader:
        passes = [joined(loader)["__key__"] for _ in range(30)]
    assert {len(set(own)) for own in passes} == {27}
    assert {key for own in passes for key in own} == {f"{n:04d}" for n in range(90)}


def test_a_resume_on_more_ranks_is_exact_and_one_with_other_weights_is_refused(by_class):
    mixture, options = (
        Mixture([Part(Source(by_class, weights="balanced")), Part(by_class)]),
        {"epoch_size": 240, "lanes": 2},
    )
    with load(mixture, Numbers(), batch_size=8, **options) as loader:
        next(batches := iter(loader))
        state, expected = loader.state_dict(), joined(batches)
    ranks = [load(mixture, Numbers(), rank=rank, world_size=2, **options) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(state)
    assert_same(joined(batch for step in zip(*ranks, strict=True) for batch in step), expected)
    with pytest.raises(ValueError, match="weights, is another"):
        load(Mixture([Part(Source(by_class, weights="w")), Part(by_class)]), Numbers(), **options).load_state_dict(
            state
        )


def test_a_weight_that_is_no_number_of_0_or_more_is_a_loss(tmp_path):
    cells = ["2", "", "-1", "inf", "x", *["1"] * 96]
    table = (
        put(tmp_path, {"a.csv": "label;weight\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells))}) / "a.csv"
    )
    recipe = Numbers()
    recipe.fields = {"number": LABEL}
    with load(Source(table, weights="weight"), recipe, drop_last=False) as loader:
        assert Counter(joined(loader)["label"].tolist()) == {0: 2} | dict.fromkeys(range(5, 101), 1)
        assert loader.stats()["lost"] == {"bad weights": 4}
    with pytest.raises(DataError, match="4 samples have no weight"):
        read(Source(table, weights="weight"), recipe, on_error="raise")


@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        ("weight", {}, "Check the column's name"),
        ([1, 2], {}, "each of the 120"),
        (np.full(120, 1 / 120), {}, "add up to 1,"),
        ({"cat": 2}, {}, "names the class 'cat'"),
        ("balanced", {"evaluation": True}, "evaluation"),
    ],
)
def test_weights_that_cannot_act_are_refused(by_class, weights, options, cause):
    with pytest.raises((ValueError, DataError), match=cause):
        load(Source(by_class, weights=weights), **options)


def test_check_gives_each_classs_share(by_class, cli):
    assert (
        cli("check", f"loader.source={by_class}", "storage.weights=balanced", "json=a.json", "loader.num_workers=0")[0]
        == 0
    )
    with open("a.json") as file:
        assert json.load(file)["sources"][0]["shares"] == pytest.approx(dict.fromkeys("012", 1 / 3))


def test_weights_that_are_edited_in_place_hold(tmp_path):
    put(tmp_path, {"0.cls": 0, "1.cls": 1})
    for heavy in range(2):
        put(tmp_path, {f"{n}.json": {"w": 2 * (n == heavy)} for n in range(2)})
        assert read(Source(tmp_path, weights="w"), Numbers())["label"].tolist() == [heavy] * 2
