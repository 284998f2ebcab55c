"""Which files make a sample, and which number its class has."""

import itertools
import json
import re

import datasets
import pytest
import webdataset
from torchvision.datasets import ImageFolder

import daliload
from daliload import DataError, Source
from tests.builders import (
    Photos,
    keys,
    labelled,
    labels,
    load,
    picture,
    pictures,
    put,
    read,
    with_stand_ins,
    write_samples,
    write_tar,
)

DOTTED = [f"pets/{name}.jpg" for name in ("cat", "cat.1", "cat.2", "IMG_1", "IMG_1.edited", "7", "7.5")]


def test_each_image_of_a_class_folder_is_a_sample(tmp_path):
    names = [*DOTTED, *(f"z/z{suffix}.jpg" for suffix in ("", ".1", ".2"))]
    assert labels(put(tmp_path / "loose", names)) == ImageFolder(tmp_path / "loose").targets
    assert labels(write_tar(tmp_path / "a.tar", pictures(names))) == [0] * 7 + [1] * 3


@pytest.mark.parametrize("ending", [".depth.png", ".seg.jpg", "_depth.png", "-mask.png"])
@pytest.mark.parametrize("recipe", [None, Photos()])
def test_a_companion_of_most_images_is_no_sample(tmp_path, ending, recipe):
    stems = [f"{name}/{n}" for name in "ab" for n in range(3)]
    put(tmp_path, [f"{stem}.jpg" for stem in stems] + [stem + ending for stem in stems[1:]])
    assert read(tmp_path, recipe)["__key__"] == stems
    assert "5 ." in str(load(tmp_path, recipe, batch_size=1).layout)
    assert len(read(Source(tmp_path, companions=[]), recipe)["__key__"]) == 11


@pytest.mark.parametrize(
    ("others", "ending"),
    [(["1.depth.png"], ".depth.png"), (["1.png", "2.png", "3.png"], ".png"), (["1.0.png", "2.0.png"], ".0.png")],
)
def test_images_that_may_be_samples_or_not_need_the_setting(tmp_path, others, ending):
    put(tmp_path, ["1.jpg", "2.jpg", "3.jpg", *others])
    with pytest.raises(DataError, match=re.escape(f"companions=[{ending!r}]")):
        keys(tmp_path)
    assert keys(Source(tmp_path, companions=[ending])) == ["1", "2", "3"]
    assert len(keys(Source(tmp_path, companions=[]))) == 3 + len(others)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (["0.jpg", "0.depth.png", "1.jpg", "2.jpg"], ["0", "1", "2"]),
        (["0.depth.png", "0.color.jpg", "1.depth.png", "1.color.jpg"], ["0.color", "1.color"]),
        (["0.jpg", "0.depth.png", "0.depth.json", "1.jpg", "1.depth.png", "1.depth.json"], ["0", "1"]),
        (["7.jpg", "7.5.jpg", "8.jpg", "9.jpg"], ["7", "7.5", "8", "9"]),
        (["0.jpg", "0_depth.png"], ["0", "0_depth"]),
    ],
)
def test_keys_in_a_tar_of_images(tmp_path, members, expected):
    assert keys(write_tar(tmp_path / "a.tar", pictures(members))) == expected


def test_dotted_keys_with_all_their_members_stay_samples(tmp_path):
    members = {
        f"{key}.{ext}": n if ext == "cls" else picture()
        for n, key in enumerate(["2", "2.0", "2.aug"])
        for ext in ("jpg", "cls")
    }
    assert labels(write_tar(tmp_path / "a.tar", members)) == [0, 1, 2]


@pytest.mark.parametrize("folder", ["", "data/"])
def test_otherwise_a_key_ends_at_the_first_dot_as_in_webdataset(tmp_path, folder):
    path = write_tar(
        tmp_path / "a.tar",
        {f"{folder}s{n}.{name}": v for n in range(5) for name, v in (("input.jpg", picture()), ("output.cls", n))},
    )
    found, expected = read(path), list(webdataset.WebDataset(path, shardshuffle=False))
    assert found["__key__"] == [sample["__key__"] for sample in expected]
    assert found["label"].tolist() == [int(sample["output.cls"]) for sample in expected]


def test_two_images_that_could_be_the_one_are_refused(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"s.a.jpg": picture(), "s.b.png": picture("b.png"), "s.out.cls": 3})
    with pytest.raises(DataError, match=r"modality_name_map=\{'a': 'image'\}"):
        load(path)
    assert labels(Source(path, modality_name_map={"b": "image"})) == [3]


def test_other_spellings_of_jpeg(tmp_path):
    assert len(keys(put(tmp_path, [f"{n}.{ext}" for n, ext in enumerate(["jpg", "JFIF", "jpe", "mpo", "pjpeg"])]))) == 5


SPLITS = {"train": ["b", "c", "e"], "val": ["a", "e"], "test": ["c", "d"]}
NUMBERS = {"b": 0, "c": 1, "e": 2, "a": 3, "d": 4}


def write_split(root, form, split, names):
    """Returns the split's own path."""
    if form == "folders":
        return put(root / split, [f"{name}/1.jpg" for name in names])
    if form == "folders in a tar":
        return write_tar(root / f"{split}.tar", pictures(f"{split}/{name}/1.jpg" for name in names))
    if form == "parquet":
        datasets.Dataset.from_dict({"image": [picture()] * len(names), "label": names}).to_parquet(
            root / f"{split}.parquet"
        )
        return root / f"{split}.parquet"
    if form == "csv":
        rows = [f"{split}{n}.jpg,{name}" for n, name in enumerate(names)]
        put(root, {f"{split}.csv": "\n".join(["path,label", *rows])} | {row[:-2]: None for row in rows})
        return root / f"{split}.csv"
    member = (lambda name: {"cls": name}) if form == "cls" else (lambda name: {"json": {"Label": name, "x": 1}})
    write_samples(root / split / "0.tar", [{"jpg": picture(), **member(name)} for name in names])
    return root / split


@pytest.mark.parametrize("form", ["folders", "folders in a tar", "parquet", "csv", "cls", "json"])
def test_a_class_has_one_number_in_every_split(tmp_path, form):
    paths = {split: write_split(tmp_path, form, split, names) for split, names in SPLITS.items()}
    for split, names in SPLITS.items():
        for source in (Source(tmp_path, split=split), paths[split]):
            assert labels(source) == [NUMBERS[name] for name in names]
            assert load(source, batch_size=1).classes == list(NUMBERS)
    assert labels(Source(paths["val"], classes=["e", "z", "a"])) == [2, 0]


def test_pack_keeps_the_labels_and_the_samples(cli, tmp_path):
    for split, names in SPLITS.items():
        put(tmp_path / "in" / split, [f"{name}/{file}" for name in names for file in ("1.jpg", "1.depth.png")])
    (tmp_path / "in/train/bb").mkdir()
    assert cli("pack", "source=in", "out=out", "shuffle=false")[0] == 0
    assert cli("pack", "source=in/val", "out=alone", "split=val", "shuffle=false")[0] == 0
    for split in SPLITS:
        assert labels(f"out/{split}") == labels(Source("in", split=split))
        assert keys(f"out/{split}") == keys(f"in/{split}")
        assert load(f"out/{split}", batch_size=1).classes == ["b", "bb", "c", "e", "a", "d"]
    assert labels("alone/val") == [4, 3]


def test_sentence_labels_have_the_training_splits_numbers(tmp_path, tokenizer):
    put(
        tmp_path,
        {f"{split}.tsv": "sentence\tlabel\n" + "".join(f"x\t{n}\n" for n in names) for split, names in SPLITS.items()},
    )
    recipe = daliload.preset("bert_classification", tokenizer=tokenizer)
    assert labels(tmp_path / "val.tsv", recipe) == labels(Source(tmp_path, split="val"), recipe) == [3, 2]


def test_class_folders_over_several_tars_and_under_one_folder(tmp_path):
    for name in "ab":
        write_tar(tmp_path / f"tars/{name}.tar", pictures([f"all/{name}/images/1.jpg"]))
    assert labels(tmp_path / "tars") == [0, 1]
    assert labels(put(tmp_path / "loose", ["all/a/1.jpg", "all/b/1.jpg"])) == [0, 1]
    with pytest.raises(DataError, match="has the field 'label'"):
        load(write_tar(tmp_path / "one.tar", pictures(["images/1.jpg", "images/2.jpg"])))


def test_a_missing_label_is_never_taken_from_the_folder_where_the_others_have_theirs(tmp_path):
    members = {
        f"{n % 2}/{name}": value for n in range(6) for name, value in labelled([n]).items() if name != "0003.cls"
    }
    assert with_stand_ins(write_tar(tmp_path / "a.tar", members))["__filler__"].nonzero().tolist() == [[3]]


def test_json_labels_win_over_folders_that_say_otherwise(tmp_path):
    files = [{f"0000{n // 2}/{n}.jpg": None, f"0000{n // 2}/{n}.json": json.dumps({"label": 9 - n})} for n in range(4)]
    assert labels(put(tmp_path, dict(itertools.chain.from_iterable(map(dict.items, files))))) == [9, 8, 7, 6]


def test_imagenets_records_need_a_label_offset(tmp_path):
    from tests.sources.formats.records import write_records

    path = write_records(
        tmp_path / "a.tfrecord", [{"image/encoded": picture(), "image/class/label": n} for n in (1, 1000)]
    )
    with pytest.raises(DataError, match="label_offset=-1"):
        labels(path)
    assert labels(Source(path, label_offset=0)) == [1, 1000]
    assert labels(Source(path, label_offset=-1)) == [0, 999]
    with pytest.raises(DataError, match="takes it below 0"):
        labels(Source(path, label_offset=-2))


def test_a_record_whose_length_spells_gzips_mark(tmp_path):
    from tests.sources.formats.records import example, write_records

    padding = 559_903 - (len(example({"image": picture(), "label": 3, "x": bytes(500_000)})) - 500_000)
    path = write_records(tmp_path / "a.tfrecord", [{"image": picture(), "label": 3, "x": bytes(padding)}])
    assert path.read_bytes().startswith(b"\x1f\x8b\x08")
    assert labels(path) == [3]


def test_a_preview_names_the_classes(cli, tmp_path, monkeypatch):
    from daliload.recipes.hooks.cards import Card

    said = []
    monkeypatch.setattr(Card, "say", lambda _, title, text: said.append(text))
    put(tmp_path / "in", ["ant/1.jpg", "bee/1.jpg"])
    assert cli("preview", "loader.source=in", "loader.batch_size=2")[0] == 0
    assert sorted(said) == ["0 (ant)", "1 (bee)"]
