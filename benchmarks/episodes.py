"""Rows a second from a LeRobot set, beside LeRobot's own DataLoader if that package is installed.

    python -m benchmarks.episodes FOLDER

Each row has all cameras and a chunk of 16 actions. The peer's figure is that of its best number of workers.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import daliload
from daliload.base.parallel.processes import usable_cores

CHUNK = range(16)


def rate_of(loader: Iterable[Any], seconds: float) -> float:
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(8):
        next(batches)
    rows = 0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        rows += len(next(batches)["action"])
    return rows / (time.perf_counter() - started)


def ours(source: Any, seconds: float, batch: int = 32, **settings: Any) -> float:
    recipe = daliload.preset("episodes", window={"action": CHUNK}, **settings)
    with daliload.Loader(source, recipe, batch_size=batch, device="cpu") as loader:
        return rate_of(loader, seconds)


def theirs(folder: Path, seconds: float, batch: int = 32) -> float:
    try:
        from lerobot.datasets.lerobot_dataset import LeRobotDataset
    except ImportError:
        return np.nan
    fps = json.loads((folder / "meta/info.json").read_text())["fps"]
    dataset = LeRobotDataset("local/set", folder, delta_timestamps={"action": [step / fps for step in CHUNK]})

    def with_workers(count: int) -> float:
        loader = torch.utils.data.DataLoader(dataset, batch, shuffle=True, num_workers=count, persistent_workers=True)
        return rate_of(loader, seconds)

    return max(map(with_workers, (usable_cores(), 2 * usable_cores())))


def without_cameras(folder: Path, out: Path) -> Path:
    """A copy, since LeRobot reads all cameras that a set declares."""
    info = json.loads((folder / "meta/info.json").read_text())
    info["features"] = {name: one for name, one in info["features"].items() if one["dtype"] != "video"}
    (out / "meta").mkdir(parents=True)
    (out / "meta/info.json").write_text(json.dumps(info))
    for path in (folder / "data", *(folder / "meta").iterdir()):
        if path.name != "info.json":
            (out / path.relative_to(folder)).symlink_to(path.absolute())
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=6)
    arguments = parser.parse_args()
    folder = arguments.folder
    seconds = arguments.seconds
    with tempfile.TemporaryDirectory() as scratch:
        bare = without_cameras(folder, Path(scratch, "bare"))
        daliload.pack(folder, out=Path(scratch, "packed"), max_side=224)
        of_videos = theirs(folder, seconds)
        works: dict[str, tuple[Callable[[], float], float]] = {
            "Its videos": (lambda: ours(folder, seconds), of_videos),
            "Its videos, at `size=224`": (lambda: ours(folder, seconds, size=224), of_videos),
            "After `pack` at 224 pixels": (lambda: ours(Path(scratch, "packed/train"), seconds), of_videos),
            "Without cameras": (lambda: ours(bare, seconds), theirs(bare, seconds)),
            "Without cameras, in batches of 256": (lambda: ours(bare, seconds, 256), theirs(bare, seconds, 256)),
        }
        print("| Data | daliload | LeRobot | Ratio |\n|---|--:|--:|--:|")
        for name, (measure, peer) in works.items():
            rate = measure()
            print(f"| {name} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
