"""timm's augmentations: each operation beside Pillow's, and the draws beside timm's."""

import dataclasses
import random as python_random

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from timm.data import Mixup, auto_augment
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import functional as vision

import daliload
from daliload import Crops, Random, View
from daliload.recipes.augmentation.erasing import Erasing
from daliload.recipes.augmentation.jitter import ordered_values
from daliload.recipes.augmentation.mixing import Mixing
from daliload.recipes.augmentation.rand_augment import OPERATIONS, RandAugment
from daliload.recipes.augmentation.three_augment import ThreeAugment
from tests.builders import assert_same, load, photo, put, read, small, warnings, with_stand_ins
from tests.pipeline.back_ends import BACK_ENDS, rendered

SIDE, FILL = 96, (124, 116, 104)
FLAT = Image.new("RGB", (SIDE, SIDE), (9, 200, 255))
HALF_WHITE = photo(1, SIDE, SIDE)
HALF_WHITE.paste("white", (0, 0, SIDE, SIDE // 2))
IMAGES = [photo(0, SIDE, SIDE), HALF_WHITE, FLAT]
MANY = Random(0, np.arange(6000))


def changed(images, steps, values, options, **settings):
    view = View(size=SIDE, layout="HWC", steps=steps, **{"dtype": "uint8"} | settings)
    return rendered(images, view, Crops(np.tile([0, 0, SIDE, SIDE], (len(images), 1)), steps=values), options).numpy()


def error(found, expected):
    return abs(found.astype(float) - np.asarray(expected)).mean()


def close(found, expected, tolerance):
    quantiles = np.linspace(0.05, 0.95, 10)
    return abs(np.quantile(found, quantiles, axis=0) - np.quantile(expected, quantiles, axis=0)).max() <= tolerance


@BACK_ENDS
@pytest.mark.parametrize(
    ("policy", "interpolation"), [("rand-n1-inc1", "bicubic"), ("rand-n1", "bilinear"), ("rand-n1", "nearest")]
)
def test_each_operation_of_rand_augment_is_timms(monkeypatch, options, policy, interpolation):
    augment = RandAugment(policy, SIDE, interpolation, FILL)
    cases = [(n, m, sign, image) for n in range(15) for m, sign in ((9.3, 1), (4.1, -1), (10, -1)) for image in IMAGES]
    numbers, magnitudes, signs, images = zip(*cases, strict=True)
    values = augment.slot(np.array(numbers), np.array(magnitudes) / 10, np.array(signs))
    names = auto_augment._RAND_INCREASING_TRANSFORMS if "inc" in policy else auto_augment._RAND_TRANSFORMS
    settings = {"img_mean": FILL, "interpolation": getattr(Image, interpolation.upper())}
    for (number, magnitude, sign, image), found in zip(
        cases, changed(images, augment.steps, values, options), strict=True
    ):
        monkeypatch.setattr(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value)
        assert names[number].startswith(OPERATIONS[number])
        expected = auto_augment.AugmentOp(names[number], 1, magnitude, settings)(image)
        assert error(found, expected) < (0.5 if interpolation == "nearest" else 0.05), (names[number], magnitude)


@pytest.mark.parametrize("policy", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8-mstd101-mmax5"])
def test_rand_augments_draws_are_distributed_as_timms(policy):
    python_random.seed(0)
    np.random.seed(0)
    theirs, applied = auto_augment.rand_augment_transform(policy, {}), []
    for number, operation in enumerate(theirs.ops):
        operation.level_fn = lambda magnitude, _: (magnitude,)
        operation.aug_fn = lambda _, magnitude, number=number, **__: applied.append((number, magnitude))
    for _ in range(6000):
        theirs(None)
    operations, strengths, signs = RandAugment(policy, SIDE, "bicubic", FILL).choose(MANY)
    numbers, magnitudes = np.array(applied).T
    assert np.allclose(np.bincount(operations[operations >= 0]), np.bincount(numbers.astype(int)), rtol=0.25)
    assert abs((operations >= 0).sum() / len(applied) - 1) < 0.04
    assert close(10 * strengths[operations >= 0], magnitudes, 0.15)
    assert abs(signs.mean()) < 0.03


@BACK_ENDS
def test_three_augment_is_exactly_one_of_pillows_operations(options):
    random, augment, image = Random(0, np.arange(24)), ThreeAugment(), IMAGES[0]
    kinds, radii = random.integers("policy operation", 3), random.uniform("policy magnitude", 0.1, 2)
    found = changed([image] * 24, augment.steps, augment.draw(random), options)
    assert set(kinds) == {0, 1, 2}
    for pixels, kind, radius in zip(found, kinds, radii.tolist(), strict=True):
        choices = (
            image.convert("L").convert("RGB"),
            ImageOps.solarize(image),
            image.filter(ImageFilter.GaussianBlur(radius)),
        )
        assert error(pixels, choices[kind]) < 0.85  # Pillow rounds after each of six passes.


@BACK_ENDS
def test_ordered_jitter_is_torchvisions(options):
    random = Random(0, np.arange(30))
    amounts = random.uniform("amounts", np.array([0.6, 0.6, 0.8, -0.5]), np.array([1.4, 1.4, 1.2, 0.5]), (4,))
    orders, images = random.permutation("order", 4), IMAGES * 10
    view = View(size=SIDE, layout="HWC", dtype="uint8", steps=daliload.steps.ColorJitter([0.4, 0.4, 0.2, 0.5]).steps)
    found = rendered(
        images, view, Crops(np.tile([0, 0, SIDE, SIDE], (30, 1)), steps=ordered_values(amounts, orders)), options
    ).numpy()
    adjust = vision.adjust_brightness, vision.adjust_contrast, vision.adjust_saturation, vision.adjust_hue
    for pixels, image, own, order in zip(found, images, amounts, orders, strict=True):
        for which in order:
            image = adjust[which](image, own[which])
        assert error(pixels, image) < 0.7


@pytest.mark.parametrize(("name", "settings"), [("loca", {}), ("fourm_tokenizer", {"color_jitter": True})])
def test_other_recipes_offer_that_jitter(demo, name, settings):
    plain, ordered = (read(demo(name).source(), demo(name).recipe(hsv_jitter=on, **settings)) for on in (False, True))
    key = "reference" if name == "loca" else "rgb"
    assert 0 < (plain[key] - ordered[key]).abs().mean() < plain[key].abs().mean()


def test_erased_boxes_are_distributed_as_timms():
    python_random.seed(0)
    theirs, boxes = RandomErasing(0.25, mode="const", device="cpu"), []
    for _ in range(6000):
        if len(places := (theirs(torch.ones(1, SIDE, SIDE))[0] == 0).nonzero()):
            boxes.append([*places[0], *(places[-1] - places[0] + 1)])
    ours = Erasing(0.25, "const", SIDE).draw(MANY)[0]["box"]
    assert abs(ours.any(axis=1).sum() / len(boxes) - 1) < 0.1
    assert close(ours[ours.any(axis=1)], np.array(boxes), 4)


@BACK_ENDS
@pytest.mark.parametrize("mode", ["pixel", "rand", "const"])
def test_erasing_fills_just_its_box(options, mode):
    erasing = Erasing(0.8, mode, SIDE)
    (values,) = erasing.draw(Random(0, np.arange(40)))
    found = changed([FLAT] * 40, erasing.steps, [values], options, dtype="float32", mean=-1, std=0.1)
    boxes = []
    for pixels, (top, left, height, width) in zip(found, values["box"], strict=True):
        boxes.append(pixels[top : top + height, left : left + width].copy())
        pixels[top : top + height, left : left + width] = np.array([9, 200, 255]) / 25.5 + 10
        assert np.allclose(pixels, np.array([9, 200, 255]) / 25.5 + 10)
    boxes = [box for box in boxes if box.size]
    noise = np.concatenate([box.ravel() if mode == "pixel" else box[0, 0] for box in boxes])
    if mode == "pixel":
        assert close(noise, np.random.default_rng(0).normal(size=10**6), 0.02)
        for axis in range(3):
            assert abs(np.concatenate([(box * np.roll(box, 1, axis)).ravel() for box in boxes]).mean()) < 0.01
        assert len({box[0, 0, 0] for box in boxes}) == len(boxes)
        same = changed([FLAT] * 40, erasing.steps, [values], {}, dtype="float32", mean=-1, std=0.1)
        assert np.isclose(np.sort(same[same < 8]), np.sort(noise), atol=1e-3).mean() > 0.999
    else:
        assert all((box == box[0, 0]).all() for box in boxes)
        assert 0.8 < noise.std() < 1.2 if mode == "rand" else not noise.any()


def test_mixing_is_distributed_as_timms():
    np.random.seed(0)
    theirs = Mixup(0.8, 1.0, prob=0.9, mode="pair", label_smoothing=0, num_classes=2)
    images, labels = torch.zeros(6000, 1, 64, 64), (torch.arange(6000) >= 3000).long()
    mixing = Mixing(0.8, 1.0, 0.9, 0.5, 64)
    (drawn,) = mixing.draw(MANY)
    assert close(mixing.shares(drawn), theirs(images, labels)[1][:3000, 1], 0.03)
    assert abs(drawn["box"][:, 2:].all(axis=1).mean() - 0.45) < 0.03


@BACK_ENDS
@pytest.mark.parametrize("form", [{}, {"channels_last": True, "dtype": "float16"}])
def test_a_pairs_pixels_and_targets_are_mixed_by_the_same_share(shards, options, form):
    plain = read(shards, small(**form), **options, epoch_size=44)
    found = read(
        shards, small(mixup=0.8, cutmix=1, label_smoothing=0.1, num_classes=50, **form), **options, epoch_size=44
    )
    partners, kinds = torch.arange(44) ^ 1, set()
    assert torch.equal(found["label"], plain["label"])
    shares = (found["target"][range(44), plain["label"][partners]] - 0.1 / 50) / 0.9
    smooth = torch.nn.functional.one_hot(plain["label"], 50) * 0.9 + 0.1 / 50
    assert torch.allclose(found["target"], smooth.lerp(smooth[partners], shares[:, None]), atol=1e-6)
    assert torch.allclose(shares, shares[partners], atol=1e-6)
    for mixed, own, other, share in zip(found["image"], plain["image"], plain["image"][partners], shares, strict=True):
        blended = torch.allclose(mixed.float(), own.float().lerp(other.float(), share), atol=4e-3)
        precision = 4 * torch.finfo(torch.float32).eps + torch.finfo(mixed.dtype).eps
        taken, kept = (torch.isclose(mixed, one, rtol=precision, atol=precision).all(0) for one in (other, own))
        assert blended or ((taken | kept).all() and abs(taken.float().mean() - share) < 1e-5)
        kinds.add(blended)
    assert kinds == {True, False}


def test_named_classes_are_held_against_num_classes_at_the_start(tmp_path, caplog):
    folders = put(tmp_path, ["a/0.jpg", "b/0.jpg", "c/0.jpg", "c/1.jpg"])
    with pytest.raises(ValueError, match="Pass num_classes=3"):
        load(folders, small(mixup=1, num_classes=2))
    load(folders, small(mixup=1, num_classes=1000))
    assert "has 3 classes" in warnings(caplog)


def test_a_label_beyond_num_classes_is_a_bad_sample(shards):
    found = with_stand_ins(shards, small(label_smoothing=0.1, num_classes=44))
    assert found["__filler__"].nonzero().tolist() == [[44]]
    assert torch.allclose(found["target"].sum(1), torch.ones(45))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"auto_augment": "augmix-m5"}, "augmix-m5"),
        ({"auto_augment": "rand-m9-w0"}, "unknown part 'w0'"),
        ({"mixup": 0.8}, "need num_classes"),
        ({"color_jitter": [0.1, 0.1, 0.1, 0.7]}, "at most 0.5"),
        ({"random_erase": 0.2, "dtype": "uint8"}, "float dtype"),
    ],
)
def test_wrong_settings_are_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings)


@pytest.mark.parametrize("name", ["deit", "deit3"])
def test_the_evaluation_crop_has_only_the_training_steps_that_were_asked_for(shards, name):
    look = {"size": 16, "crop": "center", "center_fraction": 0.9, "interpolation": "bicubic"}
    clean = read(shards, daliload.preset("classification", **look))
    assert_same(read(shards, daliload.preset(name, **look)), clean)
    assert_same(read(shards, dataclasses.replace(daliload.preset(name), **look)), clean)
    assert daliload.preset(name, mixup=0.8, **look).group_size == 2
