"""A user's transform and tokenizer in a preset, and a user's data set in `Loader`."""

import io
import random

import numpy as np
import open_clip
import pytest
import torch
from nvidia.dali import fn
from PIL import Image
from torchvision import transforms as v1

import daliload
from tests.builders import assert_same, encoded, load, photo, read, small, write_samples, write_shards
from tests.drop_in.sets import DEVICES, EVALUATE, TRAIN, assert_alike
from tests.pipeline.back_ends import BACK_ENDS


def upside_down(image):
    return image.rotate(180)


TRANSFORMS = {
    "all moved": EVALUATE,
    "a head": v1.Compose([upside_down, EVALUATE]),
    "nothing moved": v1.Compose([EVALUATE, torch.neg]),
    "grey": v1.Compose([v1.Grayscale(), EVALUATE]),
    "levels": v1.Compose([v1.Resize((12, 20)), v1.PILToTensor()]),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("preset", ["classification", "images", "deit"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_replaces_the_presets_pixel_work(shards, name, preset, device):
    unmixed = {"mixup": 0, "cutmix": 0} if preset == "deit" else {}
    found = read(shards, daliload.preset(preset, transform=TRANSFORMS[name], **unmixed), device=device)
    images = [Image.open(io.BytesIO(encoded(photo(number)))) for number in range(45)]
    assert_alike(found["image"], torch.stack(list(map(TRANSFORMS[name], images))))


@pytest.mark.parametrize("transform", [TRAIN, v1.Compose([v1.RandomRotation(90), TRAIN]), lambda image: TRAIN(image)])
def test_a_random_transform_draws_by_position_and_is_refused_in_an_evaluation(shards, transform):
    recipe = daliload.preset("classification", transform=transform)
    expected = read(shards, recipe)
    assert_same(read(shards, recipe, batch_size=7, num_workers=2), expected)
    assert not torch.equal(read(shards, recipe, seed=1)["image"], expected["image"])
    with pytest.raises(ValueError, match="draws at random"):
        load(shards, recipe, evaluation=True)


@pytest.mark.parametrize("name", ["all moved", "nothing moved"])
def test_dtype_and_channels_last_still_act(shards, name):
    recipe = daliload.preset("classification", transform=TRANSFORMS[name], dtype="bfloat16", channels_last=True)
    images = next(iter(load(shards, recipe)))["image"]
    assert images.dtype == torch.bfloat16 and images.is_contiguous(memory_format=torch.channels_last)


def test_mixup_follows_a_transform_and_an_evaluation_keeps_it(shards):
    recipe = daliload.preset("classification", transform=EVALUATE, mixup=1.0, num_classes=45)
    plain, mixed = read(shards, recipe, evaluation=True), read(shards, recipe, drop_last=True)
    expected = torch.einsum("bc,cxyz->bxyz", mixed["target"], plain["image"])
    assert (mixed["image"] - expected).abs().max() < 2 / 255


def test_a_preset_of_clips_refuses_a_transform():
    with pytest.raises(ValueError, match="has clips"):
        daliload.preset("video_classification", transform=EVALUATE)


def test_an_image_smaller_than_the_crop_is_a_bad_sample(tmp_path):
    shard = write_samples(tmp_path / "0.tar", [{"png": photo(0, side, side), "cls": side} for side in (40, 20, 30)])
    recipe = daliload.preset("classification", transform=v1.Compose([v1.RandomCrop(30), v1.ToTensor()]))
    assert read(shard, recipe)["label"].tolist() == [40, 30]


@pytest.mark.parametrize(
    ("transform", "fix"), [(v1.Resize((8, 8)), "ToTensor"), (v1.ToTensor(), "one size"), (3, "Pillow")]
)
def test_a_transform_that_cannot_give_a_batch_is_refused(transform, fix):
    with pytest.raises(ValueError, match=fix):
        daliload.preset("images", transform=transform)


@pytest.mark.parametrize("preset", ["clip", "siglip"])
@pytest.mark.parametrize("max_length", [None, 6])
def test_open_clips_tokenizer_and_transform_give_its_own_batch(tmp_path, preset, max_length):
    captions = ["A photo &amp; a cat ! b", "", "word " * 100]
    shard = write_samples(tmp_path / "0.tar", [{"png": photo(0), "txt": caption} for caption in captions])
    tokenizer = open_clip.get_tokenizer("ViT-B-32")
    transform = open_clip.image_transform(16, is_train=False, mean=[0] * 3, std=[1] * 3)
    recipe = daliload.preset(
        preset, tokenizer=tokenizer, transform=transform, max_length=max_length, attention_mask=True
    )
    found = read(shard, recipe, num_workers=1)
    expected = tokenizer(captions, context_length=max_length)
    assert torch.equal(found["input_ids"], expected)
    assert found["attention_mask"].sum(1).tolist() == (expected.argmax(1) + 1).tolist()
    assert_alike(found["image"][0], transform(photo(0)))


def test_two_colons_join_sources_unless_a_name_has_them(tmp_path):
    first, second = write_shards(tmp_path / "a", [2, 3]), write_shards(tmp_path / "b::c", [4])
    found = read(f"{first}/shard-{{000..001}}.tar::{second}/shard-000.tar")
    assert found["label"].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("joined", "count"),
    [
        ("s3://a/0.tar::s3://b/0.tar::/c/0.tar", 3),
        ("pipe:cat a.tar::pipe:rsync host::module/b.tar", 2),
        ("http://[::1]:80/a::b.tar", 1),
    ],
)
def test_two_colons_within_an_address_or_a_command_stay(joined, count):
    patterns = daliload.Source(joined).patterns
    assert len(patterns) == count and "::".join(patterns) == joined


class Noise:
    def __len__(self):
        return 32

    def __getitem__(self, number):
        levels = [random.randrange(256), np.random.randint(256), torch.randint(256, ()).item()]
        return np.full((4, 4, 3), levels, np.uint8), 0


def test_a_loaders_items_draw_by_position_and_leave_the_generators_alone():
    torch.manual_seed(0)
    before = torch.get_rng_state()
    expected = read(Noise(), small())
    assert torch.equal(torch.get_rng_state(), before)
    assert_same(read(Noise(), small(), num_workers=2, batch_size=5), expected)
    loader = load(Noise(), shuffle=False)
    colours = [tuple(image[:, 0, 0].tolist()) for _ in range(2) for batch in loader for image in batch["image"]]
    assert len(set(colours)) == 64


def test_a_loaders_sampler_is_as_long_as_a_distributed_samplers(shards):
    assert len(load(shards, rank=1, world_size=2, evaluation=True).sampler) == 23


def test_a_tuple_of_three_is_refused():
    with pytest.raises(daliload.DataError, match=r"tuple of 3 values.*a pair, or a dict"):
        read([(photo(number), number, 3) for number in range(4)])
    assert len(read([(photo(0), 0, "path")], daliload.preset("images"))["image"]) == 1


class Resizing(daliload.PixelStep):
    def __init__(self, change):
        self.change = change

    def operators(self, image, inputs):
        return self.change(image)


@BACK_ENDS
@pytest.mark.parametrize(
    "change",
    [lambda image: fn.transpose(image, perm=[1, 0, 2]), lambda image: image[1:], lambda image: image[:, :, :1]],
)
def test_a_step_that_changes_an_images_shape_is_named(shards, change, options):
    class Changed(daliload.Recipe):
        fields = {"image": daliload.Field.image()}
        views = {"image": daliload.View(size=(8, 12), steps=[Resizing(change)])}

        def plan(self, samples, random):
            return {"image": daliload.Crops(daliload.center_crop(samples.sizes("image")))}

    with pytest.raises(ValueError, match="The step Resizing has changed"):
        read(shards, Changed(), **options)
