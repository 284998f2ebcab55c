"""Rows a second from a LeRobot set, beside LeRobot's own DataLoader if that package is installed.

    python -m benchmarks.episodes [FOLDER]

Each row has all cameras and a chunk of 16 actions. The peer's figure is that of its best number of workers.
Without a folder, it generates ten million steps without cameras, and measures their start and a pass's memory.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
import torch

import daliload
from benchmarks.large import mebibytes
from benchmarks.trials import isolated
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


def write_long_set(folder: Path, episodes: int = 40_000, length: int = 250, files: int = 40) -> None:
    """In LeRobot's format 3.0."""

    def write(path: str, columns: dict[str, Any]) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / path)

    numbers = np.arange(episodes)
    for file, of_file in enumerate(np.split(numbers, files)):
        steps = np.tile(np.arange(length), len(of_file))
        actions = np.random.default_rng(file).random(7 * len(steps), np.float32)
        columns = {"episode_index": of_file.repeat(length), "frame_index": steps, "task_index": 0 * steps}
        columns |= {"timestamp": steps / 30, "action": pyarrow.FixedSizeListArray.from_arrays(actions, 7)}
        write(f"data/{file}.parquet", columns)
    listed = {"episode_index": numbers, "length": np.full(episodes, length)}
    listed |= {"data/chunk_index": 0 * numbers, "data/file_index": numbers * files // episodes}
    write("meta/episodes/chunk-000/file-000.parquet", listed)
    write("meta/tasks.parquet", {"task_index": [0], "task": ["push"]})
    info = {"codebase_version": "v3.0", "fps": 30, "total_episodes": episodes, "chunks_size": 1000}
    info |= {"data_path": "data/{file_index}.parquet", "features": {"action": {"dtype": "float32", "shape": [7]}}}
    (folder / "meta/info.json").write_text(json.dumps(info))


def start_and_memory(folder: Path, whole_pass: bool) -> str:
    recipe = daliload.preset("episodes", window={"action": CHUNK})
    build = daliload.Loader
    started = time.perf_counter()
    with build(folder, recipe, batch_size=4096, device="cpu") as loader:
        next(batches := iter(loader))
        report = f"first batch after {time.perf_counter() - started:.1f} s"
        for tenth in range(1, 11 if whole_pass else 0):
            for _ in itertools.islice(batches, len(loader) // 10 - 1):
                pass
            report += f"; {mebibytes():,.0f} MiB after {10 * tenth}%"
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=6)
    arguments = parser.parse_args()
    if arguments.folder:
        compare(arguments.folder, arguments.seconds)
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DALILOAD_CACHE"] = f"{scratch}/cache"
        write_long_set(folder := Path(scratch, "set"))
        print("Ten million steps, while indexing:", isolated(start_and_memory, folder, False))
        print("Once they are indexed:", isolated(start_and_memory, folder, True))


def compare(folder: Path, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bare = without_cameras(folder, Path(scratch, "bare"))
        daliload.pack(folder, out=Path(scratch, "packed"), max_side=299)  # 640x480 becomes 299x224.
        of_videos = theirs(folder, seconds)
        works: dict[str, tuple[Callable[[], float], float]] = {
            "Its videos": (lambda: ours(folder, seconds), of_videos),
            "Its videos, at `size=224`": (lambda: ours(folder, seconds, size=224), of_videos),
            "After `pack` at 224 pixels": (lambda: ours(Path(scratch, "packed/train"), seconds, size=224), of_videos),
            "Without cameras": (lambda: ours(bare, seconds), theirs(bare, seconds)),
            "Without cameras, in batches of 256": (lambda: ours(bare, seconds, 256), theirs(bare, seconds, 256)),
        }
        print("| Data | daliload | LeRobot | Ratio |\n|---|--:|--:|--:|")
        for name, (measure, peer) in works.items():
            rate = measure()
            print(f"| {name} | {rate:,.0f} | {peer:,.0f} | {rate / peer:.1f} |", flush=True)


if __name__ == "__main__":
    main()
