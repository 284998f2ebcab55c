"""The start of a run whose filter keeps 1% of a million samples: python -m benchmarks.filtering"""

import io
import json
import os
import statistics
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet

import daliload
from benchmarks.probes import Labels
from benchmarks.trials import isolated

SAMPLES = 1_000_000
WHERE = [("score", ">=", 99)]


def write_tars(folder: Path, shards: int) -> Path:
    """Links to one file, which the loader takes for as many shards."""
    folder.mkdir()
    with tarfile.open(folder / "0.tar", "w") as tar:
        for number in range(SAMPLES // shards):
            for ending, content in (("cls", b"7"), ("json", json.dumps({"score": number % 100}).encode())):
                (member := tarfile.TarInfo(f"{number}.{ending}")).size = len(content)
                tar.addfile(member, io.BytesIO(content))
    for shard in range(1, shards):
        (folder / f"{shard}.tar").hardlink_to(folder / "0.tar")
    return folder


def write_tables(folder: Path, shards: int) -> Path:
    folder.mkdir()
    for shard, numbers in enumerate(np.arange(SAMPLES).reshape(shards, -1)):
        columns = {"__key__": numbers.astype(str), "cls": numbers % 10, "score": numbers % 100}
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / f"{shard}.parquet")
    return folder


def first_batch(folder: Path, options: dict[str, Any]) -> float:
    """Seconds, after the imports."""
    make = daliload.Loader  # which imports it
    began = time.perf_counter()
    with make(daliload.Source(folder, **options), Labels(), batch_size=250) as loader:
        next(iter(loader))
        assert loader.num_samples == SAMPLES // 100
        return time.perf_counter() - began


def main(root: Path) -> None:
    os.environ["DALILOAD_CACHE"] = str(root / "cache")
    tables = write_tables(root / "tables", 10)
    for name, folder, options in (
        ("where, on 1,000 tars", write_tars(root / "tars", 1000), {"where": WHERE}),
        ("where, on 10 Parquet files", tables, {"where": WHERE}),
        ("keys, on 10 Parquet files", tables, {"keys": list(range(0, SAMPLES, 100))}),
    ):
        first, *later = (isolated(first_batch, folder, options) for _ in range(4))
        print(f"{name}: first batch after {first:.1f} s the first time, and {statistics.median(later):.2f} s later")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="daliload-filtering-") as scratch:
        main(Path(scratch))
