"""Time each kind of source and each command on three sizes of image. A round takes about ten minutes."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import data
from benchmarks.trials import isolated
from benchmarks.wide import sets
from benchmarks.wide.commands import COMMANDS
from benchmarks.wide.loaders import KINDS
from benchmarks.wide.trials import rate
from daliload.base.identity import digest
from daliload.tools.measure import hardware

_ROWS = KINDS | COMMANDS
_SIZES = ("tiny", "imagenet", "large")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; without it, generated ones")
    parser.add_argument("--only", nargs="+", choices=_ROWS, default=list(_ROWS), help="the rows to run")
    parser.add_argument("--sizes", nargs="+", choices=_SIZES, default=_SIZES)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="of each measurement, after half as long a warm-up")
    parser.add_argument("--samples", type=int, default=1920, help="of ImageNet's size; there are more tiny ones")
    parser.add_argument("--data", type=Path, help="keeps the data sets for later runs; they take about 3 GB")
    return parser.parse_args()


def _cell(images: sets.ImageSet, row: str, rounds: int, seconds: float) -> str:
    """Ours and the peer take turns."""
    rates: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(rounds):
        for ours, own in rates.items():
            own.append(isolated(rate, images, row, ours, seconds))
    ours, peer = map(statistics.median, rates.values())
    return f"{ours:,.0f} / {peer:,.0f} = {ours / peer:.1f}x"


def run(options: argparse.Namespace, root: Path) -> None:
    machine = isolated(hardware)
    if not options.photos:
        data.generated_photos(root / "photos")
    photos = data.photos_in(options.photos or root / "photos")[: options.samples]
    device = "cuda" if machine["gpu"] else "cpu"
    bench = data.Bench(root / digest(photos)[:8], photos, options.samples, device, machine["cores"], "", None)
    chosen = [sets.sets_of(bench)[size] for size in options.sizes]
    for images in chosen:
        isolated(sets.write, images)
        isolated(rate, images, "tars", True, 0.01)  # compiles the kernels
    print("| Source or command | Peer |", " | ".join(images.title for images in chosen), "|")
    print("|---|---|" + "--:|" * len(chosen))
    for row in options.only:
        cells = [_cell(images, row, options.rounds, options.seconds) for images in chosen]
        print(f"| {row} | {_ROWS[row].peer_name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    given = arguments()
    with tempfile.TemporaryDirectory(prefix="daliload-bench-") as scratch:
        run(given, (given.data or Path(scratch)).absolute())
