"""For each kind of source: what daliload is given, and the loader that its user would otherwise run."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image

import daliload
from benchmarks.peers import images as peers
from benchmarks.peers import loading
from benchmarks.wide.sets import Arrays, ImageSet, Paths, PillowImages


class Kind(NamedTuple):
    source: Callable[[ImageSet], Any]
    peer_name: str
    peer: Callable[[ImageSet], Iterator[int]]


def ours(images: ImageSet, source: Any) -> Iterator[int]:
    recipe = daliload.preset("classification", size=images.side)
    options = {"batch_size": images.batch_size, "epoch_size": 10**9, "device": images.bench.device}
    return (images.batch_size for _ in daliload.Loader(source, recipe, **options))


def _on_pillow(images: ImageSet) -> Any:
    """As in pytorch/examples' ImageNet script."""
    from torchvision import transforms as t

    steps = [t.RandomResizedCrop(images.side), t.RandomHorizontalFlip(), t.ToTensor()]
    return t.Compose([*steps, t.Normalize(loading.MEAN, loading.STD)])


def _shuffled(images: ImageSet, dataset: Any, finish: Callable[[Any], Any] = lambda batch: batch) -> Iterator[int]:
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
    for batch in loading.from_workers(images.bench, dataset, images.batch_size, sampler):
        finish(batch)
        yield images.batch_size


def _webdataset(images: ImageSet) -> Iterator[int]:
    transform = _on_pillow(images)

    def pair(sample: dict) -> tuple[Any, int]:
        return transform(Image.open(io.BytesIO(sample[images.extension])).convert("RGB")), int(sample["cls"])

    return loading.through_workers(images.bench, loading.shuffled_tars(images.tars()).map(pair), size=images.batch_size)


def _image_folder(images: ImageSet, transform: Any = None) -> Any:
    from torchvision.datasets import ImageFolder

    return ImageFolder(images.path("folders"), transform)


def _hub_object(images: ImageSet) -> Any:
    import datasets

    datasets.disable_progress_bars()
    stored = datasets.Dataset.from_parquet(str(images.path("table.parquet")), cache_dir=str(images.path("datasets")))
    return stored.cast_column("image", datasets.Image())


def _datasets(images: ImageSet) -> Iterator[int]:
    transform = _on_pillow(images)

    def transformed(rows: dict) -> dict:
        return rows | {"image": [transform(image.convert("RGB")) for image in rows["image"]]}

    return _shuffled(images, _hub_object(images).with_transform(transformed))


def _csv(images: ImageSet) -> Iterator[int]:
    dataset = PillowImages(images, _on_pillow(images))
    with images.path("table.csv").open() as file:
        dataset.pairs = [(images.path(row["image"]), int(row["label"])) for row in csv.DictReader(file)]
    return _shuffled(images, dataset)


def _pillow(images: ImageSet) -> Iterator[int]:
    return _shuffled(images, PillowImages(images, _on_pillow(images)))


def _arrays(images: ImageSet) -> Iterator[int]:
    """Workers hand over uint8, as torchvision's performance notes advise."""
    crop = peers.crop_and_flip(images.side)
    dataset = Arrays(images, lambda array: crop(torch.from_numpy(array).permute(2, 0, 1)))
    return _shuffled(images, dataset, lambda batch: loading.normalised(batch[0]))


def _dali_records(images: ImageSet) -> Iterator[int]:
    from nvidia.dali import fn, pipeline_def, tfrecord
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    gpu = images.bench.device != "cpu"
    features = {
        "image": tfrecord.FixedLenFeature((), tfrecord.string, ""),
        "label": tfrecord.FixedLenFeature([1], tfrecord.int64, -1),
    }

    @pipeline_def(batch_size=images.batch_size, num_threads=images.bench.cores, device_id=0 if gpu else None)
    def pipeline() -> Any:
        files = {"path": str(images.path("all.tfrecord")), "index_path": str(images.path("all.idx"))}
        read = fn.readers.tfrecord(**files, features=features, random_shuffle=True, initial_fill=images.batch_size)
        return peers.imagenet_graph(fn, read["image"], "mixed" if gpu else "cpu", side=images.side), read["label"]

    return (images.batch_size for _ in DALIGenericIterator(pipeline(), ["image", "label"]))


KINDS = {
    "tars": Kind(lambda images: images.path("tars"), "webdataset", _webdataset),
    "folders": Kind(
        lambda images: images.path("folders"),
        "ImageFolder",
        lambda images: _shuffled(images, _image_folder(images, _on_pillow(images))),
    ),
    "Parquet": Kind(lambda images: images.path("table.parquet"), "datasets", _datasets),
    "CSV with paths": Kind(lambda images: images.path("table.csv"), "DataLoader", _csv),
    "TFRecord": Kind(lambda images: images.path("all.tfrecord"), "plain DALI", _dali_records),
    "a datasets object": Kind(_hub_object, "datasets", _datasets),
    "Python: paths": Kind(Paths, "DataLoader", _pillow),
    "Python: Pillow images": Kind(PillowImages, "DataLoader", _pillow),
    "Python: arrays": Kind(Arrays, "DataLoader, v2", _arrays),
}
