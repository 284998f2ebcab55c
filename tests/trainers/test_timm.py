import numpy as np
import pytest
import timm.data
import torch
from PIL import Image

import daliload
from daliload.timm import create_loader
from tests.builders import levels, photo, put, read
from tests.pipeline.back_ends import BACK_ENDS


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = put(tmp_path_factory.mktemp("timm"), {f"c{n % 3 * 5}/{n}.png": photo(n, 90, 70) for n in range(12)})
    return lambda: timm.data.create_dataset("", str(root))


@pytest.mark.parametrize("size", [(3, 32, 32), (3, 24, 40)])
def test_validation_has_timms_pixels_and_its_order_of_classes(dataset, size):
    settings = {"input_size": size, "batch_size": 12, "crop_pct": 0.9, "use_prefetcher": False, "device": "cpu"}
    ((images, labels),) = create_loader(dataset(), **settings)
    ((expected, own),) = timm.data.create_loader(dataset(), **settings, num_workers=0, persistent_workers=False)
    assert labels.tolist() == own.tolist()
    assert (images - expected).abs().mean() * 0.229 * 255 < 0.4


def test_training_takes_the_scripts_settings_and_stops_mixing_when_told(dataset):
    mixup = timm.data.FastCollateMixup(0.8, 1.0, label_smoothing=0, num_classes=3)
    settings = {"auto_augment": "rand-m9", "re_prob": 0.5, "vflip": 0.5, "interpolation": "random", "device": "cpu"}
    loader = create_loader(dataset(), (3, 24, 40), 4, is_training=True, collate_fn=mixup, num_aug_repeats=3, **settings)
    loader.sampler.set_epoch(4)
    images, targets = map(torch.cat, zip(*loader, strict=True))
    assert (images.shape, len(loader), len(loader.dataset), targets.amax(1).min() < 1) == ((12, 3, 24, 40), 3, 12, True)
    loader.sampler.set_epoch(5)
    loader.mixup_enabled = False
    assert all(targets.amax(1).min() == 1 for _, targets in loader)
    assert loader.state_dict()["epoch"] == 5
    with pytest.raises(ValueError, match=r"nothing for timm's grayscale_prob=0\.1"):
        create_loader(dataset(), 32, 4, is_training=True, grayscale_prob=0.1)


@BACK_ENDS
def test_a_random_filter_and_a_vertical_flip_each_come_half_of_the_time(options):
    image, settings = photo(0, 30, 20), {"crop": "none", "mean": 0, "std": 1}
    recipe = daliload.preset("classification", size=(45, 60), interpolation="random", vertical_flip=0.5, **settings)
    forms = [
        np.asarray(image.resize((60, 45), kind), float)[::way]
        for kind in (Image.BILINEAR, Image.BICUBIC)
        for way in (1, -1)
    ]
    found = read([(image, 0)] * 200, recipe, batch_size=100, **options)["image"].cpu()
    errors = np.array([[abs(levels(pixels) - form).mean() for form in forms] for pixels in found])
    assert errors.min(axis=1).max() < 0.4
    assert np.bincount(errors.argmin(axis=1), minlength=4).min() > 30


def test_training_without_augmentation_has_timms_pixels(dataset):
    settings = {
        "input_size": (3, 32, 32),
        "batch_size": 12,
        "is_training": True,
        "no_aug": True,
        "use_prefetcher": False,
    }
    ((images, _),) = create_loader(dataset(), **settings, device="cpu")
    ((expected, _),) = timm.data.create_loader(dataset(), **settings, num_workers=0, persistent_workers=False)
    gaps = (images[:, None] - expected).abs().mean((2, 3, 4)) * 0.229 * 255  # The two shuffle differently.
    assert gaps.amin(0).max() < 0.5


def test_color_jitter_is_refused_beside_rand_augment():
    with pytest.raises(ValueError, match="color_jitter cannot act"):
        daliload.preset("classification", auto_augment="rand-m9", color_jitter=0.9)
