"""One data set with one transform, under `daliload.DataLoader` and under torch's."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.data import BATCH, Bench, distinct_photo

_CLASSES = 10
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LONG_EPOCH = 1_000_000  # samples
_TINY_IMAGES, _TOKENS = 50_000, 128


def write_folder(bench: Bench) -> None:
    for number in range(bench.samples):
        path = Path(bench.path("image folder"), str(number % _CLASSES), f"{number}.jpg")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(distinct_photo(bench, number))


def _split(bench: Bench, middle: Callable[[Any], list[Any]], last: tuple[Any, ...] = ()) -> Any:
    from torchvision import datasets, transforms

    first = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    steps = [*first, *middle(transforms), transforms.ToTensor(), transforms.Normalize(_MEAN, _STD), *last]
    folder = datasets.ImageFolder(bench.path("image folder"), transforms.Compose(steps))
    return torch.utils.data.random_split(folder, [0.9, 0.1])[0]


def usual(bench: Bench) -> Any:
    return _split(bench, lambda _: [])


def trivially_augmented(bench: Bench) -> Any:
    return _split(bench, lambda transforms: [transforms.TrivialAugmentWide()])


def immovable(bench: Bench) -> Any:
    return _split(bench, lambda _: [], (torch.Tensor.contiguous,))


class Tiny:
    """As torchvision holds CIFAR-10."""

    def __init__(self, bench: Bench) -> None:
        from torchvision import transforms

        photos = [np.asarray(Image.open(path).convert("RGB").resize((32, 32))) for path in bench.photos]
        self.data = np.resize(np.stack(photos), (_TINY_IMAGES, 32, 32, 3))
        crop = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)])

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.fromarray(self.data[index])), index % _CLASSES


class Tokens:
    """As transformers' tutorials hold tokenized texts."""

    def __init__(self, _: Bench) -> None:
        self.ids = np.random.default_rng(0).integers(30_000, size=(20_000, _TOKENS)).tolist()

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {"input_ids": torch.tensor(self.ids[index]), "label": torch.tensor(index % _CLASSES)}


def batches(
    bench: Bench, dataset_of: Callable[[Bench], Any], *, ours: bool, workers: bool = True, long_epochs: bool = True
) -> Iterator[int]:
    """Without `long_epochs`, the start of each pass over the small set is timed too."""
    import daliload

    dataset = dataset_of(bench)
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=_LONG_EPOCH if long_epochs else None)
    kind = daliload.DataLoader if ours else torch.utils.data.DataLoader
    on_gpu = bench.device != "cpu"
    loader = kind(dataset, BATCH, sampler=sampler, num_workers=bench.cores if workers else 0, pin_memory=on_gpu)
    while True:
        for batch in loader:
            first = next(iter(batch.values() if isinstance(batch, dict) else batch))
            yield len(first.to(bench.device, non_blocking=True))
