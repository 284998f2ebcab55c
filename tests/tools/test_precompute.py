import io
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload import precompute
from tests.builders import encoded, photo, put, python, read, turned, write_shards, write_tar
from tests.presets.fourm_builders import whole
from tests.tools.tokenizers_of_pixels import Levels

SMALL = {"size": 28, "batch_size": 2, "device": "cpu"}
COUNTS = [4, 3, 4, 2]


def members(folder):
    found = {}
    for path in sorted(Path(folder).glob("*.tar")):
        with tarfile.open(path) as tar:
            found |= {member.name: tar.extractfile(member).read() for member in tar}
    return found


def arrays(folder):
    return {name.partition(".")[0]: np.load(io.BytesIO(content)) for name, content in members(folder).items()}


def by_pillow(image, crop, channel=0):
    top, left, height, width, flip = crop.tolist()
    pixels = np.array(image.crop((left, top, left + width, top + height)).resize((28, 28), Image.BICUBIC))
    return pixels[:, :: -1 if flip else 1, channel].reshape(14, 2, 14, 2).mean((1, 3)).ravel()


def pngs(numbers):
    return {f"{n:04d}.png": photo(n) for n in numbers}


@pytest.fixture
def train(tmp_path):
    return Path(write_shards(tmp_path / "train", COUNTS, pngs))


def test_photos_and_captions_train_fourm7_with_tokens_that_match_their_crops(cli, tokenizer, tmp_path):
    put(
        tmp_path,
        {f"in/{n}.{ext}": v for n in range(8) for ext, v in (("jpg", encoded(photo(n, 90, 70))), ("txt", "a"))},
    )
    model = f"model._target_={Levels.__module__}.Levels"
    for name, options in (("tok_rgb@224", ["crops=3", "scale=[0.2,1]"]), ("tok_clip@224", ["+model.channel=2"])):
        status, output = cli("precompute", "source=in", "out=out", f"name={name}", model, *options)
        assert status == 0, output
    source = output.rpartition("Read the set as ")[2].splitlines()[0]
    names = ["caption", "rgb@224", "tok_rgb@224", "tok_clip@224"]
    recipe = whole(tokenizer, *names, modality_info={"rgb@224": {"mean": 0.5, "std": 0.5}})
    found = read(source, recipe, repeats=4, on_error="raise")
    for name, channel in (("tok_rgb@224", 0), ("tok_clip@224", 2)):
        assert (found[f"{name}/tensor"] - Levels(channel)(found["rgb@224/tensor"])).abs().max() <= 1
    assert len({tuple(row.tolist()) for row in found["tok_rgb@224/tensor"]}) > 12
    alphas = ",".join(f"{name}:{{input_alphas:1,target_alphas:{int(name != 'rgb@224')}}}" for name in names)
    settings = [f"recipe.tokenizer={tokenizer}", f"recipe.alphas={{{alphas}}}", "loader.batch_size=4", "train.steps=2"]
    status, output = cli("train", "recipe=fourm7", f"loader.source={source}", "loader.num_workers=0", *settings)
    assert status == 0, output


@pytest.mark.parametrize("per_modality", [False, True])
def test_a_second_model_sees_the_first_ones_crops(tmp_path, per_modality):
    write_shards(tmp_path / ("train/rgb" if per_modality else "train"), COUNTS, pngs)
    precompute(tmp_path / "train", Levels(0), "red", crops=3, **SMALL)
    precompute(tmp_path / "train", Levels(1), "green", seed=5, **SMALL)
    crops, *outputs = (
        arrays(tmp_path / f"train{'/' if per_modality else '_'}{name}") for name in ("crop_settings", "red", "green")
    )
    assert {tuple(table[0]) for table in crops.values()} == {(0, 4, 40, 40, 0)}
    assert {table[1, 4] for table in crops.values()} == {0, 1}
    for channel, own in enumerate(outputs):
        for n in range(13):
            expected = [by_pillow(photo(n), crop, channel) for crop in crops[f"{n:04d}"]]
            assert np.abs(own[f"{n:04d}"] - expected).mean() < 1.5
    with pytest.raises(ValueError, match="has 3 crops a sample"):
        precompute(tmp_path / "train", Levels(2), "blue", crops=2, **SMALL)


def test_two_ranks_finish_a_killed_run_with_the_same_bytes(train, tmp_path):
    def start(**variables):
        code = (
            "import sys, daliload; from tests.tools.tokenizers_of_pixels import Levels; model = Levels();"
            f"daliload.precompute(sys.argv[1], model, 'red', crops=2, **{SMALL}); print(model.images)"
        )
        return python("-c", code, train, env=os.environ | variables, stdout=subprocess.PIPE)

    shutil.copytree(train, unbroken := tmp_path / "unbroken/train")
    precompute(unbroken, Levels(), "red", crops=2, **SMALL)
    assert start(FATAL="3").wait() == -9
    assert [path.name for path in tmp_path.glob("train*")] == ["train"]
    outputs = [rank.communicate()[0] for rank in [start(RANK=rank, WORLD_SIZE="2") for rank in "01"]]
    assert [int(output.split()[-1]) for output in outputs] == [2 * 4, 2 * (3 + 2)]
    for name in ("train_red", "train_crop_settings"):
        found, expected = ({p.name: p.read_bytes() for p in (own.parent / name).iterdir()} for own in (train, unbroken))
        assert found == expected


class Breaking(Levels):
    def __init__(self, calls):
        super().__init__()
        self.left = calls

    def forward(self, images):
        if self.calls == self.left:
            raise KeyboardInterrupt
        return super().forward(images)


def test_unfinished_outputs_are_never_joined_to_other_crops(train, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        precompute(train, Breaking(4), "red", crops=2, **SMALL)
    with pytest.raises(ValueError, match="unfinished work"):
        precompute(train, Levels(1), "green", crops=2, seed=1, **SMALL)
    precompute(train, Levels(1), "green", crops=2, seed=1, overwrite=True, **SMALL)
    precompute(train, Breaking(None), "red", overwrite=True, **SMALL)
    crops, red = arrays(tmp_path / "train_crop_settings"), arrays(tmp_path / "train_red")
    assert all(np.abs(red[key][1] - by_pillow(photo(int(key)), crops[key][1])).mean() < 1.5 for key in crops)


def test_finished_work_is_kept_and_another_model_is_refused(train):
    def wrapped(channel):
        module = Levels(channel)
        return module, lambda images: module(images)[:, :5]

    precompute(train, wrapped(0)[1], "red", **SMALL)
    module, again = wrapped(0)
    precompute(train, again, "red", **SMALL)
    assert module.images == 0
    for model, options in ((wrapped(1)[1], {}), (again, {"size": 42}), (Levels(), {})):
        with pytest.raises(ValueError, match="overwrite=True"):
            precompute(train, model, "red", **SMALL | options)
    precompute(train, Levels(), "red", overwrite=True, **SMALL)
    assert arrays(train.with_name("train_red"))["0000"].shape == (1, 196)


def test_a_bad_image_gets_no_output_and_moves_no_other(train, tmp_path):
    write_tar(train / "shard-001.tar", pngs([4, 5, 6]) | {"0005.png": b"bad"})
    for name in ("red", "again"):
        precompute(train, Levels(), name, crops=2, **SMALL)
        found, crops = arrays(tmp_path / f"train_{name}"), arrays(tmp_path / "train_crop_settings")
        assert sorted(found) == [f"{n:04d}" for n in range(13) if n != 5]
        assert all(np.abs(found[key][1] - by_pillow(photo(int(key)), crops[key][1])).mean() < 1.5 for key in found)
        assert json.loads((tmp_path / f"train_{name}/manifest.json").read_text())["skipped"][0]["input"] == "0005"


def test_latents_of_whole_images_have_no_crop_axis_and_a_wrong_model_is_refused(train, tmp_path):
    precompute(train, lambda images: images.mean((2, 3)).half(), "latent", crops=0, mean=0, std=1, **SMALL)
    found = arrays(tmp_path / "train_latent")["0003"]
    assert found.dtype == np.float16 and np.allclose(found, np.array(photo(3)).mean((0, 1)) / 255, atol=0.01)
    assert not (tmp_path / "train_crop_settings").exists()
    with pytest.raises(ValueError, match="a row for each image"):
        precompute(train, torch.sum, "sum", **SMALL)


@pytest.mark.parametrize("layout", ["{}.png", "rgb/a/{}.png"])
def test_images_are_not_packed_anew_under_their_outputs(cli, layout):
    put(Path("in"), [layout.format(n) for n in range(3)] + ["depth/a/0.png"] * ("rgb" in layout))
    for name in ("red", "green"):
        precompute("in", Levels(), name, out="out", **SMALL)
    status, output = cli("pack", "source=in", "out=out", "max_side=8", "overwrite=true")
    assert (status, "crop_settings was computed from the shards" in output) == (2, True), output


def test_a_depth_map_is_cropped_as_its_photo_is(tmp_path):
    depth = np.arange(40 * 48, dtype=np.uint16).reshape(40, 48) * 30
    write_tar(tmp_path / "train/0.tar", {"0.png": photo(0), "0.depth.png": Image.fromarray(depth)})
    precompute(tmp_path / "train", Levels(), "red", crops=3, **SMALL)
    options = {"field": "depth", "channels": "depth", "mean": 0, "std": 1}
    precompute(tmp_path / "train", lambda maps: maps.mean((1, 2, 3)), "mean", **options, **SMALL)
    crops = arrays(tmp_path / "train_crop_settings")["0"].tolist()
    expected = [depth[top : top + height, left : left + width].mean() / 65535 for top, left, height, width, _ in crops]
    assert np.allclose(arrays(tmp_path / "train_mean")["0"], expected, atol=0.002)


def test_layoutlmv3_reads_the_tokens_of_each_page(tokenizer, tmp_path):
    words = {"text": ["a"], "x": [0], "y": [0], "x2": [9], "y2": [9]}
    stored = {}
    for document, pages in ((1, [0, 1, 2]), (2, [7])):
        stored[f"doc{document}.page_ids"] = pages
        for page in pages:
            level = 100 * document + page
            stored |= {
                f"doc{document}.{page}.png": Image.new("RGB", (9, 9), (level,) * 3),
                f"doc{document}.{page}.word": words,
            }
    write_tar(tmp_path / "documents/0.tar", stored)
    source = precompute(tmp_path / "documents", Levels(grid=16), "image_tokens", pages=True, **SMALL)
    found = read(source, daliload.preset("layoutlmv3", tokenizer=tokenizer), repeats=12, on_error="raise")
    shown = ((found["pixel_values"].flatten(1).abs().amax(1)) * 127.5).round()
    tokens = found["image_labels"].amax(1)
    assert set(tokens.tolist()) == {100, 101, 102, 207}
    assert ((tokens - 127.5).abs() - shown).abs().max() <= 0.5


def test_the_source_that_a_second_addition_prints_has_both(cli, train, tokenizer):
    put(
        Path(),
        {f"{folder}/{n:04d}.{ext}": v for n in range(13) for folder, ext, v in (("a", "txt", "a"), ("b", "cls", n))},
    )
    assert cli("pack", "source=a", "out=train", "add=caption")[0] == 0
    source = cli("pack", "source=b", "out=train", "add=label")[1].rpartition("loader.source=")[2].strip("'\n")
    assert read(source, on_error="raise")["label"].tolist() == list(range(13))
    source = precompute(train, Levels(), "tok_rgb@224", **SMALL)
    assert len(read(source, whole(tokenizer, "caption", "tok_rgb@224"), on_error="raise")["__key__"]) == 13


def test_a_phone_photo_is_seen_upright_and_new_crops_of_it_need_a_choice(tmp_path):
    def top_row(images):
        return images[:, 0, 0].mean(1, keepdim=True)

    left_is_white = Image.new("RGB", (48, 32))
    left_is_white.paste("white", (0, 0, 24, 32))
    photos = put(tmp_path / "photos", {"0.jpg": turned(left_is_white)})
    precompute(photos, top_row, "top", out=tmp_path / "whole", crops=0, **SMALL)
    assert [array.item() for array in arrays(tmp_path / "whole/train_top").values()] == [pytest.approx(1, abs=0.02)]
    with pytest.raises(daliload.DataError, match="exif_transpose"):
        precompute(photos, top_row, "top", out=tmp_path / "cropped", crops=2, **SMALL)
    for name, choice in (("first", {"exif_transpose": True}), ("second", {})):
        precompute(photos, top_row, name, out=tmp_path / "upright", crops=1, **choice, **SMALL)
    first, second = (arrays(tmp_path / f"upright/train_{name}").popitem()[1].item() for name in ("first", "second"))
    assert first == second > 0.9
