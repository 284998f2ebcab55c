"""The results as JSON, a table and a chart."""

import json
import statistics
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from daliload.base.files import atomic

SYNTHETIC = "synthetic batches"  # the contender that makes a work one of training
Row = dict[str, Any]
Rows = dict[str, list[Row]]  # for each work, a row for each contender


def summarise(name: str, rounds: list[dict[str, Any]]) -> dict[str, Any]:
    if reasons := [found["not_run"] for found in rounds if "not_run" in found]:
        return {"name": name, "not_run": reasons[0]}
    rates = [found["samples_per_second"] for found in rounds]
    return {
        "name": name,
        "samples_per_second": statistics.median(rates),
        "spread": (max(rates) - min(rates)) / statistics.median(rates),
        "rounds": rates,
        "busy_cores": statistics.median(found["busy_cores"] for found in rounds),
        "first_batch_seconds": statistics.median(found["first_batch_seconds"] for found in rounds),
        "peak_host_bytes": max(found["peak_host_bytes"] for found in rounds),
        "peak_gpu_bytes": rounds[0]["peak_gpu_bytes"] and max(found["peak_gpu_bytes"] for found in rounds),
    }


def _cell(text: str) -> str:
    return " ".join(text.split())[:120].translate({ord(letter): f"\\{letter}" for letter in "\\|<>`*[]"})


def _table(works: Rows, titles: list[str], figures: Callable[[Row, list[Row]], list[str]], gpu: bool) -> str:
    """`figures(row, its work's rows)` gives the cells under `titles`. The rate comes before them, and memory after."""
    titles = ["Samples/s", "Spread", *titles, "Host MiB", *["GPU MiB"] * gpu]
    lines = [["Work", "Loader", *titles], ["---", "---", *["--:"] * len(titles)]]
    for work, rows in works.items():
        for row in rows:
            if "not_run" in row:
                cells = [f"not run: {_cell(row['not_run'])}"]
            else:
                cells = [f"{row['samples_per_second']:,.0f}", f"{row['spread']:.0%}", *figures(row, rows)]
                cells += [f"{size / 2**20:,.0f}" for size in (row["peak_host_bytes"], row["peak_gpu_bytes"]) if size]
            blanks = [""] * (len(titles) - len(cells))
            lines.append([work if row is rows[0] else "", row["name"], *cells, *blanks])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _of_loading(row: Row, rows: list[Row]) -> list[str]:
    first, lead = rows[0], ""
    if row is not first and "not_run" not in first:
        lead = f"{first['samples_per_second'] / row['samples_per_second']:.2f}x"
    return [lead, f"{row['first_batch_seconds']:.1f}"]


def _of_training(row: Row, rows: list[Row]) -> list[str]:
    synthetic, share = _synthetic(rows), ""
    if "samples_per_second" in synthetic:
        share = f"{row['samples_per_second'] / synthetic['samples_per_second']:.0%}"
    return [share, f"{row['busy_cores']:.1f}"]


def _synthetic(rows: list[Row]) -> Row:
    return next((row for row in rows if row["name"] == SYNTHETIC), {})


def text(works: Rows, setting: dict[str, Any]) -> str:
    hardware, gpu = setting["hardware"], setting["device"] != "cpu"
    card = "{gpu} with {gpu_memory_gib} GiB".format(**hardware) if hardware["gpu"] else "none"
    host = "{cores} cores of {cpu}, {memory_gib} GiB".format(**hardware)
    parts = [f"On {setting['device']}. {host}, GPU: {card}."]
    if setting["selftest_failed"]:
        parts.append("**The self-test has failed**, so these batches may be wrong. See selftest.txt.")
    if training := {name: rows for name, rows in works.items() if _synthetic(rows)}:
        parts.append(f"Training, with batches of {setting['training_batch_size']}:")
        parts.append(_table(training, ["Of the synthetic rate", "Busy cores"], _of_training, gpu))
    if loading := {name: rows for name, rows in works.items() if name not in training}:
        parts.append("Loading alone:")
        parts.append(_table(loading, ["First row's lead", "First batch, s"], _of_loading, gpu))
    return "\n\n".join(parts) + "\n"


def chart(works: Rows, file: BinaryIO) -> None:
    """In columns of eleven works."""
    from matplotlib.figure import Figure

    names = list(works)
    columns = [names[start : start + 11] for start in range(0, len(names), 11)]
    heights = [[len(works[name]) + 0.5 for name in column] for column in columns]
    tall = max(0.25 * sum(own) + 0.25 * len(own) for own in heights) + 0.4
    figure = Figure((6 * len(columns), tall), layout="constrained")
    figure.suptitle("Samples a second")
    for part, column, own in zip(figure.subfigures(1, len(columns), squeeze=False)[0], columns, heights, strict=True):
        for axes, name in zip(part.subplots(len(column), squeeze=False, height_ratios=own)[:, 0], column, strict=True):
            _bars(axes, name, works[name])
    figure.savefig(file, format="png")


def _bars(axes: Any, work: str, rows: list[dict[str, Any]]) -> None:
    rates = [row.get("samples_per_second", 0) for row in rows]
    colors = ["#1f77b4" if row["name"].startswith("daliload") else "#aaaaaa" for row in rows]
    bars = axes.barh([row["name"] for row in rows], rates, color=colors)
    axes.bar_label(bars, [f"{rate:,.0f}" if rate else "not run" for rate in rates], padding=3)
    axes.set_title(work, loc="right", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.2 * max(*rates, 1)), frame_on=False)
    axes.invert_yaxis()


def write(works: Rows, setting: dict[str, Any], folder: Path) -> None:
    """A run that is stopped leaves whole files, with the works that have ended. The chart needs matplotlib."""
    with atomic(folder / "results.json") as file:
        file.write(json.dumps({"version": 1, **setting, "works": works}, indent=1).encode() + b"\n")
    with atomic(folder / "results.md") as file:
        file.write(text(works, setting).encode())
    with suppress(ImportError), atomic(folder / "results.png") as file:
        chart(works, file)
