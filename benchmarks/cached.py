"""daliload with its cache of decoded images."""

import itertools
import tempfile
from collections.abc import Iterator
from typing import Any

from PIL import Image

import daliload
from benchmarks import ours
from benchmarks.data import Bench

ALL = "100GB"
REPEATS = 5  # 4M's default


def half_of_the_photos(bench: Bench) -> int:
    """The bytes of half of the labelled set, decoded."""
    sizes = [Image.open(path).size for path in bench.photos]
    return sum(3 * width * height for width, height in itertools.islice(itertools.cycle(sizes), bench.samples)) // 2


def _loader(bench: Bench, name: str, data: str, half: bool, overrides: dict[str, Any]) -> daliload.Loader:
    source = daliload.Source(bench.path(data), cache_dir=bench.path(f"cache of {data}{', half' * half}"))
    decoder = daliload.Decoder(cache_bytes=half_of_the_photos(bench) if half else ALL)
    return ours.loader(bench, source, ours.recipe(bench, name, overrides), decoder=decoder)


def fill(bench: Bench, name: str, data: str, half: bool = False, passes: int = 2, **overrides: Any) -> None:
    """The first epochs, which are not timed. Their crops are others than those that are."""
    with _loader(bench, name, data, half, overrides) as loader:
        loader.set_epoch(1)
        for _ in itertools.islice(loader, passes * loader.num_samples // loader.batch_size + 1):
            pass


def later_epochs(bench: Bench, name: str, data: str, half: bool = False, **overrides: Any) -> Iterator[int]:
    return ours.sizes(_loader(bench, name, data, half, overrides))


def first_passes(bench: Bench, name: str, data: str) -> Iterator[int]:
    """Whole passes, each by a new loader with an empty cache. Their start is timed too."""
    while True:
        with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
            options = {"decoder": daliload.Decoder(cache_bytes=ALL), "epoch_size": None}
            if data == "fourm7":
                loader = ours.fourm_loader(bench, name, (), {}, cache_dir=folder, repeats=REPEATS, **options)
            else:
                source = daliload.Source(bench.path(data), cache_dir=folder)
                loader = ours.loader(bench, source, daliload.preset(name), **options)
            with loader:
                samples = sum(ours.sizes(loader))
        yield samples
