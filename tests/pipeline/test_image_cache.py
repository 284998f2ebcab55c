"""The cache of decoded images changes no bit of a batch, keeps to its size, and costs only speed when it fails."""

import errno
import os
import shutil
import signal

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import daliload
from daliload import Crops, Decoder, Field, View
from daliload.loader.gathering import map_tensors
from daliload.pipeline.inputs import cache, space
from daliload.pipeline.inputs.buffers import Buffers
from daliload.pipeline.inputs.entries import Entry, read_regions, write_entry
from tests.builders import (
    assert_same,
    encoded,
    joined,
    labelled,
    load,
    photo,
    put,
    python,
    read,
    small,
    wait_until,
    warnings,
    write_samples,
    write_shards,
    write_tar,
)

ENTRY = 8192 + 128  # what a photo of 48 x 40 pixels takes of the limit
AHEAD = 5 * 4  # the images that a loader reads beyond the last batch that was taken


def limit_for(images):
    return 16384 + images * ENTRY


def cached(path, folder, recipe=None, limit="1GB", decoder=None, **options):
    source = daliload.Source(path, cache_dir=folder / "cache")
    return load(source, recipe, decoder=Decoder(cache_bytes=limit, **decoder or {}), **options)


def entries_in(folder):
    return sorted(folder.glob("cache/images/*/*"))


def bytes_in(folder):
    """As `du` counts them, or as their lengths if that is more."""
    statuses = [path.stat() for path in folder.glob("cache/images/**/*")]
    return sum(max(status.st_blocks * 512, status.st_size) for status in statuses)


def counts(loader):
    return loader.stats()["cache_hits"], loader.stats()["cache_misses"]


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def with_zeros(content, share):
    at = int(len(content) * share)
    return content[:at] + bytes(40) + content[at + 40 :]


def without_its_last_scans(image, count):
    content = encoded(image, progressive=True)
    return b"\xff\xda".join(content.split(b"\xff\xda")[:-count]) + b"\xff\xd9"


def awkward_images():
    image, rng = photo(0, 203, 157), np.random.default_rng(0)
    jpeg = encoded(image, quality=90)
    table = jpeg.index(b"\xff\xc4") + 5
    yield from (encoded(image, subsampling=n, progressive=flag) for n in (0, 1, 2) for flag in (False, True))
    yield from (encoded(image.convert(mode)) for mode in ("L", "CMYK"))
    yield from (encoded(image, exif=turned(orientation)) for orientation in range(2, 9))
    yield from (encoded(image.convert(mode), "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1"))
    yield encoded(image.quantize(4), "PNG", bits=2)
    yield encoded(Image.fromarray(rng.integers(0, 65536, (157, 203), np.uint16)), "PNG")
    yield from (encoded(image, "WEBP"), encoded(image, "GIF"), encoded(photo(1, 1, 1)), encoded(photo(1, 3, 300)))
    yield from (with_zeros(jpeg, 0.5), with_zeros(encoded(image, restart_marker_rows=1), 0.7))
    yield with_zeros(encoded(image, progressive=True), 0.6)
    yield from (without_its_last_scans(image, count) for count in (1, 5, 9))
    yield with_zeros(encoded(image, "PNG"), 0.9)
    yield jpeg[:table] + b"\xff" * 16 + jpeg[table + 16 :]


class Anywhere(daliload.Recipe):
    """Two crops of each image, which may be fractional and may reach over its border."""

    fields = {"image": Field.image()}

    def __init__(self, **settings):
        settings |= {"exif_transpose": True}
        self.views = {"a": View(size=32, **settings), "b": View(size=(9, 20), interpolation="bicubic", **settings)}

    def plan(self, samples, random):
        sizes = samples.sizes("image")
        whole = np.column_stack([sizes, sizes])
        fractional = whole * (random.uniform("a", 0, 0.7, (4,)) + np.array([-0.1, -0.1, 0.1, 0.1]))
        boxes = (whole * random.uniform("b", 0, 0.5, (4,))).astype(int)
        return {"a": Crops(fractional), "b": Crops(boxes.clip([0, 0, 1, 1]), flip=random.chance("flip", 0.5))}


def three_epochs(loader):
    with loader:
        return joined(batch for _ in range(3) for batch in loader)


@pytest.mark.parametrize(
    ("channels", "decoder", "limit"),
    [
        ("rgb", {}, "1GB"),
        ("rgb", {}, "1.5MB"),
        ("rgb", {"cpu_resize": "dali"}, "1.5MB"),
        ("gray", {}, "0.5MB"),
        ("depth", {}, "1GB"),
    ],
)
def test_batches_have_the_same_bits_with_and_without_it(tmp_path, channels, decoder, limit):
    path = write_samples(tmp_path / "a.tar", [{"jpg": content} for content in awkward_images()])
    recipe, options = Anywhere(channels=channels), {"num_threads": 2, "max_error_rate": 1}
    expected = three_epochs(load(path, recipe, decoder=Decoder(**decoder), **options))
    loader = cached(path, tmp_path, recipe, limit, decoder, **options)
    assert_same(three_epochs(loader), expected)
    assert counts(loader)[0] > 20


def test_large_photos_are_kept_at_the_scale_that_their_rows_use(tmp_path):
    large = photo(0, 700, 450).resize((2101, 1347), Image.BICUBIC)
    restarting = encoded(large, restart_marker_rows=1, exif=turned(6))
    contents = [encoded(large), restarting, encoded(large.convert("L")), with_zeros(restarting, 0.3)]
    contents.append(without_its_last_scans(large, 9))
    path = write_samples(tmp_path / "a.tar", [{"jpg": content, "cls": 0} for content in contents])
    recipe = small(size=128, scale=[0.05, 1])
    expected = three_epochs(load(path, recipe, repeats=4))
    assert_same(three_epochs(cached(path, tmp_path, recipe, repeats=4)), expected)
    pixels = {round(2101 * 1347 * 3 / entry.stat().st_size) for entry in entries_in(tmp_path)}
    assert {4, 16} <= pixels <= {1, 4, 16, 63, 64}


@pytest.mark.parametrize("name", ["fourm7", "fourm21", "layoutlmv3", "segmentation", "vlm", "dino", "videomae"])
def test_a_preset_gives_the_same_bits(demo, name):
    def batches(limit):
        options = {"batch_size": 8, "epoch_size": 16, "fixed_epoch": True, "decoder": Decoder(cache_bytes=limit)}
        with load(demo(name).source(), demo(name).recipe(), **options) as loader:
            return [map_tensors(lambda tensor: tensor.numpy().tobytes(), batch) for _ in range(2) for batch in loader]

    assert batches("1GB") == batches(0)


def test_ranks_and_later_runs_decode_nothing_that_another_has(shards, tmp_path):
    for rank in range(3):
        with cached(shards, tmp_path, rank=rank, world_size=3, drop_last=False) as loader:
            joined(loader)
    assert len(entries_in(tmp_path)) == 45
    with cached(shards, tmp_path, seed=1, num_workers=1) as loader:
        joined(loader)
    hits, misses = counts(loader)
    assert hits >= 44 and not misses


def test_a_file_that_changes_in_place_is_decoded_again(tmp_path):
    images = [encoded(Image.new("RGB", (16, 16), (level,) * 3), "PNG", compress_level=0) for level in (10, 200)]
    assert len(images[0]) == len(images[1])
    for content, level in zip(images, (10, 200), strict=True):
        path = put(tmp_path / "photos", {"cat/a.png": content}) / "cat/a.png"
        os.utime(path, (1e9, 1e9))
        with cached([(path, 0)], tmp_path, small(dtype="uint8"), batch_size=1) as loader:
            assert joined(loader)["image"].unique().tolist() == [level]


def test_with_more_data_than_fits_the_share_that_fits_is_served_in_every_epoch(tmp_path):
    path, limit = write_shards(tmp_path / "data", [50] * 4), limit_for(100)
    with cached(path, tmp_path, limit=limit) as loader:
        joined(loader)
        kept = entries_in(tmp_path)
        for _ in range(4):
            before = counts(loader)[0]
            joined(loader)
            assert abs(counts(loader)[0] - before - 100) <= AHEAD
    assert entries_in(tmp_path) == kept
    assert len(kept) == 100 and bytes_in(tmp_path) <= limit


@pytest.mark.parametrize("lanes", [1, 2])
def test_with_repeats_a_sample_is_decoded_once_if_the_open_shards_fit(tmp_path, monkeypatch, lanes):
    path, limit = write_shards(tmp_path / "data", [20] * 8), limit_for(40 * lanes + 8)
    decoded, write = [], cache.write_entry
    monkeypatch.setattr(cache, "write_entry", lambda *given: decoded.append(given[1].name) or write(*given))
    with cached(path, tmp_path, limit=limit, repeats=5, shuffle_window=2, lanes=lanes) as loader:
        assert len(joined(loader)["label"]) == 800
    assert len(set(decoded)) == 160
    assert counts(loader)[1] <= 1.1 * 160 + AHEAD  # Two uses in one batch are two misses, and one decoding.
    assert bytes_in(tmp_path) <= limit


def test_images_that_have_left_the_data_make_room_in_the_end(tmp_path):
    for first in (0, 100):
        path = write_tar(tmp_path / "a.tar", labelled(range(first, first + 24)))
        with cached(path, tmp_path, limit=limit_for(24)) as loader:
            for _ in range(4):
                before = counts(loader)[1]
                joined(loader)
            assert counts(loader)[1] == before
    assert len(entries_in(tmp_path)) == 24


def test_another_data_set_takes_the_room_only_of_one_that_is_not_in_use(tmp_path):
    one, other = (write_tar(tmp_path / f"{n}.tar", labelled(range(n, n + 24))) for n in (0, 100))
    with cached(one, tmp_path, limit=limit_for(24)) as first, cached(other, tmp_path, limit=limit_for(24)) as second:
        joined(first)
        kept = entries_in(tmp_path)
        joined(second)
        assert entries_in(tmp_path) == kept
        first.close()
        joined(second)
        joined(second)
    assert len(entries_in(tmp_path)) == 24 and not set(entries_in(tmp_path)) & set(kept)


def test_python_data_sets_of_one_class_are_told_apart(tmp_path):
    for first in (0, 100):
        with cached(
            [(encoded(photo(n)), 0) for n in range(first, first + 24)], tmp_path, limit=limit_for(24)
        ) as loader:
            joined(loader)
        assert counts(loader)[1] == 24


def test_a_whole_progressive_jpeg_is_kept(tmp_path):
    with cached([(encoded(photo(0), progressive=True), 0)], tmp_path, batch_size=1) as loader:
        joined(loader)
    assert len(entries_in(tmp_path)) == 1


def test_a_lower_limit_shrinks_it(shards, tmp_path):
    for images in (45, 10):
        with cached(shards, tmp_path, limit=limit_for(images), drop_last=False) as loader:
            joined(loader)
        assert len(entries_in(tmp_path)) == images


def flip_a_bit_of_each_row(path):
    content = np.fromfile(path, np.uint8)
    content[7::152] ^= 1
    content.tofile(path)


DAMAGE = {
    "flipped bits": flip_a_bit_of_each_row,
    "cut": lambda path: os.truncate(path, 100),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "another image": lambda path: path.write_bytes(min(path.parent.iterdir()).read_bytes()),
    "no count": lambda path: (path.parent.parent / "used").write_text("0"),
    "its shelf cleared": lambda path: shutil.rmtree(path.parent, ignore_errors=True),
    "cleared": lambda path: shutil.rmtree(path.parent.parent, ignore_errors=True),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_during_a_run_changes_no_batch_and_is_mended(shards, tmp_path, caplog, damage):
    with cached(shards, tmp_path, limit=limit_for(45), shuffle=False) as loader, load(shards, shuffle=False) as plain:
        assert_same(joined(loader), joined(plain))
        for path in entries_in(tmp_path):
            DAMAGE[damage](path)
        for _ in range(3):
            before = counts(loader)[1]
            assert_same(joined(loader), joined(plain))
        assert counts(loader)[1] == before
    assert not warnings(caplog)


def test_a_full_disk_costs_only_speed(shards, tmp_path, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(cache, "write_entry", no_space)
    with cached(shards, tmp_path, shuffle=False, batch_size=16) as loader:
        assert_same(joined(loader), read(shards))
    assert warnings(caplog).count("No space left") == 1


def test_the_disks_last_room_is_left_for_checkpoints(shards, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(total=10**11, free=4 * 2**30)
    monkeypatch.setattr(space.shutil, "disk_usage", lambda _: usage)
    with cached(shards, tmp_path) as loader:
        joined(loader)
    assert not entries_in(tmp_path)


ENDLESS = """
import sys
from pathlib import Path
from tests.pipeline.test_image_cache import cached, limit_for
options = {"repeats": 2, "shuffle_window": 1, "rank": int(sys.argv[3]), "world_size": 2, "epoch_size": 10**9}
for batch in cached(sys.argv[1], Path(sys.argv[2]), limit=limit_for(20), **options):
    print(flush=True)
"""


def test_ranks_that_are_killed_while_they_write_leave_it_sound_and_within_its_size(shards, tmp_path):
    logs = [tmp_path / f"{rank}.log" for rank in range(2)]
    ranks = [python("-c", ENDLESS, shards, tmp_path, rank, stdout=log.open("w")) for rank, log in enumerate(logs)]
    try:
        wait_until(lambda: all(log.stat().st_size > 100 for log in logs))
    finally:
        for process in ranks:
            process.send_signal(signal.SIGKILL)
            process.wait()
    assert 0 < bytes_in(tmp_path) <= limit_for(20)
    with cached(shards, tmp_path, limit=limit_for(45), shuffle=False, batch_size=16) as loader:
        assert_same(joined(loader), read(shards))
    assert len(entries_in(tmp_path)) == 45


@given(st.data(), st.sampled_from([(3, np.uint8), (1, np.uint8), (1, np.uint16)]))
def test_an_entry_gives_any_region_and_notices_any_changed_byte_in_its_rows(tmp_path_factory, data, form):
    height, width = data.draw(st.integers(1, 40)), data.draw(st.sampled_from([1, 7, 8, 50, 3000, 50_000]))
    pixels = np.random.default_rng(0).integers(0, np.iinfo(form[1]).max, (height, width, form[0]), form[1])
    entry, path = Entry("a" * 32, *pixels.shape, pixels.dtype), tmp_path_factory.getbasetemp() / ("a" * 32)
    path.write_bytes(b"")
    write_entry(str(path), entry, pixels, Buffers())
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    box = top, left, data.draw(st.integers(1, height - top)), data.draw(st.integers(1, width - left))
    (region,) = read_regions(str(path.parent), [entry], [box], Buffers())
    assert np.array_equal(region, pixels[top : top + box[2], left : left + box[3]])

    rows = np.fromfile(path, np.uint8).reshape(height, -1)
    rows[top + box[2] - 1, data.draw(st.integers(0, rows.shape[1] - 1))] ^= data.draw(st.integers(1, 255))
    rows.tofile(path)
    assert read_regions(str(path.parent), [entry], [box], Buffers()) == [None]


def test_a_buffer_is_used_again_only_when_nothing_of_it_is_held():
    buffers = Buffers()
    first = buffers.take(1000)
    address, part = first.ctypes.data, np.ndarray((2, 2), np.uint16, first, 8)[1:]
    del first
    second = buffers.take(1000)
    assert second.ctypes.data != address
    del part
    assert buffers.take(900).ctypes.data == address


def advice_of(loader):
    with loader:
        joined(loader)
        return loader._producer.advice("decoding")


def test_it_is_advised_only_where_it_would_help_and_fit(shards, tmp_path, monkeypatch):
    assert "cache_bytes='1GB'" in advice_of(cached(shards, tmp_path, limit=0))
    assert "cache_bytes='1GB'" in advice_of(cached(shards, tmp_path, limit=limit_for(10)))
    assert "cache_bytes" not in advice_of(cached(shards, tmp_path))
    assert "cache_bytes" not in advice_of(load([(photo(n), n) for n in range(8)]))
    with cached(shards, tmp_path) as training:
        joined(training)
        validation = write_tar(tmp_path / "val.tar", labelled(range(100, 108)))
        assert "cache_bytes" in advice_of(cached(validation, tmp_path, limit=limit_for(10)))
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(space.shutil, "disk_usage", lambda _: usage)
    assert "cache_bytes" not in advice_of(cached(shards, tmp_path, limit=0))


def test_a_wrong_size_and_dalis_own_reader_are_refused(shards, tmp_path):
    with pytest.raises(ValueError, match="cache_bytes=-1 is not a size"):
        Decoder(cache_bytes=-1)
    with pytest.raises(ValueError, match="cannot keep decoded images"):
        cached(shards, tmp_path, reader="dali")


@pytest.mark.gpu
def test_on_a_gpu_it_serves_what_the_host_decodes_and_no_jpeg(tmp_path):
    contents = list(awkward_images())
    path = write_samples(tmp_path / "a.tar", [{"jpg": content} for content in contents])
    options = {"device": "cuda", "max_error_rate": 1, "drop_last": True}
    expected = three_epochs(load(path, Anywhere(), **options))
    found = three_epochs(cached(path, tmp_path, Anywhere(), **options))
    assert found["__key__"] == expected["__key__"]
    assert all(torch.allclose(found[name].cpu(), expected[name].cpu(), atol=1.01 / 255) for name in "ab")
    assert len(entries_in(tmp_path)) == 8  # seven PNGs and a WebP; the workers decode the PNG of 16 bits
