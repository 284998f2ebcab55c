"""A setting decides, then what the data declares, then a known name. Anything else is refused."""

import datetime
import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from tokenizers import Tokenizer, models

import daliload
from daliload import DataError, Source
from tests.builders import (
    Captions,
    Numbers,
    encoded,
    keys,
    labelled,
    labels,
    load,
    picture,
    put,
    read,
    small,
    with_stand_ins,
    write_samples,
    write_tar,
)
from tests.servers import web_server


@pytest.fixture
def bert(tokenizer):
    return lambda **settings: daliload.preset("bert_classification", tokenizer=tokenizer, max_length=8, **settings)


def table(path, *lines):
    return put(path.parent, {path.name: "\n".join(lines) + "\n"}) / path.name


def photos(path, numbers):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": [picture()] * len(numbers), "label": numbers}), path)


def test_the_layout_is_a_frozen_value(tmp_path):
    put(tmp_path, ["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"])
    layout = load(Source(tmp_path, split="train"), batch_size=1).layout
    assert (layout.format, layout.split, layout.classes, layout.samples) == ("folders", "train", ("a", "b"), 2)
    assert (list(layout.splits), dict(layout.fields)) == (["train", "val"], {"image": "KEY.jpg", "label": "its folder"})
    assert pickle.loads(pickle.dumps(layout)) == layout
    with pytest.raises(AttributeError):
        layout.split = "val"
    with pytest.raises(TypeError):
        layout.fields["image"] = "png"


@pytest.mark.parametrize("extra", ["label_text", "category", "author"])
def test_only_known_columns_are_sentences(tmp_path, bert, extra):
    path = table(tmp_path / "a.csv", f"{extra},text,label", "yes,same,0", "no,same,1")
    ids = read(path, bert())["input_ids"]
    assert ids[0].tolist() == ids[1].tolist()


@pytest.mark.parametrize(
    ("header", "setting"),
    [
        ("left,right,label", "text_fields"),
        ("text,hypothesis,label", "text_fields"),
        ("text,sentence,label", "text_fields"),
        ("id,review,sentiment", "label_field='sentiment'"),
    ],
)
def test_columns_are_never_found_by_elimination(tmp_path, bert, header, setting):
    with pytest.raises(DataError, match=setting):
        load(table(tmp_path / "a.csv", header, "a,b,1"), bert())


def test_a_cards_configs_and_files_win_over_names(tmp_path):
    for name, numbers in {"one/test": [0], "one/rest": [1, 2], "two/train": [3]}.items():
        photos(tmp_path / f"{name}.parquet", numbers)
    files = [{"split": "train", "path": "one/test.*"}, {"split": "validation", "path": ["one/rest.parquet"]}]
    configs = [{"config_name": "first", "data_files": files}, {"config_name": "second", "data_dir": "two"}]
    put(tmp_path, {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n"})
    with pytest.raises(DataError, match="config='first'"):
        load(tmp_path)
    for config, split in (("first", "train"), ("first", "validation"), ("second", "train")):
        expected = datasets.load_dataset(str(tmp_path), config, split=split, cache_dir=tmp_path / ".hf")["label"]
        assert labels(Source(tmp_path, config=config, split=split)) == list(expected)


def test_two_series_of_shards_are_refused(tmp_path):
    for name in ("00000-of-00001", "00000-of-00002", "00001-of-00002"):
        photos(tmp_path / f"data/train-{name}.parquet", [int(name[4])])
    with pytest.raises(DataError, match="several series"):
        load(tmp_path)
    assert labels(tmp_path / "data/train-*-of-00002*") == [0, 1]


def test_a_data_sets_transform_is_applied():
    data = datasets.Dataset.from_dict({"cls": [1, 2]})
    data.set_transform(lambda rows: {"cls": [label - 1 for label in rows["cls"]]})
    assert labels(data, Numbers()) == [0, 1]


@pytest.mark.parametrize("declared", ["</s>", {"content": "</s>"}])
def test_the_declared_pad_token_pads(tmp_path, declared):
    put(tmp_path, {"tokenizer_config.json": {"pad_token": declared}})
    Tokenizer(models.WordLevel({"<pad>": 0, "</s>": 1, "a": 2}, "a")).save(str(tmp_path / "tokenizer.json"))
    for named in (tmp_path, tmp_path / "tokenizer.json"):
        recipe = daliload.preset("image_text", tokenizer=named, max_length=3, size=8)
        assert read([(picture(), "a")], recipe)["input_ids"].tolist() == [[2, 1, 1]]


def test_one_odd_row_is_one_bad_sample(tmp_path):
    rows = [json.dumps({"file_name": f"batch{n % 2}/{n}.jpg", "label": 9 - n}) for n in range(4)]
    put(tmp_path, [f"batch{n % 2}/{n}.jpg" for n in range(4)])
    table(tmp_path / "metadata.jsonl", "{", *rows)
    found = with_stand_ins(tmp_path, max_error_rate=0.5)
    assert (found["label"][1:].tolist(), found["__filler__"].tolist()) == ([9, 8, 7, 6], [True] + [False] * 4)


def test_a_split_column_in_any_shard_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for n, split in enumerate(("train", "train", "test")):
        pq.write_table(pa.table({"cls": [n], "split": [split]}), tmp_path / f"part-{n}.parquet")
    with web_server(tmp_path) as server:
        for path in (str(tmp_path), f"{server.url}/part-{{0..2}}.parquet"):
            assert labels(Source(path, split="test"), Numbers()) == [2]
            with pytest.raises(DataError, match="holds the splits"):
                load(path, Numbers())


def test_split_acts_or_is_refused_on_every_kind_of_source(tmp_path):
    tars = [write_tar(tmp_path / f"tars/{name}-0.tar", labelled([n])) for n, name in enumerate(("train", "val"))]
    rows = [{"cls": n, "split": name} for n, name in enumerate(("train", "validation"))]
    renamed = table(tmp_path / "a.csv", "cls,set", "0,train", "1,val")
    for source in (tars, rows, datasets.Dataset.from_list(rows)):
        assert labels(Source(source, split="val"), Numbers()) == [1]
    assert labels(Source(renamed, split="val", modality_name_map={"set": "split"}), Numbers()) == [1]
    for source in (tars[0], renamed, [{"cls": 0}], put(tmp_path / "loose", {"0.cls": 0})):
        with pytest.raises(DataError, match="no split 'val'"):
            load(Source(source, split="val"), Numbers())
        assert labels(Source(source, split="train?"), Numbers())[0] == 0


@pytest.mark.parametrize("setting", [{"max_samples": 1}, {"image_root": "."}, {"config": "a"}])
def test_a_setting_that_cannot_act_is_refused(tmp_path, setting):
    with pytest.raises((DataError, ValueError), match=next(iter(setting))):
        load(Source(write_tar(tmp_path / "a.tar", labelled(range(4))), **setting))


def test_an_exclude_list_must_name_a_sample(tmp_path):
    for source, key in ((write_tar(tmp_path / "a.tar", labelled(range(4))), "0003"), ([{"cls": 0}] * 4, "3")):
        with pytest.raises(DataError, match="`exclude` names no sample"):
            load(source, Numbers(), exclude=[f"{key}.jpg"])
        assert key not in read(source, Numbers(), exclude=["other", key])["__key__"]
        assert key in read(source, Numbers(), exclude=[])["__key__"]


@pytest.mark.parametrize("start", [datetime.date(2020, 1, 2), "2020-01-02", "2020-01-02T01:00+01:00"])
def test_where_compares_dates(tmp_path, start):
    days = [datetime.date(2019, 12, 31), datetime.date(2020, 1, 2), datetime.date(2020, 10, 1)]
    pq.write_table(pa.table({"cls": range(3), "day": days}), typed := tmp_path / "a.parquet")
    spelt = table(tmp_path / "a.csv", "cls,day", "0,2020-01-01 23:59:59", "1,2020/1/2", "2,2020.10.01")
    for path in (typed, spelt):
        assert labels(Source(path, where=[("day", ">=", start)]), Numbers()) == [1, 2]
        assert labels(Source(path, where=[("day", "==", start)]), Numbers()) == [1]
    with pytest.raises(DataError, match="no date with its year first"):
        load(Source(table(tmp_path / "b.csv", "cls,day", "0,3/1/2019"), where=[("day", ">=", start)]), Numbers())


def test_where_never_orders_numbers_or_dates_as_texts(tmp_path):
    with pytest.raises(ValueError, match="year first"):
        Source(tmp_path, where=[("day", ">", "1/2/2020")])
    with pytest.raises(DataError, match="give a number"):
        labels(Source(table(tmp_path / "a.csv", "cls", "6", "10"), where=[("cls", ">", "5")]), Numbers())


def test_ids_patterns_and_an_imagefolders_root_load(tmp_path):
    put(tmp_path, ["set/train/007.jpg", "set/train/8.png"])
    assert keys(tmp_path / "set/train/*.jpg") == ["007"]
    ids = table(tmp_path / "ids.csv", "id,label", "007,4", "8,5")
    assert labels(Source(ids, image_root=tmp_path / "set/train")) == [4, 5]
    table(tmp_path / "set/train/metadata.csv", "file_name,text", "8.png,b", "007.jpg,a")
    assert read(tmp_path / "set", Captions())["caption"] == ["b", "a"]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_twelve_bit_scan_needs_image_bits(format):
    scan = np.linspace(0, 4095, 256).reshape(16, 16).astype(np.uint16)
    items, recipe = [(encoded(Image.fromarray(scan), format), 0)], small(crop="none", dtype="uint8")
    for bits in (None, 10):
        with pytest.raises(DataError, match="image_bits=12"):
            labels(Source(items, image_bits=bits), recipe)
    for bits in (12, 16):
        shown = read(Source(items, image_bits=bits), recipe)["image"][0, 0].numpy()
        assert np.abs(shown - scan / (2**bits - 1) * 255).max() <= 1


def test_a_list_of_captions_in_a_cell_is_a_list(tmp_path, tokenizer):
    recipe = daliload.preset("image_text", tokenizer=tokenizer, max_length=6, size=8)
    path = table(
        put(tmp_path, ["1.jpg"]) / "a.csv", "image,caption", "1.jpg,\"['a', 'a']\"", '1.jpg,"[""a""]"', "1.jpg,a"
    )
    assert len(read(path, recipe)["input_ids"].unique(dim=0)) == 1


def test_a_card_may_pick_images_or_list_bare_names(tmp_path):
    files = [{"split": split, "path": f"data/*/{split[1]}_*.jpg"} for split in ("train", "test")]
    card = f"---\nconfigs: {json.dumps([{'config_name': 'default', 'data_files': files}])}\n---\n"
    put(tmp_path / "a", {"README.md": card} | {f"data/{name}/{own}_1.jpg": None for name in "xy" for own in "re"})
    assert keys(Source(tmp_path / "a", split="test")) == ["x/e_1", "y/e_1"]
    old = put(tmp_path / "b", {"README.md": "---\nconfigs:\n- en\n- de\n---\n", "train.csv": "cls\n4\n"})
    assert labels(old, Numbers()) == [4]


def test_unrelated_tables_are_never_merged(tmp_path):
    put(tmp_path, {"train/a.jpg": None, "test/b.jpg": None})
    table(tmp_path / "sample_submission.csv", "id,label", "b,0")
    assert labels(table(tmp_path / "labels.csv", "id,label", "a,3")) == [3]
    with pytest.raises(DataError, match="all describe images"):
        load(tmp_path)


def recaptioned(folder, renames, **members):
    samples = [{"jpg": picture(), "json": {"caption": "old", "Synthetic": "new", "grade": 3}, **members}] * 2
    return Source(write_samples(folder / "0.tar", samples), modality_name_map=renames)


@pytest.mark.parametrize("members", [{}, {"txt": "older", "cls": 9}])
def test_a_renaming_reaches_the_keys_of_a_json(tmp_path, members):
    source = recaptioned(tmp_path, {"synthetic": "caption", "grade": "label"}, **members)
    assert (read(source, Captions())["caption"], labels(source)) == (["new"] * 2, [3] * 2)


@pytest.mark.parametrize("renames", [{"misspelt": "caption"}, {"misspelt": "caption", "grade": "label"}, {"a": "b"}])
def test_a_renaming_that_matches_nothing_is_refused(tmp_path, renames):
    with pytest.raises(DataError, match=f"renames '{next(iter(renames))}'.* in KEY.json: caption, Synthetic, grade"):
        read(recaptioned(tmp_path, renames, txt="a"), Captions())


def test_a_missing_field_lists_what_is_stored_and_guesses_nothing(tmp_path):
    table = put(tmp_path, {"0.jpg": None, "a.csv": "img,fine_label,coarse_label\n0.jpg,19,11"}) / "a.csv"
    with pytest.raises(DataError, match=r"They have: img, fine_label, coarse_label\..*\{'NAME': 'cls'\}"):
        labels(table)


def test_a_caption_may_be_empty_but_not_every_one(tmp_path):
    def table(*titles):
        return (
            put(tmp_path, {"0.jpg": None, "a.csv": "filepath,title\n" + "".join(f"0.jpg,{t}\n" for t in titles)})
            / "a.csv"
        )

    assert read(table("", "a"), Captions())["caption"] == ["", "a"]
    for source in (table("", ""), write_samples(tmp_path / "0.tar", [{"jpg": picture(), "txt": "\n"}] * 2)):
        with pytest.raises(DataError, match="empty in every sample"):
            read(source, Captions())


def test_one_file_name_among_keys_is_refused(tmp_path):
    source = write_samples(tmp_path / "0.tar", [{"jpg": picture(), "cls": 0}] * 3)
    with pytest.raises(DataError, match=r"'0002\.jpg'"):
        labels(source, exclude=["0001", "0002.jpg"])
    with pytest.raises(DataError, match=r"'0002\.jpg'"):
        labels(Source(source, keys=["0001", "0002.jpg"]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_tables_key_lists_and_captions_are_decoded_alike(tmp_path, encoding):
    texts = {"é.txt": "größe\r\n", "keys": "é\r\n"}
    put(tmp_path / "in", {"é.jpg": None, "a.jpg": None, "a.txt": "a", "é.txt": texts["é.txt"].encode(encoding)})
    put(tmp_path, {"keys": texts["keys"].encode(encoding), "a.csv": "path,text\nin/é.jpg,größe".encode(encoding)})
    for source in (Source(tmp_path / "in", keys=tmp_path / "keys"), tmp_path / "a.csv"):
        assert read(source, Captions())["caption"] == ["größe"]


@pytest.mark.parametrize("folder", ["@eaDir", "a/@eaDir/1.jpg", "#recycle", "$RECYCLE.BIN/S-1", "@Recycle"])
def test_a_nas_own_folders_hold_no_samples(tmp_path, folder):
    names = ["a/1.jpg", "b/1.jpg", f"{folder}/thumb.jpg"]
    for source in (put(tmp_path / "in", names), write_tar(tmp_path / "0.tar", dict.fromkeys(names, picture()))):
        assert labels(source) == [0, 1]


def test_names_that_only_begin_alike_are_samples(tmp_path):
    assert labels(put(tmp_path, ["cat/test.jpg", "cat/test_garden.png", "cat/sofa.jpg", "dog/1.jpg"])) == [0, 0, 0, 1]


def test_where_reads_thousands_that_leave_no_doubt(tmp_path):
    scores = ["0.5", '"1,200.75"', '"1.200,75"', '"1,200,000"', "1.200"]
    rows = "".join(f"0.jpg,{label},{score}\n" for label, score in enumerate(scores))
    table = put(tmp_path, {"0.jpg": None, "a.csv": "path,label,score\n" + rows}) / "a.csv"
    assert labels(Source(table, where=[("score", ">", 1200.5)])) == [1, 2, 3]


def test_our_own_manifest_is_not_left_out(tmp_path):
    daliload.pack({"train": range(2)}, lambda n: (n, {"jpg": picture(), "cls": n}), tmp_path, num_workers=0)
    assert "Left out" not in str(load(tmp_path / "train", batch_size=1).layout)
