"""The recipes of vision labs, in their usual libraries."""

import io
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image

from benchmarks.data import BATCH, Bench
from benchmarks.peers.images import DALI_CROP, decoded, through_dali
from benchmarks.peers.loading import MEAN, STD, normalised, on_device, shuffled_tars, through_workers


def opened(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content)).convert("RGB")


def timm_deit(bench: Bench) -> Iterator[int]:
    """As timm's own loader: uint8 from the workers, mixed as they collate, then normalised and erased."""
    from timm.data import FastCollateMixup, create_transform
    from timm.data.random_erasing import RandomErasing

    policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic"}
    transform = create_transform(224, is_training=True, use_prefetcher=True, **policy)
    samples = shuffled_tars(bench.tars("labelled")).map(lambda s: (transform(opened(s["jpg"])), int(s["cls"])))
    mix, erase = FastCollateMixup(0.8, 1.0, mode="pair"), RandomErasing(0.25, mode="pixel", device=bench.device)
    gpu = bench.device != "cpu"
    for batch in torch.utils.data.DataLoader(samples, BATCH, num_workers=bench.cores, collate_fn=mix, pin_memory=gpu):
        yield len(erase(normalised(on_device(batch, bench)[0])))


def dali_rand_augment(bench: Bench) -> Iterator[int]:
    """DALI's own policy, at the same number of operations a sample, without erasing or mixing."""
    from nvidia.dali import types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    def graph(fn: Any, encoded: Any, device: str) -> Any:
        images = fn.decoders.image_random_crop(encoded, device=device, **DALI_CROP)
        images = fn.flip(
            fn.resize(images, size=[224, 224], interp_type=types.INTERP_CUBIC), horizontal=fn.random.coin_flip()
        )
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(rand_augment(images, n=1, m=27, shape=[224, 224]), mean=mean, std=std)

    return through_dali(bench, "labelled", graph, enable_conditionals=True)


def dino(bench: Bench, pillow: bool) -> Iterator[int]:
    """The ten crops, without the masks. On Pillow's images, as DINOv2 runs them; or on uint8 tensors."""
    from torchvision.transforms import v2

    def view(size: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Any:
        return v2.Compose(
            [
                v2.RandomResizedCrop(size, scale, interpolation=v2.InterpolationMode.BICUBIC),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(9)], blur),
                v2.RandomSolarize(128, solarize),
                v2.PILToTensor(),
            ]
        )

    views = [view(224, (0.32, 1), 0), view(224, (0.32, 1), 0.9, 0.2), *[view(96, (0.05, 0.32), 0.5)] * 8]
    images = shuffled_tars(bench.tars("labelled")).map(lambda sample: (opened if pillow else decoded)(sample["jpg"]))
    crops = images.map(lambda image: [own(image) for own in views])
    return through_workers(bench, crops, lambda batch: list(map(normalised, batch)))


def mae(bench: Bench) -> Iterator[int]:
    from torchvision.transforms import v2

    crop = v2.RandomResizedCrop(224, (0.2, 1), interpolation=v2.InterpolationMode.BICUBIC)
    transform = v2.Compose([crop, v2.RandomHorizontalFlip()])
    samples = shuffled_tars(bench.tars("labelled")).map(lambda s: (transform(decoded(s["jpg"])), torch.rand(196)))
    return through_workers(bench, samples, lambda batch: normalised(batch[0]))
