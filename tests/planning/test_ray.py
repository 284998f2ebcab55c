"""A real Ray cluster, on loopback."""

import os

import psutil
import pytest

import daliload
from daliload import DataError
from tests.builders import ROOT, assert_same, joined, load, read
from tests.building.test_pack import example, files
from tests.documents import furnish, run_examples
from tests.loader.test_bad_samples import SUBTLE, write


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        # Without clustering, Ray binds to loopback.
        for name, value in {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "PYTHONPATH": str(ROOT),
        }.items():
            patch.setenv(name, value)
        import ray

        # That server asks the cloud providers' metadata addresses even with the dashboard and the statistics off,
        # as a node with TPUs does.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        ray.init(
            "local",
            num_cpus=2,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=2**28,
            _node_ip_address="127.0.0.1",
        )
        yield
        ray.shutdown()


def actors():
    return [
        process for process in psutil.Process().children(recursive=True) if process.name().startswith("ray::_Actor")
    ]


def test_actors_give_the_same_stream_and_losing_one_loses_no_sample(demo):
    source, recipe, options = demo("fourm7").source(), demo("fourm7").recipe(), {"epoch_size": 96, "batch_size": 4}
    with load(source, recipe, engine="ray", num_workers=2, **options) as loader:
        epoch = iter(loader)
        batches = [next(epoch) for _ in range(3)]
        actors()[0].kill()
        assert_same(joined([*batches, *epoch]), read(source, recipe, shuffle=True, **options))


def test_bad_samples_are_replaced_or_raised_as_without_ray(tmp_path):
    source = write(tmp_path / "a.tar", {"0002.jpg": b"", "0005.jpg": SUBTLE})
    assert_same(read(source, engine="ray", num_workers=1, batch_size=4), read(source))
    with pytest.raises(DataError, match="'0002'"):
        read(source, engine="ray", num_workers=1, on_error="raise")


def test_pack_writes_the_same_bytes_and_names_a_failing_input(tmp_path):
    for engine in ("processes", "ray"):
        daliload.pack({"train": range(20)}, example, tmp_path / engine, engine=engine, chunk_size=4, shard_size=8)
    assert files(tmp_path / "ray") == files(tmp_path / "processes")
    own = os.getpid()
    with pytest.raises(DataError, match="input 1 of the split"):
        daliload.pack(
            {"train": range(2)}, lambda n: (n, {"cls": 1 // (n - (os.getpid() != own))}), tmp_path / "bad", engine="ray"
        )


def test_the_docs_examples_run(cli, tmp_path, tmp_path_factory):
    furnish(tmp_path, tmp_path_factory.getbasetemp() / "docs")
    assert run_examples("docs/2-use-a-preset/training/ray.md", cli) == 2
