"""Run recipes beside their peers. The default run takes about ten minutes, and --all about an hour."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import data, host, report, selftest
from benchmarks.trials import isolated, prepare, trial
from benchmarks.works import DEFAULT_WORKS, WORKS
from daliload.base.identity import digest
from daliload.tools.measure import hardware

_TRAINING_BATCHES = {"cuda": 256, "cpu": 4}
_START_SECONDS = 5  # that a measurement's process takes beyond its timing, roughly
_SELFTEST_SECONDS = 120


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs; without it, generated ones")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    works = parser.add_mutually_exclusive_group()
    works.add_argument(
        "--only", nargs="+", choices=WORKS, default=DEFAULT_WORKS, metavar="WORK", help="the works to run"
    )
    works.add_argument("--all", action="store_true", help=f"run every work: {'; '.join(WORKS)}")
    parser.add_argument("--selftest", action="store_true", help="run `daliload selftest` first")
    parser.add_argument("--rounds", type=int, default=2, help="each runs every loader of a work once, in turn")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement, after half as long a warm-up")
    parser.add_argument("--samples", type=int, default=1920, help="in the data sets")
    parser.add_argument("--training-batch", type=int, help="for the training works; 256 on a GPU, and 4 on the CPU")
    parser.add_argument("--tokenizer", help="4M's tokenizer.json; without it, the demo's")
    parser.add_argument("--fourm7", help="the bracket pattern of your own 4M-7 shards")
    parser.add_argument("--processor", default=data.SMOLVLM, help="for vlm: the Hub name or folder of a SmolVLM")
    parser.add_argument("--data", type=Path, help="keeps the data sets for later runs; --all takes about 8 GB")
    parser.add_argument(
        "--out", type=Path, default=Path("results"), help="for results.json, results.md and results.png"
    )
    parser.add_argument("--host", action="store_true", help="in place of the works: what the host pays for a batch")
    parser.add_argument("--baseline", type=Path, help="with --host: a checkout of another release, to run beside this")
    options = parser.parse_args()
    if options.photos and not data.photos_in(options.photos):
        parser.error(f"{options.photos} holds no .jpg or .jpeg files")
    amounts = (options.rounds, options.samples, options.seconds, options.training_batch)
    if any(amount is not None and amount <= 0 for amount in amounts):
        parser.error("--rounds, --seconds, --samples and --training-batch must be above 0")
    if not options.host and not _can_write(options.out):
        parser.error(
            f"{options.out} cannot be written. In Docker, mount a folder of yours there, and add --user $(id -u)"
        )
    if options.all:
        options.only = list(WORKS)
    return options


def _can_write(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def make_bench(options: argparse.Namespace, root: Path, machine: dict) -> data.Bench:
    if options.device == "cuda" and not machine["gpu"]:
        sys.exit("--device cuda, but torch sees no GPU.")
    device = "cuda" if machine["gpu"] and options.device != "cpu" else "cpu"
    if not options.photos:
        data.generated_photos(root / "photos")
    photos = data.photos_in(options.photos or root / "photos")[: options.samples]
    folder = root / digest(photos, options.samples)[:8]
    folder.mkdir(parents=True, exist_ok=True)
    return data.Bench(
        folder=folder,
        photos=photos,
        samples=options.samples,
        device=device,
        cores=machine["cores"],
        tokenizer=options.tokenizer or str(folder / "tokenizer.json"),
        fourm7=options.fourm7,
        processor=options.processor,
        training_batch=options.training_batch or _TRAINING_BATCHES[device],
    )


def run(options: argparse.Namespace, root: Path) -> int:
    """The exit status is 1 if the self-test or any of daliload's own measurements has failed."""
    if options.host:
        bench = make_bench(options, root, isolated(hardware))
        print(*host.report(bench, options.baseline, options.rounds), sep="\n")
        return 0

    print(f"This takes about {_minutes(options)} min. Each work is written to {options.out} as it ends.", flush=True)
    selftest_failed = options.selftest and not selftest.passes(options.out / "selftest.txt")
    machine = isolated(hardware)
    bench = make_bench(options, root, machine)
    setting = {
        "hardware": machine,
        "device": bench.device,
        "batch_size": data.BATCH,
        "training_batch_size": bench.training_batch,
        "photos": len(bench.photos),
        "generated_photos": not options.photos,
        "selftest_failed": selftest_failed,
    }
    works = {}
    for name in options.only:
        works[name] = _measure(bench, name, options.rounds, options.seconds * WORKS[name].patience)
        report.write(works, setting, options.out)
    print(report.text(works, setting))
    ours = [row for rows in works.values() for row in rows if row["name"].startswith("daliload")]
    return int(selftest_failed or any(row.get("not_run", "").startswith("failed") for row in ours))


def _minutes(options: argparse.Namespace) -> int:
    seconds = _SELFTEST_SECONDS if options.selftest else 0
    for work in map(WORKS.get, options.only):
        for contender in work.contenders:
            if contender.is_installed():
                seconds += options.rounds * (1.5 * options.seconds * work.patience + _START_SECONDS)
    return max(round(seconds / 60), 1)


def _measure(bench: data.Bench, work: str, rounds: int, seconds: float) -> list[dict]:
    """A row for each contender."""
    contenders = WORKS[work].contenders
    try:
        isolated(prepare, bench, work)
    except RuntimeError as error:
        return [{"name": contender.name, "not_run": f"failed to write its data, {error}"} for contender in contenders]

    _attempt(bench, work, 0, 0.01)  # builds the indexes, and compiles the kernels
    results: list[list[dict]] = [[] for _ in contenders]
    for _ in range(rounds):
        for number, contender in enumerate(contenders):
            if any("not_run" in earlier for earlier in results[number]):
                continue
            result = _attempt(bench, work, number, seconds)
            results[number].append(result)
            outcome = result.get("not_run") or round(result["samples_per_second"])
            print(f"{work}: {contender.name}: {outcome}", file=sys.stderr)
    return [report.summarise(contender.name, own) for contender, own in zip(contenders, results, strict=True)]


def _attempt(bench: data.Bench, work: str, number: int, seconds: float) -> dict:
    try:
        return isolated(trial, bench, work, number, seconds, patience=120 + 3 * seconds)
    except RuntimeError as error:
        return {"not_run": f"failed, {error}"}


if __name__ == "__main__":
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would ask the network for a newer release.
    chosen = arguments()
    with tempfile.TemporaryDirectory(prefix="daliload-bench-") as scratch:
        sys.exit(run(chosen, (chosen.data or Path(scratch)).absolute()))
