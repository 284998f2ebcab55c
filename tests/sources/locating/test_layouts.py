"""Data as people have it gives the same batches as clean data."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
import torch

import daliload
from daliload import DataError, Source
from tests.builders import (
    Numbers,
    as_bytes,
    assert_same,
    encoded,
    labelled,
    load,
    numbered,
    photo,
    read,
    small,
    with_stand_ins,
    write_shards,
    write_tar,
)

CLEAN = labelled(range(6))
JUNK = ["._0001.jpg", "__MACOSX/0001.jpg", ".DS_Store", "Thumbs.db", "README.md", "README.txt", "LICENSE"]


def renamed(rename):
    return {rename(*name.split(".")): value for name, value in CLEAN.items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return read(write_tar(tmp_path_factory.mktemp("clean") / "a.tar", CLEAN))


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("prefix", ["./", "a folder/", "d" * 120 + "/", "größe 漢", "v1.2/", "Track 2."])
def test_any_tar_format_and_name_loads(tmp_path, clean, format, prefix):
    found = read(write_tar(tmp_path / "a.tar", renamed(lambda key, ext: f"{prefix}{key}.{ext}"), format=format))
    assert found["__key__"] == [prefix.removeprefix("./") + key for key in clean["__key__"]]
    assert_same(found, clean, ignore=["__key__"])


@pytest.mark.parametrize(
    "members",
    [
        pytest.param(dict(sorted(CLEAN.items(), key=lambda item: item[0][-3:])), id="members apart"),
        pytest.param(dict.fromkeys(JUNK, b"junk") | CLEAN, id="junk"),
        pytest.param(renamed(lambda key, ext: f"{key}.{ext.upper()}"), id="upper case"),
        pytest.param(
            renamed(lambda key, ext: f"{key}.{ {'jpg': ['jpeg', 'png', 'webp'][int(key) % 3]}.get(ext, ext) }"),
            id="mixed",
        ),
        pytest.param(renamed(lambda key, ext: f"{key}.{'image.jpg' if ext == 'jpg' else ext}"), id="named"),
        pytest.param({name + ".gz": gzip.compress(as_bytes(value)) for name, value in CLEAN.items()}, id="gzipped"),
        pytest.param({n: f"\ufeff{v}\r\n" if n.endswith("cls") else v for n, v in CLEAN.items()}, id="BOM and CRLF"),
        pytest.param(
            CLEAN | {f"{n:04d}.{x}": b"?" for n in range(6) for x in ("json", "depth.png")}, id="extra members"
        ),
    ],
)
def test_odd_members_load_as_clean_ones(tmp_path, clean, members):
    assert_same(read(write_tar(tmp_path / "a.tar", members)), clean)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tgz"])
def test_a_compressed_tar_is_unpacked_once(tmp_path, clean, name):
    source = Source(write_tar(tmp_path / name, CLEAN, "w:gz"), cache_dir=tmp_path / "cache")
    assert_same(read(source), clean)
    (unpacked,) = (tmp_path / "cache/downloads/files").iterdir()
    written = unpacked.stat().st_mtime_ns
    assert_same(read(source), clean)
    assert unpacked.stat().st_mtime_ns == written


def test_tar_cf_of_a_folder_with_hard_links_loads(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for name, value in CLEAN.items():
        (folder / name).write_bytes(as_bytes(value))
    os.link(folder / "0002.jpg", folder / "0006.jpg")
    (folder / "0006.cls").write_text("6\n")
    subprocess.run(["tar", "cf", tmp_path / "a.tar", "-C", folder, "."], check=True)
    found = read(tmp_path / "a.tar", small(crop="none"), on_error="raise")
    images = dict(zip(found["label"].tolist(), found["image"], strict=True))
    assert sorted(images) == list(range(7))
    assert torch.equal(images[6], images[2])


def test_patterns_globs_folders_and_lists_name_the_same_shards(tmp_path, clean):
    folder = write_shards(tmp_path / "my [data]", [2, 0, 4])
    for name in ("shard-000.parquet", "shard-000_stats.json", "README.md"):
        Path(folder, name).write_text("{}")
    listed = sorted(Path(folder).glob("*.tar"))
    for source in (
        folder,
        Path(folder),
        f"{folder}/shard-{{000..002}}.tar",
        f"{folder}/*.tar",
        listed,
        f"file://{folder}",
    ):
        assert_same(read(source), clean)


@pytest.mark.parametrize("pattern", ["[rgb,cls]/s-{0..1}.tar", "[rgb,cls]/*.tar", "[rgb,cls]", ""])
def test_per_modality_tars_are_joined_by_key_in_any_order(tmp_path, clean, pattern):
    for shard, numbers in enumerate((range(4), range(4, 6))):
        write_tar(tmp_path / f"rgb/s-{shard}.tar", {k: v for k, v in labelled(numbers).items() if k.endswith("jpg")})
        write_tar(tmp_path / f"cls/s-{shard}.tar", {f"{n:04d}.txt": n for n in reversed(numbers)})
    assert_same(read(f"{tmp_path}/{pattern}"), clean)


def test_brackets_inside_a_name_and_renamed_folders(tmp_path, clean):
    write_tar(tmp_path / "train_photos/s.tar", {k: v for k, v in CLEAN.items() if k.endswith("jpg")})
    write_tar(tmp_path / "train_kinds/s.tar", {f"{n:04d}.txt": n for n in range(6)})
    source = Source(f"{tmp_path}/train_[photos,kinds]/s.tar", modality_name_map={"photos": "rgb", "kinds": "cls"})
    assert_same(read(source), clean)


def test_class_folders_give_image_folders_labels(tmp_path):
    from torchvision.datasets import ImageFolder

    for number, name in enumerate(["b/1.jpg", "b/1.png", "a/x.y.JPEG", "c/deep/2.jpg", "B/3.jpg"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encoded(photo(number)))
    (tmp_path / "labels.csv").write_text("a,b\n")
    assert read(tmp_path)["label"].tolist() == ImageFolder(tmp_path).targets
    subset = read(Source(tmp_path, max_samples=3))["__key__"]
    assert len(subset) == 3
    assert read(Source(tmp_path, max_samples=3), seed=5)["__key__"] == subset
    (tmp_path / "a/new.jpg").write_bytes(encoded(photo(9)))
    assert read(tmp_path)["label"].tolist() == ImageFolder(tmp_path).targets


def test_declared_counts_save_the_scan(tmp_path):
    folder = write_shards(tmp_path / "data", [3] * 6, numbered)
    info = {"splits": {"train": {"filenames": [f"shard-{n:03d}.tar" for n in range(6)], "shard_lengths": [3] * 6}}}
    assert len(load(Source(folder, samples_per_shard=3, cache_dir=tmp_path / "one"), Numbers(), batch_size=1)) == 18
    Path(folder, "_info.json").write_text(json.dumps(info))
    assert len(load(Source(folder, cache_dir=tmp_path / "two"), Numbers(), batch_size=1)) == 18
    assert [len(list((tmp_path / cache / "indexes").iterdir())) for cache in ("one", "two")] == [1, 1]


def test_a_shard_shorter_than_declared_gives_bad_samples_and_a_longer_one_is_refused(tmp_path, caplog):
    found = with_stand_ins(Source(write_shards(tmp_path, [4, 3, 4], numbered), samples_per_shard=4), Numbers())
    assert found["__filler__"].nonzero().tolist() == [[7]]
    assert "has 3 samples, not the declared 4" in caplog.text
    with pytest.raises(DataError, match="has 4 samples, and is declared to have 3"):
        read(Source(tmp_path, samples_per_shard=3), Numbers())


def test_nothing_is_written_beside_the_data_and_a_damaged_cache_is_rebuilt(tmp_path, clean):
    source = Source(write_tar(tmp_path / "data/a.tar", CLEAN), cache_dir=tmp_path / "cache")
    read(source)
    assert os.listdir(tmp_path / "data") == ["a.tar"]
    for damage in (lambda data: data[:40], lambda data: data[:60] + b"\xff" * 9 + data[69:], lambda data: b""):
        for path in [*(tmp_path / "cache/indexes").iterdir(), *(tmp_path / "cache/listings").iterdir()]:
            path.write_bytes(damage(path.read_bytes()))
        assert_same(read(source), clean)
    with load(source, shuffle=False) as loader:
        shutil.rmtree(tmp_path / "cache")
        assert sum(len(batch["label"]) for batch in loader) == 6
    write_tar(tmp_path / "data/a.tar", labelled(range(6, 12)))
    assert read(source)["label"].tolist() == list(range(6, 12))


def test_ranks_that_start_together_scan_each_shard_once(tmp_path, monkeypatch):
    from daliload.base.parallel.processes import parallel_map
    from daliload.sources.formats.webdataset import WebDataset

    folder, scan = write_shards(tmp_path / "data", [5] * 8, numbered), WebDataset.scan

    def counted(self, shard, index):
        with open(tmp_path / "scans", "a") as log:
            print(shard.files[0].url, file=log)
        return scan(self, shard, index)

    monkeypatch.setattr(WebDataset, "scan", counted)
    assert (
        list(
            parallel_map(lambda rank: len(load(folder, Numbers(), rank=rank, world_size=4, batch_size=1)), range(4), 4)
        )
        == [10] * 4
    )
    assert len((tmp_path / "scans").read_text().splitlines()) == 8


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tar", b"<html>" * 200, "a.tar is not a tar file"),
        ("a.tar", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("a.tar", b"", "hold no sample"),
        ("a.tfrecord", b"<html>" * 200, "not a TFRecord file"),
        ("a.parquet", b"<html>" * 200, "cannot be read as a table"),
    ],
)
def test_a_file_of_the_wrong_kind_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        load(tmp_path / name)


def test_missing_shards_are_listed_at_once_or_left_out(tmp_path):
    folder = write_shards(tmp_path, [2] * 5)
    for number in (1, 3):
        os.remove(f"{folder}/shard-00{number}.tar")
    with pytest.raises(DataError, match=r"2 of 5 shards are missing: .*shard-001.tar, .*shard-003.tar.*skip_missing"):
        load(f"{folder}/shard-{{000..004}}.tar")
    assert read(Source(f"{folder}/shard-{{000..004}}.tar", skip_missing=True))["label"].tolist() == [0, 1, 4, 5, 8, 9]
    for pattern in ("*.tgz", "nowhere", "shard-{100..101}.tar"):
        with pytest.raises(DataError, match="matches no file"):
            load(f"{folder}/{pattern}")


def test_a_field_that_no_sample_has_is_refused_with_those_that_they_have(tmp_path, tokenizer):
    path = write_tar(tmp_path / "a.tar", CLEAN)
    with pytest.raises(DataError, match=r"has the field 'caption'.*They have: jpg, cls"):
        load(path, daliload.preset("image_text", tokenizer=tokenizer))


@pytest.mark.parametrize("beyond", [100, 0, -700])
def test_a_tar_cut_in_the_middle_keeps_its_whole_samples_or_is_refused(tmp_path, caplog, beyond):
    path = write_tar(tmp_path / "a.tar", CLEAN)
    with tarfile.open(path) as tar:
        os.truncate(path, tar.getmember("0004.cls").offset + beyond)
    assert read(path)["label"].tolist() == [0, 1, 2, 3]
    assert "keeping its 4 whole samples" in caplog.text
    with pytest.raises(DataError, match=r"a\.tar is incomplete"):
        load(path, on_error="raise")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 2000)])
def test_a_shard_that_shrinks_or_vanishes_in_a_run_is_a_data_error(tmp_path, harm, workers):
    folder = write_shards(tmp_path, [40, 8])
    with load(folder, shuffle=False, num_workers=workers) as loader:
        batches = iter(loader)
        next(batches)
        harm(f"{folder}/shard-001.tar")
        with pytest.raises(DataError, match=r"shard-001\.tar has (vanished|changed)"):
            list(batches)
        assert loader.state_dict()["offset"] == 40


def test_a_bare_iterable_is_refused():
    with pytest.raises(ValueError, match="daliload pack"):
        load(iter(range(3)))


def test_a_subclass_of_a_hub_data_set_is_one(tmp_path):
    import datasets

    class Mine(datasets.Dataset):
        pass

    assert read(Mine(datasets.Dataset.from_dict({"cls": [3, 1]}).data), Numbers())["label"].tolist() == [3, 1]
