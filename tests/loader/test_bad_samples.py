import gzip
import itertools
import re
import struct
import zlib

import numpy as np
import pytest
import torch

import daliload
from daliload import DataError, Source
from tests.builders import assert_same, encoded, joined, labelled, load, photo, read, small, with_stand_ins, write_tar

JPEG, PNG = encoded(photo(0)), encoded(photo(0), "PNG")


def with_chunk(content, name, change):
    """A PNG whose chunk has other data, under a sound checksum."""
    at = content.index(name)
    end = at + 4 + int.from_bytes(content[at - 4 : at])
    chunk = name + change(content[at + 4 : end])
    return content[:at] + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[end + 4 :]


# Its chunks are in order, so only the decoder can tell.
SUBTLE = with_chunk(PNG, b"IDAT", lambda data: data[:2] + b"\xff" * (len(data) - 2))
BAD = {
    "empty": ({"0005.jpg": b""}, "empty"),
    "cut JPEG": ({"0005.jpg": JPEG[:-200]}, "no end marker"),
    "JPEG without its end marker": ({"0005.jpg": JPEG[:-2]}, "no end marker"),
    "cut PNG": ({"0005.jpg": PNG[:-12]}, "no end chunk"),
    "cut WebP": ({"0005.jpg": encoded(photo(0), "WEBP")[:-50]}, "decoded|not an image|decoder"),
    "HTML": ({"0005.jpg": b"<!DOCTYPE html><title>404"}, "not an image.*DOCTYPE"),
    "bomb": (
        {"0005.jpg": with_chunk(PNG, b"IHDR", lambda data: struct.pack(">II", 65000, 65000) + data[8:])},
        "max_pixels",
    ),
    "seen by the decoder alone": ({"0005.jpg": SUBTLE}, "decoder fails"),
    "not a number": ({"0005.cls": "seven"}, "'seven' is not a number"),
    "invalid UTF-8": ({"0005.cls": b"\xff"}, "not UTF-8"),
    "missing field": ({"0005.cls": None}, "field is missing"),
    "large": ({"0005.jpg": JPEG + bytes(30_000)}, "max_member_bytes"),
    "large after gunzip": ({"0005.cls": None, "0005.cls.gz": gzip.compress(b"5" + b" " * 10**6)}, "max_member_bytes"),
}


def write(path, changes, count=16):
    members = {name: value for name, value in (labelled(range(count)) | changes).items() if value is not None}
    return Source(write_tar(path, members), max_member_bytes=20_000)


@pytest.mark.parametrize("case", BAD)
def test_a_bad_sample_is_replaced_logged_once_and_changes_no_other(tmp_path, caplog, case):
    changes, cause = BAD[case]
    clean = read(write(tmp_path / "clean/a.tar", {}), batch_size=4)
    with load(write(tmp_path / "a.tar", changes), shuffle=False, drop_last=True) as loader:
        found, again = joined(loader), joined(loader)
    others = torch.arange(16) != 5
    assert torch.equal(found["__filler__"], ~others)
    assert torch.equal(again["__filler__"], ~others)
    assert torch.equal(found["image"][others], clean["image"][others])
    assert found["label"][5] == int(found["__key__"][5]) != 5
    assert loader.stats()["skipped"] == 2
    (line,) = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert re.search(rf"a\.tar, sample '0005', field '(image|label)': .*({cause})", line)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("case", ["HTML", "seen by the decoder alone"])
def test_on_error_raise_names_the_sample_at_its_own_step_every_time(tmp_path, case, workers):
    with load(
        write(tmp_path / "a.tar", BAD[case][0]), shuffle=False, on_error="raise", batch_size=1, num_workers=workers
    ) as loader:
        batches = iter(loader)
        assert [next(batches)["label"].item() for _ in range(5)] == [0, 1, 2, 3, 4]
        for _ in range(3):
            with pytest.raises(DataError, match=r"(?s)a\.tar, sample '0005', field 'image'.*daliload check"):
                next(batches)


def test_stand_ins_are_the_same_for_any_batch_size_worker_count_and_resume(tmp_path):
    changes = {f"{n:04d}.jpg": SUBTLE if n % 2 else b"" for n in (1, 2, 3, 8, 9, 20, 21, 33)}
    source = write(tmp_path / "a.tar", changes, 48)
    expected = read(source, shuffle=True, batch_size=48)
    assert expected["__filler__"].sum() == 8
    assert_same(read(source, shuffle=True, batch_size=3, num_workers=2), expected)
    with load(source) as first, load(source, batch_size=2) as second:
        begun = list(itertools.islice(first, 4))
        second.load_state_dict(first.state_dict())
        assert_same(joined([*begun, *second]), expected)


def test_a_seek_survives_an_undecodable_image_among_the_prefetched(tmp_path):
    with load(write(tmp_path / "a.tar", {"0005.jpg": SUBTLE}), shuffle=False, on_error="raise") as loader:
        assert [next(iter(loader))["label"].tolist() for _ in range(3)] == [[0, 1, 2, 3]] * 3


def test_a_key_absent_from_one_modality_names_both_tars(tmp_path):
    write_tar(tmp_path / "rgb/s.tar", {f"{n}.jpg": JPEG for n in range(4)})
    write_tar(tmp_path / "cls/s.tar", {f"{n}.txt": n for n in (0, 1, 3)})
    with pytest.raises(DataError, match=r"cls/s\.tar, sample '2'.*which .*rgb/s\.tar has"):
        read(f"{tmp_path}/[rgb,cls]/s.tar", on_error="raise")
    assert with_stand_ins(f"{tmp_path}/[rgb,cls]/s.tar")["__filler__"].tolist() == [False, False, True, False]


def test_too_many_bad_samples_raise_with_their_causes(tmp_path):
    source = write(tmp_path / "a.tar", {f"{n:04d}.jpg": b"<html>" for n in range(0, 90, 2)}, 90)
    with pytest.raises(DataError, match=r"(?s)max_error_rate=0.05.*like .*not an image"):
        read(source)
    assert with_stand_ins(source, max_error_rate=0.5)["__filler__"].sum() == 45


def test_a_window_without_a_good_sample_raises(tmp_path):
    with pytest.raises(DataError, match=r"(?s)100 samples in a row.*empty"):
        read(write(tmp_path / "a.tar", {f"{n:04d}.jpg": b"" for n in range(4)}, 4))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF"])
def test_no_damage_ends_an_epoch(tmp_path, format):
    rng, sound, changes = np.random.default_rng(0), encoded(photo(1), format), {}
    for number in range(0, 120, 2):
        content = np.frombuffer(sound, np.uint8).copy()
        content[rng.integers(0, rng.choice([40, 300, len(content)]), 3)] = rng.integers(0, 256, 3)
        changes[f"{number:04d}.jpg"] = content.tobytes()
    source = Source(write(tmp_path / "a.tar", changes, 120).path, max_pixels=10**6)
    found = with_stand_ins(source, small(), max_error_rate=1)
    assert found["label"][1::2].tolist() == list(range(1, 120, 2))
    assert found["image"].isfinite().all()


def test_a_bug_in_a_recipe_is_raised_and_not_skipped(shards):
    class Broken(daliload.Recipe):
        fields = {"label": daliload.Field("cls")}

        def plan(self, samples, random):
            return {"label": samples.integers("label") + (samples.integers("label")[0] == 8 and {}["oops"])}

    with pytest.raises(KeyError, match="oops") as raised:
        read(shards, Broken(), batch_size=4, num_workers=1)
    assert "in plan" in raised.value.__notes__[0]
