"""Buckets, detection and segmentation, in a DataLoader with a worker for each core."""

import io
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

import daliload
from benchmarks.data import LARGE_BATCH, Bench
from benchmarks.peers.images import decoded
from benchmarks.peers.loading import normalised, on_device, shuffled_tars, through_workers


class _Fitted(torch.utils.data.Dataset):
    def __getitem__(self, job: tuple[str, int, int]) -> torch.Tensor:
        path, width, height = job
        image = Image.open(path).convert("RGB")
        factor = max(width / image.width, height / image.height)
        image = image.resize((round(image.width * factor), round(image.height * factor)), Image.Resampling.LANCZOS)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return torch.from_numpy(np.array(image.crop((left, top, left + width, top + height)))).permute(2, 0, 1)


def buckets(bench: Bench, size: int) -> Iterator[int]:
    table, groups = daliload.preset("diffusion", size=size).buckets, defaultdict(list)
    for path in bench.photos:
        aspect = np.divide(*Image.open(path).size)
        groups[min(table, key=lambda own: abs(own[0] / own[1] - aspect))].append(path)

    def batches() -> Iterator[list[Any]]:
        while True:
            (bucket,) = random.choices(list(groups), list(map(len, groups.values())))
            yield [(path, *bucket) for path in random.choices(groups[bucket], k=LARGE_BATCH)]

    options = {"num_workers": bench.cores, "pin_memory": bench.device != "cpu"}
    for batch in torch.utils.data.DataLoader(_Fitted(), batch_sampler=batches(), **options):
        yield len(on_device(batch, bench).float().div_(127.5).sub_(1))


def _padded(samples: list[Any], side: int = 0) -> Any:
    height, width = (max(side, *(image.shape[axis] for image, _ in samples)) for axis in (1, 2))
    pixels, valid = (
        torch.zeros(len(samples), 3, height, width, dtype=torch.uint8),
        torch.zeros(len(samples), height, width, dtype=torch.bool),
    )
    for row, (image, _) in enumerate(samples):
        pixels[row, :, : image.shape[1], : image.shape[2]], valid[row, : image.shape[1], : image.shape[2]] = image, True
    return pixels, valid, [target for _, target in samples]


def detection(bench: Bench, jitter: bool) -> Iterator[int]:
    """DETR's steps on boxes, or with `jitter` ViTDet's on masks."""
    from pycocotools import mask as codes
    from torchvision import tv_tensors
    from torchvision.ops import masks_to_boxes
    from torchvision.transforms import v2

    def cropped(image: Any, target: Any) -> Any:
        sides = [min(side, 1024) if jitter else random.randint(384, min(side, 600)) for side in image.shape[1:]]
        return v2.RandomCrop(sides)(image, target)

    def example(sample: dict[str, Any]) -> Any:
        image, objects = decoded(sample["jpg"]), json.loads(sample["json"])["objects"]
        size, target = image.shape[1:], {"labels": torch.tensor([own["category_id"] for own in objects])}
        target["boxes"] = tv_tensors.BoundingBoxes([own["bbox"] for own in objects], format="xywh", canvas_size=size)
        if jitter:
            runs = [codes.merge(codes.frPyObjects(own["segmentation"], *size)) for own in objects]
            target["masks"] = tv_tensors.Mask(torch.from_numpy(codes.decode(runs)).permute(2, 0, 1).contiguous())
            image, target = cropped(*v2.ScaleJitter((1024, 1024))(*flip(image, target)))
            kept = target["masks"].flatten(1).any(1)
            masks = target["masks"][kept]
            return image, {"labels": target["labels"][kept], "masks": masks, "boxes": masks_to_boxes(masks)}
        image, target = flip(image, target)
        if random.random() < 0.5:
            image, target = cropped(*v2.RandomShortestSize([400, 500, 600])(image, target))
        return v2.SanitizeBoundingBoxes()(*v2.RandomShortestSize(list(range(480, 801, 32)), 1333)(image, target))

    flip, samples = v2.RandomHorizontalFlip(), shuffled_tars(bench.tars("annotated")).map(example)
    options = {"num_workers": bench.cores, "pin_memory": bench.device != "cpu"}
    for batch in torch.utils.data.DataLoader(
        samples, LARGE_BATCH, collate_fn=lambda own: _padded(own, 1024 * jitter), **options
    ):
        yield len(normalised(on_device(batch, bench)[0]))


def _scaled(labels: Any) -> tuple[int, int]:
    factor = random.uniform(0.5, 2) * min(2048 / max(labels.shape), 512 / min(labels.shape))
    return round(labels.shape[0] * factor), round(labels.shape[1] * factor)


def _crop(labels: np.ndarray) -> tuple[slice, ...]:
    for _ in range(11):
        corner = [random.randint(0, max(side - 512, 0)) for side in labels.shape]
        window = tuple(slice(start, start + 512) for start in corner)
        counts = torch.bincount(torch.from_numpy(labels[window]).flatten())
        if counts.max() < 0.75 * counts.sum():
            break
    return window


def _segmentation(bench: Bench, example: Any) -> Iterator[int]:
    samples = shuffled_tars(bench.tars("annotated")).map(example)
    return through_workers(bench, samples, lambda batch: (normalised(batch[0]), batch[1].long()), LARGE_BATCH)


def torchvision_segmentation(bench: Bench) -> Iterator[int]:
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    def example(sample: dict[str, Any]) -> Any:
        labels = np.array(Image.open(io.BytesIO(sample["seg.png"])))
        image, labels = v2.Resize(_scaled(labels))(decoded(sample["jpg"]), tv_tensors.Mask(labels))
        down, across = _crop(labels.numpy())
        image, labels = changes(image[:, down, across], tv_tensors.Mask(labels[down, across]))
        padding = 0, 512 - image.shape[2], 0, 512 - image.shape[1]
        return torch.nn.functional.pad(image, padding), torch.nn.functional.pad(labels, padding, value=255)

    colors = [
        v2.ColorJitter(**{name: amount})
        for name, amount in (("brightness", 0.125), ("contrast", 0.5), ("saturation", 0.5), ("hue", 0.1))
    ]
    changes = v2.Compose([v2.RandomHorizontalFlip(), *(v2.RandomApply([own]) for own in colors)])
    return _segmentation(bench, example)


def albumentations_segmentation(bench: Bench) -> Iterator[int]:
    import albumentations as a
    import cv2

    def example(sample: dict[str, Any]) -> Any:
        labels = np.array(Image.open(io.BytesIO(sample["seg.png"])))
        image = cv2.imdecode(
            np.frombuffer(sample["jpg"], np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        )
        size = _scaled(labels)[::-1]
        image, labels = cv2.resize(image, size), cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST)
        found = changes(image=image[(window := _crop(labels))], mask=labels[window])
        return torch.from_numpy(found["image"]).permute(2, 0, 1), torch.from_numpy(found["mask"])

    cv2.setNumThreads(0)
    colors = [
        a.RandomBrightnessContrast(0.125, 0),
        a.RandomBrightnessContrast(0, 0.5),
        a.HueSaturationValue(0, 64, 0),
        a.HueSaturationValue(18, 0, 0),
    ]
    changes = a.Compose([a.HorizontalFlip(), *colors, a.PadIfNeeded(512, 512, position="top_left", fill_mask=255)])
    return _segmentation(bench, example)
