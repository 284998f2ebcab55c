"""Finding the rows of a step, and taking them out of a run."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import DataError, Mixture, Part, Source
from tests.builders import (
    Numbers,
    assert_same,
    encoded,
    joined,
    labelled,
    levels,
    load,
    numbered,
    photo,
    read,
    small,
    with_stand_ins,
    write_shards,
    write_tar,
)


@pytest.mark.parametrize("workers", [0, 1])
def test_exclude_changes_only_those_rows_and_counts_no_error(shards, workers):
    unwanted, options = {f"{n:04d}" for n in range(0, 45, 2)}, {"drop_last": False, "num_workers": workers}
    with (
        load(shards, Numbers(), **options) as whole,
        load(shards, Numbers(), exclude=unwanted, on_error="raise", max_error_rate=0, **options) as loader,
    ):
        expected, found = joined(whole), joined(loader)
        assert (loader.state_dict(), loader.stats()["skipped"]) == (whole.state_dict(), 0)
    replaced = torch.tensor([key in unwanted for key in expected["__key__"]])
    assert torch.equal(found["__filler__"], replaced)
    assert torch.equal(found["label"][~replaced], expected["label"][~replaced])
    assert not unwanted & set(found["__key__"])


def test_a_few_samples_can_stand_in_for_an_excluded_window_but_none_cannot(shards):
    assert set(
        read(shards, Numbers(), exclude=[f"{n:04d}" for n in range(23)], shuffle_window=1)["label"].tolist()
    ) == {*range(23, 45)}
    with pytest.raises(DataError, match="leaves almost no sample"):
        read(shards, Numbers(), exclude=[f"{n:04d}" for n in range(45)], batch_size=1)
    with pytest.raises(ValueError, match="exclude='0001' cannot be read"):
        load(shards, exclude="0001")


def test_exclude_takes_the_file_that_check_writes_though_keys_are_odd_or_repeat(cli, tmp_path):
    odd = {f"{key}.{ext}": value for key in (" a", 'b\tc"', "é") for ext, value in (("jpg", b"bad"), ("cls", 9))}
    write_tar(tmp_path / "set/0.tar", labelled(range(4)) | odd)
    write_tar(tmp_path / "set/1.tar", labelled(range(4)) | {"0002.jpg": b"bad"})
    assert cli("check", "loader.source=set", "bad_keys=bad.txt")[0] == 1
    found = with_stand_ins("set", exclude="bad.txt", on_error="raise")
    assert found["__filler__"].nonzero().ravel().tolist() == [4, 5, 6, 9]


def test_explain_names_the_rows_that_each_rank_got_and_moves_nothing(shards, tmp_path):
    write_tar(tmp_path / "0.tar", labelled(range(100, 105)) | {"0102.cls": "bad"})
    mixture = Mixture([Part(Source(shards, keys=[f"{n:04d}" for n in range(9, 40)]), name="big"), Part(tmp_path)])
    options = {"epoch_size": 21, "drop_last": False, "world_size": 2, "lanes": 2, "max_error_rate": 1}
    first, rows = load(mixture, Numbers(), rank=0, **options), []
    for rank in range(2):
        with load(mixture, Numbers(), rank=rank, **options) as loader:
            for step, batch in enumerate(itertools.chain(loader, loader)):
                state, own = loader.state_dict(), loader.explain(step)
                assert own == first.explain(step, rank) and loader.state_dict() == state
                assert [row["key"] for row in own] == batch["__key__"]
                assert [row["stand_in"] or row["padding"] for row in own] == batch["__filler__"].tolist()
                rows += own
    assert sorted(row["position"] for row in rows if not row["padding"]) == list(range(42))
    assert all((row["part"], "shard-" in row["shard"]) == ("big", True) for row in rows if row["key"] < "0100")
    assert {row["part"] for row in rows if row["stand_in"]} == {1}


def test_explain_gives_the_crop_that_the_batch_shows(tmp_path):
    write_tar(tmp_path / "0.tar", {f"{n}.{e}": v for n in range(8) for e, v in (("png", photo(n)), ("cls", n))})
    with load(tmp_path, small(mean=0, std=1, interpolation="bilinear"), batch_size=8) as loader:
        for pixels, row in zip(next(iter(loader))["image"], loader.explain(0), strict=True):
            top, left, height, width = row["crops"]["image"]["box"]
            crop = photo(int(row["key"])).crop((left, top, left + width, top + height)).resize((16, 16), Image.BILINEAR)
            assert np.abs(levels(pixels) - np.array(crop)[:, :: -1 if row["crops"]["image"]["flip"] else 1]).mean() < 3


def test_explain_refuses_a_step_of_an_earlier_phase(shards, tmp_path):
    before = load(shards, Numbers(), epoch_size=40)
    list(itertools.islice(before, 3))
    after = load(Mixture([Part(shards), Part(write_shards(tmp_path, [9], numbered))]), Numbers(), epoch_size=40)
    after.continue_from(before.state_dict())
    assert [row["key"] for row in after.explain(3)] == next(iter(after))["__key__"]
    with pytest.raises(ValueError, match="earlier phase"):
        after.explain(2)


def test_preview_draws_the_step_and_rank_that_it_is_given(cli, tmp_path):
    colours = [(250, 10 * n, 7) for n in range(12)]
    for n, colour in enumerate(colours):
        write_tar(
            tmp_path / f"set/{n:02d}.tar", {f"{n}.png": encoded(Image.new("RGB", (9, 9), colour), "PNG"), f"{n}.cls": 0}
        )
    run = ["loader.source=set", "loader.batch_size=2", "loader.world_size=2"]
    assert cli("preview", *run, "step=4", "rank=1")[0] == 0
    shown = {colour for count, colour in Image.open("batch.png").convert("RGB").getcolors(2**24) if count > 999}
    rows = load("set", batch_size=2, rank=1, world_size=2).explain(4)
    assert {n for n, one in enumerate(colours) if any(np.abs(np.subtract(one, own)).max() < 3 for own in shown)} == {
        int(row["key"]) for row in rows
    }
    assert cli("preview", "loader.source=set", "rank=1")[0] != 0


def test_a_fixed_epoch_repeats_its_order_and_its_draws(shards):
    with load(shards, Numbers(), fixed_epoch=True, num_workers=1) as loader:
        expected = read(shards, Numbers(), shuffle=True, batch_size=4)
        assert_same(joined(loader), expected)
        assert_same(joined(loader), expected)
        loader.set_epoch(7)
        assert_same(joined(loader), expected)


def test_bert_classification_names_its_labels_as_transformers_does(tokenizer, tmp_path):
    (tmp_path / "train.csv").write_text("sentence,label\nfine,1\npoor,0\n")
    (tmp_path / "test.csv").write_text("sentence\nfine\n")
    recipe = daliload.preset("bert_classification", tokenizer=tokenizer, transformers_format=True)
    train, test = (read(tmp_path / name, recipe, with_info=False) for name in ("train.csv", "test.csv"))
    assert train.pop("labels").tolist() == [1, 0]
    assert train.keys() == test.keys() == {"input_ids", "token_type_ids", "attention_mask"}
