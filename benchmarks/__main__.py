"""Run every recipe beside its peers: python -m benchmarks --photos FOLDER"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import data, host, report
from benchmarks.trials import isolated, trial
from benchmarks.works import WORKS
from daliload.base.identity import digest
from daliload.tools.measure import hardware


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; without it, generated ones")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    parser.add_argument(
        "--only", nargs="+", choices=WORKS, default=list(WORKS), metavar="WORK", help="the works to run"
    )
    parser.add_argument("--rounds", type=int, default=3, help="each runs every loader of a work once, in turn")
    parser.add_argument("--seconds", type=float, default=6, help="of each measurement, after half as long a warm-up")
    parser.add_argument("--samples", type=int, default=1920, help="in the data sets")
    parser.add_argument("--tokenizer", help="4M's tokenizer.json; without it, the demo's")
    parser.add_argument("--fourm7", help="the bracket pattern of your own 4M-7 shards")
    parser.add_argument("--processor", default=data.SMOLVLM, help="for vlm: the Hub name or folder of a SmolVLM")
    parser.add_argument("--data", type=Path, help="keeps the data sets for later runs; they take about 2 GB")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="for results.json, results.md and results.png"
    )
    parser.add_argument("--host", action="store_true", help="in place of the works: what the host pays for a batch")
    parser.add_argument("--baseline", type=Path, help="with --host: a checkout of another release, to run beside this")
    options = parser.parse_args()
    if options.photos and not data.photos_in(options.photos):
        parser.error(f"{options.photos} holds no .jpg or .jpeg files")
    if min(options.rounds, options.samples, options.seconds) <= 0:
        parser.error("--rounds, --seconds and --samples must be above 0")
    return options


def make_bench(options: argparse.Namespace, root: Path, machine: dict) -> data.Bench:
    if options.device == "cuda" and not machine["gpu"]:
        sys.exit("--device cuda, but torch sees no GPU.")
    device = "cuda" if machine["gpu"] and options.device != "cpu" else "cpu"
    if not options.photos:
        data.generated_photos(root / "photos")
    photos = data.photos_in(options.photos or root / "photos")[: options.samples]
    (folder := root / digest(photos, options.samples)[:8]).mkdir(parents=True, exist_ok=True)
    tokenizer = options.tokenizer or str(folder / "tokenizer.json")
    return data.Bench(
        folder, photos, options.samples, device, machine["cores"], tokenizer, options.fourm7, options.processor
    )


def run(options: argparse.Namespace, root: Path) -> int:
    machine = isolated(hardware)
    bench = make_bench(options, root, machine)
    if options.host:
        print(*host.report(bench, options.baseline, options.rounds), sep="\n")
        return 0
    works = {}
    for name in options.only:
        isolated(data.prepare, bench, WORKS[name].data)
        works[name] = _measure(bench, name, options.rounds, options.seconds * WORKS[name].patience)
    setting = {
        "hardware": machine,
        "device": bench.device,
        "batch_size": data.BATCH,
        "photos": len(bench.photos),
        "generated_photos": not options.photos,
    }
    print(report.write(works, setting, options.out))
    return any(
        "not_run" in row and row["not_run"].startswith("failed") and row["name"].startswith("daliload")
        for rows in works.values()
        for row in rows
    )


def _measure(bench: data.Bench, work: str, rounds: int, seconds: float) -> list[dict]:
    contenders = WORKS[work].contenders
    found: list[list[dict]] = [[] for _ in contenders]
    # One short run first builds the indexes and compiles the kernels.
    for number, length in [(0, 0.01), *((number, seconds) for _ in range(rounds) for number in range(len(contenders)))]:
        if not any("not_run" in earlier for earlier in found[number]):
            try:
                result = isolated(trial, bench, work, number, length, patience=120 + 3 * length)
            except RuntimeError as error:
                result = {"not_run": f"failed, {error}"}
            if length == seconds or "not_run" in result:
                found[number].append(result)
                print(
                    f"{work}: {contenders[number].name}:",
                    result.get("not_run") or round(result["samples_per_second"]),
                    file=sys.stderr,
                )
    return [report.summarise(contender.name, results) for contender, results in zip(contenders, found, strict=True)]


if __name__ == "__main__":
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would ask the network for a newer release.
    chosen = arguments()
    with tempfile.TemporaryDirectory(prefix="daliload-bench-") as scratch:
        sys.exit(run(chosen, (chosen.data or Path(scratch)).absolute()))
