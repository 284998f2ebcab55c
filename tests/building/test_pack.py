import io
import itertools
import json
import os
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import webdataset
from nvidia.dali import Pipeline, fn
from PIL import Image

import daliload
from daliload import DataError, Source
from tests.builders import FIXTURES, Numbers, encoded, photo, put, read

KILLED = """
import os, sys, daliload
def process(number):
    with open(sys.argv[1] + "/calls", "a") as log:
        print(number, file=log)
    return str(number), {"cls": number}
replace, left = os.replace, [int(sys.argv[2])]
def replace_or_die(*paths):
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), 9)
    replace(*paths)
os.replace = replace_or_die
splits = {"a": range(12), "b": range(12, 16)}
daliload.pack(splits, process, sys.argv[1] + "/out", num_workers=0, chunk_size=4, shard_size=6, overwrite=True)
"""


def example(number):
    return f"größe/{'k' * 110 * (number == 3)}{number:03d}", {"jpg": photo(number), "cls": number}


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def samples(folder):
    return list(webdataset.WebDataset(sorted(map(str, Path(folder).glob("*.tar"))), shardshuffle=False).decode("pil"))


@pytest.mark.parametrize("per_modality", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_bytes_are_the_same_for_any_worker_count_and_load_without_a_scan(tmp_path, shuffle, per_modality):
    options = {"shard_size": 8, "chunk_size": 3, "shuffle": shuffle, "per_modality": per_modality}
    for workers in (0, 3):
        manifests = daliload.pack(
            {"train": iter(range(20)), "val": range(20)},
            example,
            tmp_path / str(workers),
            num_workers=workers,
            **options,
        )
    assert files(tmp_path / "0") == files(tmp_path / "3")
    assert (manifests["train"]["version"], manifests["train"]["samples"]) == (1, 20)
    assert not list(tmp_path.rglob(".*"))
    loader = daliload.Loader(Source(tmp_path / "0/train", cache_dir=tmp_path / "cache"), Numbers(), batch_size=1)
    assert (len(loader), len(os.listdir(tmp_path / "cache/indexes"))) == (20, 1)
    train, validation = (read(tmp_path / "0" / split, on_error="raise")["label"].tolist() for split in ("train", "val"))
    assert sorted(train) == list(range(20))
    assert (train == validation == list(range(20))) if not shuffle else (sorted(train) != train != validation)


def test_webdataset_reads_each_value_as_it_was_given(tmp_path):
    (tmp_path / "file").write_bytes(b"stored")
    depth, pixels = np.arange(12, dtype=np.uint16).reshape(3, 4) * 5000, np.asarray(photo(0))
    values = {
        "cls": np.int64(3),
        "txt": "größe",
        "a.json": {"x": np.arange(2)},
        "b.json": "text",
        "c.json.gz": [1],
        "npy": depth,
    }
    values |= {"png": pixels, "depth.png": depth, "npz": {"a": depth}, "bin": tmp_path / "file"}
    daliload.pack({"train": [0]}, lambda number: (number, values), tmp_path / "out")
    (found,) = samples(tmp_path / "out/train")
    assert [found[name] for name in ("__key__", "cls", "txt", "a.json", "b.json", "c.json.gz", "bin")] == [
        "0",
        3,
        "größe",
        {"x": [0, 1]},
        "text",
        [1],
        b"stored",
    ]
    (raw,) = webdataset.WebDataset(str(tmp_path / "out/train/shard-00000.tar"), shardshuffle=False)
    assert all(
        np.array_equal(array, depth)
        for array in (found["npy"], found["npz"]["a"], Image.open(io.BytesIO(raw["depth.png"])))
    )
    assert np.array_equal(found["png"], pixels)


def test_dalis_own_reader_reads_the_shards_without_an_index(tmp_path):
    daliload.pack({"train": range(6)}, example, tmp_path, shuffle=False, shard_size=4, num_workers=0)
    with Pipeline(6, 1, None) as pipeline:
        paths = sorted(map(str, (tmp_path / "train").glob("*.tar")))
        pipeline.set_outputs(
            *fn.readers.webdataset(paths=paths, ext=["jpg", "cls"], missing_component_behavior="error")
        )
    images, labels = pipeline.run()
    assert [bytes(labels.at(n)) for n in range(6)] == [b"%d" % n for n in range(6)]
    assert [bytes(images.at(n)) for n in range(6)] == [encoded(photo(n), quality=95) for n in range(6)]


def test_a_split_can_be_cut_short_and_inputs_left_out(tmp_path):
    process = lambda n: example(n) if n % 2 else None  # noqa: E731
    assert (
        daliload.pack({"train": itertools.count()}, process, tmp_path, max_examples_per_split=10)["train"]["samples"]
        == 5
    )


@pytest.mark.parametrize(
    "key", ["a.b", "", "/a", "../a", "a//b", ".hidden", "__meta__", "__MACOSX/a", "a\nb", "\udcff", None, "README"]
)
def test_a_key_that_would_not_read_back_is_refused(tmp_path, key):
    with pytest.raises(DataError, match="input 0 of the split 'train' failed: ValueError: its key"):
        daliload.pack({"train": [0]}, lambda _: (key, {"txt": "a"}), tmp_path, num_workers=0)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"npy": np.zeros((2, 3), "int32"), "txt": "a"}, r"int32 \[2, 3\], and the schema says int16"),
        ({"npy": np.zeros((2, 4), "int16"), "txt": "a"}, r"\[2, 4\], and the schema says int16 \[None, 3\]"),
        ({"npy": np.zeros((2, 3), "int16"), "txt": 1}, "the schema says str"),
        ({"txt": "a"}, "the schema has npy, txt"),
        ({"a/b": b""}, "member name"),
    ],
)
def test_the_schema_is_checked_for_every_example(tmp_path, members, message):
    def process(number):
        return number, members if number == 70 else {"npy": np.zeros((number, 3), "int16"), "txt": "a"}

    with pytest.raises(DataError, match=f"input 70 .*{message}"):
        daliload.pack(
            {"train": range(80)}, process, tmp_path, schema={"npy": ("int16", (None, 3)), "txt": str}, num_workers=2
        )


@pytest.mark.parametrize("shuffle", [False, True])
def test_duplicate_keys_are_refused(tmp_path, shuffle):
    with pytest.raises(DataError, match="Two inputs give the key '7'"):
        daliload.pack({"train": [*range(200), 7]}, lambda n: (n, {"cls": n}), tmp_path, shuffle=shuffle)
    assert not list(tmp_path.glob("train/*.tar"))


def test_a_failing_input_stops_the_run_or_is_listed_and_finished_chunks_are_kept(tmp_path):
    calls = []

    def process(number):
        calls.append(number)
        return number, {"cls": 12 // (number - 9)}

    with pytest.raises(DataError, match="input 9 of the split 'train' failed: ZeroDivisionError"):
        daliload.pack({"train": range(12)}, process, tmp_path, num_workers=0, chunk_size=4)
    daliload.pack({"train": range(12)}, process, tmp_path, num_workers=0, chunk_size=4, on_error="skip")
    manifest = json.loads((tmp_path / "train/manifest.json").read_text())
    assert (manifest["samples"], [entry["input"] for entry in manifest["skipped"]]) == (11, ["9"])
    assert calls == [*range(10), *range(8, 12)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_missing_library_skips_no_input(tmp_path, workers):
    def process(number):
        return number, {"cls": __import__("not_installed").label if number else 0}

    with pytest.raises(ImportError, match="not_installed"):
        daliload.pack({"train": range(4)}, process, tmp_path, num_workers=workers, on_error="skip")


def test_a_worker_that_dies_is_an_error(tmp_path):
    with pytest.raises(DataError, match="A worker died"):
        daliload.pack({"train": range(4)}, lambda _: os.kill(os.getpid(), signal.SIGKILL), tmp_path, num_workers=2)


def test_after_a_kill_at_any_rename_the_same_call_finishes_without_redoing_chunks(tmp_path):
    def run(folder, renames):
        """In a fork, which saves the imports."""
        folder.mkdir(exist_ok=True)
        if not (child := os.fork()):
            try:
                sys.argv = ["", str(folder), str(renames)]
                exec(KILLED, {})
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert run(tmp_path / "unbroken", 0) == 0
    expected = files(tmp_path / "unbroken/out")
    for renames in itertools.count(1):
        if run(folder := tmp_path / str(renames), renames) == 0:
            break
        assert all(
            content == expected[name] for name, content in files(folder / "out").items() if "/." not in f"/{name}"
        )
        assert run(folder, 0) == 0
        assert files(folder / "out") == expected
        assert len((folder / "calls").read_text().split()) <= 16 + 4
    assert renames > 12


def test_other_data_is_never_overwritten_unasked(tmp_path):
    daliload.pack({"train": range(9)}, example, tmp_path, shard_size=2, num_workers=0)
    before = files(tmp_path)
    daliload.pack({"train": range(9)}, example, tmp_path, shard_size=2, num_workers=0)
    for inputs, size in ((range(1, 10), 2), (range(9), 3)):
        with pytest.raises(ValueError, match="overwrite=True"):
            daliload.pack({"train": inputs}, example, tmp_path, shard_size=size)
    with pytest.raises(DataError, match="failed"):
        daliload.pack({"train": ["x"]}, example, tmp_path, overwrite=True)
    assert before.items() <= files(tmp_path).items()
    daliload.pack({"train": range(3)}, example, tmp_path, overwrite=True)
    assert sorted(files(tmp_path)) == ["train/manifest.json", "train/shard-00000.tar"]
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/shard-00000.tar").write_bytes(b"precious")
    with pytest.raises(ValueError, match="never replaces"):
        daliload.pack({"theirs": range(4)}, example, tmp_path, overwrite=True)
    (tmp_path / "train/mine.tar").write_bytes(b"precious")
    with pytest.raises(ValueError, match=r"mine\.tar, which pack never replaces"):
        daliload.pack({"train": range(4)}, example, tmp_path, overwrite=True)


def test_a_packed_set_of_version_1_opens_and_a_newer_one_says_so(tmp_path):
    assert sorted(read(FIXTURES / "version1/packed/train", on_error="raise")["label"].tolist()) == list(range(23))
    folder = shutil.copytree(FIXTURES / "version1/packed/train", tmp_path / "train")
    (folder / "manifest.json").write_text(json.dumps({"format": "daliload", "version": 2}))
    with pytest.raises(DataError, match="version 2"):
        read(folder)


def labelled_as(number, label=1):
    return number, {"cls": label}


class Labeller:
    def __init__(self, label):
        self.label = label

    def __call__(self, number):
        return labelled_as(number, self.label)


@pytest.mark.parametrize(
    "make", [lambda n: partial(labelled_as, label=n), lambda n: lambda i: labelled_as(i, n), Labeller]
)
def test_other_arguments_are_another_job(tmp_path, make):
    for _ in range(2):
        daliload.pack({"train": range(2)}, make(1), tmp_path, num_workers=0)
    with pytest.raises(ValueError, match="other inputs, files or arguments"):
        daliload.pack({"train": range(2)}, make(2), tmp_path, num_workers=0)
    daliload.pack({"train": range(2)}, make(2), tmp_path, num_workers=0, overwrite=True)
    assert read(tmp_path / "train", Numbers())["label"].tolist() == [2, 2]


@pytest.mark.parametrize("form", [Path, str, lambda path: {"file": path}])
def test_a_changed_file_is_noticed_in_finished_and_unfinished_work_and_a_touched_one_is_not(tmp_path, form):
    def process(given):
        path = Path(given["file"] if isinstance(given, dict) else given)
        return path.name, {"cls": int(path.read_text())}

    def run():
        daliload.pack(
            {"train": [form(tmp_path / n) for n in "ab"]}, process, tmp_path / "out", chunk_size=1, num_workers=0
        )

    put(tmp_path, {"a": "1", "b": "fails"})
    with pytest.raises(DataError):
        run()
    put(tmp_path, {"a": "2", "b": "2"})
    run()
    assert read(tmp_path / "out/train", Numbers())["label"].tolist() == [2, 2]
    os.utime(tmp_path / "a", (1, 1))
    run()
    put(tmp_path, {"a": "3"})
    with pytest.raises(ValueError, match="overwrite=True"):
        run()


def beside(path):
    return path.name, {"cls": int(path.with_suffix(".label").read_text())}


def test_a_file_that_the_function_finds_by_itself_is_noticed_in_finished_and_unfinished_work(tmp_path):
    def run():
        daliload.pack(
            {"train": [tmp_path / name for name in "ab"]}, beside, tmp_path / "out", chunk_size=1, num_workers=0
        )

    put(tmp_path, {"a.label": "1", "b.label": "fails"})
    with pytest.raises(DataError):
        run()
    put(tmp_path, {"a.label": "20", "b.label": "20"})
    run()
    assert read(tmp_path / "out/train", Numbers())["label"].tolist() == [20, 20]
    put(tmp_path, {"a.label": "30"})
    with pytest.raises(ValueError, match="overwrite=True"):
        run()


def test_a_finished_set_is_kept_only_if_it_has_what_the_function_gives_now(tmp_path, monkeypatch):
    def run():
        daliload.pack({"train": range(3)}, lambda n: (n, {"txt": os.environ["WORD"]}), tmp_path, num_workers=0)

    monkeypatch.setenv("WORD", "old")
    run()
    shard = tmp_path / "train/shard-00000.tar"
    written = shard.stat().st_mtime_ns
    run()
    assert shard.stat().st_mtime_ns == written
    shard.write_bytes(shard.read_bytes().replace(b"old", b"odd", 1))
    with pytest.raises(ValueError, match="overwrite=True"):
        run()
