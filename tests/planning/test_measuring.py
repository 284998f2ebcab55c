"""The one scan gives the same from a warm cache as from a cold one, and reads each shard once."""

import dataclasses
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import torch
from PIL import Image

import daliload
from daliload import DataError, Field, Part, Source
from daliload.base import identity
from daliload.planning.measuring import key
from daliload.planning.measuring.scanner import Scanner
from daliload.tools.check import check_part
from tests.builders import encoded, load, npy, put, write_tar
from tests.planning.arranged import Arranged, class_of, members, score_of, write_set
from tests.servers import web_server

WIDE, TALL = Image.new("RGB", (8, 4)), Image.new("RGB", (4, 8))


class Everything(daliload.Recipe):
    """Its buckets depend on all that it can read."""

    fields = {"image": Field.image(), "label": Field.label(), "ids": Field.file("ids", extensions="npy")}
    buckets = [(1, 1 + number) for number in range(31)]

    def bucket_of(self, samples):
        first_ids = [int(ids[0]) for ids in samples.arrays("ids")]
        return (samples.sizes("image") @ [1, 3] + 5 * samples.integers("label") + first_ids) % 31

    def plan(self, samples, random):
        return {"own": self.bucket_of(samples)}


def write_tables(root):
    for folder, shift in (("images", 0), ("others", 1)):
        for n in range(6):
            ids = npy(np.array([n], object if n == 5 else int), allow_pickle=True)
            image = Image.new("RGB", (4 + n + shift, 4 + 20 * (n == 4)))
            put(root, {f"{folder}/{n}.png": image, f"{folder}/{n}.npy": ids + bytes(2000 * (n == 3))})
    rows = [{"image": f"{n}.png", "ids": f"{n}.npy", "label": "ab"[n % 2], "kind": n % 3, "w": n} for n in range(6)]
    for name, count in (("train", 6), ("val", 4)):
        put(root, {f"{name}.jsonl": "\n".join(map(json.dumps, rows[-count:]))})


# For each setting of a source, another value than the first loader has.
CHANGES = {
    "path": "val.jsonl",
    "format": "table",
    "split": "val",
    "modality_name_map": {"kind": "label"},
    "samples_per_shard": 7,
    "max_samples": 3,
    "subset": "daliload",
    "skip_missing": True,
    "cache_dir": "another cache",
    "cache_size": "1GB",
    "storage_options": {"block_size": 1},
    "max_pixels": 100,
    "max_member_bytes": 1500,
    "allow_pickle": True,
    "allow_commands": True,
    "classes": ["b", "a"],
    "label_offset": 1,
    "companions": [".depth.png"],
    "image_root": "others",
    "where": [("w", ">", 1)],
    "keys": ["0", "2"],
    "retry_seconds": 1,
    "timeout": 5,
    "config": "default",
    "image_bits": 12,
    "frame_rate": 5,
    "weights": "w",
}
SEGMENT = {"segment": ["w", "w"], "segment_unit": "frames"}  # Neither stands alone.


def outcome(source):
    try:
        with load(source, Everything(), batch_size=1, shuffle=False, max_error_rate=1) as loader:
            selection = json.loads(loader.state_dict()["fingerprint"]["shards"])["phase"]["parts"][0]["selection"]
            return selection, [(batch["__key__"], batch["own"].tolist()) for batch in loader]
    except (DataError, ValueError) as error:
        return str(error)


@pytest.mark.parametrize("setting", [field.name for field in dataclasses.fields(Source)])
def test_after_a_change_of_any_setting_a_warm_cache_gives_what_a_cold_one_does(tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    write_tables(Path("set"))
    monkeypatch.chdir("set")
    first = Source(".", split="train?", cache_dir="../warm", image_root="images")
    assert len(outcome(first)[1]) == 5
    changes = SEGMENT if setting in SEGMENT else {setting: CHANGES[setting]}
    changed = dataclasses.replace(first, **changes)
    assert outcome(changed) == outcome(dataclasses.replace(changed, cache_dir="../cold"))


def test_a_new_setting_is_in_the_key(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Later(Source):
        novelty: int = 0

    folder = write_set(tmp_path, [4])
    sources = [Source(folder), Later(folder), Later(folder, novelty=1)]
    keys = [key.source_key(load(source, Arranged())._data.course.parts[0].dataset) for source in sources]
    assert keys[0] == keys[1] != keys[2]


def shapes(source, recipe=None):
    recipe = recipe or daliload.preset("diffusion", size=8, step=4, buckets=[[8, 4], [4, 8]])
    with load(source, recipe, batch_size=1, shuffle=False) as loader:
        return [tuple(batch["pixel_values"].shape[2:]) for batch in loader]


def test_a_file_that_a_table_names_is_measured_again_when_it_changes_or_appears(tmp_path):
    table = put(tmp_path, {"t.csv": "image,caption\np/0.png,a\np/1,b\n", "p/0.png": WIDE}) / "t.csv"
    assert shapes(table) == [(4, 8)]
    put(tmp_path, {"p/1.png": TALL})
    assert sorted(shapes(table)) == [(4, 8), (8, 4)]
    put(tmp_path, {"p/0.png": TALL})
    assert shapes(table) == [(8, 4), (8, 4)]


def test_a_subclasss_setting_is_in_the_key(tmp_path):
    kind = type(daliload.preset("diffusion"))

    @dataclasses.dataclass(kw_only=True, eq=False)
    class Forced(kind):
        forced: int = 0

        def bucket_of(self, samples):
            return np.full(len(samples), self.forced)

    put(tmp_path, {"0.png": WIDE, "0.txt": "a"})
    recipes = [Forced(size=8, step=4, buckets=[[8, 4], [4, 8]], forced=number) for number in range(2)]
    assert [shapes(tmp_path, recipe) for recipe in recipes] == [[(4, 8)], [(8, 4)]]


def test_an_installed_recipe_is_measured_again_when_any_file_of_its_package_changes(tmp_path, monkeypatch):
    recipe = """
from lab.limits import LIMIT
from tests.planning.arranged import Arranged
class Limited(Arranged):
    def bucket_of(self, samples):
        return -(samples.integers("number") >= LIMIT).astype(int)
"""
    folder = write_set(tmp_path / "set", [12])
    monkeypatch.setattr(identity, "_LIBRARIES", (*identity._LIBRARIES, str(tmp_path)))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for limit in (4, 8):
        site = put(tmp_path / str(limit), {"lab/__init__.py": recipe, "lab/limits.py": f"LIMIT = {limit}"})
        monkeypatch.syspath_prepend(site)
        assert load(folder, __import__("lab").Limited(buckets=True)).num_samples == limit
        del sys.modules["lab"], sys.modules["lab.limits"]


class NeedsALibrary(Arranged):
    def bucket_of(self, samples):
        samples.reject("number", np.full(len(samples), "INSTALLED" not in os.getenv("LIBRARY", "")), "no library")
        return super().bucket_of(samples)


def test_a_refusal_is_not_cached(tmp_path, monkeypatch):
    folder = write_set(tmp_path, [12])
    with pytest.raises(DataError, match="no library"):
        load(folder, NeedsALibrary(buckets=True))
    monkeypatch.setenv("LIBRARY", "INSTALLED")
    assert load(folder, NeedsALibrary(buckets=True)).num_samples == 12


def test_a_warm_start_and_other_weights_by_class_scan_nothing(tmp_path, monkeypatch):
    source = Source(write_set(tmp_path, [12, 9]), where=[("score", ">", 1)], weights="balanced")
    load(source, Arranged(buckets=True, packing=True), batch_size=1)
    monkeypatch.setattr(Scanner, "scan", lambda *_: pytest.fail("It was scanned."))
    assert list(load(dataclasses.replace(source, weights={1: 2}), Arranged(buckets=True, packing=True), batch_size=1))


def test_a_table_that_the_cache_has_lost_is_made_again(tmp_path):
    source = Source(write_set(tmp_path / "set", [12, 9]), where=[("score", ">", 4)], cache_dir=tmp_path / "cache")
    loader = load(source, Arranged(), shuffle=False)
    shutil.rmtree(tmp_path / "cache/listings")
    assert [row[0] for batch in loader for row in batch["numbers"]] == [n for n in range(21) if score_of(n) > 4]


def write_remote(folder, ending):
    for shard in range(4):
        numbers = range(50 * shard, 50 * shard + 50)
        if ending == "tar":
            write_tar(folder / f"{shard}.tar", members(numbers))
        else:
            rows = [{"label": class_of(n), "txt": str(n), "score": score_of(n)} for n in numbers]
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / f"{shard}.parquet")


def downloads(server):
    whole = [path for method, path, headers in server.requests if method == "GET" and "Range" not in headers]
    return Counter(path for path in whole if path.endswith((".tar", ".parquet")))


@pytest.mark.parametrize("ending", ["tar", "parquet"])
@pytest.mark.parametrize("weights", ["score", "balanced"])
def test_where_with_buckets_and_weights_reads_each_shard_once(tmp_path, ending, weights):
    (folder := tmp_path / "set").mkdir()
    write_remote(folder, ending)
    settings = {"where": [("score", ">", 1)], "weights": weights, "samples_per_shard": 50}
    with web_server(folder) as server:
        server.ranges = True
        source = Source(f"{server.url}/{{0..3}}.{ending}", cache_dir=tmp_path / "cache", cache_size=400_000, **settings)
        load(source, Arranged(buckets=True))
    # The classes are looked for in the first shard, which may have left the small cache when its turn comes.
    first, *others = [downloads(server)[f"/{shard}.{ending}"] for shard in range(4)]
    assert others == [1, 1, 1] and first <= (2 if ending == "tar" else 1)


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_a_saved_selection_serves_any_place_and_notices_a_rewritten_shard(tmp_path, monkeypatch, ending):
    (folder := tmp_path / "set").mkdir()
    write_remote(folder, ending)
    settings = {"where": [("score", ">", 1)], "weights": "balanced"}
    check_part(Part(Source(folder, **settings)), Arranged(buckets=True), workers=0, save_selection=True)
    expected = [batch["numbers"] for batch in load(Source(folder, **settings), Arranged(buckets=True))]

    monkeypatch.setattr(Scanner, "scan", lambda *_: pytest.fail("It was scanned."))
    with web_server(folder) as server:
        server.ranges = True
        source = Source(f"{server.url}/{{0..3}}.{ending}", samples_per_shard=50, cache_dir=tmp_path / "a", **settings)
        assert [batch["numbers"] for batch in load(source, Arranged(buckets=True))] == expected
        assert [downloads(server)[f"/{shard}.{ending}"] for shard in (1, 2, 3)] == [1, 1, 1]

        shard = folder / f"2.{ending}"
        old, new = (b'"score": 9', b'"score": 0') if ending == "tar" else (b"parquet-cpp", b"parquet-abc")
        shard.write_bytes(shard.read_bytes().replace(old, new))
        with pytest.raises(DataError, match=rf"2\.{ending} has been rewritten"):
            list(load(dataclasses.replace(source, cache_dir=tmp_path / "b"), Arranged(buckets=True)))


def brightness(pixels):
    return pixels[:, :, ::4, ::4], 0 * pixels[:, :, ::4, ::4]


@pytest.mark.parametrize("change", ["image_root", "a photo", "an item"])
def test_latents_are_never_those_of_other_photos(tmp_path, change):
    white = Image.new("RGB", (8, 4), "white")
    table = put(tmp_path, {"t.csv": "image,caption\n0.png,a\n", "old/0.png": WIDE, "new/0.png": white}) / "t.csv"
    before = after = Source(table, image_root=tmp_path / "old")
    if change == "an item":
        before, after = ([{"image": image, "caption": "a"}] for image in (WIDE, white))

    def precompute(source):
        recipe = daliload.preset("diffusion", size=8, step=4, buckets=[[8, 4]])
        return daliload.precompute(
            source, brightness, "a", out=tmp_path / "out", recipe=recipe, batch_size=1, device="cpu"
        )

    assert precompute(before) == precompute(before)
    if change == "image_root":
        after = Source(table, image_root=tmp_path / "new")
    put(tmp_path, {"old/0.png": white} if change == "a photo" else {})
    with pytest.raises(ValueError, match="overwrite=True"):
        precompute(after)


def test_outputs_beside_shards_are_never_those_of_other_images_of_the_same_length(tmp_path):
    def precompute(colour):
        write_tar(tmp_path / "set/0.tar", {"0.bmp": encoded(Image.new("RGB", (8, 8), colour), "BMP")})
        return daliload.precompute(tmp_path / "set", torch.nn.Flatten(), "flat", crops=0, size=4, device="cpu")

    assert precompute("white") == precompute("white")
    with pytest.raises(ValueError, match="overwrite=True"):
        precompute("black")
