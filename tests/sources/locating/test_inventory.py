"""Every file under a source is used, known to be no data, or reported."""

import json
import logging
import os
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daliload import DataError, Part, Source
from daliload.planning.parts import open_part
from daliload.sources.opening import layout_of
from tests.builders import (
    Captions,
    Photos,
    keys,
    labelled,
    labels,
    load,
    picture,
    pictures,
    put,
    read,
    small,
    warnings,
    write_tar,
)

FOLDERS = st.lists(
    st.sampled_from(["a", "b", "c.d", "images", "captions", "depth", "train", "val", ".cache"]), max_size=3
)
STEMS = st.sampled_from(["1", "2", "1.depth", "1.2", "1_mask", "README", "labels", "._1", ".3", "x.input", "x.output"])
ENDINGS = st.sampled_from(
    [".jpg", ".jpg", ".JPEG", ".png", ".txt", ".cls", ".json", ".heic", ".csv", ".zip", ".md", ""]
)
TREES = st.sets(
    st.builds(lambda *parts: "/".join([*parts[0], "".join(parts[1:])]), FOLDERS, STEMS, ENDINGS),
    min_size=1,
    max_size=14,
)


@settings(max_examples=250)
@given(TREES, st.sampled_from([small, Photos, Captions]), st.sampled_from([None, "train"]), st.booleans())
def test_every_file_of_any_tree_is_in_the_inventory(tmp_path_factory, names, recipe, split, in_tar):
    root, files = tmp_path_factory.mktemp("tree"), dict.fromkeys(sorted(names), b"0")
    if in_tar:
        write_tar(root / "0.tar", files)
    else:
        put(root, files)
    try:
        dataset = open_part(Part(Source(root, split=split)), recipe(), strict=True).dataset
    except DataError:
        return
    inventory = layout_of(dataset)
    counted = sum(notes.files for notes in dataset.seen.values()) + sum(
        entry.count for entry in inventory.left_out if entry.extension != "/"
    )
    # A folder that is left out counts as one entry. So those files are taken off that lie in none that was read.
    read_folders = [path for _, paths in inventory.roots for path in paths]
    entered = {root, *(parent for path in read_folders for parent in (root / path).parents)}
    visible = [
        name
        for name in names
        if in_tar
        or (
            ".cache/" not in name
            and (
                (root / name).parent in entered
                or str(root / name).startswith(tuple(f"{path}/" for path in read_folders))
            )
        )
    ]
    assert counted == len(visible)
    assert len(visible) == len(names) or any(entry.extension == "/" for entry in inventory.left_out)


def test_one_line_gives_the_layout_and_only_data_is_warned_of(tmp_path, caplog):
    caplog.set_level(logging.INFO, "daliload")
    put(tmp_path, ["train/a/1.jpg", "train/b/1.jpg", "train/b/.DS_Store", "train/README.md", "val/a/1.jpg"])
    load(Source(tmp_path, split="train"), batch_size=1)
    (line,) = caplog.messages
    assert "loose files, split train; 2 samples" in line
    assert all(entry in line for entry in ("1 folder (another split)", "1 .md file (no data)", "(hidden)"))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("a/2.heic", "HEIC cannot be read"),
        ("a/more.zip", "unzip"),
        ("a/2", "no extension"),
        ("a/.2.jpg", "hidden"),
        ("a/film.mp4", "1 .mp4 file"),
    ],
)
def test_data_among_loose_files_is_warned_of(tmp_path, caplog, name, said):
    assert labels(put(tmp_path, ["a/1.jpg", "b/1.jpg", name])) == [0, 1]
    assert said in warnings(caplog)


@pytest.mark.parametrize("name", ["1.tar.bz2", "1.tar.partial", "more/1.tar", "more/1.jpg", "1.tfrecord"])
def test_data_beside_shards_needs_a_pattern(tmp_path, name):
    write_tar(put(tmp_path, [name]) / "0.tar", labelled([7]))
    with pytest.raises(DataError, match=f"and also {name.partition('/')[0]}, which may be samples"):
        labels(tmp_path)
    assert labels(tmp_path / "*.tar") == [7]


def test_files_that_would_be_samples_count_as_bad_ones(tmp_path):
    put(tmp_path, ["a/1.jpg", "b/1.jpg", "b/2.heic", "b/3.heic"])
    with pytest.raises(
        DataError, match=r"would lose more than max_error_rate=0\.4 allows, 2 of 4 samples: 2 \.heic files"
    ):
        read(tmp_path, max_error_rate=0.4)
    assert read(tmp_path, max_error_rate=0.5)["label"].tolist() == [0, 1]


def test_img2datasets_own_files_are_no_cause_for_a_warning(tmp_path, caplog):
    write_tar(
        put(tmp_path, {"0.parquet": "", "0_stats.json": {}}) / "0.tar", {"0.jpg": picture(), "0.txt": "a", "0.json": {}}
    )
    assert read(tmp_path, Captions())["caption"] == ["a"]
    assert not warnings(caplog)


def test_shards_that_a_series_lacks_are_refused(tmp_path):
    write_tar(tmp_path / "x-00001-of-00003.tar", labelled([7]))
    with pytest.raises(DataError, match="2 of the 3 shards"):
        read(tmp_path)
    assert labels(Source(tmp_path, skip_missing=True)) == [7]


def test_archives_say_how_to_unpack_them(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/1.jpg", picture())
    for source in (tmp_path / "a.zip", tmp_path):
        with pytest.raises(DataError, match="unzip"):
            load(source)
    inner = write_tar(tmp_path / "classes/n01.tar", pictures(["n01_1.JPEG"]))
    with open(inner, "rb") as file:
        outer = write_tar(tmp_path / "outer.tar", {"n01.tar": file.read()})
    for source in (outer, tmp_path / "classes"):
        with pytest.raises(DataError, match=r"(?i)unpack"):
            load(source)


def test_heic_bytes_under_another_name_are_named(tmp_path):
    with pytest.raises(DataError, match="it is HEIC"):
        keys(put(tmp_path, {"1.jpg": b"\0\0\0\x18ftypheic" + bytes(40)}))


def test_check_prints_the_whole_inventory(cli, tmp_path):
    put(tmp_path / "in", ["a/1.jpg", "b/1.jpg", "b/2.heic", "LICENSE"])
    os.symlink(tmp_path / "in", tmp_path / "in/a/loop")
    status, output = cli("check", "loader.source=in", "json=report.json")
    assert status == 0
    assert all(part in output for part in ("2.heic", "LICENSE", "a link to a folder above", "Classes: a, b"))
    assert json.loads((tmp_path / "report.json").read_text())["sources"][0]["inventory"]["files"] == 2
