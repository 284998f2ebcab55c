"""The results as JSON, a table and a chart."""

import json
import statistics
from pathlib import Path
from typing import Any

Rows = dict[str, list[dict[str, Any]]]  # for each work, a row for each contender


def summarise(name: str, rounds: list[dict[str, Any]]) -> dict[str, Any]:
    if reasons := [found["not_run"] for found in rounds if "not_run" in found]:
        return {"name": name, "not_run": reasons[0]}
    rates = [found["samples_per_second"] for found in rounds]
    return {
        "name": name,
        "samples_per_second": statistics.median(rates),
        "spread": (max(rates) - min(rates)) / statistics.median(rates),
        "rounds": rates,
        "first_batch_seconds": statistics.median(found["first_batch_seconds"] for found in rounds),
        "peak_host_bytes": max(found["peak_host_bytes"] for found in rounds),
        "peak_gpu_bytes": rounds[0]["peak_gpu_bytes"] and max(found["peak_gpu_bytes"] for found in rounds),
    }


def _cell(text: str) -> str:
    return " ".join(text.split())[:120].translate({ord(letter): f"\\{letter}" for letter in "\\|<>`*[]"})


def table(works: Rows, gpu: bool) -> str:
    header = [
        "Work",
        "Loader",
        "Samples/s",
        "Spread",
        "First row's lead",
        "First batch, s",
        "Host MiB",
    ]
    if gpu:
        header.append("GPU MiB")
    lines = [header, ["---", "---", *["--:"] * (len(header) - 2)]]
    for work, rows in works.items():
        for number, row in enumerate(rows):
            cells = (
                [f"not run: {_cell(row['not_run'])}"] if "not_run" in row else _figures(row, rows[0] if number else {})
            )
            lines.append(["" if number else work, row["name"], *cells, *[""] * (len(header) - 2 - len(cells))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures(row: dict[str, Any], first: dict[str, Any]) -> list[str]:
    rate, memory = row["samples_per_second"], filter(None, (row["peak_host_bytes"], row["peak_gpu_bytes"]))
    lead = f"{first['samples_per_second'] / rate:.2f}x" if "samples_per_second" in first else ""
    return [
        f"{rate:,.0f}",
        f"{row['spread']:.0%}",
        lead,
        f"{row['first_batch_seconds']:.1f}",
        *(f"{size / 2**20:,.0f}" for size in memory),
    ]


def chart(works: Rows, path: Path) -> None:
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
    figure.savefig(path)


def _bars(axes: Any, work: str, rows: list[dict[str, Any]]) -> None:
    rates = [row.get("samples_per_second", 0) for row in rows]
    colors = ["#1f77b4" if row["name"].startswith("daliload") else "#aaaaaa" for row in rows]
    bars = axes.barh([row["name"] for row in rows], rates, color=colors)
    axes.bar_label(bars, [f"{rate:,.0f}" if rate else "not run" for rate in rates], padding=3)
    axes.set_title(work, loc="right", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.2 * max(*rates, 1)), frame_on=False)
    axes.invert_yaxis()


def write(works: Rows, setting: dict[str, Any], folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps({"version": 1, **setting, "works": works}, indent=1) + "\n")
    hardware = setting["hardware"]
    machine = "{cores} cores of {cpu}, {memory_gib} GiB, GPU: ".format(**hardware) + (hardware["gpu"] or "none")
    text = f"On {setting['device']}. {machine}.\n\n{table(works, setting['device'] != 'cpu')}\n"
    (folder / "results.md").write_text(text)
    try:
        chart(works, folder / "results.png")
    except ImportError:
        text += "\nThe chart needs matplotlib: pip install '.[bench]'\n"
    return text
