"""Tables as people type them, and as storage damages them."""

import gzip
import json

import pandas as pd
import pytest

import daliload
from daliload import DataError, Source
from tests.builders import Captions, keys, labels, put, read, warnings


class Labelled(daliload.Recipe):
    fields = {"label": daliload.Field("cls", "label"), "text": daliload.Field("text")}

    def plan(self, samples, random):
        return {"label": samples.integers("label"), "text": samples.texts("text")}


@pytest.mark.parametrize("written", ["i\\caf\xe9.jpg", " i/caf\xe9.jpg ", "i/cafe\u0301.jpg"])
def test_a_path_is_found_as_windows_a_mac_or_a_hand_wrote_it(tmp_path, written):
    put(tmp_path, {"images/i/caf\xe9.jpg": None, "a.tsv": f"image\tcaption\n{written}\ta\n"})
    assert len(keys(tmp_path / "a.tsv", Captions())) == 1


def test_a_folder_of_any_name_holds_the_images_if_no_other_could(tmp_path):
    put(tmp_path, {"Flicker8k/1.jpg": None, "other/2.jpg": None, "a.csv": "image,caption\n1.jpg,a\n"})
    assert keys(tmp_path / "a.csv", Captions()) == ["1"]
    put(tmp_path, ["other/1.jpg"])
    with pytest.raises(DataError, match="image_root"):
        keys(tmp_path / "a.csv", Captions())


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_nan_is_a_missing_value_outside_a_text(tmp_path, name):
    rows = [{"text": 'a "NaN" \\', "label": 1, "score": float("nan")}, {"text": "NaN", "label": 0, "x": -float("inf")}]
    put(tmp_path, {name: "\n".join(map(json.dumps, rows)) if name.endswith("l") else rows})
    assert read(tmp_path / name, Labelled(), on_error="raise")["text"] == ['a "NaN" \\', "NaN"]


def test_a_row_of_totals_is_refused(tmp_path, caplog):
    put(tmp_path, {"a.csv": "text,label\ntotal,1\nb,2\n", "b.csv": "text,label\na,1\nb,2\nTotal,3\n"})
    assert (labels(tmp_path / "a.csv", Labelled()), warnings(caplog)) == ([1, 2], "")
    with pytest.raises(DataError, match="ends in a row of totals"):
        labels(tmp_path / "b.csv", Labelled())


@pytest.mark.parametrize("twin", ["CAF\xc9", "caf\xe9.", "\uff43af\xe9"])
def test_classes_that_differ_only_in_spelling_need_the_setting(tmp_path, twin, caplog):
    path = put(tmp_path, {"a.csv": f"text,label\nx,caf\xe9\nx,{twin}\nx,a\nx,A\n"}) / "a.csv"
    assert (labels(Source(path, classes=["caf\xe9", twin, "a", "A"]), Labelled()), warnings(caplog)) == (
        [0, 1, 2, 3],
        "",
    )
    assert labels(Source(path, classes=["caf\xe9", "a", "A"]), Labelled()) == [0, 0, 1, 2]
    with pytest.raises(DataError, match="differ only in their spelling") as refusal:
        labels(path, Labelled())
    assert ascii(twin) in str(refusal.value)
    assert "'A'" not in str(refusal.value)


@pytest.mark.parametrize(
    ("ending", "head", "row"), [("csv", "label,text\n", "1,a\n"), ("jsonl", "", '{"label": 1, "text": "a"}\n')]
)
@pytest.mark.parametrize("kept", [0, 2])
def test_zeros_in_a_table_are_damage(tmp_path, ending, head, row, kept, caplog):
    damaged = head + row + row[:3] + "\0" * 512 + row[3:] + row if kept else "\0" * 512
    put(tmp_path, {f"0.{ending}": head + row, f"1.{ending}": damaged})
    assert read(tmp_path, Labelled(), batch_size=1)["text"] == ["a"] * (1 + kept)
    assert f"1.{ending}" in warnings(caplog)
    with pytest.raises(DataError, match="zeros"):
        labels(tmp_path, Labelled())


def test_cut_json_costs_only_what_is_cut(tmp_path, caplog):
    rows = [{"label": number, "text": str(number * 7919)} for number in range(300)]
    put(tmp_path, {"a-0-of-2.json": json.dumps(rows)[:100], "a-1-of-2.json": rows[:2]})
    assert read(tmp_path, Labelled(), batch_size=1)["label"].tolist() == [0, 1]
    assert "cut off" in warnings(caplog)
    put(tmp_path, {"b.jsonl.gz": gzip.compress("\n".join(map(json.dumps, rows)).encode())[:900]})
    found = read(tmp_path / "b.jsonl.gz", Labelled(), batch_size=1)["label"].tolist()
    assert found == list(range(max(len(found), 10)))


def test_a_data_frame_is_read_by_its_rows():
    assert labels(pd.DataFrame({"text": ["a", "b"], "label": [3, 1]}, index=[7, 5]), Labelled()) == [3, 1]
