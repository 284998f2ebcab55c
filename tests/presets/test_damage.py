"""Whatever a member holds, its sample is used or replaced, and the epoch goes on."""

import json
import random
import tarfile

import pytest
import torch

from daliload import Source
from daliload.base.config import names_in
from tests.builders import load, write_tar

ODD = [None, "", "x", -1, 1e300, 10**400, True, [], {}, [None], [[1]], {"0": None}]


def mutated(value, rng):
    """The JSON value with something odd in one random place."""
    if isinstance(value, list | dict) and value and rng.random() < 0.8:
        place = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = mutated(value[place], rng)
        return value
    return rng.choice(ODD)


def damaged(name, content, rng):
    if name.endswith((".json", ".word", ".page_ids", ".image_tokens")):
        return json.dumps(mutated(json.loads(content), rng)).encode()
    # A damaged pickle may do anything, which is why pickles need leave.
    at = rng.randrange(128 if b"'|O'" in content[:128] else min(len(content), rng.choice([128, 10**9])))
    return content[:at] if rng.random() < 0.3 else content[:at] + bytes([rng.randrange(256)]) + content[at + 1 :]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", sorted(set(names_in("recipe")) - {"dino", "ijepa", "mae", "simmim", "deit3", "images", "episodes"})
)
def test_no_damaged_member_ends_an_epoch(demo, tmp_path, name):
    rng, tars = random.Random(0), sorted(demo(name).path.rglob("*.tar"))
    for path in tars:
        with tarfile.open(path) as tar:
            members = [(member.name, tar.extractfile(member).read()) for member in tar]
        for copy in range(4):
            # In about every other sample. Images have tests of their own, unless the recipe reads nothing else.
            rate, spared = (
                0.5 * 32 / (len(members) * len(tars)),
                () if name in ("loca", "segmentation") else ("jpg", "png"),
            )
            changed = [
                (key, damaged(key, content, rng) if rng.random() < rate and not key.endswith(spared) else content)
                for key, content in members
            ]
            write_tar(tmp_path / path.relative_to(demo(name).path).with_stem(f"{path.stem}-{copy}"), changed)
    source, recipe = (
        Source(tmp_path, allow_pickle=True),
        demo(name).recipe(**{"packing": False} if name == "vlm" else {}),
    )
    with load(source, recipe, batch_size=16, max_error_rate=1) as loader:
        fillers = torch.cat([batch["__filler__"] for batch in loader])
    assert len(fillers) == 128
    assert 0 < fillers.sum() < 96


def test_no_damaged_member_of_an_episode_ends_an_epoch(demo, tmp_path):
    rng = random.Random(0)
    folder = demo("episodes").path
    manifest = json.loads((folder / "manifest.json").read_text())
    for shard in manifest["shards"]:
        with tarfile.open(folder / shard["name"]) as tar:
            members = [(member.name, tar.extractfile(member).read()) for member in tar]
        changed = [(key, damaged(key, content, rng) if rng.random() < 0.15 else content) for key, content in members]
        write_tar(tmp_path / shard["name"], changed)
        shard["bytes"] = (tmp_path / shard["name"]).stat().st_size
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with load(tmp_path, demo("episodes").recipe(), max_error_rate=1) as loader:
        fillers = torch.cat([batch["__filler__"] for batch in loader])
    assert 0 < fillers.sum() < 0.75 * len(fillers)
