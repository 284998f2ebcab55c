import itertools
import json
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import datasets
import fsspec
import pytest

import daliload
from daliload import DataError, Source
from daliload.base.parallel.processes import parallel_map
from daliload.sources.storage import retrying
from tests.builders import Numbers, assert_same, joined, labelled, load, read, wait_until, write_tar
from tests.servers import s3_server, web_server

PATTERN = "shard-{00000..00015}.tar"
OPTIONS = {"shuffle": True, "shuffle_window": 2, "batch_size": 4}


def example(number):
    from tests.builders import photo

    return f"{number:04d}", {"jpg": photo(number), "cls": number, "bin": bytes(5000)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    daliload.pack(
        {"train": range(128)}, example, root := tmp_path_factory.mktemp("remote"), shard_size=8, num_workers=0
    )
    return root / "train"


@pytest.fixture(scope="module")
def local(folder):
    return read(folder, **OPTIONS)


@pytest.fixture
def server(folder, monkeypatch):
    monkeypatch.setattr(retrying, "_FIRST_PAUSE", 0.001)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with web_server(folder) as running:
        yield running


def downloaded(cache):
    total = 0
    for path in Path(cache, "downloads/files").glob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


@pytest.mark.parametrize("workers", [0, 2])
def test_s3_gives_the_local_stream(folder, local, demo, tmp_path, workers):
    with s3_server() as options:
        store = fsspec.filesystem("s3", **options)
        store.mkdir(bucket := f"bucket{workers}")
        store.put(str(folder), f"{bucket}/train", recursive=True)
        store.put(str(demo("fourm7").path), f"{bucket}/4m", recursive=True)
        for path in ("train", f"train/{PATTERN}", "train/*.tar"):
            source = Source(f"s3://{bucket}/{path}", storage_options=options, cache_dir=tmp_path)
            assert_same(read(source, num_workers=workers, **OPTIONS), local)
        recipe, source = (
            demo("fourm7").recipe(),
            Source(f"s3://{bucket}/4m", storage_options=options, cache_dir=tmp_path),
        )
        assert_same(read(source, recipe, num_workers=workers), read(demo("fourm7").source(), recipe))
        with pytest.raises(DataError, match=r"1 of 17 shards are missing: s3://.*shard-00016\.tar"):
            load(Source(f"s3://{bucket}/train/shard-{{00000..00016}}.tar", storage_options=options))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("path", ["", PATTERN])
def test_dropped_connections_and_503s_are_retried(server, local, tmp_path, path, workers):
    server.faults = {f"shard-{n:05d}.tar": [503, 503, "drop", 503, "drop"] for n in range(0, 16, 3)} | {
        "manifest.json": [503]
    }
    with load(Source(f"{server.url}/{path}", cache_dir=tmp_path), num_workers=workers, **OPTIONS) as loader:
        assert_same(joined(loader), local)
    assert not any(server.faults.values())
    assert loader.stats()["skipped"] == 0


def test_a_lasting_fault_is_raised_at_its_step_never_skipped_and_can_be_resumed(server, folder, tmp_path):
    with load(Source(server.url, cache_dir=tmp_path, retry_seconds=0.1), shuffle=False, shuffle_window=1) as loader:
        server.faults["shard-00005.tar"] = ["drop"] * 1000
        epoch, batches = iter(loader), []
        with pytest.raises(DataError, match=r"shard-00005\.tar could not be read in \d+ tries"):
            batches.extend(epoch)
        assert len(batches) == 10
        server.faults.clear()
        assert_same(joined([*batches, *epoch]), read(folder))


def test_pipes_give_the_local_stream_and_a_failing_one_is_raised(folder, local, tmp_path):
    assert_same(read(Source(f"pipe:cat {folder}/{PATTERN}", cache_dir=tmp_path), **OPTIONS), local)
    with pytest.raises(DataError, match="exit status 3"):
        load(Source(f"pipe:head -c 4096 {folder}/shard-00000.tar; exit 3", retry_seconds=0))


def test_parquet_is_counted_from_its_footers_and_fetched_on_demand(tmp_path, tokenizer):
    with s3_server() as options:
        store = fsspec.filesystem("s3", **options)
        store.mkdir("tables")
        for part in range(3):
            datasets.Dataset.from_dict({"label": range(4 * part, 4 * part + 4)}).rename_column(
                "label", "cls"
            ).to_parquet(tmp_path / "a.parquet")
            store.put(str(tmp_path / "a.parquet"), f"tables/data/train-{part:05d}-of-00003.parquet")
        with load(
            Source("s3://tables", split="train", storage_options=options, cache_dir=tmp_path), Numbers(), shuffle=False
        ) as loader:
            assert (len(loader), downloaded(tmp_path)) == (3, 0)
            assert joined(loader)["label"].tolist() == list(range(12))


def test_credentials_reach_no_log_state_error_or_cache_name(server, tmp_path, caplog):
    server.faults = {"shard-00001.tar": [503, 503, "drop"]}
    url = f"{server.url.replace('//', '//user:hunter22@')}/shard-{{00000..00002}}.tar?token=hunter22"
    with load(Source(url, cache_dir=tmp_path)) as loader:
        told = [repr(joined(loader)["__key__"]), repr(loader.state_dict()), repr(Source(url))]
    for failing in (url.replace("00002", "00099"), "pipe:echo hunter22 >&2; false --token hunter22 a.tar"):
        with pytest.raises(DataError) as raised:
            load(Source(failing, cache_dir=tmp_path, retry_seconds=0.1))
        told.append(str(raised.value))
    assert "trying again" in caplog.text
    assert "hunter22" not in repr([told, caplog.text, list(tmp_path.rglob("*"))])


def test_two_nodes_with_lanes_download_their_own_shards_into_a_bounded_cache(server, folder, tmp_path):
    limit, peak, done = 5 * (folder / "shard-00000.tar").stat().st_size, [0], threading.Event()

    def watch():
        while not done.wait(0.001):
            peak[0] = max(peak[0], *(downloaded(tmp_path / str(node)) for node in (0, 1)))

    def rank_epoch(rank, source=None):
        source = source or Source(server.url, cache_dir=tmp_path / str(rank // 2), cache_size=limit)
        return read(source, Numbers(), rank=rank, world_size=4, lanes=2, **OPTIONS | {"batch_size": 2})[
            "label"
        ].tolist()

    (watcher := threading.Thread(target=watch)).start()
    try:
        # Ranks that train together stay in step, so the two of a node take turns here.
        for node in (0, 1):
            source = Source(server.url, cache_dir=tmp_path / str(node), cache_size=limit)
            loaders = [
                load(source, Numbers(), rank=rank, world_size=4, lanes=2, **OPTIONS | {"batch_size": 2})
                for rank in (2 * node, 2 * node + 1)
            ]
            for rank, batches in enumerate(zip(*zip(*loaders, strict=True), strict=True), 2 * node):
                assert joined(batches)["label"].tolist() == rank_epoch(rank, folder)
    finally:
        done.set()
        watcher.join()
    assert sum(server.sent.values()) <= 1.3 * sum(
        path.stat().st_size for path in folder.iterdir()
    )  # with the next pass's first windows
    assert 0 < peak[0] <= limit


def test_processes_that_share_a_cache_download_each_shard_once(server, tmp_path):
    def rank_epoch(rank):
        return read(
            Source(server.url, cache_dir=tmp_path), Numbers(), rank=rank, world_size=3, drop_last=False, **OPTIONS
        )["label"].tolist()

    assert {label for labels in parallel_map(rank_epoch, range(3), 3) for label in labels} == set(range(128))
    assert all(
        sent == Path(server.folder, name).stat().st_size for name, sent in server.sent.items() if name.endswith(".tar")
    )


def test_a_cache_smaller_than_a_window_warns_and_still_gives_the_stream(server, folder, local, tmp_path, caplog):
    size = (folder / "shard-00000.tar").stat().st_size
    assert_same(read(Source(server.url, cache_dir=tmp_path, cache_size=int(1.5 * size)), **OPTIONS), local)
    assert "Raise the source's cache_size" in caplog.text
    with pytest.raises(ValueError, match="cache_size is 1,000 bytes"):
        read(Source(server.url, cache_dir=tmp_path / "other", cache_size="1kB"))


def test_a_cache_left_by_a_killed_job_heals(server, local, tmp_path):
    source = Source(server.url, cache_dir=tmp_path)
    read(source)
    first, second, *_ = (tmp_path / "downloads/files").iterdir()
    shutil.move(first, f"{first}.partial")
    os.truncate(second, 100)
    (tmp_path / "downloads/files/orphan.partial").write_bytes(bytes(1000))
    assert_same(read(source, **OPTIONS), local)
    assert not list(tmp_path.rglob("*.partial"))


def test_several_nodes_with_one_lane_are_told_of_lanes(server, monkeypatch, caplog):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with load(server.url, rank=0, world_size=6) as loader:
        next(iter(loader))
    assert "lanes=3" in caplog.text


@pytest.mark.parametrize("name", ["../outside.tar", "inner/a.tar", "a.tar?x=1"])
def test_a_manifest_names_only_plain_files_of_its_own_folder(tmp_path, monkeypatch, name):
    """Each of these shards exists, and the server would send it."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    shard = write_tar(tmp_path / "set" / name.partition("?")[0], labelled(range(4)))
    shards = [{"name": name, "samples": 4, "bytes": os.path.getsize(shard)}]
    manifest = {"format": "daliload", "version": 1, "samples": 4, "shards": shards}
    (tmp_path / "set/manifest.json").write_text(json.dumps(manifest))
    with web_server(tmp_path) as running, pytest.raises(DataError, match="a shard needs a plain file name"):
        load(f"{running.url}/set")
    assert list(running.sent) == ["manifest.json"]


def test_the_next_window_is_fetched_before_it_is_needed_also_without_images(server, tmp_path):
    with load(
        Source(server.url, cache_dir=tmp_path), Numbers(), shuffle=False, shuffle_window=4, batch_size=1
    ) as loader:
        list(itertools.islice(loader, 2))
        wait_until(lambda: all(f"shard-{n:05d}.tar" in server.sent for n in range(8)), 30)
    assert "shard-00008.tar" not in server.sent


def test_a_download_that_is_evicted_after_a_worker_planned_it_is_fetched_again(server, local, tmp_path):
    with load(Source(server.url, cache_dir=tmp_path), num_workers=1, **OPTIONS) as loader:
        batches = []
        for batch in loader:
            batches.append(batch)
            for path in (tmp_path / "downloads/files").glob("*"):
                if path.suffix != ".partial":
                    path.unlink(missing_ok=True)
    assert_same(joined(batches), local)
