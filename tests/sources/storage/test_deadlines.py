"""No wait outlasts its deadline, a Ctrl-C or its script. Each server hangs until its test has ended."""

import json
import signal
import subprocess
import threading

import pytest

import daliload
from daliload import DataError, Source
from tests.builders import Numbers, labels, load, python, wait_until
from tests.servers import web_server

PAGE = 200, {"Content-Type": "text/html", "Content-Length": 17}, b"<html>busy</html>"
BARE_ERROR = 200, {"Content-Length": 16}, b'{"error":"busy"}'


def pack(out, first=0, count=16, shard_size=4):
    def example(number):
        return f"{number:04d}", {"cls": first + number}

    daliload.pack({"train": range(count)}, example, out, shard_size=shard_size, num_workers=0, shuffle=False)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("DALILOAD_CACHE", str(tmp_path / "cache"))
    pack(tmp_path / "data")
    with web_server(tmp_path / "data") as running:
        running.hung, ended = threading.Event(), threading.Event()

        def hang_on(method, ending):
            def route(request):
                if request.command == method and request.path.endswith(ending):
                    running.hung.set()
                    ended.wait()

            running.route = route

        running.hang_on = hang_on
        yield running
        ended.set()


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("method", "ending"), [("GET", "manifest.json"), ("HEAD", ".tar"), ("GET", ".tar"), ("GET", "00003.tar")]
)
def test_the_timeout_holds_for_every_request(server, method, ending, workers):
    server.hang_on(method, ending)
    with pytest.raises(DataError, match=r"stalled.*timeout"):
        labels(f"{server.url}/train", Numbers(), timeout=0.5, num_workers=workers, batch_size=4)


def test_the_timeout_holds_for_an_object_store(server):
    server.hang_on("GET", "")
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": server.url}
    with pytest.raises(DataError, match=r"stalled.*timeout"):
        load(Source("s3://b/set/*.tar", storage_options=options), Numbers(), timeout=0.5)


@pytest.mark.parametrize(
    ("limit", "setting"), [({"retry_seconds": 0.3}, "retry_seconds"), ({"timeout": 0.3}, "timeout")]
)
def test_retry_after_does_not_outlast_either_limit(server, limit, setting):
    server.route = lambda _: (503, {"Retry-After": 3600})
    with pytest.raises(DataError, match=f"raise `{setting}`"):
        load(Source(f"{server.url}/train", **limit), Numbers())


@pytest.mark.parametrize("reply", [PAGE, BARE_ERROR, (200, {"Content-Length": 0})], ids=["page", "json", "empty"])
@pytest.mark.parametrize(("method", "ending"), [("GET", "manifest.json"), ("HEAD", "00001.tar")])
def test_one_error_with_status_200_is_not_believed(server, method, ending, reply):
    replies = [reply]
    server.route = lambda asked: replies and asked.command == method and asked.path.endswith(ending) and replies.pop()
    assert labels(Source(f"{server.url}/train", retry_seconds=5), Numbers()) == list(range(16))
    assert not replies


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_replaced_shard_is_noticed_among_too_many_to_ask_for(server, tmp_path, monkeypatch, has_hashes):
    monkeypatch.setattr("daliload.sources.locating.descent._TOO_MANY_TO_ASK", 3)
    if not has_hashes:
        manifest = json.loads((path := tmp_path / "data/train/manifest.json").read_text())
        for shard in manifest["shards"]:
            del shard["hash"]
        path.write_text(json.dumps(manifest))
        server.headers["ETag"] = "1"
    with load(f"{server.url}/train", Numbers()) as loader:
        assert any(method == "HEAD" and ".tar" in path for method, path, _ in server.requests) != has_hashes
        pack(tmp_path / "new", first=50)
        (tmp_path / "new/train/shard-00003.tar").rename(tmp_path / "data/train/shard-00003.tar")
        server.headers["ETag"] = "2"
        with pytest.raises(DataError, match="has changed since the loader started"):
            list(loader)


SCRIPT = """
import signal, sys, time
from tests.builders import Numbers, load
signal.signal(signal.SIGINT, signal.default_int_handler)
loader = load(sys.argv[1], Numbers(), shuffle=False, shuffle_window=2, batch_size=1, num_workers=int(sys.argv[2]))
next(iter(loader))
sys.stdin.read()
"""
CHECK = """
import signal, sys
from daliload.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main(["check", "recipe=custom", "recipe._target_=tests.builders.Numbers", "loader.source=" + sys.argv[1]])
"""


@pytest.mark.parametrize(
    ("script", "ending", "is_interrupted"),
    [(SCRIPT, ".tar", True), (SCRIPT, "00003.tar", False), (CHECK, "00003.tar", True)],
    ids=["Ctrl-C", "the last line", "Ctrl-C in check"],
)
def test_a_process_ends_during_an_outage(server, script, ending, is_interrupted):
    server.hang_on("GET", ending)
    with python("-c", script, f"{server.url}/train", 1, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(server.hung.is_set)
            if is_interrupted:
                process.send_signal(signal.SIGINT)
            else:
                process.stdin.close()
            assert process.wait(50) in (0, -signal.SIGINT)
        finally:
            process.kill()
