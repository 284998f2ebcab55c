"""Data sets as users write them, and loaders over them."""

import numpy as np
import pytest
import torch
from torch.utils import data as theirs
from torchvision import datasets
from torchvision import transforms as v1

import daliload
from tests.builders import encoded, photo, put

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TRAIN = v1.Compose([v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.ToTensor()])
EVALUATE = v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor()])
SIZES = [(48, 40), (40, 56), (45, 45), (61, 37), (33, 50), (64, 48)]


class Held(theirs.Dataset):
    """Images in memory, each with its index."""

    def __init__(self, images, transform):
        self.images = images
        self.transform = transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(self.images[index]), index


def photos(count=6):
    return [photo(number, *SIZES[number % len(SIZES)]) for number in range(count)]


def folder(root, transform, count=12, kind=datasets.ImageFolder):
    """Each photo's label is its index."""
    put(root, {f"{number:02d}/1.jpg": encoded(image) for number, image in enumerate(photos(count))})
    return kind(root, transform)


def ours(dataset, **options):
    batching = {} if "batch_sampler" in options else {"batch_size": 4}
    return daliload.DataLoader(dataset, **batching | {"device": "cpu"} | options)


def moved(loader):
    return "DALI runs" in loader.stats()["transform"]


def assert_alike(found, expected, levels=1.0):
    """The same structure and types. Images of 0 to 1 agree within `levels` on average, and all else exactly."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for own, wanted in zip(found, expected, strict=True):
            assert_alike(own, wanted, levels)
    elif not torch.is_tensor(expected):
        assert np.array_equal(found, expected)
    elif expected.ndim < 3:
        assert found.dtype == expected.dtype and torch.equal(found.cpu(), expected)
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        scale = 1 if expected.dtype == torch.uint8 else 255
        distances = (found.cpu().float() - expected.float()).abs().flatten(-3).mean(-1) * scale
        assert distances.max() <= levels, distances


def as_torch(dataset, levels=1.0, **options):
    """Compares an epoch with torch's, and returns our loader."""
    loader = ours(dataset, **options)
    shared = {name: value for name, value in options.items() if name not in ("device", "seed", "on_error", "decoder")}
    batching = {} if "batch_sampler" in options else {"batch_size": 4}
    reference = theirs.DataLoader(dataset, **batching | shared | {"num_workers": 0})
    assert len(loader) == len(reference)
    assert_alike(list(loader), list(reference), levels)
    return loader


def rows(batches):
    """Each sample's label, with its pixels."""
    return [
        (label, image.cpu().numpy().tobytes())
        for images, labels in batches
        for image, label in zip(images, labels.tolist(), strict=True)
    ]
