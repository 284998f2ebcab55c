"""Three commands, and the scripts that their users would otherwise write. Each is given an empty folder."""

import contextlib
import io
import multiprocessing
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import webdataset
from PIL import Image

import daliload
import daliload.cli
from benchmarks.peers import loading
from benchmarks.wide.sets import ImageSet, PillowImages

Job = Callable[[ImageSet, Path], None]


class Command(NamedTuple):
    ours: Job
    peer_name: str
    peer: Job
    prepare: Job = lambda images, folder: None  # which is not timed


def _run(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if daliload.cli.main(arguments):
            raise RuntimeError(printed.getvalue())


def _check(images: ImageSet, _: Path) -> None:
    _run("check", f"loader.source={images.path('folders')}", "recipe=classification")


def _load(path: Path) -> None:
    with Image.open(path) as image:
        image.load()


def _check_with_pillow(images: ImageSet, _: Path) -> None:
    with multiprocessing.Pool(images.bench.cores) as pool:
        pool.map(_load, list(images.path("folders").glob("*/*")))


def _pack(images: ImageSet, folder: Path) -> None:
    _run("pack", f"source={images.path('folders')}", f"out={folder}")


def _pack_with_shard_writer(images: ImageSet, folder: Path) -> None:
    with webdataset.ShardWriter(str(folder / "%05d.tar"), maxcount=1000, verbose=0) as writer:
        for label, class_folder in enumerate(sorted(images.path("folders").iterdir())):
            for path in class_folder.iterdir():
                writer.write({"__key__": path.stem, images.extension: path.read_bytes(), "cls": label})


def _embed(pixels: torch.Tensor) -> torch.Tensor:
    """It costs next to nothing, so that the rest is timed."""
    return pixels[:, :, ::16, ::16].flatten(1)


def _copy_tars(images: ImageSet, folder: Path) -> None:
    shutil.copytree(images.path("tars"), folder / "tars")


def _precompute(images: ImageSet, folder: Path) -> None:
    options = {"crops": 0, "size": images.side, "batch_size": images.batch_size, "device": images.bench.device}
    daliload.precompute(folder / "tars", _embed, "embedding", **options)


def _precompute_with_a_dataloader(images: ImageSet, folder: Path) -> None:
    from torchvision import transforms as t

    resize = t.Resize((images.side, images.side), t.InterpolationMode.BICUBIC)
    dataset = PillowImages(images, t.Compose([resize, t.ToTensor(), t.Normalize(0.5, 0.5)]))
    batches = loading.from_workers(images.bench, dataset, images.batch_size)
    with webdataset.ShardWriter(str(folder / "%05d.tar"), maxcount=1000, verbose=0) as writer:
        rows = (row for pixels, _ in batches for row in _embed(pixels).cpu().numpy())
        for number, row in enumerate(rows):
            writer.write({"__key__": f"{number:06d}", "npy": np.ascontiguousarray(row)})


COMMANDS = {
    "check": Command(_check, "Pillow in a pool", _check_with_pillow),
    "pack": Command(_pack, "ShardWriter", _pack_with_shard_writer),
    "precompute": Command(_precompute, "DataLoader, ShardWriter", _precompute_with_a_dataloader, _copy_tars),
}
