"""The batches of release 0.1.0's ten presets never change. tests/fixtures/README.md says how they were recorded."""

import hashlib
import json
import tarfile

import numpy as np
import pytest
import torch

import daliload
from tests.builders import FIXTURES, fixture, joined

RELEASE = FIXTURES / "release1"
PRESETS = fixture("release1/batches.json")
GRID = 8


def with_crops(recipe):
    """The recipe, whose batches also hold each view's box, flip and hidden patches."""

    class Telling(type(recipe)):
        def plan(self, samples, random):
            batch, told = super().plan(samples, random), {}
            for name in self.views:
                crops = batch
                for key in name.split("/"):
                    crops = crops[key]
                flips = np.broadcast_to(crops.flip, len(samples))
                hidden = np.zeros((len(samples), 0)) if crops.hidden is None else crops.hidden.reshape(len(samples), -1)
                told[name.replace("/", " ")] = np.column_stack([crops.box, flips, hidden]).astype(np.float64)
            return batch | {"crops": told}

    recipe.__class__ = Telling
    return recipe


def summary(name, entry, folder, **options):
    """Two shuffled epochs: a digest of each host tensor and list, and each view's means over a coarse grid."""
    settings = {key: str(folder / value) if key == "tokenizer" else value for key, value in entry["settings"].items()}
    recipe = with_crops(daliload.preset(name, **settings))
    source = daliload.Source(folder / entry["folder"], allow_pickle=True)
    with daliload.Loader(source, recipe, batch_size=4, seed=7, with_info=True, **options) as loader:
        batch = joined([*loader, *loader])
    digests, pixels = {}, {}
    for key, value in batch.items():
        if isinstance(value, list):
            digests[key] = hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
            continue
        value = value.cpu()
        digests[key] = f"{value.dtype} {list(value.shape)}"
        if key in recipe.views:
            pixels[f"{name} {key}"] = torch.nn.functional.adaptive_avg_pool2d(value.float(), GRID).numpy()
        else:
            digests[key] += " " + hashlib.sha256(value.numpy().tobytes()).hexdigest()[:16]
    return digests, pixels


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    with tarfile.open(RELEASE / "data.tar.xz") as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        pytest.param({"device": "cpu", "num_workers": 1}, 0.005, id="fused"),
        pytest.param(
            {"device": "cpu", "num_workers": 0, "decoder": daliload.Decoder(cpu_resize="dali")}, 0.02, id="dali"
        ),
        pytest.param({"device": "cuda"}, 0.1, id="gpu", marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("name", PRESETS)
def test_a_released_presets_keys_masks_crops_and_pixels_are_unchanged(data, name, options, tolerance):
    digests, pixels = summary(name, PRESETS[name], data, **options)
    assert digests == PRESETS[name]["digests"]
    with np.load(RELEASE / "pixels.npz") as recorded:
        for key, found in pixels.items():
            assert abs(found - recorded[key]).max() <= tolerance, key
