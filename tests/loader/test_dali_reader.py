import os

import pytest

from daliload import DataError, Mixture, Part
from tests.builders import assert_same, encoded, joined, labelled, load, photo, read, write_shards, write_tar
from tests.loader.test_bad_samples import SUBTLE


@pytest.mark.parametrize(
    "options", [{}, {"rank": 1, "world_size": 2, "num_workers": 1}, {"epoch_size": 32, "repeats": 2}]
)
@pytest.mark.parametrize("preset", ["classification", "fourm7"])
def test_both_readers_give_the_same_batches_also_after_a_seek(demo, preset, options):
    source, recipe = demo(preset).source(), demo(preset).recipe()
    with (
        load(source, recipe, shuffle_window=1, **options) as indexed,
        load(source, recipe, reader="dali", **options) as native,
    ):
        assert_same(joined([*native, *native]), joined([*indexed, *indexed]))
        next(iter(indexed))
        for loader in (native, indexed):
            loader.load_state_dict(indexed.state_dict())
        assert_same(joined(native), joined(indexed))


def test_names_that_dalis_own_index_would_trip_on_load(tmp_path):
    members = {
        f"größe {'x' * 120} {name}": value + b"tail" if name.endswith("jpg") else value
        for name, value in labelled(range(8)).items()
    }
    path = write_tar(tmp_path / "a b.tar", members)
    assert_same(read(path, reader="dali", batch_size=4), read(path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop_last": False}, "short last batch"),
        ({"on_error": "skip"}, "replace a bad sample"),
        ({"shuffle_window": 2}, "mix shards"),
        ({"lanes": 2}, "lanes"),
    ],
)
def test_what_it_cannot_do_is_refused(shards, options, message):
    with pytest.raises(ValueError, match=message):
        load(shards, reader="dali", **options)


def test_mixtures_and_compressed_shards_are_refused(shards, tmp_path):
    with pytest.raises(ValueError, match="Mixture"):
        load(Mixture([Part(shards)]), reader="dali", epoch_size=8)
    with pytest.raises(ValueError, match="compressed"):
        load(write_tar(tmp_path / "a.tgz", labelled(range(4)), "w:gz"), reader="dali")


@pytest.mark.parametrize(
    ("content", "message"),
    [(SUBTLE, "'0009'"), (b"", "'0009'"), (None, "'0009'"), (encoded(photo(0), "GIF"), "Pillow")],
    ids=range(4),
)
def test_a_bad_sample_raises_at_its_own_step(tmp_path, content, message):
    members = {
        name: value for name, value in (labelled(range(16)) | {"0009.jpg": content}).items() if value is not None
    }
    with load(write_tar(tmp_path / "a.tar", members), reader="dali", shuffle=False) as loader:
        with pytest.raises(DataError, match=message):
            list(loader)
        assert loader.state_dict()["offset"] == 8


@pytest.mark.parametrize("begun", [0, 1])
def test_a_shard_that_has_shrunk_is_an_error_and_no_crash(tmp_path, begun):
    with load(write_shards(tmp_path, [40, 8]), reader="dali", shuffle=False) as loader:
        batches = iter(loader)
        for _ in range(begun):
            next(batches)
        os.truncate(tmp_path / "shard-001.tar", 3000)
        with pytest.raises(DataError, match=r"shard-001\.tar"):
            list(batches)


def test_a_reader_out_of_step_is_noticed(shards, monkeypatch):
    from daliload.planning import reader_indexes

    write = reader_indexes._write
    monkeypatch.setattr(reader_indexes, "_write", lambda entries, folder: write(entries[::-1], folder))
    with pytest.raises(DataError, match="out of step"):
        read(shards, reader="dali", shuffle=True)
