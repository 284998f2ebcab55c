"""Each moved transform against the library's own."""

import random

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from timm.data import auto_augment as timms
from timm.data.random_erasing import RandomErasing as TimmsErasing
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from tests.builders import photo
from tests.drop_in.sets import DEVICES, Held, as_torch, moved, ours, photos

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
APIS = pytest.mark.parametrize("api", [v1, v2], ids=["v1", "v2"])
SIZE = (24, 32)


def all_moved(loader):
    return moved(loader) and "Python" not in loader.stats()["transform"]


def results(images, transform, device="cpu"):
    loader = ours(Held(images, transform), batch_size=len(images), seed=0, device=device)
    ((pixels, _),) = loader
    assert all_moved(loader), loader.stats()["transform"]
    return pixels.cpu()


def theirs(image, transform, count):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    return torch.stack([transform(image) for _ in range(count)])


FIXED = {
    "resize to a size": lambda t: [t.Resize((20, 28))],
    "bicubic": lambda t: [t.Resize((30, 70), Mode.BICUBIC)],
    "lanczos": lambda t: [t.Resize((20, 28), Mode.LANCZOS)],
    "nearest": lambda t: [t.Resize((128, 128), Mode.NEAREST)],
    "resize and crop": lambda t: [t.Resize(29), t.CenterCrop((20, 25))],
    "max_size": lambda t: [t.Resize(30, max_size=36), t.CenterCrop(20)],
    "crop and resize": lambda t: [t.CenterCrop(31), t.Resize(20)],
    "a crop larger than the image": lambda t: [t.CenterCrop((45, 53))],
    "the same, then resized": lambda t: [t.CenterCrop(52), t.Resize(26)],
    "a crop larger than a crop": lambda t: [t.CenterCrop(20), t.CenterCrop((25, 17))],
    "a flip before a crop": lambda t: [t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1), t.CenterCrop(30)],
    "two flips": lambda t: [t.RandomHorizontalFlip(1), t.Resize(SIZE), t.RandomHorizontalFlip(1)],
    "a resized crop that never fits": lambda t: [t.RandomResizedCrop(SIZE, (1, 1), (3, 3))],
    "grey": lambda t: [t.CenterCrop(30), t.RandomGrayscale(1)],
    "solarised": lambda t: [t.CenterCrop(30), t.RandomSolarize(100.5, 1), t.RandomHorizontalFlip(1)],
    "blur": lambda t: [t.CenterCrop(30), t.GaussianBlur((3, 9), 1.7)],
    "brightness": lambda t: [t.CenterCrop(30), t.ColorJitter(brightness=(1.4, 1.4))],
    "contrast": lambda t: [t.CenterCrop(30), t.ColorJitter(contrast=(0.6, 0.6))],
    "saturation": lambda t: [t.CenterCrop(30), t.ColorJitter(saturation=(1.7, 1.7))],
    "hue": lambda t: [t.CenterCrop(30), t.ColorJitter(hue=(-0.2, -0.2))],
    "applied": lambda t: [t.CenterCrop(30), t.RandomApply([t.RandomVerticalFlip(1), t.RandomGrayscale(1)], 1)],
    "not applied": lambda t: [t.CenterCrop(30), t.RandomApply([t.GaussianBlur(5, 2)], 0)],
}


@pytest.mark.parametrize("device", DEVICES)
@APIS
@pytest.mark.parametrize("name", FIXED)
def test_at_fixed_values_a_transform_gives_torchvisions_pixels(name, api, device):
    dataset = Held(photos(), api.Compose([*FIXED[name](api), api.ToTensor()]))
    assert all_moved(as_torch(dataset, device=device))


CONVERTED = {
    "normalised": [v1.ToTensor(), v1.Normalize((0.4, 0.5, 0.6), (0.9, 0.8, 0.7))],
    "twice": [v1.ToTensor(), v1.Normalize(0.4, 0.9), v1.Normalize(-0.2, 0.8), v1.RandomHorizontalFlip(1)],
    "levels": [v1.PILToTensor()],
    "v1's floats": [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)],
    "half": [v2.ToImage(), v2.ToDtype(torch.float16, scale=True), v2.ToPureTensor()],
    "unscaled": [v2.ToImage(), v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [250] * 3)],
    "there and back": [v1.PILToTensor(), v1.ToPILImage(), v1.ToTensor()],
    "a module": [v1.ToTensor(), torch.nn.Sequential(v1.CenterCrop(20), v1.Normalize(0.5, 1.0))],
    "a tensor resized": [v1.ToTensor(), v1.Resize((20, 20))],
    "without antialiasing": [v2.ToImage(), v2.Resize((20, 20), antialias=False)],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("name", CONVERTED)
def test_a_conversion_gives_torchvisions_type_and_scale(name, mode, device):
    if mode == "L" and name in ("normalised", "unscaled"):
        return
    images = [photo(seed).convert(mode) for seed in range(4)]
    assert all_moved(as_torch(Held(images, v1.Compose(CONVERTED[name])), device=device))


@pytest.mark.parametrize("as_given", [np.array, v2.functional.pil_to_tensor, v2.functional.to_image])
def test_arrays_and_tensors_are_moved_as_pixels(as_given):
    transform = v2.Compose([v2.ToImage(), v2.CenterCrop(30), v2.ToDtype(torch.float32, scale=True)])
    assert all_moved(as_torch(Held(list(map(as_given, photos())), transform), levels=0.01))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(3, 32, 32), (3, 24, 36)])
def test_timms_evaluation_transforms_give_its_pixels(crop_mode, size):
    transform = timm.data.create_transform(
        size, crop_mode=crop_mode, interpolation="bicubic", mean=[0.5] * 3, std=[1] * 3
    )
    assert all_moved(as_torch(Held(photos(), transform)))


def test_a_pretrained_models_own_transform_is_moved():
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms(crop_size=24, resize_size=30, std=[1] * 3)
    assert all_moved(as_torch(Held(photos(), transform)))


def assert_same_outcomes(found, expected, levels):
    """Each result of one is among those of the other, and the commonest is about as common."""
    distances = torch.cdist(found.flatten(1).float(), expected.flatten(1).float(), p=1) / found[0].numel()
    assert distances.min(dim=1).values.max() <= levels
    assert distances.min(dim=0).values.max() <= levels
    theirs_alike = (torch.cdist(*[expected.flatten(1).float()] * 2, p=1) / found[0].numel() <= levels).float().mean(0)
    assert ((distances <= levels).float().mean(0) - theirs_alike).abs().max() < 0.12


PADDED = {
    "black": {"padding": 1},
    "a colour": {"padding": (1, 0, 2, 1), "fill": (10, 200, 90)},
    "edge": {"padding": (2, 1), "padding_mode": "edge"},
    "reflect": {"padding": (0, 2), "padding_mode": "reflect"},
    "symmetric": {"padding": (2, 0), "padding_mode": "symmetric"},
    "if needed": {"size": (14, 15), "pad_if_needed": True, "fill": 99},
    "mirrored if needed": {"size": (12, 19), "pad_if_needed": True, "padding_mode": "reflect"},
    "a smaller crop": {"size": (11, 15), "padding": (1, 1, 0, 0), "padding_mode": "reflect"},
    "none": {"size": (10, 14)},
}


@pytest.mark.parametrize("device", DEVICES)
@APIS
@pytest.mark.parametrize("name", PADDED)
def test_a_padded_crop_has_torchvisions_outcomes(name, api, device):
    image = photo(0, 16, 12)
    crop = api.RandomCrop(**{"size": (12, 16)} | PADDED[name])
    transform = api.Compose([api.RandomVerticalFlip(1), crop, api.RandomHorizontalFlip(1), api.PILToTensor()])
    assert_same_outcomes(results([image] * 400, transform, device), theirs(image, transform, 400), levels=0)


def timms_operation(name, **settings):
    hparams = {"interpolation": Image.BILINEAR, "img_mean": (9, 99, 199), "translate_const": 7}
    return timms.AugmentOp(name, **{"prob": 1, "magnitude": 7, "hparams": hparams} | settings)


POLICIES = {
    "RandAugment": lambda t: t.RandAugment(1, 19),
    "RandAugment, bilinear": lambda t: t.RandAugment(1, 5, 11, Mode.BILINEAR, fill=[200, 10, 90]),
    "TrivialAugmentWide": lambda t: t.TrivialAugmentWide(3, Mode.BICUBIC, fill=128),
    "AutoAugment": lambda t: t.AutoAugment(interpolation=Mode.BILINEAR),
    "sometimes": lambda t: t.RandomApply([t.RandAugment(1), t.RandomHorizontalFlip(1)], 0.7),
}


@pytest.mark.parametrize("device", DEVICES)
@APIS
@pytest.mark.parametrize("name", POLICIES)
def test_a_policy_has_torchvisions_outcomes(name, api, device):
    image, transform = photo(1, 20, 16), api.Compose([POLICIES[name](api), api.PILToTensor()])
    count = 2000 if name == "AutoAugment" else 700
    assert_same_outcomes(results([image] * count, transform, device), theirs(image, transform, count), levels=1)


KNOWN_TO_TIMM = [name for name in timms.NAME_TO_OP if name not in ("Desaturate", "GaussianBlur", "GaussianBlurRand")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "policy",
    [
        timms.RandAugment(list(map(timms_operation, KNOWN_TO_TIMM)), 1),
        timms.RandAugment(list(map(timms_operation, ["Invert", "Posterize", "Solarize"])), 2, [0.7, 0.2, 0.1]),
        timms.AutoAugment([[timms_operation("Invert", prob=0.3), timms_operation(own)] for own in ("ShearX", "Color")]),
    ],
    ids=["each operation", "by weight", "sub-policies"],
)
def test_a_policy_has_timms_outcomes(policy, device):
    image, transform = photo(1, 20, 16), v1.Compose([policy, v1.PILToTensor()])
    assert_same_outcomes(results([image] * 700, transform, device), theirs(image, transform, 700), levels=1)


def ramps():
    """Red tells the column and green the row, so a result's corners show where it was cut."""
    across, down = np.meshgrid(np.linspace(20, 230, 60), np.linspace(20, 230, 44))
    texture = np.asarray(photo(2, 60, 44))[..., 0]
    return Image.fromarray(np.dstack([across, down, texture]).astype(np.uint8))


def measures(pixels):
    pixels = pixels.float()
    return torch.stack(
        [
            *(pixels[:, channel, row, row] for channel in (0, 1) for row in (0, -1)),
            *pixels.mean((2, 3)).T,
            pixels.std((1, 2, 3)),
            pixels.diff(dim=3).abs().mean((1, 2, 3)),
            (pixels == 0).float().mean((1, 2, 3)),
            (pixels == 0).all(1).any(1).float().mean(1),
        ]
    )


NORMALISE = v1.Normalize([0.5] * 3, [0.5] * 3)
DRAWN = {
    "a resized crop": v1.Compose([v1.RandomResizedCrop(SIZE, (0.2, 0.7), (0.5, 1.2)), v1.ToTensor()]),
    "a crop of a resized image": v1.Compose([v1.Resize(30), v1.RandomCrop(SIZE, 3, fill=77), v1.ToTensor()]),
    "flips": v2.Compose([v2.RandomHorizontalFlip(0.2), v2.RandomVerticalFlip(0.7), v2.ToTensor()]),
    "jitter": v1.Compose([v1.ColorJitter(0.5, (0.3, 0.9), 0.6, 0.1), v1.ToTensor()]),
    "blur": v2.Compose([v2.GaussianBlur(7, (0.3, 1.5)), v2.RandomGrayscale(0.3), v2.ToTensor()]),
    "two operations": v2.Compose([v2.ToImage(), v2.RandAugment(), v2.ToDtype(torch.float32, scale=True)]),
    "erasing": v1.Compose([v1.ToTensor(), NORMALISE, v1.RandomErasing(0.7, (0.1, 0.3), (2, 4))]),
    "erasing with noise": v2.Compose([v2.ToTensor(), v2.RandomErasing(0.8, value="random")]),
    "erasing before normalising": v2.Compose([v2.ToTensor(), v2.RandomErasing(value=(0.1, 0.9, 0.3)), NORMALISE]),
    "several boxes": v1.Compose([v1.ToTensor(), TimmsErasing(0.8, max_count=3, device="cpu")]),
    "timm's RandAugment": timm.data.create_transform(
        32, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="random", re_prob=0.4, re_mode="pixel"
    ),
    "timm's AutoAugment": timm.data.create_transform(32, is_training=True, auto_augment="v0-mstd0.5", vflip=0.5),
    "timm's jitter": timm.data.create_transform(
        32, is_training=True, color_jitter_prob=0.5, grayscale_prob=0.2, gaussian_blur_prob=0.3, train_crop_mode="rrc"
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DRAWN)
def test_a_random_transform_has_the_librarys_distribution(name, device):
    found, expected = results([ramps()] * 800, DRAWN[name], device), theirs(ramps(), DRAWN[name], 800)
    for own, wanted in zip(measures(found), measures(expected), strict=True):
        # Noise of two levels keeps rounding from parting values that many results share.
        noise = torch.randn(2, 800, generator=torch.Generator().manual_seed(0)) * 2 / 255
        assert ks_2samp(own + noise[0], wanted + noise[1]).statistic < 0.11


class Subclass(v1.Resize):
    def forward(self, image):
        return super().forward(image).rotate(180)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([Subclass(SIZE), v1.ToTensor()], "DALI runs ToTensor; Python runs Subclass, since Subclass has no rule"),
        ([v1.Resize(40), v1.Resize(SIZE), v1.ToTensor()], "Python runs Resize, since Resize resizes a second time"),
        ([v1.RandomGrayscale(1), v1.Resize(SIZE), v1.ToTensor()], "Python runs RandomGrayscale, since Resize crops or"),
        ([v1.Resize(SIZE, Mode.BOX), v1.ToTensor()], "since Resize resizes a Pillow image with the filter box"),
        ([v1.ToTensor(), v1.Resize(SIZE, Mode.NEAREST)], "all of the data set, since Resize resizes a tensor with"),
        ([v1.Resize(SIZE), v1.ToTensor(), v1.ColorJitter((2, 2))], "since ColorJitter changes the colours of floats"),
        ([v1.Resize(SIZE), v1.ToTensor(), v1.Normalize(3, 9)], "since Normalize gives values on a scale"),
        ([v1.Resize(SIZE), v1.ToTensor(), torch.neg], "all of the data set, since neg has no rule"),
    ],
)
def test_what_cannot_be_moved_still_acts_and_is_named(steps, said):
    assert said in as_torch(Held(photos(), v1.Compose(steps))).stats()["transform"]


def upside_down(image):
    return v2.functional.vertical_flip(image)


STEPS = [
    *(v2.Resize(36), v1.Resize((30, 26), Mode.BICUBIC), v1.CenterCrop(28), v2.CenterCrop((22, 31))),
    *(v1.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v1.RandomGrayscale(1), v2.GaussianBlur(3, 0.8)),
    *(v1.ColorJitter((0.8, 0.8)), v1.RandomApply([v1.GaussianBlur(5, 1.0)], 1), upside_down, v2.Lambda(upside_down)),
]
AFTER_TO_TENSOR = [*STEPS, v1.Normalize(0.3, 0.9), torch.abs]


@settings(max_examples=50)
@given(st.lists(st.sampled_from(STEPS), max_size=4), st.lists(st.sampled_from(AFTER_TO_TENSOR), max_size=2))
def test_any_chain_gives_torchs_batches(before, after):
    transform = v1.Compose([*before, v1.CenterCrop(24), v1.ToTensor(), *after])
    as_torch(Held(photos(), transform), levels=1.5)
