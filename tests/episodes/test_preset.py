import itertools

import numpy as np
import pytest

from tests.builders import joined, load, photo
from tests.episodes.builders import all_states, episodes, packed, preset, rows, states

STORED = episodes()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("episodes"), STORED)


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """Every frame is the same photo."""
    steps = [{"image": np.asarray(photo(0))} for _ in range(8)]
    return packed(tmp_path_factory.mktemp("still"), [steps])


def test_a_pass_has_each_step_once_and_an_episodes_steps_are_shuffled_apart(folder):
    with load(folder, preset(features=["state"])) as loader:
        first, second = (states(joined(loader)) for _ in range(2))
    assert sorted(first) == sorted(second) == all_states(STORED)
    assert first != second
    neighbours = sum(later == (number, step + 1) for (number, step), later in itertools.pairwise(first))
    assert neighbours < 5


def test_the_last_steps_get_no_rows_but_stay_in_windows(folder):
    batch = rows(folder, preset(drop_last_steps=3, window={"action": [3]}))
    assert states(batch) == [(1, 0), (1, 1), (1, 2), (1, 3), (3, 0), (3, 1), (4, 0)]
    assert (-batch["action"][:, 0, 1]).tolist() == [3, 4, 5, 6, 3, 4, 3]
    assert not batch["action_is_pad"].any()


def test_nothing_is_augmented_unless_it_is_asked_for(still):
    with load(still, preset()) as loader:
        images = joined(loader)["image"]
    assert (images == images[0]).all()
    assert np.abs(images[0].permute(1, 2, 0).numpy() * 255 - photo(0)).mean() < 6  # It is stored as a JPEG.


@pytest.mark.parametrize("settings", [{"crop_fraction": 0.6}, {"color_jitter": 0.4}, {"flip": 0.5}])
def test_one_augmentation_serves_a_whole_window_and_an_evaluation_has_none(still, settings):
    recipe = preset(window={"image": [-1, 0, 1]}, size=16, **settings)
    with load(still, recipe) as loader:
        images = joined(loader)["image"]
    assert images.shape == (8, 3, 3, 16, 16)
    assert (images == images[:, :1]).all()
    assert not (images == images[0]).all()
    evaluated = rows(still, recipe)["image"]
    assert (evaluated == evaluated[0]).all()


@pytest.mark.parametrize("offsets", [[], [0.1, 0.2], 3, range(10**12), [[0]]])
def test_a_window_is_a_list_of_whole_steps(offsets):
    with pytest.raises(ValueError, match="whole steps"):
        preset(window={"action": offsets})


def test_explain_names_each_rows_step(folder):
    with load(folder, preset()) as loader:
        explained = [(int(row["key"]), row["span"]) for row in loader.explain(0)]
        assert explained == states(next(iter(loader)))
