"""DINO, MAE, SimMIM and I-JEPA."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision.transforms.v2 import functional as vision

import daliload
from tests.builders import levels, load, photo, read

PLAIN = {"mean": 0, "std": 1, "color_jitter": 0, "grayscale": 0, "blur": [0, 0, 0], "solarize": 0}
IMAGES = [photo(n, 90, 70) for n in range(16)]
ITEMS = [{"image": image} for image in IMAGES]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def batches(name, settings, count=1, **options):
    options = {"batch_size": 16, "shuffle": False, "epoch_size": 16 * count, **options}
    with load(ITEMS, daliload.preset(name, **settings), **options) as loader:
        return list(loader), loader.explain(0)


def small_dino(**settings):
    return {"global_size": 28, "patch_size": 2, "local_size": 12, "local_crops": 2, **settings}


def test_dinos_crops_go_by_kind_and_show_what_is_explained():
    (batch,), rows = batches("dino", small_dino(**PLAIN))
    for kind, side in (("global", 28), ("local", 12)):
        assert batch[f"collated_{kind}_crops"].shape == (32, 3, side, side)
        for number, pixels in enumerate(batch[f"collated_{kind}_crops"]):
            crop = rows[number % 16]["crops"][f"{kind}/{number // 16}"]
            top, left, height, width = crop["box"]
            expected = np.asarray(
                IMAGES[number % 16].crop((left, top, left + width, top + height)).resize((side, side), Image.BICUBIC)
            )
            assert abs(levels(pixels) - (expected[:, ::-1] if crop["flip"] else expected)).mean() < 0.4
            assert 0.3 < height * width / 6300 <= 1 if kind == "global" else 0.04 < height * width / 6300 < 0.34


def test_dinos_blur_grey_and_solarising_are_torchvisions():
    plain = batches("dino", small_dino(**PLAIN))[0][0]["collated_global_crops"]
    settings = PLAIN | {"grayscale": 1, "blur": [0, 1, 0], "blur_sigma": [1.5, 1.5], "solarize": 1}
    found = batches("dino", small_dino(**settings))[0][0]["collated_global_crops"]
    gray = vision.rgb_to_grayscale(plain, 3)
    expected = torch.cat([gray[:16], vision.solarize(vision.gaussian_blur(gray[16:], 9, 1.5), 0.5)])
    assert (found - expected).abs().max() < 1.1 / 255


@pytest.mark.parametrize("top_up", [False, True])
def test_half_of_a_groups_global_crops_are_masked_one_in_each_stratum(top_up):
    strata = (196 * np.linspace(0.1, 0.5, 9)).astype(int)
    for batch in batches("dino", small_dino(top_up_masks=top_up), 6)[0]:
        masks = batch["collated_masks"]
        assert (masks.shape, masks.dtype) == ((32, 196), torch.bool)
        for counts in masks.sum(1).view(2, 2, 8).transpose(0, 1).flatten(1).sort().values.numpy():
            assert not counts[:8].any()
            assert ((strata[:-1] - (0 if top_up else 12) <= counts[8:]) & (counts[8:] <= strata[1:])).all()
        assert torch.equal(batch["mask_indices_list"], masks.flatten().nonzero().flatten())
        assert torch.equal(batch["masks_weight"], (1 / masks.sum(1, keepdim=True)).expand_as(masks)[masks])
        assert batch["n_masked_patches"].tolist() == [masks.sum()]
        assert masks.sum() <= batch["upperbound"] == 2 * strata[1:].sum()


def test_dinos_local_crops_are_98_pixels_with_patches_of_14():
    assert [daliload.preset("dino", patch_size=patch).views["local/0"].shape for patch in (14, 16)] == [
        (98, 98),
        (96, 96),
    ]


def test_dino_is_the_same_on_two_ranks():
    (whole,), _ = batches("dino", small_dino())
    (second,), _ = batches("dino", small_dino(), batch_size=8, rank=1, world_size=2)
    for key in ("collated_global_crops", "collated_local_crops", "collated_masks"):
        assert torch.equal(second[key], whole[key].unflatten(0, (-1, 16))[:, 8:].flatten(0, 1))


def test_vit_mae_takes_the_batch_and_keeps_the_lowest_quarter():
    (batch,), _ = batches("mae", {"size": 32, "patch_size": 8}, with_info=False)
    decoder = {f"decoder_{name}": value for name, value in TINY.items()}
    output = transformers.ViTMAEForPreTraining(
        transformers.ViTMAEConfig(image_size=32, patch_size=8, **TINY, **decoder)
    )(**batch)
    assert torch.equal(output.mask == 0, batch["noise"] <= batch["noise"].sort().values[:, 3:4])
    assert len(batch["noise"].unique()) == 256


def test_simmim_masks_exactly_its_share_of_whole_cells():
    masks = read(ITEMS, daliload.preset("simmim"))["bool_masked_pos"].view(16, 6, 8, 6, 8)
    assert torch.equal(masks.all((2, 4)), masks.any((2, 4)))
    assert masks.all((2, 4)).sum((1, 2)).tolist() == [22] * 16
    (batch,), _ = batches("simmim", {"size": 64, "patch_size": 16}, with_info=False)
    assert transformers.ViTForMaskedImageModeling(transformers.ViTConfig(image_size=64, **TINY))(**batch).loss > 0


def test_ijepas_blocks_have_their_sizes_and_the_context_avoids_the_targets():
    sizes = set()
    for batch in batches("ijepa", {"size": 32, "patch_size": 2}, 10, batch_size=8)[0]:
        context, targets = batch["context"], batch["targets"]
        assert (context.shape[:2], targets.shape[:2], context.dtype) == ((1, 8), (4, 8), torch.int64)
        assert context.shape[2] > 10
        assert (context.diff() > 0).all()
        assert (targets.diff() > 0).all()
        assert not any(torch.isin(context[0, row], targets[:, row]).any() for row in range(8))
        rows, columns = targets // 16, targets % 16
        (height,), (width,) = ((own.amax(2) - own.amin(2) + 1).unique().tolist() for own in (rows, columns))
        assert height * width == targets.shape[2]
        assert max(rows.max(), columns.max(), (context % 16).max()) < 15
        sizes.add((height, width))
    assert {(6, 7), (7, 6)} <= sizes <= {(5, 7), (6, 7), (7, 7), (7, 6), (8, 6), (9, 6)}


def test_ijepas_targets_may_overlap_a_context_that_would_be_too_small():
    (batch,), _ = batches("ijepa", {"size": 32, "patch_size": 2, "target_scale": [0.9, 1]})
    assert batch["context"].shape[2] > 10
    with pytest.raises(ValueError, match="min_keep=10"):
        daliload.preset("ijepa", size=32, patch_size=8)
