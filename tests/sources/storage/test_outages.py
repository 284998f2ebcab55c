"""Remote storage as it behaves on a bad day."""

import errno
import gzip
import itertools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import psutil
import pytest

import daliload
from daliload import DataError, Source
from daliload.base.files import locked
from daliload.base.identity import digest
from daliload.sources.storage import remote, retrying
from daliload.sources.storage.storage import Storage
from tests.builders import Numbers, labels, load, numbered, wait_until, warnings, write_shards, write_tar
from tests.servers import s3_server, web_server

SHARDS, ALL = "shard-{000..003}.tar", list(range(16))


@pytest.fixture
def clock(monkeypatch):
    """Pauses take no time, and are added up."""
    own = SimpleNamespace(pauses=[], monotonic=time.monotonic, time=time.time)
    own.sleep = own.pauses.append
    monkeypatch.setattr(retrying, "time", own)
    return own


@pytest.fixture
def server(tmp_path, monkeypatch, clock):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("DALILOAD_CACHE", str(tmp_path / "cache"))
    with web_server(write_shards(tmp_path / "data", [4] * 4, numbered)) as running:
        yield running


def numbers(source, **options):
    return labels(source, Numbers(), **options)


def gets(server, name):
    return [headers for method, path, headers in server.requests if method == "GET" and name in path]


def test_a_stream_outlasts_an_outage_of_two_minutes_and_gives_up_after_ten(server, clock):
    with load(
        Source(f"{server.url}/{SHARDS}", samples_per_shard=4), Numbers(), shuffle=False, shuffle_window=1
    ) as loader:
        server.route = lambda _: 503 if sum(clock.pauses) < 120 else None
        assert [label for batch in loader for label in batch["label"].tolist()] == ALL
    assert sum(clock.pauses) >= 120
    assert len(set(clock.pauses)) == len(clock.pauses)
    clock.pauses.clear()
    server.route = lambda _: 503
    with pytest.raises(DataError, match="could not be read"):
        load(f"{server.url}/shard-000.tar")
    assert 600 <= sum(clock.pauses) < 640


def test_retry_after_is_honoured(server, clock):
    server.faults["shard-000.tar"] = ["drop", (429, {"Retry-After": 77})]
    assert numbers(f"{server.url}/{SHARDS}") == ALL
    assert 77 <= max(clock.pauses) < 78


def test_a_broken_download_goes_on_where_it_broke(server, monkeypatch):
    """At a break, aiohttp drops what it has buffered. So the file is far larger than that buffer."""
    monkeypatch.setattr("daliload.sources.storage.remote._LEAST_RANGE", 2**25)  # It still comes in one request.
    size = os.path.getsize(write_tar(f"{server.folder}/a.tar", {"0.bin": os.urandom(2**25)} | numbered(range(4))))
    server.ranges, server.faults["a.tar"] = True, ["drop"]
    assert numbers(f"{server.url}/a.tar") == [0, 1, 2, 3]
    assert server.sent["a.tar"] < 1.4 * size


@pytest.mark.parametrize("ranges", [True, False])
def test_a_large_shard_comes_in_ranges_if_its_server_has_them(server, ranges):
    write_tar(f"{server.folder}/large.tar", {"0.bin": os.urandom(3 << 20)} | numbered(range(4)))
    server.ranges = ranges
    assert numbers(f"{server.url}/large.tar") == [0, 1, 2, 3]
    assert len(gets(server, "large")) == (5 if ranges else 2)


@pytest.mark.parametrize("reply", ["cut", b"<html>Please log in</html>", b'{"error": "busy"}' * 100, b""], ids=range(4))
def test_a_reply_without_a_length_is_kept_only_if_it_is_whole(server, reply):
    source, server.lengths = Source(f"{server.url}/{SHARDS}", samples_per_shard=4), False
    with load(source, Numbers(), shuffle=False, on_error="raise") as loader:
        whole = Path(server.folder, "shard-002.tar").read_bytes()
        server.faults["shard-002.tar"] = [whole[:2048] if reply == "cut" else reply] * 3
        assert [label for batch in loader for label in batch["label"].tolist()] == ALL
    assert not server.faults["shard-002.tar"]


def test_a_shard_that_changes_on_its_server_is_never_mixed_with_the_old_one(server):
    server.headers["ETag"] = '"1"'
    with load(Source(f"{server.url}/{SHARDS}", samples_per_shard=4), Numbers()) as loader:
        server.headers["ETag"] = '"2"'
        with pytest.raises(DataError, match="has changed since the loader started"):
            list(loader)


def test_a_redirects_signature_stays_as_it_is_and_gets_no_credentials(server):
    signature = "?Signature=a%2Fb%7Ec%3D&name=x%20y%2A"
    with web_server(server.folder) as store:
        store.route = lambda request: None if request.path.endswith(signature) else 403
        server.route = lambda request: (302, {"Location": store.url + request.path + signature})
        assert numbers(Source(f"{server.url}/{SHARDS}", storage_options={"headers": {"Authorization": "dummy"}})) == ALL
    assert not any(headers["Authorization"] for _, _, headers in store.requests)


def test_a_new_signature_finds_the_cache_and_another_object_does_not(server):
    for query in ("X-Amz-Signature=1&X-Amz-Date=1", "X-Amz-Signature=2&X-Amz-Date=2", "versionId=2"):
        assert numbers(f"{server.url}/shard-000.tar?{query}") == [0, 1, 2, 3]
    assert len(gets(server, "shard-000")) == 2


def test_a_rank_passes_over_a_shard_that_another_is_fetching(server):
    source = Source(f"{server.url}/{SHARDS}", samples_per_shard=4)
    storage = Storage(source)
    (storage.cache / "downloads/locks").mkdir(parents=True)
    held = [storage.cache / "downloads/locks" / digest(storage.stat(f"{server.url}/shard-00{n}.tar")) for n in (0, 1)]
    with ThreadPoolExecutor(1) as rank:
        with locked(held[0]), locked(held[1]):
            result = rank.submit(numbers, source)
            wait_until(lambda: {"shard-002.tar", "shard-003.tar"} <= server.sent.keys(), 30)
        assert result.result() == ALL


def test_the_next_epochs_first_window_is_fetched_before_this_one_ends(server):
    source, options = Source(f"{server.url}/{SHARDS}", samples_per_shard=4), {"shuffle_window": 1, "epoch_size": 16}
    with load(source, Numbers(), batch_size=1, shuffle=False, **options) as loader:
        loader.load_state_dict(loader.state_dict() | {"offset": 12})
        next(iter(loader))
        wait_until(lambda: "shard-000.tar" in server.sent, 30)


def test_s3_is_listed_once_for_a_brace_pattern_and_its_folder_markers_are_dropped(tmp_path, monkeypatch, caplog):
    folder = write_shards(tmp_path / "data", [1] * 20, numbered)
    with s3_server() as options:
        (store := fsspec.filesystem("s3", **options)).mkdir("marked")
        store.put(folder, "marked/train", recursive=True)
        for marker in ("train/", "train_$folder$"):
            store.call_s3("put_object", Bucket="marked", Key=marker, Body=b"")
        for path in ("", "/train", "/train/*", "/train/shard-{000..019}.tar"):
            source = Source(f"s3://marked{path}", storage_options=options, cache_dir=tmp_path, samples_per_shard=1)
            with monkeypatch.context() as patch:
                patch.delattr(remote.Remote, "info")
                loader = load(source, Numbers(), shuffle=False, batch_size=20)
            assert next(iter(loader))["label"].tolist() == list(range(20))
    assert not warnings(caplog)


def test_google_cloud_storage_through_the_plain_file_system(server):
    import gcsfs.core

    def item(name):
        return {
            "name": name,
            "bucket": "b",
            "size": str(os.path.getsize(f"{server.folder}/{name}")),
            "etag": "1",
            "generation": "1",
        }

    def route(request):
        url, names = urlsplit(request.path), sorted(os.listdir(server.folder))
        name, prefix = unquote(url.path.partition("/o/")[2]), parse_qs(url.query).get("prefix", [""])[0]
        if name and name not in names:
            return 404
        if "alt=media" in url.query:
            with open(f"{server.folder}/{name}", "rb") as file:
                return 200, {}, file.read()
        listing = {"kind": "storage#objects", "items": [item(own) for own in names if own.startswith(prefix)]}
        return 200, {"Content-Type": "application/json"}, json.dumps(item(name) if name else listing).encode()

    source, server.route = (
        Source("gs://b", storage_options={"token": "anon", "endpoint_url": server.url, "project": "dummy"}),
        route,
    )
    assert type(Storage(source).remote._system("gs://b")) is gcsfs.core.GCSFileSystem
    assert numbers(source, num_workers=1, batch_size=4) == ALL
    server.route = lambda _: 403
    with pytest.raises(DataError, match=r"Access to gs://b.* was refused"):
        load(source)


def test_the_hub_is_asked_once_for_a_shard_and_its_refusal_is_recognised(server):
    write_tar(f"{server.folder}/large.tar", {"0.bin": os.urandom(3 << 20)} | numbered(range(4)))
    entry = {"type": "file", "path": "large.tar", "oid": "1", "size": os.path.getsize(f"{server.folder}/large.tar")}

    def route(request):
        if "/resolve/" in request.path:
            return (302, {"Location": f"{server.url}/large.tar"}) if "large" in request.path else 404
        content = (
            [entry] if "/tree/" in request.path or "paths-info" in request.path else {"id": "o/n", "sha": "0" * 40}
        )
        return 200, {"Content-Type": "application/json"}, json.dumps(content).encode()

    with web_server(server.folder) as hub:
        hub.route, server.ranges = route, True
        options = {"endpoint": hub.url, "token": "dummy-token"}
        assert numbers(Source("hf://datasets/o/n", storage_options=options)) == [0, 1, 2, 3]
        assert [headers["Authorization"] for headers in gets(hub, "large.tar")] == ["Bearer dummy-token"]
        assert len(gets(server, "large.tar")) == 5
        hub.route = lambda _: (403, {"X-Error-Code": "GatedRepo"})
        with pytest.raises(DataError, match="was refused"):
            load(Source("hf://datasets/o/gated", storage_options=options))


def test_a_store_that_sends_less_than_it_lists_is_an_error(clock):
    (store := fsspec.filesystem("memory")).pipe("/short/a.tar", b"1234")
    with pytest.raises(DataError, match="ends at byte 4, and not at 9"):
        list(Storage(Source("x", retry_seconds=0.1)).remote.stream("memory://short/a.tar", 9))
    store.rm("/short", recursive=True)


def test_a_command_that_stalls_is_named_and_ended(tmp_path, caplog):
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(DataError, match=r"slow\.tar has stalled"):
        load(Source("pipe:sleep 60; cat slow.tar", cache_dir=tmp_path), timeout=0.4)
    assert "slow.tar has stalled" in warnings(caplog)
    wait_until(lambda: set(psutil.Process().children(recursive=True)) <= before, 10)


@pytest.mark.parametrize("form", ["pipe:{}", "file://pipe:{}", "{{pipe,pipe}}:{}"])
def test_a_command_in_a_data_yaml_runs_only_if_it_is_allowed(tmp_path, demo, tokenizer, form):
    entry = {"in_domains": "caption", "out_domains": "caption", "input_alphas": 1, "target_alphas": 1}
    shard = next((demo("fourm7").path / "caption").glob("*.tar"))
    entry["data_path"] = form.format(f"touch {tmp_path}/ran; cat {shard}")
    (path := tmp_path / "a.yaml").write_text(json.dumps({"train": {"datasets": {"a": entry}}}))
    recipe, sizes = daliload.preset("fourm7", tokenizer=tokenizer), {"batch_size": 1, "epoch_size": 1}
    with pytest.raises((ValueError, DataError), match="allow_commands" if form[0] != "{" else None):
        daliload.fourm_loaders(path, recipe, **sizes)
    assert not (tmp_path / "ran").exists()
    if form.startswith("pipe:"):
        daliload.fourm_loaders(path, recipe, storage={"allow_commands": True}, **sizes)
        assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EACCES])
def test_a_full_or_foreign_cache_is_named_and_not_retried(server, clock, tmp_path, monkeypatch, number):
    def refuse(path, _):
        raise OSError(number, os.strerror(number), path)

    monkeypatch.setattr(os, "truncate", refuse)
    with pytest.raises(DataError, match=rf"The cache {tmp_path}/cache cannot be written.*cache_dir"):
        load(f"{server.url}/{SHARDS}")
    assert not clock.pauses


def test_a_run_reads_one_commit_of_the_hub(server):
    content = {commit: Path(server.folder, f"shard-00{n}.tar").read_bytes() for n, commit in enumerate("ab")}
    head = ["a"]

    def route(request):
        commit = next((own for own in content if own * 40 in request.path), head[0])
        if "/resolve/" in request.path:
            return (200, {"Content-Length": len(content[commit])}, content[commit]) if ".tar" in request.path else 404
        entry = {"type": "file", "path": "0.tar", "oid": commit, "size": len(content[commit])}
        reply = (
            [entry] if "/tree/" in request.path or "paths-info" in request.path else {"id": "o/p", "sha": commit * 40}
        )
        return 200, {"Content-Type": "application/json"}, json.dumps(reply).encode()

    server.route, options = route, {"endpoint": server.url, "token": "dummy-token"}
    source = Source("hf://datasets/o/p/*.tar", storage_options=options, samples_per_shard=4)
    loader, head[0] = load(source, Numbers(), shuffle=False), "b"
    assert next(iter(loader))["label"].tolist() == [0, 1, 2, 3]
    assert numbers(source) == [4, 5, 6, 7]


def test_gcs_goes_by_generations_and_unpacks_what_it_stores_gzipped(server):
    stored, etags = gzip.compress(Path(server.folder, "shard-000.tar").read_bytes()), itertools.count()

    def route(request):
        if "a.tar" not in request.path:
            return 404
        if "alt=media" in request.path:
            return 200, {"Content-Encoding": "gzip"}, stored
        item = {"name": "a.tar", "bucket": "z", "size": len(stored), "generation": "1", "etag": str(next(etags))}
        return 200, {"Content-Type": "application/json"}, json.dumps(item | {"contentEncoding": "gzip"}).encode()

    server.route, options = route, {"token": "anon", "endpoint_url": server.url, "project": "dummy"}
    assert numbers(Source("gs://z/a.tar", storage_options=options)) == [0, 1, 2, 3]


def test_expired_credentials_are_looked_up_once_more_and_then_named(server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    reply = b"<Error><Code>ExpiredToken</Code><Message>The provided token has expired.</Message></Error>"
    server.route = lambda request: (400, {"Content-Length": len(reply)}, reply * (request.command == "GET"))
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": server.url}
    for path in ("s3://b/set", "s3://b/set/a.tar"):
        with pytest.raises(DataError, match=r"credentials for s3://b/set.* have expired"):
            load(Source(path, storage_options=options))
    assert len(server.requests) < 20
