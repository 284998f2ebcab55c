import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import torch

from daliload import DataError, Mixture, Part, Source
from tests.builders import FIXTURES, assert_same, joined, load, put
from tests.episodes.builders import (
    FORMATS,
    LENGTHS,
    all_states,
    episodes,
    expected,
    lerobot,
    preset,
    rlds,
    rows,
    states,
)
from tests.servers import web_server
from tests.video_builders import plainly

STORED = episodes()
WINDOW = {"image": [-1, 0], "action": [0, 1, 2, 5], "task": [0, 2]}
MAIN_FORMATS = ["rlds", "lerobot 2.0", "lerobot 3", "packed"]


def levels_apart(pixels, frames):
    return np.abs(pixels.movedim(-3, -1).numpy() * 255 - np.array(frames)).max()


@pytest.mark.parametrize("format", FORMATS)
def test_each_row_is_its_step_with_its_window(format, tmp_path):
    batch = rows(FORMATS[format](tmp_path, STORED), preset(window=WINDOW))
    assert states(batch) == all_states(STORED)
    assert list(zip(batch["episode_index"].tolist(), batch["frame_index"].tolist(), strict=True)) == states(batch)
    assert batch["action"].dtype == torch.float32
    assert np.array_equal(batch["action"], expected(STORED, "action", WINDOW["action"]))
    assert batch["done"].dtype == torch.bool
    assert batch["done"].tolist() == expected(STORED, "done")
    assert batch["task"] == expected(STORED, "task", WINDOW["task"])
    assert levels_apart(batch["image"], expected(STORED, "image", WINDOW["image"])) < 4
    for name, offsets in WINDOW.items():
        beyond = [[not 0 <= step + offset < LENGTHS[number] for offset in offsets] for number, step in states(batch)]
        assert batch[f"{name}_is_pad"].tolist() == beyond


def test_a_set_that_lerobot_wrote_gives_its_own_table_and_frames():
    folder = FIXTURES / "lerobot3"
    batch = rows(folder)
    table = pyarrow.parquet.read_table(folder / "data/chunk-000/file-000.parquet").to_pydict()
    for name in table.keys() - {"observation.images.wrist"}:
        assert batch[name].tolist() == table[name], name
    assert batch["task"] == 5 * ["push the cube"] + 6 * ["lift it"] + 7 * ["push the cube"]
    frames = plainly((folder / "videos/observation.images.top/chunk-000/file-000.mp4").read_bytes())
    assert levels_apart(batch["observation.images.top"], frames) < 1
    assert batch["observation.images.wrist"].shape == (18, 3, 32, 48)


def test_statistics_are_the_stored_ones_and_those_of_single_episodes_are_pooled(tmp_path):
    recipe = load(FIXTURES / "lerobot3", preset()).recipe
    stored = json.loads((FIXTURES / "lerobot3/meta/stats.json").read_text())
    assert recipe.fps == 30
    assert np.allclose(recipe.statistics["action"]["std"], stored["action"]["std"])
    pooled = load(lerobot(tmp_path, STORED, "v2.1"), preset()).recipe.statistics["state"]
    for kind in ("min", "max", "mean", "std"):
        assert np.allclose(pooled[kind], getattr(np, kind)(all_states(STORED), axis=0))


@pytest.mark.parametrize("format", MAIN_FORMATS)
def test_a_remote_set_gives_the_rows_of_a_local_one(format, tmp_path):
    folder = FORMATS[format](tmp_path / "set", STORED)
    with web_server(tmp_path) as server:
        remote = rows(f"{server.url}/{folder.relative_to(tmp_path)}", preset(window=WINDOW))
    assert_same(remote, rows(folder, preset(window=WINDOW)))


def test_no_video_is_downloaded_for_a_recipe_without_cameras(tmp_path):
    lerobot(tmp_path / "set", STORED)
    with web_server(tmp_path) as server:
        assert states(rows(f"{server.url}/set", preset(features=["state"]))) == all_states(STORED)
    assert not [path for _, path, _ in server.requests if path.endswith(".mp4")]


@pytest.mark.parametrize(("write", "column"), [(rlds, "episode_metadata.score"), (lerobot, "score")])
def test_a_filter_keeps_whole_episodes(write, column, tmp_path):
    folder = write(tmp_path, STORED)
    assert states(rows(Source(folder, where=[(column, ">=", 3)]))) == all_states(STORED[3:])
    assert states(rows(Source(folder, where=[("length", ">", 4)]))) == all_states([STORED[1], STORED[3]])


def test_lerobots_splits_are_ranges_of_episodes(tmp_path):
    folder = lerobot(tmp_path, STORED, splits={"train": "0:4", "val": "4:5"})
    assert states(rows(Source(folder, split="train"))) == all_states(STORED[:4])
    assert states(rows(Source(folder, split="val"))) == all_states(STORED[4:])


def test_a_mixture_of_two_formats_resumes_on_other_ranks_with_the_same_rows(tmp_path):
    others = episodes(first=5)
    parts = [Part(rlds(tmp_path / "rlds", STORED), 0.5), Part(lerobot(tmp_path / "lerobot", others), 0.5)]
    recipe = preset(features=["state"], window=WINDOW, crop_fraction=0.8, color_jitter=0.3)

    def loader(**options):
        return load(Mixture(parts), recipe, epoch_size=40, **options)

    with loader() as whole:
        batches = iter(whole)
        for _ in range(3):
            next(batches)
        state = whole.state_dict()
        rest = joined(batches)
    halves = []
    for rank in range(2):
        with loader(batch_size=2, rank=rank, world_size=2) as half:
            half.load_state_dict(state)
            halves.append(list(half))
    resumed = joined(batch for step in zip(*halves, strict=True) for batch in step)
    assert {number // 5 for number, _ in states(rest)} == {0, 1}
    assert_same(resumed, rest)


def _in_second(edit):
    return lambda number, *stored: edit(*stored) if number == 1 else None


def _widen(table, frames):
    table[2]["state"] = [1, 2, 3]


def _skip_a_number(table, frames):
    table[2]["frame_index"] = 9


def _shift_a_time(table, frames):
    table[2]["timestamp"] += 0.01


def _shorten(lists):
    lists["steps/action"] = lists["steps/action"][:-3]


def _cut_within_a_step(lists):
    lists["steps/action"] = lists["steps/action"][:-1]


BAD = {
    "a feature of another length": (rlds, _shorten, "'action' has 6 steps"),
    "a feature of another shape": (rlds, _cut_within_a_step, "as it is declared"),
    "a missing image": (rlds, lambda lists: lists["steps/image"].pop(), "'image' has 6 steps"),
    "a missing row": (lerobot, lambda table, frames: table.pop(), "has 6 steps"),
    "a wider row": (lerobot, _widen, "as it is declared"),
    "a step out of order": (lerobot, _skip_a_number, "frame_index"),
    "a step without a frame": (lerobot, _shift_a_time, "frame"),
    "a video that ends early": (lerobot, lambda table, frames: frames.pop(), "frame"),
}


@pytest.mark.parametrize("fault", BAD)
def test_each_row_of_a_bad_episode_is_replaced_and_counted(fault, tmp_path):
    write, edit, cause = BAD[fault]
    folder = write(tmp_path, STORED, change=_in_second(edit))
    with pytest.raises(DataError, match=cause):
        rows(folder)
    with load(folder, preset(), max_error_rate=1) as loader:
        batch = joined(loader)
        assert loader.stats()["skipped"] >= 7
    kept = [state for state, is_filler in zip(states(batch), batch["__filler__"], strict=True) if not is_filler]
    assert sorted(kept) == all_states(STORED[:1] + STORED[2:])
    assert all(number != 1 for number, _ in states(batch))


def test_an_unknown_version_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"version 'v4\.0'"):
        load(lerobot(tmp_path, STORED, "v4.0"), preset())


@pytest.mark.parametrize(
    "template", ["../{episode_index}.parquet", "{episode_index.__class__}", "/etc/{episode_index}"]
)
def test_a_path_cannot_lead_out_of_the_set(template, tmp_path):
    with pytest.raises(DataError, match="cannot be read"):
        load(lerobot(tmp_path, STORED, "v2.1", data_path=template), preset())


def test_a_missing_file_is_refused_unless_its_episodes_may_be_left_out(tmp_path):
    folder = lerobot(tmp_path, STORED)
    (folder / "videos/image/chunk-000/file-001.mp4").unlink()
    with pytest.raises(DataError, match=r"file-001\.mp4.*skip_missing"):
        load(folder, preset())
    assert states(rows(Source(folder, skip_missing=True))) == all_states(STORED[:2] + STORED[4:])


def test_a_rewritten_set_is_indexed_again(tmp_path):
    assert len(rows(lerobot(tmp_path, STORED))["state"]) == 20
    shutil.rmtree(tmp_path / "data")
    changed = episodes(LENGTHS[::-1])
    assert states(rows(lerobot(tmp_path, changed))) == all_states(changed)


def test_data_without_episodes_and_a_misspelt_feature_are_refused(shards, tmp_path):
    with pytest.raises(DataError, match="holds no episodes"):
        load(shards, preset())
    with pytest.raises(DataError, match=r"no feature 'acton'.*action"):
        load(rlds(tmp_path, STORED), preset(window={"acton": [0]}))


def test_an_unreadable_feature_is_named_and_the_others_can_be_read(tmp_path):
    folder = rlds(tmp_path, STORED)
    declared = (folder / "features.json").read_text().replace('"uint8"', '"uint16"')
    put(folder, {"features.json": declared})
    with pytest.raises(DataError, match=r"image \(an image of uint16.*features="):
        load(folder, preset())
    assert states(rows(folder, preset(features=["state"]))) == all_states(STORED)


def test_an_episode_that_lacks_most_of_its_features_is_bad(tmp_path):
    def empty(lists):
        for name in ("steps/image", "steps/action", "steps/done"):
            del lists[name]

    with pytest.raises(DataError, match="has 0 steps, and the episode has 7"):
        rows(rlds(tmp_path, STORED, change=_in_second(empty)))


def test_fractions_that_are_declared_as_whole_numbers_are_bad(tmp_path):
    folder = lerobot(tmp_path, STORED)
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"]["action"]["dtype"] = "int64"
    with pytest.raises(DataError, match="'action' is not int64"):
        rows(put(folder, {"meta/info.json": info}))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_saved_selection_tells_shards_of_one_file_apart(version, cli, tmp_path):
    folder = lerobot(tmp_path / "set", STORED, version, "image", splits={"train": "0:1", "val": "1:2", "test": "2:5"})
    for split in ("train", "test"):
        given = f"loader.source={folder}", f"storage.split={split}", "recipe=episodes", "save_selection=true"
        assert cli("check", *given)[0] == 0
    assert list(folder.glob(".selection-*"))
    with web_server(tmp_path) as server:
        for split, stored in (("train", STORED[:1]), ("val", STORED[1:2]), ("test", STORED[2:])):
            assert states(rows(Source(f"{server.url}/set", split=split))) == all_states(stored)


def test_a_saved_selection_does_not_outlive_a_change_of_the_episodes_columns(cli, tmp_path):
    folder = lerobot(tmp_path / "set", STORED, "v2.1")
    given = f"loader.source={folder}", "recipe=episodes", "storage.where=[[score,==,3]]", "save_selection=true"
    assert cli("check", *given)[0] == 0
    listed = folder / "meta/episodes.jsonl"
    listed.write_text(listed.read_text().replace('"score": 3', '"score": 9').replace('"score": 0', '"score": 3'))
    with web_server(tmp_path) as server:
        assert states(rows(Source(f"{server.url}/set", where=[("score", "==", 3)]))) == all_states(STORED[:1])


def test_a_filter_cannot_judge_an_episode_of_several_tasks(tmp_path):
    with pytest.raises(DataError, match="cannot judge"):
        load(Source(rlds(tmp_path, STORED), where=[("task", "==", "push")]), preset())


def test_a_mixture_needs_its_features_named_and_has_no_one_statistics(tmp_path):
    mixture = Mixture([Part(lerobot(tmp_path / "a", STORED, "v2.1")), Part(rlds(tmp_path / "b", STORED))])
    with pytest.raises(DataError, match=r"Only some parts.*timestamp"):
        load(mixture, preset(), epoch_size=8)
    with pytest.raises(ValueError, match="its own statistics"):
        print(load(mixture, preset(features=["state"]), epoch_size=8).recipe.statistics)


def test_a_few_episodes_of_a_cut_shard_are_not_let_pass(tmp_path):
    shard = FORMATS["packed"](tmp_path, STORED) / "shard-00000.tar"
    shard.write_bytes(shard.read_bytes()[:2000])
    with pytest.raises(DataError, match="2 of 5 samples"):
        load(shard.parent, preset())
