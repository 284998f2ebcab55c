"""Buckets, conditioning and latents, beside Pillow and diffusers."""

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image

import daliload
from tests.builders import FIXTURES, encoded, load, photo, put, turned, write_shards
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
@pytest.mark.parametrize("flip", [0.0, 1.0])
def test_pixels_are_pillows_resize_flip_and_crop_and_a_pass_has_each_photo_once(photos, options, flip):
    seen = []
    for batch in load(photos, small(crop="random", flip=flip), drop_last=False, shuffle_window=2, **options):
        for pixels, key, (top, left), stands_in in zip(
            *map(batch.get, ("pixel_values", "__key__", "crop_top_lefts", "__filler__")), strict=True
        ):
            image, (height, width) = photo(int(key), *SIZES[int(key) % 7]), pixels.shape[1:]
            factor = max(width / image.width, height / image.height)
            resized = np.asarray(image.resize([int(side * factor + 0.5) for side in image.size], Image.LANCZOS), float)
            levels = (pixels.cpu().permute(1, 2, 0).numpy() + 1) * 127.5
            shown = resized[:, ::-1] if flip else resized
            assert np.abs(shown[top : top + height, left : left + width] - levels).mean() < 1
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


def each(source, recipe, key):
    """The value under `key` of each sample."""
    with load(source, recipe, batch_size=1, evaluation=True, on_error="raise") as loader:
        return [batch[key][0] for batch in loader]


def test_small_photos_and_those_far_from_every_bucket_are_left_out():
    items = [{"image": photo(0, *size), "caption": str(size)} for size in SIZES]
    assert sorted(each(items, small(min_size=60), "caption")) == ["(200, 60)", "(64, 64)", "(66, 64)", "(90, 60)"]
    assert sorted(each(items, small(buckets=[[32, 32]], max_aspect_error=0.3), "caption")) == [
        "(48, 64)",
        "(64, 64)",
        "(66, 64)",
    ]


@pytest.mark.parametrize(
    "stated", [{}, {"width": 128, "height": 64}, {"width": 64, "height": 128}, {"width": 1280, "height": 640}]
)
def test_a_turned_portrait_has_a_tall_bucket_whatever_its_table_states(stated):
    items = [{"image": turned(photo(0, 128, 64)), "caption": "", **stated}]
    assert each(items, small(), "target_sizes")[0].tolist() == [40, 24]


def test_a_fixed_prompt_needs_no_captions_and_a_caption_of_two_lines_is_one(tmp_path):
    assert each(put(tmp_path, ["0.jpg"]), small(prompt="sks dog"), "caption") == ["sks dog"]
    assert each(put(tmp_path, {"0.txt": "a\nb"}), small(), "caption") == ["a\nb"]


@pytest.mark.parametrize("name", ["10_sks dog", "05_dog", "project/img/10_1234"])
def test_kohyas_repeats_are_refused_unless_the_folders_are_only_numbered(tmp_path, name):
    put(tmp_path, {"1_dog/0.jpg": None, "1_dog/0.txt": "b"})
    assert each(tmp_path, small(), "caption") == ["b"]
    put(tmp_path, {f"{name}/0.jpg": None, f"{name}/0.txt": "a"})
    with pytest.raises(daliload.DataError, match="numbered_folders"):
        each(tmp_path, small(), "caption")
    assert sorted(each(tmp_path, small(numbered_folders=True), "caption")) == ["a", "b"]


class Constant:
    """A VAE whose latents are 3 in one channel and 5 in the other."""

    def __init__(self, **config):
        self.config = {"_name_or_path": "constant", **config}

    def __call__(self, images):
        means = torch.tensor([3.0, 5.0])[:, None, None].expand(len(images), 2, 4, 4)
        return means, 0 * means


def latents_of(vae, out):
    items = [{"image": photo(0, 32, 32), "caption": "a"}]
    return daliload.precompute(items, vae, "train", out=out, recipe=small(), batch_size=1, device="cpu")


def test_a_vaes_means_and_deviations_are_applied_also_to_the_stored_set_of_version_2(tmp_path):
    vae = Constant(scaling_factor=0.5, latents_mean=[1, 2], latents_std=[4, 0.5])
    for source in (latents_of(vae, tmp_path), FIXTURES / "latents2"):
        (found,) = each(source, small(latents=True), "latents")
        assert found[:, 0, 0].tolist() == [0.25, 3.0]


def test_a_vae_without_a_distribution_gives_its_latents(tmp_path):
    vae = diffusers.AutoencoderTiny()
    (pixels,) = each([{"image": photo(0, 32, 32), "caption": "a"}], small(), "pixel_values")
    (found,) = each(latents_of(vae, tmp_path), small(latents=True), "latents")
    assert torch.allclose(found, vae.encode(pixels[None]).latents[0], atol=1e-3)


def test_latents_of_two_vaes_are_refused_in_a_source_and_in_a_mixture(tmp_path):
    sets = [latents_of(Constant(_name_or_path=name), tmp_path / name) for name in ("sd15", "sdxl")]
    for source in (sets, daliload.Mixture(list(map(daliload.Part, sets)))):
        with pytest.raises(daliload.DataError, match=r"VAE.*sd15"):
            list(load(source, small(latents=True), batch_size=1, epoch_size=2))
    assert len(each(sets, small(latents=True, same_vae=True), "latents")) == 2
