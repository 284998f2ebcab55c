import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from daliload.presets.self_supervised.loca import draw_crops, overlap, patch_correspondence
from tests.builders import fixture, load, photo, read, write_samples

REFERENCE = fixture("loca.json")
PLAIN = {"color_jitter": False, "grayscale": False, "blur": False, "solarize": False, "mean": 0, "std": 1}


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=range(24))
def test_masks_and_boxes_are_the_recorded_ones(case):
    reference, query = (np.array([case[name]] * 2) for name in ("reference_crop", "query_crop"))
    plain, flipped = patch_correspondence(
        reference, 14, query, np.array([False, True]), case["query_size"], case["query_grid"]
    )
    assert plain.tolist() == flipped[:, ::-1].tolist() == case["mask"]
    assert np.allclose(overlap(reference, query)[0], case["box"], atol=1e-6)


@pytest.mark.parametrize(("name", "view"), [("reference_and_query0", "reference"), ("focal_queries", "query1")])
def test_crops_have_the_recorded_quantiles(name, view):
    expected, recipe = REFERENCE["crop_distribution"][name], daliload.preset("loca")
    limits, keys = (
        np.array([*recipe.kinds[view].area, *recipe.ratio]),
        daliload.Random(0, np.arange(40_000)).keys("crop"),
    )
    top, left, height, width = draw_crops(np.tile(expected["image"], (len(keys), 1)), limits, keys).T
    assert np.allclose(
        np.quantile(height * width / np.prod(expected["image"]), expected["quantiles"]), expected["area"], atol=0.008
    )
    assert np.allclose(np.quantile(width / height, expected["quantiles"]), expected["width_over_height"], atol=0.008)
    assert ((top + height).max(), (left + width).max(), top.min(), left.min()) == (*expected["image"], 0, 0)
    assert draw_crops(np.array([[2, 500]]), limits, keys[:1]).tolist() == [[0, 0, 2, 500]]


@pytest.mark.parametrize("resize", ["fused", "dali"])
def test_each_query_patch_shows_the_reference_patch_that_its_mask_names(tmp_path, resize):
    image = Image.fromarray(np.dstack([*np.mgrid[:230, :256], np.zeros((230, 256))]).astype(np.uint8))
    found = read(
        write_samples(tmp_path / "a.tar", [{"png": image}]),
        daliload.preset("loca", **PLAIN),
        repeats=16,
        decoder=daliload.Decoder(cpu_resize=resize),
    )
    patches = 255 * found["reference"][:, :2].unfold(2, 16, 16).unfold(3, 16, 16).flatten(4).flatten(2, 3)
    flips = []
    for number in range(10):
        centres, masks = 255 * found[f"query{number}"][:, :2, 8::16, 8::16], found[f"query{number}_mask"]
        assert (masks.dtype, masks.shape[1:]) == (torch.int32, (6, 6, 1) if number else (14, 14, 1))
        flips += (centres[:, 1, 0, 0] > centres[:, 1, 0, -1]).tolist()
        for own, places, mask in zip(patches, centres.flatten(2), masks.flatten(1).long(), strict=True):
            named, slack = own[:, mask.clamp(min=0)], 3
            assert ((named.amin(2) - slack <= places) & (places <= named.amax(2) + slack))[:, mask >= 0].all()
            assert (
                ((places < own.amin((1, 2))[:, None] + slack) | (places > own.amax((1, 2))[:, None] - slack))
                .any(0)[mask < 0]
                .all()
            )
    assert 0.35 < np.mean(flips) < 0.65


@pytest.mark.parametrize(
    ("step", "rates"),
    [
        ("color_jitter", (0.8, 0.8, 0.8)),
        ("grayscale", (0.2, 0.2, 0.2)),
        ("blur", (0.92, 0.09, 0.46)),
        ("solarize", (0, 0.2, 0)),
    ],
)
def test_each_colour_step_comes_at_its_rate(tmp_path, step, rates):
    """A blur with a sigma under about 0.25 changes nothing that can be seen."""
    path, sizes = (
        write_samples(tmp_path / "a.tar", [{"png": photo(0)}]),
        {name: {"size": 14} for name in ("reference", "query0", "focal")},
    )
    plain, changed = (
        read(path, daliload.preset("loca", **PLAIN | on, **sizes, focal_queries=1), repeats=600, batch_size=300)
        for on in ({}, {step: {"color_jitter": 0.8, "grayscale": 0.2}.get(step, True)})
    )
    found = [
        ((plain[name] - changed[name]).abs().flatten(1).amax(1) > 1e-4).float().mean()
        for name in ("reference", "query0", "query1")
    ]
    assert np.allclose(found, rates, atol=0.06)


def test_the_originals_layout_and_a_device_axis(shards):
    with load(shards, daliload.preset("loca", layout="HWC", devices=2), batch_size=6, with_info=False) as loader:
        described = loader.describe()
    assert described["num_samples"] == 45
    assert len(described["batch"]) == 31
    assert described["batch"]["reference"] == ((2, 3, 224, 224, 3), torch.float32)
    assert described["batch"]["query9"] == ((2, 3, 96, 96, 3), torch.float32)
    assert described["batch"]["query9_box"] == ((2, 3, 5), torch.float32)
