import json
import tarfile

import numpy as np
import pytest

import daliload
from daliload import DataError, Source
from tests.builders import FIXTURES, Numbers, assert_same, labels, load
from tests.episodes.builders import FORMATS, all_states, episodes, expected, lerobot, packed, preset, rows, states

STORED = episodes()
SCHEMA = {
    "steps": {"image": "png", "state": ("float32", (2,)), "action": ("float32", (None,)), "done": None, "task": str}
}


def members_of(folder):
    with tarfile.open(min(folder.glob("*.tar"))) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@pytest.mark.parametrize("format", ["rlds", "lerobot 2.0", "lerobot 3", "packed"])
def test_the_command_copies_episodes_with_all_their_features(format, cli, tmp_path):
    source = FORMATS[format](tmp_path / "source", STORED)
    status, output = cli("pack", f"source={source}", "out=copy", "num_workers=0", "shuffle=false")
    assert status == 0, output
    original, copy = (rows(folder, preset(window={"action": [0, 1]})) for folder in (source, "copy/train"))
    assert_same(copy, original, ignore=["image", "__key__"])
    assert (copy["image"] - original["image"]).abs().max() < 3 / 255


def test_a_copy_keeps_statistics_columns_and_episode_numbers_and_shrinks_cameras(tmp_path):
    daliload.pack(lerobot(tmp_path / "source", STORED, "v2.1"), out=tmp_path / "copy", max_side=24, num_workers=0)
    batch = rows(Source(tmp_path / "copy/train", where=[("score", "==", 3)]))
    assert batch["episode_index"].tolist() == [3] * 5
    assert batch["image"].shape == (5, 3, 16, 24)
    recipe = load(tmp_path / "copy/train", preset()).recipe
    assert recipe.fps == 10
    assert np.allclose(recipe.statistics["state"]["mean"], np.mean(all_states(STORED), axis=0))


def test_a_bad_episode_stops_a_copy_unless_it_may_be_skipped(tmp_path):
    source = lerobot(tmp_path / "source", STORED, change=lambda number, table, frames: number == 1 and frames.pop())
    with pytest.raises(DataError, match="frame"):
        daliload.pack(source, out=tmp_path / "copy", num_workers=0)
    manifests = daliload.pack(source, out=tmp_path / "rest", num_workers=0, on_error="skip", max_error_rate=0.5)
    assert len(manifests["train"]["skipped"]) == 1
    assert sorted(states(rows(tmp_path / "rest/train"))) == all_states(STORED[:1] + STORED[2:])


def test_each_leaf_is_one_member_and_a_schema_can_keep_pixels_exact(tmp_path):
    folder = packed(tmp_path, STORED, schema=SCHEMA)
    names = {name.partition(".")[2] for name in members_of(folder)}
    assert names == {"image.frames", "state.npy", "action.npy", "done.npy", "task.json", "json"}
    assert np.array_equal(rows(folder, preset(dtype="uint8"))["image"].movedim(1, -1), expected(STORED, "image"))


def test_nested_names_are_joined_by_dots_and_other_members_become_columns(tmp_path):
    def process(number):
        steps = [{"observation": {"arm": {"state": step["state"]}}} for step in STORED[number]]
        return number, {"steps": steps, "episode_metadata": {"success": number % 2 == 1}}

    daliload.pack({"train": range(5)}, process, tmp_path, num_workers=0, shuffle=False)
    batch = rows(Source(tmp_path / "train", where=[("episode_metadata.success", "==", True)]))
    assert batch["observation.arm.state"].tolist() == list(map(list, all_states(STORED[1::2])))


@pytest.mark.parametrize(
    ("edit", "schema", "cause"),
    [
        (lambda steps: steps[1].pop("done"), None, "step 1 has"),
        (lambda steps: steps[1].update(state=np.zeros(3, np.float32)), None, "several shapes"),
        (lambda steps: steps[1].update(image=np.zeros((9, 9, 3), np.uint8)), None, "differ in size"),
        (lambda steps: steps[1].update(state=np.zeros(2)), SCHEMA, "the schema"),
        (lambda steps: [step.update(state=np.zeros(2)) for step in steps], None, "in earlier"),
        (lambda steps: [step.update(image=np.zeros((9, 9), np.uint16)) for step in steps], SCHEMA, "over 8 bits"),
        (lambda steps: [step.update(image=b"\xff no image") for step in steps], None, "'image' is not an image"),
        (lambda steps: steps.clear(), None, "no steps"),
    ],
)
def test_an_episode_that_differs_from_the_others_is_refused(edit, schema, cause, tmp_path):
    stored = episodes()
    edit(stored[3])
    with pytest.raises(DataError, match=cause):
        packed(tmp_path, stored, schema=schema)


def test_steps_may_come_from_a_generator_that_reuses_its_array_and_gives_texts_as_bytes(tmp_path):
    def steps():
        state = np.zeros(2, np.float32)
        for step in range(3):
            state[1] = step
            yield {"state": state, "task": b"push"}

    batch = rows(packed(tmp_path, [steps()]))
    assert states(batch) == [(0, 0), (0, 1), (0, 2)]
    assert batch["task"] == ["push"] * 3


def test_a_finished_copy_is_not_kept_when_the_statistics_have_changed(tmp_path):
    source = lerobot(tmp_path / "source", STORED)
    for _ in range(2):
        daliload.pack(source, out=tmp_path / "copy", num_workers=0)
    (source / "meta/stats.json").write_text('{"state": {"mean": [1, 2]}}')
    with pytest.raises(ValueError, match="overwrite"):
        daliload.pack(source, out=tmp_path / "copy", num_workers=0)


def _several(count):
    for part in range(count):
        yield f"{count}-{part}", {"cls": 10 * count + part}
    if count == 4:
        raise OSError("it broke off")


@pytest.mark.parametrize("process", [_several, lambda count: list(_several(count))])
def test_a_function_gives_any_number_of_examples_and_a_failed_input_none(process, tmp_path):
    options = {"num_workers": 0, "shuffle": False, "on_error": "skip", "max_error_rate": 0.5}
    manifest = daliload.pack({"train": [2, 0, 4, 3]}, process, tmp_path, **options)["train"]
    assert labels(tmp_path / "train", Numbers()) == [20, 21, 30, 31, 32]
    assert len(manifest["skipped"]) == 1


def test_shards_are_sized_in_bytes_and_a_larger_example_has_its_own(tmp_path):
    def process(number):
        return number, {"cls": number, "bin": bytes(500_000 if number == 7 else 30_000)}

    options = {"num_workers": 0, "shuffle": False, "shard_bytes": "100KB"}
    manifest = daliload.pack({"train": range(12)}, process, tmp_path, **options)["train"]
    assert [shard["samples"] for shard in manifest["shards"]] == [3, 3, 1, 1, 3, 1]
    assert labels(tmp_path / "train", Numbers()) == list(range(12))


def test_packed_episodes_of_version_1_open():
    batch = rows(FIXTURES / "episodes1/train")
    stored = episodes([2, 3])
    assert states(batch) == all_states(stored)
    assert batch["task"] == expected(stored, "task")
    assert np.abs(batch["image"].movedim(1, -1).numpy() * 255 - expected(stored, "image")).max() < 3


def test_packed_episodes_of_a_later_version_are_refused(tmp_path):
    path = packed(tmp_path, STORED) / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["episodes"]["version"] = 2
    path.write_text(json.dumps(manifest))
    with pytest.raises(DataError, match="newer daliload"):
        load(path.parent, preset())
