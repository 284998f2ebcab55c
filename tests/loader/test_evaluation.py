"""An evaluation counts each good sample once, in a loop that knows nothing of stand-ins or padding."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import daliload
from daliload.base.config import names_in
from daliload.order.schedule import Schedule
from tests.builders import Numbers, assert_same, encoded, joined, labelled, load, photo, read, small, write_tar

SOUND = encoded(photo(0))
TABLE = SOUND.index(b"\xff\xc4") + 5
BAD = {"0002.jpg": b"", "0005.jpg": SOUND[:TABLE] + b"\xff" * 16 + SOUND[TABLE + 16 :], "0006.cls": "?"}
GOOD = [0, 1, 3, 4, 7, 9, 10, 11, 12]


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    return write_tar(tmp_path_factory.mktemp("flawed") / "0.tar", labelled(range(13)) | BAD)


@pytest.mark.parametrize(("ranks", "batch_size", "workers"), [(1, 1, 0), (1, 8, 1), (2, 4, 0), (3, 2, 0), (3, 1, 0)])
def test_a_plain_loop_meets_each_good_sample_once_with_its_own_pixels(flawed, ranks, batch_size, workers):
    options = {"batch_size": batch_size, "world_size": ranks, "num_workers": workers, "exclude": ["0008"]}
    epochs = [list(load(flawed, small(crop="center"), shuffle=False, rank=rank, **options)) for rank in range(ranks)]
    found = joined(batch for step in zip(*epochs, strict=True) for batch in step)
    assert_same(
        found,
        read([{"__key__": f"{n:04d}", "image": encoded(photo(n)), "label": n} for n in GOOD], small(crop="center")),
    )
    assert ranks > 1 or all(len(batch["label"]) for batch in epochs[0])


def test_rows_that_are_mixed_are_left_out_too(flawed):
    found = read(flawed, small(mixup=1.0, num_classes=13), batch_size=4, exclude=["0008"])
    assert (found["label"].tolist(), len(found["target"]), len(found["image"])) == (GOOD, 9, 9)


@given(st.integers(1, 80), st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 2]))
def test_no_rank_goes_without_a_sample_where_that_can_be_helped(count, groups, ranks, group_size):
    settings = {"epoch_size": count, "batch_size": groups * group_size, "drop_last": False, "world_size": ranks}
    schedules = [Schedule(**settings, rank=rank, group_size=group_size, even=True) for rank in range(ranks)]
    steps = [schedules[0].step_number(number) for number in range(schedules[0].steps_from(0) + 1)]
    assert list(map(schedules[0].after, steps[:-1])) == steps[1:]
    shares = [
        positions[~padding] for step in steps[:-1] for positions, padding in (own.positions(step) for own in schedules)
    ]
    assert np.concatenate(shares).tolist() == list(range(count))
    assert max(map(len, shares)) <= groups * group_size
    assert all(map(len, shares)) or count < ranks or groups == 1 or group_size > 1


@pytest.mark.parametrize("name", names_in("recipe"))
def test_every_preset_evaluates_each_sample_once_and_alike_in_every_epoch(demo, name):
    source, recipe = demo(name).source(), demo(name).recipe()
    with load(source, recipe, evaluation=True, batch_size=24, exclude=["0000003"]) as loader:
        first, second = list(loader), list(loader)
    keys = [key for batch in first for row in batch["__key__"] for key in np.atleast_1d(row)]
    rows_of = {n: 4 + n % 3 if name == "episodes" else 1 for n in range(32) if n != 3}
    assert sorted(keys) == [f"{n:07d}" for n, rows in rows_of.items() for _ in range(rows)]
    for one, other in zip(first, second, strict=True):
        assert_same(
            *(joined([{key: own for key, own in batch.items() if not isinstance(own, int)}]) for batch in (one, other))
        )


@pytest.mark.parametrize(
    ("name", "settings", "key"),
    [
        ("deit", {"vertical_flip": 0.5, "interpolation": "random", "mixup": 1.0}, "image"),
        ("image_text", {"color_jitter": 0.4, "random_erase": 1.0}, "image"),
        ("mae", {}, "pixel_values"),
        ("naflex", {}, "pixel_values"),
        ("fourm_tokenizer", {}, "rgb"),
        ("fourm7", {"modality_info": {"rgb@224": {"color_jitter": True}}}, "rgb@224/tensor"),
    ],
)
def test_no_pixel_of_an_evaluation_depends_on_a_draw(demo, name, settings, key):
    found = [read(demo(name).source(), demo(name).recipe(**settings), evaluation=True, seed=seed) for seed in (0, 1)]
    assert torch.equal(found[0][key], found[1][key])


def test_a_recipe_without_an_evaluation_form_and_settings_that_cannot_act_are_refused(shards):
    with pytest.raises(ValueError, match=r"Numbers has no evaluation form.*for_evaluation"):
        load(shards, Numbers(), evaluation=True)
    for name, value in {"shuffle": True, "drop_last": True, "epoch_size": 8, "repeats": 2}.items():
        with pytest.raises(ValueError, match=f"Leave out {name}"):
            load(shards, evaluation=True, **{name: value})
    with pytest.raises(ValueError, match="each part by itself"):
        load(daliload.Mixture([daliload.Part(shards)]), evaluation=True)


def test_gather_takes_anything_with_a_row_for_each_and_drops_stand_ins(flawed):
    batch = next(iter(loader := load(flawed, shuffle=False, drop_last=True)))
    labels, rows = batch["label"], [{"boxes": torch.ones(n, 4)} for n in range(4)]
    found = loader.gather(
        {"keys": batch["__key__"], "rows": rows, "rest": (labels.numpy(), None), "both": [labels, -labels]}
    )
    assert (found["keys"], [len(row["boxes"]) for row in found["rows"]]) == (["0000", "0001", "0003"], [0, 1, 3])
    assert [own.tolist() for own in (found["rest"][0], *found["both"])] == [[0, 1, 3], [0, 1, 3], [0, -1, -3]]
    for wrong in (labels.sum(), labels[:2], "text", batch["__key__"][:3]):
        with pytest.raises(ValueError, match="gather takes"):
            loader.gather(wrong)
    with pytest.raises(ValueError, match="cannot tell"):
        loader.gather([labels] * 4)
    with pytest.raises(ValueError, match="group of the loader's 2 ranks"):
        (other := load(flawed, rank=0, world_size=2)).gather(next(iter(other))["label"])


def test_batches_as_tuples_and_a_data_sets_length(shards):
    loader = load(shards, shuffle=False, as_tuple=("image", "label"))
    images, labels = next(iter(loader))
    assert (images.shape, labels.tolist(), len(loader.dataset)) == ((4, 3, 16, 16), [0, 1, 2, 3], 45)
    with pytest.raises(ValueError, match="names 'lable', and a batch has image, label"):
        next(iter(load(shards, as_tuple=["lable"])))
