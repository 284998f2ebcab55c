"""`where` and `keys`, against pyarrow's filters."""

import datetime
import json
import os
import pickle
import shutil

import datasets
import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import daliload
from daliload import DataError, Field, Source
from daliload.planning.measuring.scanner import Scanner
from tests.builders import (
    FIXTURES,
    Numbers,
    Photos,
    joined,
    keys,
    labelled,
    labels,
    load,
    picture,
    put,
    read,
    small,
    warnings,
    write_shards,
    write_tar,
)
from tests.servers import web_server

COUNT = 40
VALUES = {
    "width": [0, 5, -3, 2**53 + 1, 2**53],
    "score": [0.0, 0.1, 4.5, 5.0, -1e9],
    "language": ["en", "de", "EN", "007", "7"],
    "safe": [True, False],
}
_CHANCE = np.random.default_rng(0)
ROWS = [
    {"cls": n} | {name: [*values, None][_CHANCE.integers(len(values) + 1)] for name, values in VALUES.items()}
    for n in range(COUNT)
]
TABLE = pyarrow.Table.from_pylist(ROWS)
PIECES = [(0, 13), (13, 14), (14, COUNT)]


def conditions(column):
    value = st.sampled_from(VALUES[column])
    return st.one_of(
        st.tuples(st.just(column), st.sampled_from(["=", "==", "!=", "<", "<=", ">", ">="]), value),
        st.tuples(st.just(column), st.sampled_from(["in", "not in"]), st.lists(value, min_size=1, max_size=3)),
    )


ALL_OF = st.lists(st.sampled_from(list(VALUES)).flatmap(conditions), min_size=1, max_size=2)


def expected(where, table=TABLE):
    return table.filter(pyarrow.parquet.filters_to_expression(where))["cls"].to_pylist()


def described(numbers):
    return {f"{n:04d}.{ext}": value for n in numbers for ext, value in (("cls", n), ("json", ROWS[n]))}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The same rows in every kind of source."""
    root = tmp_path_factory.mktemp("stored")
    for kind in ("parquet", "csv", "jsonl"):
        (root / kind).mkdir()
    for number, (start, end) in enumerate(PIECES):
        pyarrow.parquet.write_table(TABLE[start:end], root / f"parquet/{number}.parquet")
        (root / f"jsonl/{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS[start:end]))
    pyarrow.csv.write_csv(TABLE, root / "csv/all.csv")
    write_shards(root / "tars", [13, 1, 26], described)
    for name, ext in (("cls", "cls"), ("scores", "json")):
        write_tar(root / f"modalities/{name}/0.tar", {k: v for k, v in described(range(COUNT)).items() if ext in k})
    found = {kind: root / kind for kind in ("parquet", "csv", "jsonl", "tars")}
    return found | {"modalities": root / "modalities/[cls,scores]", "datasets": datasets.Dataset(TABLE), "list": ROWS}


@given(st.one_of(ALL_OF, st.lists(ALL_OF, min_size=1, max_size=2)), st.sampled_from(["parquet", "jsonl", "tars"]))
def test_a_filter_keeps_what_pyarrow_keeps(stored, where, kind):
    source = Source(stored[kind], where=where)
    if expected(where):
        assert labels(source, Numbers(), batch_size=COUNT) == expected(where)
    else:
        with pytest.raises(DataError, match="keeps none of the 40 samples"):
            load(source, Numbers())


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl", "tars", "modalities", "datasets", "list"])
def test_every_kind_of_source_gives_each_match_once_a_pass(stored, kind):
    where = [[("score", ">=", 4.5), ("safe", "==", True)], [("language", "in", ["007", "en"])], [("width", ">", 2**53)]]
    with load(Source(stored[kind], where=where), Numbers(), drop_last=False, shuffle_window=2) as loader:
        assert (loader.num_samples, len(loader)) == (len(expected(where)), -(-len(expected(where)) // 4))
        passes = [[n for batch in loader for n in batch["label"].tolist()] for _ in range(2)]
    assert passes[0] != passes[1]
    assert sorted(passes[0]) == sorted(passes[1]) == expected(where)


@pytest.mark.parametrize(
    "condition",
    [
        ("day", ">=", datetime.date(2020, 1, 3)),
        ("moment", "<", datetime.datetime(2020, 1, 1, 2)),
        ("moment", "<=", datetime.datetime(2020, 1, 1, 2, 0, 0, 500)),
        ("single", ">", 0.1),
        ("single", "!=", np.float32(0.2)),
        ("single", "in", np.array([0.5, 0.25])),
        ("kind", "==", "b"),
    ],
)
def test_dates_and_other_column_types_compare_as_in_pyarrow(tmp_path, condition):
    columns = {
        "cls": range(4),
        "day": [datetime.date(2020, 1, day) for day in (1, 3, 10, 2)],
        "moment": [datetime.datetime(2020, 1, 1, hour) for hour in (1, 2, 10, 0)],
        "single": pyarrow.array([0.1, 0.2, 0.5, float("nan")], pyarrow.float32()),
        "kind": pyarrow.array(list("abba")).dictionary_encode(),
    }
    pyarrow.parquet.write_table(table := pyarrow.table(columns), tmp_path / "0.parquet")
    assert labels(Source(tmp_path, where=[condition]), Numbers()) == expected([condition], table)


@pytest.mark.parametrize("kind", ["parquet", "csv", "tars"])
def test_none_and_an_empty_list_need_no_type(stored, kind):
    def kept(*condition):
        return labels(Source(stored[kind], where=[condition]), Numbers())

    absent = [row["cls"] for row in ROWS if row["language"] is None]
    assert kept("language", "==", None) == kept("language", "in", [None]) == absent
    assert kept("language", "!=", None) == kept("language", "not in", [None]) == sorted({*range(COUNT)} - {*absent})
    assert kept("language", "not in", []) == list(range(COUNT))


def test_a_column_is_found_by_its_exact_or_stored_name(tmp_path):
    columns = {"cls": [0, 1], "WIDTH": [9, 1], "width": [1, 9], "Old": [1, 2]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "0.parquet")
    for column, kept in (("WIDTH", 0), ("width", 1), ("Old", 1), ("old", 1), ("new", 1)):
        source = Source(tmp_path, where=[(column, "not in", [1])], modality_name_map={"old": "new"})
        assert labels(source, Numbers()) == [kept]


def test_a_filter_reads_the_metadata_folder_among_other_json(tmp_path):
    class Described(Numbers):
        fields = Numbers.fields | {"metadata": Field("metadata")}

    for name, ext, values in (
        ("cls", "cls", [0, 1]),
        ("metadata", "json", [{"n": 0}, {"n": 1}]),
        ("det", "json", [{}] * 2),
    ):
        write_tar(tmp_path / f"{name}/0.tar", {f"{n}.{ext}": value for n, value in enumerate(values)})
    for path, recipe in ((tmp_path, Described()), (tmp_path / "[cls,metadata,det]", Numbers())):
        assert labels(Source(path, where=[("n", "==", 1)]), recipe) == [1]
    with pytest.raises(DataError, match="name it too"):
        load(Source(tmp_path, where=[("n", "==", 1)]), Numbers())


def test_a_table_tells_its_splits_by_a_column(tmp_path):
    (tmp_path / "all.csv").write_text("cls,split,n\n0,train,1\n1,test,1\n2,train,2\n3,val,2\n")
    for options, kept in (({"split": "train"}, [0, 2]), ({"split": "val"}, [3]), ({"split": "all"}, [0, 1, 2, 3])):
        assert labels(Source(tmp_path / "all.csv", **options), Numbers()) == kept
    assert labels(Source(tmp_path / "all.csv", split="train", where=[("n", "==", 1)]), Numbers()) == [0]
    with pytest.raises(DataError, match="holds the splits test, train, val"):
        load(tmp_path / "all.csv", Numbers())


def test_a_filter_reads_nested_keys_and_says_what_it_cannot_judge(tmp_path, caplog):
    documents = [{"a": {"B": 1}}, {"a": {"B": 9}}, {"a": {"B": "many"}}, b"{", None, {"a": {"B": 7}}]
    members = {f"{n}.cls": n for n in range(6)} | {f"{n}.json": one for n, one in enumerate(documents) if one}
    write_tar(tmp_path / "0.tar", sorted(members.items()))
    source = Source(tmp_path, where=[("a.b", ">", 5)])
    with pytest.raises(DataError, match=r"cannot judge 3 of 6 samples, such as '2': a\.b is 'many'"):
        read(source, Numbers(), max_error_rate=0.4)
    assert read(source, Numbers(), max_error_rate=0.5)["label"].tolist() == [1, 5]
    assert "cannot judge 3 of 6 samples" in warnings(caplog)


@pytest.mark.parametrize("kind", ["parquet", "csv", "tars", "list"])
def test_a_misspelt_column_is_refused_also_where_it_would_keep_all(stored, kind):
    with pytest.raises(DataError, match=r"'scor', which no sample .* 'score'"):
        load(Source(stored[kind], where=[("scor", "not in", [1])]), Numbers())


@pytest.mark.parametrize(
    "where", ["score > 5", [], [[]], [("score", 5)], [("score", "=>", 5)], [("a", "in", "en")], [("a", "<", None)]]
)
def test_a_malformed_filter_is_refused_at_once(where):
    with pytest.raises(ValueError, match="where"):
        Source("anywhere", where=where)


@pytest.mark.parametrize("form", [list, set, iter, np.array, "file"])
def test_keys_keep_just_those_samples(stored, tmp_path, caplog, form):
    wanted = ["0031", "0002", "0013", "absent"]
    (tmp_path / "keys.txt").write_text("\r\n".join([*wanted, ""]), "utf-8-sig")
    source = Source(stored["tars"], keys=tmp_path / "keys.txt" if form == "file" else form(wanted))
    assert labels(source, Numbers()) == [2, 13, 31]
    assert "Only 3 of the 4 given keys" in warnings(caplog)


def test_keys_and_where_must_both_hold_and_no_key_keeps_nothing(stored):
    where, wanted = [("safe", "==", True)], read(stored["parquet"], Numbers())["__key__"][::2]
    found = labels(Source(stored["parquet"], where=where, keys=wanted), Numbers())
    assert found == [n for n in expected(where) if n % 2 == 0]
    for none in ([], [2]):
        with pytest.raises(DataError, match=r"keeps none .* a key there is '0000'"):
            load(Source(stored["tars"], keys=none), Numbers())


def test_a_selection_is_made_once_and_again_only_for_a_changed_shard(tmp_path, monkeypatch):
    made, scan = [], Scanner.scan
    monkeypatch.setattr(Scanner, "scan", lambda self, shard, *more: made.append(shard) or scan(self, shard, *more))
    source = Source(write_shards(tmp_path, [13, 1, 26], described), where=(where := [("safe", "==", True)]))
    assert labels(source, Numbers()) == labels(source, Numbers()) == expected(where)
    write_tar(tmp_path / "shard-001.tar", {"0013.cls": 13, "0013.json": {"safe": 13 not in expected(where)}})
    assert labels(source, Numbers()) == sorted({*expected(where)} ^ {13})
    assert sorted(made) == [0, 1, 1, 2]


def test_a_loose_file_that_is_edited_in_place_is_judged_again(tmp_path):
    put(tmp_path, {"a.jpg": None, "a.json": {"score": 1}, "b.jpg": None, "b.json": {"score": 7}})
    for path in [*tmp_path.iterdir(), tmp_path]:
        os.utime(path, (1e9, 1e9))
    assert keys(source := Source(tmp_path, where=[("score", ">", 5)])) == ["b"]
    (tmp_path / "a.json").write_text('{"score": 8}')
    assert keys(source) == ["a", "b"]


def with_photos(numbers):
    return dict(sorted((labelled(numbers) | described(numbers)).items()))


@pytest.mark.parametrize("options", [{"reader": "dali"}, {"num_workers": 1}, {"lanes": 2, "repeats": 2}])
def test_a_filter_gives_each_image_with_its_own_label_in_any_reader(tmp_path, options):
    folder, where = write_shards(tmp_path, [13, 1, 26], with_photos), [("safe", "==", True)]
    whole, size = read(folder, recipe := small(crop="center")), len(expected(where))
    loader = load(Source(folder, where=where), recipe, batch_size=size, **options)
    with pickle.loads(pickle.dumps(loader)) as copy:
        found = joined(copy)
    assert sorted(found["label"].tolist()) == sorted(expected(where) * options.get("repeats", 1))
    assert torch.equal(found["image"], whole["image"][found["label"]])


def test_a_filter_reads_the_features_of_tfrecord_files():
    records = FIXTURES / "tfrecord/glue-train.tfrecord-00000-of-00001"

    class Labelled(Numbers):
        fields = {"number": Field("label")}

    whole = read(records, Labelled())
    wanted = np.array(whole["__key__"])[(whole["label"] == 1) & ~whole["__filler__"]].tolist()
    assert 0 < len(wanted) < len(whole["__key__"])
    assert keys(Source(records, where=[("label", "==", 1)]), Labelled()) == wanted


def test_a_filter_keeps_what_is_whole_of_a_cut_shard_and_says_so(tmp_path, caplog):
    daliload.pack({"a": range(COUNT)}, lambda n: (f"{n:04d}", {"cls": n, "json": ROWS[n]}), tmp_path, shuffle=False)
    os.truncate(tmp_path / "a/shard-00000.tar", 20 * 2048 + 100)
    found = read(Source(tmp_path / "a", where=(where := [("safe", "==", True)])), Numbers())
    assert found["label"].tolist() == [n for n in expected(where) if n < 20]
    assert "is incomplete" in warnings(caplog)


def test_failed_downloads_suggest_the_filter_that_leaves_them_out(tmp_path):
    rows = [{"jpg": None if n % 2 else picture(), "status": "failed" if n % 2 else "success"} for n in range(99)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "0.parquet")
    with pytest.raises(DataError, match=r"where=\[\('status', '==', 'success'\)\]"):
        read(tmp_path, Photos())
    assert len(keys(Source(tmp_path, where=[("status", "==", "success")]))) == 50


def test_a_saved_selection_spares_a_remote_run_the_shards_that_it_does_not_read(cli, tmp_path):
    def members(numbers):
        return {f"{n}.{ext}": v for n in numbers for ext, v in (("jpg", picture()), ("cls", n), ("json", {"n": n}))}

    write_shards(tmp_path / "set", [4, 4, 4], members)
    status, output = cli("check", "loader.source=set", "storage.where=[[n,'>',8]]", "save_selection=true")
    assert (status, "Saved the selection" in output) == (0, True), output
    with web_server(shutil.copytree(tmp_path / "set", tmp_path / "served")) as server:
        source = Source(f"{server.url}/shard-{{000..002}}.tar", where=[("n", ">", 8)], samples_per_shard=4)
        assert labels(source) == [9, 10, 11]
        assert [name for name in server.sent if name.endswith(".tar")] == ["shard-002.tar"]
