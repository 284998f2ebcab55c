"""Patches at an image's own aspect, beside SigLIP 2's processor and timm's transforms."""

import random

import numpy as np
import pytest
import torch
import transformers
from timm.data.naflex_transforms import RandomResizedCropToSequence, get_image_size_for_seq, patchify_image

import daliload
from daliload.presets.images.naflex import largest_grids
from tests.builders import load, photo, read
from tests.pipeline.back_ends import BACK_ENDS

IMAGES = [photo(n, *size) for n, size in enumerate([(500, 375), (120, 333), (64, 64), (900, 20), (7, 5)])]
ITEMS = [(image, number) for number, image in enumerate(IMAGES)]


@BACK_ENDS
def test_the_batch_is_siglip2s(options):
    found = read(ITEMS, daliload.preset("naflex", crop="none"), **options)
    expected = transformers.Siglip2ImageProcessor()(IMAGES, return_tensors="pt")
    for key in ("pixel_attention_mask", "spatial_shapes"):
        assert (found[key].dtype, found[key].tolist()) == (expected[key].dtype, expected[key].tolist())
    assert (found["pixel_values"].cpu() - expected["pixel_values"]).abs().mean((1, 2)).max() * 127.5 < 0.4
    assert not found["pixel_values"][found["pixel_attention_mask"] == 0].any()


@pytest.mark.parametrize(("patch", "budget"), [(16, 256), (14, 1024), (32, 7)])
def test_sizes_are_timms(patch, budget):
    sizes = np.random.default_rng(0).integers(1, 4000, (300, 2))
    expected = [get_image_size_for_seq(size, patch, budget)[1] for size in sizes.tolist()]
    assert np.array_equal(patch * largest_grids(sizes, patch, budget), expected)


def test_timms_format_has_its_coordinates_and_a_tokenizer_gives_captions(tokenizer):
    recipe = daliload.preset(
        "naflex", transformers_format=False, crop="none", max_patches=30, tokenizer=tokenizer, max_length=5
    )
    found = read([{"image": IMAGES[0], "caption": "red"}], recipe)
    rows, columns = (found["patch_coord"][0].amax(0) + 1).tolist()
    pixels = torch.tensor(np.array(IMAGES[0].resize((16 * columns, 16 * rows), 2))).permute(2, 0, 1) / 127.5 - 1
    patches, coordinates, valid = patchify_image(pixels, (16, 16))
    assert found["patch_valid"][0].tolist() == valid.tolist() + [False] * (30 - len(valid))
    assert torch.equal(found["patch_coord"][0, : len(valid)], coordinates)
    assert (found["patches"][0, : len(valid)] - patches).abs().mean() < 0.003
    assert found["attention_mask"].tolist() == [[1, 1, 1, 0, 0]]
    assert "label" not in found


def test_random_crops_are_distributed_as_timms():
    random.seed(0)
    expected = [RandomResizedCropToSequence.get_params(IMAGES[1], (0.08, 1), (3 / 4, 4 / 3))[0] for _ in range(1500)]
    with load(ITEMS[1:2], daliload.preset("naflex"), batch_size=1500, repeats=1500) as loader:
        found = [row["crops"]["pixel_values"][0]["box"] for row in loader.explain(0)]
    assert abs(np.quantile(found, [0.1, 0.5, 0.9], axis=0) - np.quantile(expected, [0.1, 0.5, 0.9], axis=0)).max() < 12
