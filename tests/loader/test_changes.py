"""Data, settings and code that change between two runs."""

import gc
import gzip
import itertools
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daliload
from daliload import DataError, Field, Mixture, Part, Source
from tests.builders import Numbers, joined, labels, load, numbered, picture, put, read, write_shards, write_tar
from tests.sources.formats.records import write_records

COUNT = 24
RECIPE = """
class Own(daliload.Recipe):
    fields = {"label": Field.label("cls"), "text": Field("text", "txt")}
    capacity = CAPACITY
    def lengths(self, samples): return [len(text) + EXTRA for text in samples.texts("text")]
    def plan(self, samples, random):
        own = list(zip(samples.rows.tolist(), samples.texts("text"), samples.integers("label").tolist()))
        return {"rows": [[one[1:] for one in own if one[0] == row] for row in range(own[-1][0] + 1)]}
"""


def write(root, form, rows):
    """Only the files that differ are written, in place."""
    files = {}
    if form == "loose":
        files = {
            f"{key}.{ending}": own.encode()
            for key, *both in rows
            for ending, own in zip(("txt", "cls"), both, strict=True)
        }
    elif form == "csv":
        files = {"a.csv": "\n".join(["text,cls", *(",".join(row[1:]) for row in rows)]).encode()}
    for n in range(2) if not files else ():
        own, path = rows[n * COUNT // 2 :][: COUNT // 2], root.with_name("scratch")
        if form == "parquet":
            pq.write_table(pa.Table.from_pylist([{"text": text, "cls": label} for _, text, label in own]), path)
        elif form == "tfrecord":
            write_records(path, [{"text": text.encode(), "cls": label.encode()} for _, text, label in own])
        else:
            write_tar(
                path, [pair for key, text, label in own for pair in ((f"{key}.txt", text), (f"{key}.cls", label))]
            )
        files[f"{n}.{form}"] = gzip.compress(path.read_bytes(), mtime=0) if form == "tgz" else path.read_bytes()
    for path in (path for path in root.glob("*") if path.name not in files):
        path.unlink()
    put(
        root,
        {name: new for name, new in files.items() if not (root / name).exists() or (root / name).read_bytes() != new},
    )


@pytest.mark.parametrize("form", ["loose", "csv", "parquet", "tfrecord", "tar", "tgz"])
@pytest.mark.parametrize("change", ["label", "swap", "sort", "setting", "code", "move"])
@pytest.mark.parametrize("seed", range(2))
def test_a_change_never_meets_a_stale_cache_or_a_wrong_resume(tmp_path, form, change, seed):
    draw, root = random.Random(f"{form}{change}{seed}"), tmp_path / "data"
    rows = [(f"k{n:02d}", "x" * (n + 1), draw.choice("bcd") if n > 2 else "bcd"[n]) for n in range(COUNT)]
    space, settings = {"daliload": daliload, "Field": Field, "CAPACITY": [None, 60][seed], "EXTRA": 0}, {}

    def loader(cache):
        exec(RECIPE, own := dict(space))
        return load(Source(root, cache_dir=tmp_path / cache, **settings), own["Own"](), batch_size=1, with_info=False)

    def texts(batches):
        return [[text for text, _ in row] for row in joined(batches)["rows"]]

    write(root, form, rows)
    whole, first = texts(loader("shared")), loader("shared")
    list(itertools.islice(first, 3))
    state, (one, other) = first.state_dict(), draw.sample(range(3, COUNT), 2)
    if change == "label":
        rows[one] = (*rows[one][:2], draw.choice("ae"))
    elif change == "swap":
        rows[one], rows[other] = (f"z{one}", *rows[other][1:]), (rows[other][0], *rows[one][1:])
    elif change == "sort":
        rows.reverse()
    elif change == "setting":
        settings = draw.choice([{"classes": list("dcb")}, {"label_offset": 1}])
    elif change == "code":
        space["EXTRA"] = 9
    else:
        root = root.rename(tmp_path / "moved")
    write(root, form, rows)
    assert joined(loader("shared")) == joined(loader("empty"))
    try:
        (resumed := loader("shared")).load_state_dict(state)
    except ValueError:
        assert change != "move"
        assert change != "label" or rows[one][2] == "a"  # which renumbers the classes
    else:
        assert texts(resumed) == whole[3:]


def test_a_manifest_shows_another_order_in_shards_that_are_not_looked_into(tmp_path):
    def packed(numbers, more=""):
        settings = {"shuffle": False, "overwrite": True, "num_workers": 0}
        daliload.pack({"a": numbers}, lambda n: (n, {"cls": n, "txt": more}), tmp_path, shard_size=1, **settings)
        return load(tmp_path / "a", Numbers())

    state = packed(range(100)).state_dict()
    packed(range(100), "x" * 20_000).load_state_dict(state)
    with pytest.raises(ValueError, match="its manifest declares other keys, or another order"):
        packed([*range(98), 99, 98]).load_state_dict(state)


def test_mended_photos_leave_a_state_valid_and_a_renamed_one_does_not(tmp_path):
    put(tmp_path, {f"{name}/{n}.jpg": b"" for name in "ab" for n in range(4)})
    state = load(tmp_path).state_dict()
    load(put(tmp_path, {"a/1.jpg": picture(), "b/2.jpg": picture()})).load_state_dict(state)
    (tmp_path / "a/0.jpg").rename(tmp_path / "a/9.jpg")
    with pytest.raises(ValueError, match="it has samples of other keys"):
        load(tmp_path).load_state_dict(state)


def test_a_run_outlives_a_file_that_is_added_to_its_folder(tmp_path):
    running = load(put(tmp_path, numbered(range(8))), Numbers(), shuffle=False)
    assert labels(put(tmp_path, numbered([8])), Numbers()) == list(range(9))
    assert joined(running)["label"].tolist() == list(range(8))


def test_a_command_is_run_anew_and_must_repeat_itself_within_a_run(tmp_path):
    source = Source(f"pipe:cat {tmp_path}/a.tar", cache_dir=tmp_path / "cache")
    for numbers in ([0, 1, 2, 3], [4, 5, 6, 7]):
        write_tar(tmp_path / "a.tar", numbered(numbers))
        assert labels(source, Numbers()) == numbers
    running = load(source, Numbers())
    write_tar(tmp_path / "a.tar", numbered(range(4)))
    for copy in tmp_path.glob("cache/downloads/files/*"):
        copy.unlink()
    with pytest.raises(DataError, match="has changed since the loader started"):
        next(iter(running))


def held(cache):
    return sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())


def test_superseded_copies_and_indexes_leave_the_cache(tmp_path):
    sizes = []
    for n in range(4):
        write_tar(tmp_path / "a.tgz", numbered([n]) | {"0.bin": bytes(100_000)}, "w:gz")
        put(tmp_path, {"a.csv": "cls\n" + f"{n}\n" * 1000} | {f"loose/{m}.cls": n for m in range(300)})
        for name in ("a.tgz", "a.csv", "loose"):
            assert labels(Source(tmp_path / name, cache_dir=tmp_path / "cache"), Numbers(), batch_size=999)[0] == n
        gc.collect()
        sizes.append(held(tmp_path / "cache"))
    assert sizes[-1] < 1.05 * sizes[0]


def test_copies_and_indexes_stay_within_cache_size(tmp_path):
    options = {"cache_dir": tmp_path / "cache", "cache_size": 350_000}
    for n in range(6):
        write_tar(tmp_path / f"tars/{n}.tgz", numbered([2 * n, 2 * n + 1]) | {"a.md": bytes(100_000)}, "w:gz")
    found = read(Source(tmp_path / "tars", **options), Numbers(), shuffle=True, batch_size=2, on_error="raise")
    assert sorted(found["label"].tolist()) == list(range(12))
    for n in range(6):
        for path in tmp_path.glob("cache/**/*"):
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
        load(Source(put(tmp_path, {f"{n}.csv": "cls\n" + "1\n" * 2000}) / f"{n}.csv", **options), Numbers())
        assert held(tmp_path / "cache") < 360_000


def test_a_resumed_run_has_the_budget_of_the_samples_before_it(tmp_path):
    path = write_tar(tmp_path / "a.tar", numbered(range(1200)) | {f"{n}.cls": "" for n in range(1000, 1040)})
    first, second = (load(path, Numbers(), shuffle=False, drop_last=True, batch_size=20) for _ in range(2))
    list(itertools.islice(first, 49))
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 11
    assert second.stats()["lost"] == {"bad samples": 40}


def test_a_filter_neither_hides_a_cut_shard_nor_loses_the_state_to_it(tmp_path):
    daliload.pack({"a": range(400)}, lambda n: (n, {"cls": n, "json": {"n": n % 2}}), tmp_path, shard_size=100)
    source = Source(tmp_path / "a", where=[("n", "==", 0)])
    state, before = load(source, Numbers()).state_dict(), joined(load(source, Numbers()))["label"]
    os.truncate(cut := tmp_path / "a/shard-00001.tar", cut.stat().st_size // 2)
    with pytest.raises(DataError, match="would lose more than max_error_rate"):
        load(source, Numbers())
    for _ in range(2):
        (loader := load(source, Numbers(), max_error_rate=0.2)).load_state_dict(state)
        state, after = loader.state_dict(), joined(loader)
        assert ((after["label"] == before) | after["__filler__"]).all()
        assert 10 < after["__filler__"].sum() < 40
        assert 45 < loader.stats()["lost"]["damaged shards"] < 55


def test_an_excluded_key_is_one_parts_own(tmp_path):
    mixture = Mixture([Part(write_shards(tmp_path / name, [4], numbered)) for name in "ab"])
    with pytest.raises(DataError, match="Give more of its path"):
        load(mixture, Numbers(), epoch_size=8, exclude=put(tmp_path, {"x": "0001\tshard-000.tar"}) / "x")
    loader = load(mixture, Numbers(), epoch_size=8, exclude=put(tmp_path, {"x": "0001\tb/shard-000.tar"}) / "x")
    rows = [row for step in range(2) for row in loader.explain(step) if row["key"] == "0001"]
    assert [Path(row["shard"]).parent.name for row in rows] == ["a"]


@pytest.mark.parametrize("pattern", ["{0000000000..9999999999}", "{0..9999}{0..9999}", "{a..z}" * 9])
def test_a_pattern_of_too_many_names_is_refused(tmp_path, pattern):
    with pytest.raises(ValueError, match="more than 1,000,000 names"):
        load(f"{tmp_path}/{pattern}.tar")
