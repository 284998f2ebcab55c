"""Buckets, conditioning and latents, beside Pillow and diffusers."""

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from tests.builders import encoded, load, photo, write_shards
from tests.pipeline.back_ends import BACK_ENDS

SIZES = [(70, 50), (31, 90), (64, 64), (200, 60), (48, 64), (90, 60), (66, 64)]


def small(**settings):
    return daliload.preset("diffusion", **{"size": 32, "step": 8, **settings})


def members(numbers):
    return {
        f"{n:04d}.{ending}": value
        for n in numbers
        for ending, value in (("png", b"cut" if n == 50 else photo(n, *SIZES[n % 7])), ("txt", f"a, b, c, {n}"))
    }


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """53, of which one is bad."""
    return write_shards(tmp_path_factory.mktemp("photos"), [13, 21, 9, 10], members)


def rows(batches):
    """Each row's values, with its pixels as bytes."""
    plain = [
        {key: own if isinstance(own, list) else [row.numpy().tobytes() for row in own] for key, own in batch.items()}
        for batch in batches
    ]
    return [row for batch in plain for row in zip(*batch.values(), strict=True)]


def test_the_tables_are_kohyas_and_novelais():
    tall = [(256, 832), (256, 896), (256, 960), (256, 1024), (320, 704), (320, 768), (384, 640), (448, 576)]
    assert daliload.preset("diffusion", size=512).buckets == sorted([*tall, *(own[::-1] for own in tall), (512, 512)])
    assert [len(daliload.preset("diffusion", **own).buckets) for own in ({}, {"min_side": 256, "max_side": 1024})] == [
        33,
        25,
    ]
    with pytest.raises(ValueError, match="no multiple"):
        daliload.preset("diffusion", buckets=[[1000, 1024]])


def test_the_conditioning_of_three_common_sizes():
    items = [
        {"image": encoded(Image.new("L", size)), "caption": ""} for size in ((1920, 1080), (4000, 3000), (500, 333))
    ]
    items[2] |= {"original_height": 999, "original_width": 1500}
    found = load(items, daliload.preset("diffusion"), batch_size=1)
    keys = "original_sizes", "crop_top_lefts", "target_sizes"
    assert sorted(torch.cat([batch[key][0] for key in keys]).tolist() for batch in found) == [
        [999, 1500, 0, 16, 832, 1216],
        [1080, 1920, 0, 10, 768, 1344],
        [3000, 4000, 0, 21, 896, 1152],
    ]


@BACK_ENDS
def test_pixels_are_pillows_resize_flip_and_crop_and_a_pass_has_each_photo_once(photos, options):
    seen = []
    for batch in load(photos, small(crop="random", flip=0.5), drop_last=False, shuffle_window=2, **options):
        for pixels, key, (top, left), stands_in in zip(
            *map(batch.get, ("pixel_values", "__key__", "crop_top_lefts", "__filler__")), strict=True
        ):
            image, (height, width) = photo(int(key), *SIZES[int(key) % 7]), pixels.shape[1:]
            factor = max(width / image.width, height / image.height)
            resized = np.asarray(image.resize([int(side * factor + 0.5) for side in image.size], Image.LANCZOS), float)
            levels = (pixels.cpu().permute(1, 2, 0).numpy() + 1) * 127.5
            assert (
                min(
                    np.abs(own[top : top + height, left : left + width] - levels).mean()
                    for own in (resized, resized[:, ::-1])
                )
                < 1
            )
            seen += [] if stands_in else [int(key)]
    assert sorted(seen) == sorted(set(range(53)) - {50})


@pytest.mark.parametrize("group_size", [8, None])
@pytest.mark.parametrize("mixed", [False, True])
def test_one_rank_of_eight_and_four_of_two_give_the_same_rows_also_after_a_resume(photos, group_size, mixed):
    recipe = small(group_size=group_size, crop="random", caption_dropout=0.3)
    source = (
        daliload.Mixture([daliload.Part(daliload.Source(photos, weights=np.arange(53) / 20)), daliload.Part(photos)])
        if mixed
        else photos
    )
    options = {"epoch_size": 48} if mixed else {}
    with load(source, recipe, batch_size=8, **options) as loader:
        next(batches := iter(loader))
        state, expected = loader.state_dict(), rows([*batches, *loader])
    ranks = [load(source, recipe, batch_size=2, rank=rank, world_size=4, **options) for rank in range(4)]
    for loader in ranks:
        loader.load_state_dict(state)
    assert rows(batch for _ in range(2) for step in zip(*ranks, strict=True) for batch in step) == expected


def test_a_resume_with_a_larger_batch_first_completes_the_group(photos):
    with load(photos, small(group_size=8), batch_size=2, drop_last=False) as loader:
        next(batches := iter(loader))
        state, expected = loader.state_dict(), rows(batches)
    (larger := load(photos, small(group_size=8), batch_size=8, drop_last=False)).load_state_dict(state)
    assert larger.remaining == 7
    assert rows(larger) == expected


def test_with_lanes_the_ranks_share_a_pass(photos):
    ranks = [
        load(photos, small(), batch_size=3, lanes=2, rank=rank, world_size=4, evaluation=True) for rank in range(4)
    ]
    assert sorted(int(key) for own in ranks for batch in own for key in batch["__key__"]) == sorted(
        set(range(53)) - {50}
    )
    with pytest.raises(ValueError, match="multiple of lanes"):
        load(photos, small(), lanes=2)


def test_tags_dropout_and_several_tokenizers(photos, tokenizer):
    found = list(load(photos, small(shuffle_tags=True, keep_tags=1, tag_dropout=0.2, caption_dropout=0.25), repeats=4))
    captions, dropped = (
        [own for batch in found for own in batch["caption"]],
        torch.cat([batch["caption_dropped"] for batch in found]),
    )
    assert [not own for own in captions] == dropped.tolist() and 0.15 < dropped.float().mean() < 0.35
    tags = [own.split(", ") for own in captions if own]
    assert {own[0] for own in tags} == {"a"} and {"b", "c"} < {own[1] for own in tags if own[1:]}
    assert 3.2 < np.mean(list(map(len, tags))) < 3.6
    batch = next(iter(load(photos, small(tokenizers=[tokenizer] * 2, max_length=[12, 20], caption_dropout=1.0))))
    assert (batch["input_ids"].shape[1], batch["attention_mask_2"].sum(1).tolist()) == (12, [2] * 4)


def test_check_counts_the_buckets_and_what_is_cropped_away(photos, cli):
    settings = "recipe=diffusion", "recipe.step=8", "recipe.buckets=[[32,32],[64,16]]", "loader.num_workers=0"
    output = cli("check", f"loader.source={photos}", *settings)[1]
    assert "By bucket: 32x32 (44), 64x16 (8)" in output and "Mean share cropped away in 64x16: 0.158" in output


def denoising_loss(batch, latents):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel(
        block_out_channels=(8, 8),
        norm_num_groups=4,
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=2,
        cross_attention_dim=8,
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=32,
    )
    time_ids = torch.cat([batch[key] for key in ("original_sizes", "crop_top_lefts", "target_sizes")], 1)
    noise, text = torch.randn_like(latents), torch.zeros(len(latents), 1, 8)
    guess = unet(latents + noise, 5, text, added_cond_kwargs={"time_ids": time_ids, "text_embeds": text[:, 0]}).sample
    (loss := (guess - noise).square().mean()).backward()
    return loss.item()


def test_an_sdxl_unet_trains_on_pixels_and_on_their_stored_latents(photos, tmp_path, monkeypatch):
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4, scaling_factor=0.5, shift_factor=0.1)
    path = daliload.precompute(photos, vae, "latents", out=tmp_path, recipe=small(flip=0.5), batch_size=4, device="cpu")
    from_pixels = {batch["__key__"][0]: batch for batch in load(photos, small(), batch_size=1, evaluation=True)}
    seen, noise = [], []
    for batch in load(path, small(latents=True, flip=0.5)):
        for row in (~batch["__filler__"]).nonzero().flatten().tolist():
            seen.append(key := batch["__key__"][row][-4:])
            own = from_pixels[key]
            assert all(torch.equal(batch[name][row], own[name][0]) for name in ("original_sizes", "target_sizes"))
            found = vae.encode(torch.cat([own["pixel_values"], own["pixel_values"].flip(3)])).latent_dist
            noise.append(min((((batch["latents"][row] / 0.5 + 0.1) - found.mean) / found.std).std((1, 2, 3)).tolist()))
    assert sorted(seen) == sorted(from_pixels) and np.allclose(noise, 1, atol=0.06)
    assert np.isfinite(
        [denoising_loss(batch, batch["latents"]), denoising_loss(own, found.sample()[:1].detach())]
    ).all()
    monkeypatch.setattr("daliload.presets.diffusion.latents.encoded", None)
    assert (
        daliload.precompute(photos, vae, "latents", out=tmp_path, recipe=small(flip=0.5), batch_size=4, device="cpu")
        == path
    )
