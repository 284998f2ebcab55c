"""The same labelled images in every kind of source."""

import io
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

import daliload
from benchmarks import data

_CLASSES = 4


@dataclass(frozen=True)
class ImageSet:
    bench: data.Bench
    title: str
    count: int
    side: int  # of a batch's images
    batch_size: int
    extension: str = "jpg"

    def path(self, name: str) -> Path:
        return self.bench.folder / f"wide {self.side} {self.count}" / name

    def files(self) -> list[Path]:
        return [self.path(f"folders/c{n % _CLASSES}/{n:06d}.{self.extension}") for n in range(self.count)]

    def pairs(self) -> list[tuple[str, int]]:
        return [(str(path), number % _CLASSES) for number, path in enumerate(self.files())]

    def tars(self) -> list[str]:
        return sorted(map(str, self.path("tars").glob("*.tar")))


def sets_of(bench: data.Bench) -> dict[str, ImageSet]:
    def count(share: float) -> int:
        return max(int(bench.samples * share) // data.SHARDS, 2) * data.SHARDS

    return {
        "tiny": ImageSet(bench, "32 pixels", count(8), 32, min(256, count(8)), "png"),
        "imagenet": ImageSet(bench, "ImageNet", count(1), 224, min(data.BATCH, count(1))),
        "large": ImageSet(bench, "12 megapixels", count(1 / 60), 224, data.LARGE_BATCH),
    }


def _content(images: ImageSet, number: int) -> bytes:
    if images.title == "ImageNet":
        return data.distinct_photo(images.bench, number)
    if images.title == "12 megapixels":
        return data.large_photo(images.bench, number)
    photos = images.bench.photos
    with Image.open(photos[number % len(photos)]) as photo:
        photo.draft("RGB", (64, 64))
        shift = number // len(photos) % 16
        tiny = photo.convert("RGB").resize((48, 48)).crop((shift, shift, shift + 32, shift + 32))
    tiny.save(out := io.BytesIO(), "PNG", icc_profile=None)
    return out.getvalue()


def example(extension: str, pair: tuple[str, int]) -> tuple[str, dict]:
    path, label = pair
    return Path(path).stem, {extension: Path(path), "cls": label}


def write(images: ImageSet) -> None:
    """Unless it is there."""
    if images.path("done").exists():
        return
    for number, path in enumerate(images.files()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_content(images, number))
    pairs = images.pairs()
    shard_size = images.count // data.SHARDS
    daliload.pack({"tars": pairs}, partial(example, images.extension), images.path(""), shard_size=shard_size)
    rows = "".join(f"{os.path.relpath(path, images.path(''))},{label}\n" for path, label in pairs)
    images.path("table.csv").write_text(f"image,label\n{rows}")
    cells = [{"bytes": Path(path).read_bytes(), "path": None} for path, _ in pairs]
    table = pyarrow.table({"image": cells, "label": [label for _, label in pairs]})
    pyarrow.parquet.write_table(table, images.path("table.parquet"), row_group_size=100)
    _write_records(images)
    images.path("done").touch()


def _write_records(images: ImageSet) -> None:
    """With the index that DALI's reader needs."""
    with images.path("all.tfrecord").open("wb") as file, images.path("all.idx").open("w") as index:
        for path, label in images.pairs():
            record = data.tfrecord({"image": Path(path).read_bytes(), "label": [label]})
            print(file.tell(), len(record), file=index)
            file.write(record)


class Paths:
    """A user's data set. The subclasses give each image in another form."""

    def __init__(self, images: ImageSet, transform=None) -> None:
        self.pairs, self._transform = images.pairs(), transform
        self.classes = list(map(str, range(_CLASSES)))

    def __len__(self) -> int:
        return len(self.pairs)

    def image(self, number: int) -> object:
        return self.pairs[number][0]

    def __getitem__(self, number: int) -> tuple[object, int]:
        image = self.image(number)
        return self._transform(image) if self._transform else image, self.pairs[number][1]


class PillowImages(Paths):
    def image(self, number: int) -> Image.Image:
        return Image.open(self.pairs[number][0]).convert("RGB")


class Arrays(Paths):
    """All are in memory. Copies of a photo share theirs."""

    def __init__(self, images: ImageSet, transform=None) -> None:
        super().__init__(images, transform)
        distinct = images.count if images.extension == "png" else min(images.count, len(images.bench.photos))
        self._arrays = [np.array(Image.open(path).convert("RGB")) for path, _ in self.pairs[:distinct]]

    def image(self, number: int) -> np.ndarray:
        return self._arrays[number % len(self._arrays)]
