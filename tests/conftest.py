import functools
import gc
import os

import hypothesis
import pytest
import torch

from daliload.cli import main
from daliload.recipes.hooks.demo import train_tokenizer
from daliload.tools.demo import make_demo
from tests.builders import write_shards

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
# Tiny models on busy cores spend their time waiting for one another's threads.
torch.set_num_threads(1)
# The processes that tests start keep their threads, as users' do, but those sleep while they wait.
os.environ["OMP_WAIT_POLICY"] = "passive"


def pytest_collection_finish():
    """Each garbage collection would otherwise walk through all the libraries that the tests import."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["DALILOAD_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    for name in [name for name in os.environ if name.startswith("SLURM_") or name in ("RANK", "WORLD_SIZE")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """45 labelled images in uneven shards."""
    return write_shards(tmp_path_factory.mktemp("shards"), [7, 16, 1, 12, 9])


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """With 4M's special tokens and BERT's."""
    train_tokenizer(path := tmp_path_factory.mktemp("tokenizer") / "tokenizer.json")
    return str(path)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return functools.cache(lambda name: make_demo(name, folder, 32, workers=0))


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run
