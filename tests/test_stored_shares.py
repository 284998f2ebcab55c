"""What releases have stored with filters, buckets and weights opens, and goes on with the same samples."""

import shutil

import pytest

import daliload
from daliload.planning.measuring.scanner import Scanner
from tests import released_selections
from tests.builders import FIXTURES, fixture, load
from tests.released_selections import CASES, two_epochs
from tests.servers import web_server

STORED = FIXTURES / "release3"


def loader_of(name):
    settings, options = {"size": 16, "step": 4, "group_size": 4}, {"batch_size": 2, "seed": 5, "shuffle_window": 2}
    if name == "latents":
        return load(STORED / "latents", daliload.preset("diffusion", latents=True, **settings), **options)
    source = daliload.Source(STORED / "photos", weights="balanced" if name == "weights" else None)
    return load(source, daliload.preset("diffusion", **settings) if name == "buckets" else None, **options)


def following(loader):
    batches = [*loader, *loader]
    return [
        [batch["__key__"], batch["target_sizes"][0].tolist() if "target_sizes" in batch else None] for batch in batches
    ]


@pytest.mark.parametrize("name", ["buckets", "weights", "latents"])
def test_a_state_goes_on_with_the_same_samples(name):
    stored = fixture("release3/states.json")[name]
    (loader := loader_of(name)).load_state_dict(stored["state"])
    assert following(loader) == stored["following"]


@pytest.mark.parametrize("name", CASES)
def test_a_saved_selection_of_version_1_gives_the_same_rows_as_a_scan(tmp_path, monkeypatch, name):
    stored = fixture("selection1/states.json")[name]
    shutil.unpack_archive(FIXTURES / "selection1/set.tar.xz", tmp_path, filter="data")
    local = released_selections.loader_of(name, tmp_path / "set")
    local.load_state_dict(stored["state"])
    assert two_epochs(local) == stored["following"]

    monkeypatch.setattr(Scanner, "scan", lambda *_: pytest.fail("It was scanned."))
    with web_server(tmp_path / "set") as server:
        remote = released_selections.loader_of(name, f"{server.url}/{{0..2}}.tar")
        remote.load_state_dict(stored["state"])
        assert two_epochs(remote) == stored["following"]


def test_a_packed_table_of_frames_opens_with_its_saved_selection_of_version_2(monkeypatch):
    stored = fixture("release4/state.json")
    monkeypatch.setattr(Scanner, "scan", lambda *_: pytest.fail("It was scanned."))
    with web_server(FIXTURES / "release4") as server:
        loader = released_selections.of_packed_frames(f"{server.url}/train")
        loader.load_state_dict(stored["state"])
        assert two_epochs(loader) == stored["following"]
        batch = next(iter(loader))
    assert loader.classes == ["even", "odd"]
    for key, label, clip in zip(batch["__key__"], batch["label"].tolist(), batch["video"], strict=True):
        assert label == int(key) % 2
        assert clip.flatten(1).unique(dim=1).flatten().tolist() == [10 * int(key), 10 * int(key) + 1]
