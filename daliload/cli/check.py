"""`daliload check`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from omegaconf import DictConfig

from daliload.base.parallel.processes import usable_cores
from daliload.cli.loaders import read_data, write_json
from daliload.cli.overrides import launch
from daliload.planning.mixture import Mixture, Part
from daliload.tools.check import check_part


def main(arguments: Sequence[str]) -> int:
    return launch("check", arguments, _run)


def _run(config: DictConfig) -> int:
    data, reports = read_data(config), []
    workers = usable_cores() if config.loader.num_workers is None else config.loader.num_workers
    parts = [
        *(data.source.parts if isinstance(data.source, Mixture) else [Part(data.source)]),
        *data.validation.values(),
    ]
    for part in parts:
        reports.append(
            check_part(
                part,
                data.recipe,
                workers=workers,
                seed=config.loader.seed,
                max_error_rate=config.loader.max_error_rate,
                save_selection=config.save_selection,
                alone=len(parts) == 1,
            )
        )
        if config.json != "-":
            print(reports[-1], flush=True)
    if config.bad_keys:
        lines = dict.fromkeys(line for report in reports for line in report.bad_keys)
        Path(config.bad_keys).expanduser().write_text("".join(f"{line}\n" for line in lines), "utf-8")
    sound = not any(report.bad or report.damaged_shards or report.loses_too_much for report in reports)
    if config.json:
        write_json(config.json, {"version": 1, "ok": sound, "sources": list(map(asdict, reports))})
    return 0 if sound else 1
