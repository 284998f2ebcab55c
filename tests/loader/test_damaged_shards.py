"""Lost samples are always reported, and one bad shard ends no run."""

import gzip
import json
import os
import struct
from pathlib import Path

import pytest
import torch

import daliload
from daliload import DataError, Source
from daliload.pipeline import probe
from daliload.pipeline.runner import Runner
from tests.builders import (
    Numbers,
    assert_same,
    encoded,
    joined,
    labelled,
    labels,
    load,
    numbered,
    photo,
    read,
    warnings,
    with_stand_ins,
    write_shards,
    write_tar,
)
from tests.loader.test_bad_samples import JPEG, PNG, SUBTLE, with_chunk


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


HARMS = {
    "emptied": rewrite(lambda content: b""),
    "zeroed": rewrite(lambda content: bytes(len(content))),
    "second half zeroed": rewrite(lambda content: content[: 15 * 1024].ljust(len(content), b"\0")),
    "a hole": rewrite(lambda content: content[:4096] + bytes(4096) + content[8192:]),
    "first byte": rewrite(lambda content: b"\xff" + content[1:]),
    "cut": rewrite(lambda content: content[:8192]),
    "cut, with end blocks": rewrite(lambda content: content[:8192] + bytes(2048)),
}


@pytest.fixture
def packed(tmp_path):
    daliload.pack(
        {"train": range(900)}, lambda n: (n, {"cls": n}), tmp_path, shard_size=30, shuffle=False, num_workers=0
    )
    return tmp_path / "train"


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("window", [1, 4])
def test_a_damaged_shard_of_a_manifest_gets_stand_ins_and_changes_no_other_row(cli, packed, caplog, harm, window):
    options = {"shuffle": window > 1, "shuffle_window": window, "batch_size": 30}
    sound, state = with_stand_ins(packed, Numbers(), **options), load(packed, Numbers(), **options).state_dict()
    HARMS[harm](packed / "shard-00000.tar")
    found = with_stand_ins(packed, Numbers(), **options)
    kept = ~found["__filler__"]
    assert 0 < (~kept).sum() <= 30
    assert torch.equal(found["label"][kept], sound["label"][kept]) or harm == "a hole"
    assert "shard-00000.tar" in warnings(caplog)
    assert len(caplog.records) <= 3
    assert_same(with_stand_ins(packed, Numbers(), **options | {"batch_size": 9, "num_workers": 1}), found)
    load(packed, Numbers(), **options).load_state_dict(state)
    with pytest.raises(DataError, match=r"shard-00000\.tar"):
        read(packed, Numbers(), on_error="raise")
    assert cli("check", f"loader.source={packed}", "recipe=custom", "recipe._target_=tests.builders.Numbers")[0] == 1


@pytest.mark.parametrize("harm", list(HARMS)[:-1])
def test_without_a_manifest_the_damage_shows_in_the_shard_itself(tmp_path, caplog, harm):
    HARMS[harm](Path(write_shards(tmp_path, [30, 30], numbered), "shard-000.tar"))
    assert read(tmp_path, Numbers(), max_error_rate=0.5)["label"].tolist()[-30:] == list(range(30, 60))
    assert "shard-000.tar" in warnings(caplog)
    with pytest.raises(DataError, match=r"shard-000\.tar"):
        load(tmp_path, Numbers(), on_error="raise")


@pytest.mark.parametrize("record", [512, 10240, 1 << 16, 1 << 20])
def test_a_tars_own_padding_is_no_damage(tmp_path, record):
    body = Path(write_tar(tmp_path / "a.tar", numbered(range(3)))).read_bytes()[: 3 * 1024 + 1024]
    (tmp_path / "a.tar").write_bytes(body.ljust(-(-len(body) // record) * record, b"\0"))
    assert labels(tmp_path / "a.tar", Numbers()) == [0, 1, 2]


def test_too_many_lost_samples_or_shards_raise(packed):
    for number in range(1, 4):  # The first shard is looked into at the start, which would refuse them sooner.
        HARMS["first byte"](packed / f"shard-0000{number}.tar")
    with pytest.raises(DataError, match="90 of 900 samples are bad"):
        read(packed, Numbers())
    assert with_stand_ins(packed, Numbers(), max_error_rate=0.1)["__filler__"].sum() == 90
    (packed / "manifest.json").unlink()
    with pytest.raises(DataError, match=r"would lose more .* 90 of 900 samples"):
        load(packed, Numbers())


def test_a_shard_that_the_manifest_lists_and_the_folder_lacks(packed):
    (packed / "shard-00003.tar").unlink()
    with pytest.raises(DataError, match=r"are missing: .*shard-00003\.tar"):
        load(packed, Numbers())
    assert load(Source(packed, skip_missing=True), Numbers()).num_samples == 870


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.tar.gz"])
@pytest.mark.parametrize("lost", [4, 1500])
def test_a_gzip_stream_that_does_not_end(tmp_path, caplog, name, lost):
    rows = [n * 7919 % 100_003 for n in range(1500)]
    content = {
        "a.csv.gz": "\n".join(["cls", *map(str, rows)]).encode(),
        "a.jsonl.gz": "\n".join(json.dumps({"cls": n}) for n in rows).encode(),
        "a.tar.gz": Path(write_tar(tmp_path / "whole", numbered(rows))).read_bytes(),
    }[name]
    (tmp_path / name).write_bytes(gzip.compress(content)[:-lost])
    found = read(tmp_path / name, Numbers(), batch_size=500)
    kept = found["label"][~found["__filler__"]].tolist()
    assert kept == rows[: max(len(kept), 500)]
    assert "cut off" in warnings(caplog)
    with pytest.raises(DataError, match="cut off"):
        load(tmp_path / name, Numbers(), on_error="raise")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("how", ["renamed over", "rewritten", "renamed over with the old time"])
def test_a_shard_that_is_replaced_by_one_of_its_size_raises(tmp_path, workers, how):
    path, other = (
        Path(write_tar(tmp_path / f"{label}.tar", {f"{n}.cls": label for n in range(99)})) for label in (1, 2)
    )
    os.utime(path, (1, 1))
    with load(path, Numbers(), num_workers=workers) as loader:
        batches = [next(epoch := iter(loader))]
        if how.endswith("time"):
            os.utime(other, (1, 1))
        path.write_bytes(other.read_bytes()) if how == "rewritten" else other.replace(path)
        with pytest.raises(DataError, match=r"1\.tar has changed since the loader started"):
            batches.extend(epoch)
    assert set(joined(batches)["label"].tolist()) == {1}


def test_new_permissions_or_links_are_no_change(tmp_path):
    with load(path := write_tar(tmp_path / "a.tar", numbered(range(40))), Numbers()) as loader:
        next(epoch := iter(loader))
        os.chmod(path, 0o400)
        os.link(path, tmp_path / "b")
        assert len(list(epoch)) == 9


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["a.tar", "a.parquet"])
def test_an_index_that_is_damaged_in_a_run_is_rebuilt(tmp_path, workers, name):
    import datasets

    write_tar(tmp_path / "a.tar", labelled(range(60)))
    datasets.Dataset.from_dict({"image": [encoded(photo(n)) for n in range(60)], "label": range(60)}).to_parquet(
        tmp_path / "a.parquet"
    )
    source = Source(tmp_path / name, cache_dir=tmp_path / "cache")
    expected = read(source, batch_size=2)
    with load(source, shuffle=False, batch_size=2, num_workers=workers) as loader:
        batches = [next(epoch := iter(loader))]
        with open(
            *(p for p in tmp_path.glob("cache/**/*") if p.is_file() and p.read_bytes()[:7] == b"DLINDEX"), "r+b"
        ) as index:
            size = index.seek(0, os.SEEK_END)
            index.seek(size // 3)
            index.write(bytes(size // 2))
        assert_same(joined([*batches, *epoch]), expected)


def test_a_png_that_claims_millions_of_columns_is_a_bad_sample(tmp_path):
    thin = with_chunk(PNG, b"IHDR", lambda data: struct.pack(">II", 20_000_000, 1) + data[8:])
    assert with_stand_ins(write_tar(tmp_path / "a.tar", labelled(range(4)) | {"0002.jpg": thin}))[
        "__filler__"
    ].nonzero().tolist() == [[2]]


def test_check_finds_damaged_jpeg_bodies_and_writes_their_keys(cli, tmp_path):
    whole = encoded(photo(0, 480, 400), quality=95)
    damaged = whole[: len(whole) // 2] + bytes(4096) + whole[len(whole) // 2 + 4096 :]
    sound = {
        "0000.jpg": encoded(photo(0).convert("CMYK")),
        "0001.jpg": encoded(photo(0).convert("L"), progressive=True),
    }
    write_tar(tmp_path / "in/a.tar", labelled(range(4)) | sound | {"0002.jpg": damaged, "0003.jpg": damaged})
    write_tar(tmp_path / "in/b.tar", labelled([3]))
    status, output = cli("check", "loader.source=in", "bad_keys=bad.txt")
    assert (status, output.count("the JPEG is damaged")) == (1, 2)
    assert Path("bad.txt").read_text() == "0002\n0003\ta.tar\n"


def test_undecodable_images_fail_the_pipeline_once_and_are_probed_once(tmp_path, monkeypatch):
    table = JPEG.index(b"\xff\xc4") + 5
    bad = {f"{n:04d}.jpg": JPEG[:table] + bytes([200 + n % 50]) * 16 + JPEG[table + 16 :] for n in range(5, 80, 10)}
    built, start, ask = [], Runner.__init__, probe._probe
    monkeypatch.setattr(Runner, "__init__", lambda *given: built.append("pipeline") or start(*given))
    monkeypatch.setattr(probe, "_probe", lambda *given: built.append("probe") or ask(*given))
    with load(
        write_tar(tmp_path / "a.tar", labelled(range(80)) | bad | {"0050.jpg": SUBTLE}), shuffle=False, drop_last=True
    ) as loader:
        for _ in range(3):
            assert joined(loader)["__filler__"].sum() == 9
    assert built.count("pipeline") == 2
    assert built.count("probe") <= 5 + 2 * 4  # The PNG's verdict depends on its crop.


def test_damaged_pngs_among_pngs_fail_the_pipeline_once(tmp_path, monkeypatch):
    at = PNG.index(b"IDAT") + 6
    damaged = {f"{n:04d}.jpg": PNG[:at] + bytes([255 - n]) * 64 + PNG[at + 64 :] for n in range(5, 80, 10)}
    members = {name: PNG if name.endswith("jpg") else value for name, value in labelled(range(80)).items()}
    built, start = [], Runner.__init__
    monkeypatch.setattr(Runner, "__init__", lambda *given: built.append("pipeline") or start(*given))
    assert with_stand_ins(write_tar(tmp_path / "a.tar", members | damaged), batch_size=4)["__filler__"].sum() == 8
    assert len(built) == 2


def test_names_from_data_never_steer_the_terminal(cli, tmp_path, caplog):
    members = [
        ("0.\x1b[31m", "x"),
        ("\x1b[2J.jpg", "x"),
        ("\x1b[2J.jpg", "x"),
        ("\x1b[2J.cls", "\x1b"),
        *labelled(range(4)).items(),
    ]
    write_tar(tmp_path / "in/\x1b[1m.tar", members)
    read(tmp_path / "in")
    with pytest.raises(DataError) as raised:
        read(tmp_path / "in", on_error="raise")
    assert "\x1b" not in "".join([*caplog.messages, str(raised.value), cli("check", "loader.source=in")[1]])


@pytest.mark.parametrize(
    "content",
    [
        "[" * 100_000,
        '{"a":' * 100_000,
        {"samples": 10**30, "shards": [{"name": "a.tar", "samples": 10**30, "bytes": 1}]},
    ],
    ids=range(3),
)
def test_an_absurd_manifest_is_refused(tmp_path, content):
    write_tar(tmp_path / "a.tar", numbered(range(4)))
    text = content if isinstance(content, str) else json.dumps({"format": "daliload", "version": 1, **content})
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(DataError, match="describes this data, and cannot be read"):
        labels(tmp_path, Numbers())
