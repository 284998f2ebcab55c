"""Tables, and the layouts that libraries write, against those libraries."""

import csv
import json

import datasets
import pyarrow.parquet
import pytest

import daliload
from daliload import DataError, Source
from daliload.sources.tables import delimited, json_rows
from tests.builders import Captions, Numbers, encoded, keys, labels, load, photo, put, read, warnings


def sized(root, names):
    """Each image is as high as 8 more than its place."""
    return put(root, {name: encoded(photo(0, 8, 8 + n)) for n, name in enumerate(names)})


def places(found):
    return (found["sizes"][:, 0] - 8).tolist()


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    getattr(datasets.Dataset.from_list(rows), f"to_{path.suffix[1:].replace('jsonl', 'json')}")(path)


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv", "metadata.parquet"])
@pytest.mark.parametrize("split", [None, "test"])
def test_an_imagefolder_is_read_as_hugging_face_reads_it(cli, tmp_path, caplog, name, split):
    for folder in [tmp_path / "in/train", tmp_path / "in/test"] if split else [tmp_path / "in"]:
        sized(folder, ["b/0.jpg", "a/1.jpg", "2.jpg", "unnamed.jpg"])
        rows = [("2.jpg", 5), ("b/0.jpg", 3), ("a/1.jpg", 4)]
        write_table(folder / name, [{"file_name": file, "text": f"{folder.name} {n}", "label": n} for file, n in rows])
    expected = datasets.load_dataset(
        "imagefolder", data_dir=tmp_path / "in", split=split or "train", cache_dir=tmp_path / "hf"
    )
    found = read(source := Source(tmp_path / "in", split=split), Captions(), on_error="raise")
    assert list(zip(found["caption"], found["sizes"][:, 0].tolist(), strict=True)) == [
        (r["text"], r["image"].height) for r in expected
    ]
    assert labels(source) == list(expected["label"])
    assert "unnamed.jpg" in warnings(caplog)
    assert cli("pack", "source=in", "out=out")[0] == 0
    assert sorted(read(f"out/{split or 'train'}", Captions())["caption"]) == sorted(found["caption"])
    assert sorted(labels(f"out/{split or 'train'}")) == [3, 4, 5]


def test_metadata_that_the_recipe_does_not_need_leaves_class_folders_as_they_are(tmp_path):
    put(tmp_path, {"b/1.jpg": None, "a/1.jpg": None, "metadata.csv": "file_name,label\nb/1.jpg,b\na/1.jpg,a\n"})
    assert keys(tmp_path) == read(tmp_path)["__key__"] == ["a/1", "b/1"]


def test_a_saved_data_set_is_what_its_state_lists(tmp_path):
    feature = datasets.Features({"cls": datasets.ClassLabel(names=["z", "y", "x"])})
    splits = {name: datasets.Dataset.from_dict({"cls": [2, 1, 0, 1]}, feature) for name in ("first", "second")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path, num_shards={"first": 2, "second": 1})
    saved = datasets.load_from_disk(tmp_path / "first")
    saved.map(lambda row: {"cls": 0})
    assert list(tmp_path.glob("first/cache-*.arrow"))
    assert labels(Source(tmp_path, split="first"), Numbers()) == list(saved["cls"])
    assert load(tmp_path / "first", Numbers()).classes == load(saved, Numbers()).classes == ["z", "y", "x"]
    for source in (tmp_path, datasets.DatasetDict(splits)):
        with pytest.raises(DataError, match="splits first, second"):
            load(source, Numbers())
    assert labels(Source(datasets.DatasetDict(splits), split="second"), Numbers()) == [2, 1, 0, 1]


def test_a_data_set_of_paths(tmp_path):
    paths = [str(sized(tmp_path, ["0.jpg", "1.jpg"]) / name) for name in ("1.jpg", "0.jpg")]
    plain = datasets.Dataset.from_dict({"image": paths, "text": ["a", "b"]})
    for dataset in (plain, plain.cast_column("image", datasets.Image())):
        assert places(read(dataset, Captions(), on_error="raise")) == [1, 0]


def test_img2datasets_loose_files(tmp_path, caplog):
    for shard in ("00000", "00001"):
        pyarrow.parquet.write_table(pyarrow.table({"caption": ["x"], "url": ["u"]}), tmp_path / f"{shard}.parquet")
        put(
            tmp_path,
            {f"{shard}_stats.json": {}, f"{shard}/0.jpg": None, f"{shard}/0.txt": shard, f"{shard}/0.json": {}},
        )
    assert read(tmp_path, Captions(), on_error="raise")["caption"] == ["00000", "00001"]
    assert not warnings(caplog)


@pytest.mark.parametrize("start", ["table", "working folder", "root", "image_root"])
def test_a_table_of_paths_as_open_clip_has_it(tmp_path, monkeypatch, start):
    folder = sized(tmp_path / ("data" if start == "table" else "elsewhere"), ["i/0.jpg", "i/1.jpg"])
    prefix = f"{folder}/" if start == "root" else ""
    put(tmp_path, {"data/a.csv": f"filepath\ttitle\n{prefix}i/1.jpg\ta, b\n{prefix}i/0.jpg\tc\n"})
    monkeypatch.chdir(folder if start == "working folder" else tmp_path)
    found = read(
        Source(tmp_path / "data/a.csv", image_root=folder if start == "image_root" else None), Captions(), num_workers=1
    )
    assert (places(found), found["caption"]) == ([1, 0], ["a, b", "c"])


@pytest.mark.parametrize(
    ("path", "cause"),
    [("http://127.0.0.1:1/a.jpg", "is a URL"), ("pipe:touch ran", "is a URL"), (".", "no file"), ("x.jpg", "missing")],
)
def test_a_path_in_a_table_is_a_local_file(tmp_path, monkeypatch, path, cause):
    monkeypatch.chdir(put(tmp_path, {"a.jsonl": {"image": path, "text": "a"}}))
    with pytest.raises(DataError, match=cause):
        keys("a.jsonl", Captions())
    assert not (tmp_path / "ran").exists()


def test_coco_captions(tmp_path, caplog):
    for split in ("train2017", "val2017"):
        sized(tmp_path / split, ["9.jpg", "3.jpg", "5.jpg"])
        images = [{"id": n, "file_name": f"{n}.jpg"} for n in (9, 3, 5)]
        notes = [{"image_id": n, "caption": f"{split} {text}"} for n, text in ((9, "a"), (3, "b"), (9, "c"))]
        put(
            tmp_path,
            {f"annotations/captions_{split}.json": json.dumps({"images": images, "annotations": notes}, indent=1)},
        )
    for source in (tmp_path / "annotations/captions_val2017.json", Source(tmp_path, split="val")):
        found = read(source, Captions(), on_error="raise")
        assert (places(found), found["caption"]) == ([1, 0], [["val2017 b"], ["val2017 a", "val2017 c"]])
    assert "without a caption" in warnings(caplog)


def test_images_beside_captions(cli, tmp_path):
    put(tmp_path / "in", {"images/1.jpg": None, "images/2.png": None, "captions/1.txt": "a", "captions/2.txt": "b"})
    assert cli("pack", "source=in", "out=out", "shuffle=false")[0] == 0
    assert read("in", Captions())["caption"] == read("out/train", Captions())["caption"] == ["a", "b"]


@pytest.fixture
def sentences(tokenizer):
    return daliload.preset("bert_classification", tokenizer=tokenizer, max_length=8)


def test_snlis_rows_have_any_number_of_votes(tmp_path, sentences):
    rows = ["\t".join([str(n), "a", "b", *["neutral"] * (1 + n % 5), "xy"[n % 2]]) for n in range(10)]
    put(tmp_path, {"a.tsv": "\n".join(["index\tsentence1\tsentence2\tlabel1\tlabel2\tgold_label", *rows])})
    assert labels(tmp_path / "a.tsv", sentences) == [0, 1] * 5


@pytest.mark.parametrize(
    ("delimiter", "values", "expected"),
    [
        (",", ["12,000", "0,500"], [12.0, 0.5]),
        (";", ["3,800", "4,5", "4"], [3.799999952316284, 4.5, 4.0]),
        (",", ["1.0", *["2"] * 3000], [1, *[2] * 3000]),
        (",", [*["2"] * 3001, "2.5"], [*[2.0] * 3001, 2.5]),
    ],
    ids=range(4),
)
def test_a_columns_type_comes_from_all_its_values(tmp_path, sentences, delimiter, values, expected):
    with open(tmp_path / "a.csv", "w") as file:
        csv.writer(file, delimiter=delimiter).writerows([("sentence", "score"), *(("a", value) for value in values)])
    assert repr(labels(tmp_path / "a.csv", sentences, batch_size=1000)) == repr(expected)


def test_a_columns_type_comes_from_all_shards(tmp_path, sentences):
    put(tmp_path, {"0.csv": "sentence,score\na,1\n", "1.csv": "sentence,score\na,1.5\n"})
    assert labels(tmp_path, sentences) == [1, 1.5]


def test_bare_quotes_that_swallow_rows_are_refused_and_a_long_cell_is_not(tmp_path, sentences, caplog):
    put(
        tmp_path,
        {"a.csv": 'label,sentence\n0,"a\n1,b\n1,c\n0,a 15"\n', "b.csv": 'label,sentence\n0,"a\nb, c\nd, e\nf"\n'},
    )
    with pytest.raises(DataError, match="makes the 3 rows after"):
        load(tmp_path / "a.csv", sentences)
    assert labels(tmp_path / "b.csv", sentences) == [0]
    assert "quote" not in warnings(caplog).replace(str(tmp_path), "")


def test_pieces_do_not_show(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 5)
    monkeypatch.setattr(json_rows, "PIECE_ROWS", 3)
    put(tmp_path, {"a.csv": "\n".join(["cls", *map(str, range(10))])})
    assert labels(tmp_path / "a.csv", Numbers()) == list(range(10))

    class Either(Numbers):
        fields = {"number": daliload.Field("cls", "other")}

    # The better name first shows in the last piece.
    put(tmp_path, {"a.jsonl": "\n".join([*['{"other": 1}'] * 7, '{"other": 1, "cls": 2}'])})
    assert set(read(tmp_path / "a.jsonl", Either(), max_error_rate=1)["label"].tolist()) == {2}
