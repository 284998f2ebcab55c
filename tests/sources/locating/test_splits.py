"""Splits are never merged unasked, and a class is a class whatever it is called."""

import pytest
from torchvision.datasets import ImageFolder

from daliload import DataError, Source
from tests.builders import Photos, keys, labelled, labels, load, pictures, put, warnings, write_tar


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ("train_shard_0", "val_shard_0"),
        ("train0", "val0"),
        ("train-00000", "eval-00000"),
        ("TRAIN.0", "Test.0"),
        ("cocoTraining1", "cocoValidation1"),
        ("trainset", "testset"),
        ("my_test_data-train-0", "my_test_data-dev-0"),
        ("shard-0", "val-0"),
        ("train-00000-of-00001", "unsupervised-00000-of-00001"),
    ],
)
@pytest.mark.parametrize("pattern", ["", "/*.tar"])
def test_shards_side_by_side(tmp_path, own, other, pattern):
    write_tar(tmp_path / f"{own}.tar", labelled([1]))
    write_tar(tmp_path / f"{other}.tar", labelled([2]))
    with pytest.raises(DataError, match=r"holds the splits .* split="):
        load(f"{tmp_path}{pattern}")
    assert labels(Source(f"{tmp_path}{pattern}", split="train")) == [1]
    assert sorted(labels(Source(f"{tmp_path}{pattern}", split="all"))) == [1, 2]
    assert labels([tmp_path / f"{own}.tar", tmp_path / f"{other}.tar"]) == [1, 2]


def test_a_suffix_makes_a_split_of_its_own_but_a_counter_does_not(tmp_path):
    for number, name in enumerate(["train_aa", "train_ab", "dev_matched", "dev_mismatched"]):
        write_tar(tmp_path / f"{name}.tar", labelled([number]))
    assert labels(Source(tmp_path, split="train")) == [0, 1]
    assert labels(Source(tmp_path, split="dev_mismatched")) == [3]
    with pytest.raises(DataError, match="no split 'dev'"):
        load(Source(tmp_path, split="dev"))


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*.tar", "/**/*.tar"])
def test_folders_of_shards(tmp_path, pattern):
    write_tar(tmp_path / "Train/0.tar", labelled([1]))
    write_tar(tmp_path / "Val/0.tar", labelled([2]))
    with pytest.raises(DataError, match="holds the splits"):
        load(f"{tmp_path}{pattern}")
    assert labels(Source(f"{tmp_path}{pattern}", split="validation")) == [2]


@pytest.mark.parametrize(
    "template",
    [
        "{split}/{name}/1",
        "{split}2017/{name}/1",
        "seg_{split}/{name}/1",
        "data/{split}/{name}/1",
        "{name}/{split}/1",
        "{name}/{split}_1",
    ],
)
@pytest.mark.parametrize("splits", [("train", "val"), ("Training", "TEST")])
def test_loose_files(tmp_path, template, splits):
    put(tmp_path, [template.format(split=split, name=name) + ".jpg" for split in splits for name in "ab"])
    with pytest.raises(DataError, match="holds the splits"):
        load(tmp_path, Photos())
    assert labels(Source(tmp_path, split="train")) == [0, 1]
    assert len(keys(Source(tmp_path, split="all"))) == 4


def test_folders_inside_a_tar(tmp_path):
    path = write_tar(
        tmp_path / "a.tar",
        pictures(["x/train/a/1.jpg", "x/train/b/1.jpg", "x/train/c/1.jpg", "x/val/c/1.jpg", "x/val/a/1.jpg"]),
    )
    with pytest.raises(DataError, match="holds the splits train, val"):
        load(path)
    assert labels(Source(path, split="val")) == [2, 0]


@pytest.mark.parametrize(
    "odd", ["train", "test", "image", "images", "rgb", "label", "labels", "cls", "class", "text", "test_tube"]
)
@pytest.mark.parametrize("numbers", [(1, 1, 1), (1, 2, 3)])
def test_any_name_is_a_class(tmp_path, caplog, odd, numbers):
    put(tmp_path, [f"{name}/{number}.jpg" for name, number in zip(("bus", odd, "zebra"), numbers, strict=True)])
    assert labels(tmp_path) == ImageFolder(tmp_path).targets
    assert not warnings(caplog)


def test_classes_that_are_all_named_as_fields_or_splits(tmp_path):
    put(tmp_path / "a", ["image/1.jpg", "label/1.jpg"])
    assert labels(tmp_path / "a") == [0, 1]
    put(tmp_path / "b", [f"{split}/{name}/1.jpg" for split in ("train", "val") for name in ("test", "train", "zebra")])
    assert labels(tmp_path / "b/val") == labels(Source(tmp_path / "b", split="train")) == [0, 1, 2]
    put(tmp_path / "c", ["train/1.jpg", "test/1.jpg"])
    assert labels(Source(tmp_path / "c", classes=["train", "test"])) == [1, 0]


def test_folders_that_may_be_classes_or_modalities_are_refused(tmp_path):
    put(tmp_path, ["image/1.jpg", "cat/1.jpg"])
    with pytest.raises(DataError, match=r"classes or modalities.*\[image\].*classes="):
        load(tmp_path, Photos())
    assert keys(f"{tmp_path}/[image]") == ["1"]
    assert keys(Source(tmp_path, classes=["cat", "image"])) == ["cat/1", "image/1"]


def test_a_split_that_is_not_there_is_refused(tmp_path):
    put(tmp_path, ["a/1.jpg", "b/1.jpg"])
    with pytest.raises(DataError, match="no split 'val'"):
        load(Source(tmp_path, split="val"))
    assert labels(Source(tmp_path, split="val?")) == [0, 1]


def test_the_same_shard_in_two_forms_is_refused(tmp_path):
    write_tar(tmp_path / "0.tar", labelled([1]))
    write_tar(tmp_path / "0.tar.gz", labelled([1]), "w:gz")
    with pytest.raises(DataError, match="the same data twice"):
        load(tmp_path)
