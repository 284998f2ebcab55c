"""`daliload bench`."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from daliload.base.parallel.processes import usable_cores
from daliload.cli.loaders import Data, read_data, use_demo_data, with_any_epoch, write_json
from daliload.cli.overrides import launch
from daliload.loader.placement import find_device
from daliload.tools.measure import endless, hardware, measure

_DECODER_LOADS = (0.1, 0.3, 0.5, 0.65, 0.8, 0.95)


def main(arguments: Sequence[str]) -> int:
    return launch("bench", arguments, _on_any_data)


def _on_any_data(config: DictConfig) -> int:
    if config.data_config or not OmegaConf.is_missing(config.loader, "source"):
        return _run(config)
    print("No loader.source was given, so this measures small drawn images. Photos take longer.", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="daliload-") as folder:
        use_demo_data(config, Path(folder), 512)
        config.storage.cache_dir = config.storage.cache_dir or f"{folder}/cache"
        return _run(config)


def _run(config: DictConfig) -> int:
    if not isinstance(config.seconds, int | float) or config.seconds <= 0:
        raise ValueError(f"seconds must be a number above 0, not {config.seconds!r}.")
    data, gpu = with_any_epoch(read_data(config)), find_device(config.loader.device).type == "cuda"
    say = partial(print, flush=True, file=sys.stderr if config.json == "-" else sys.stdout)
    results = []

    def trial(changes: dict[str, Any]) -> dict[str, Any]:
        results.append(result := _measure(data, changes, config.seconds, gpu))
        memory = f"{result['peak_host_bytes'] / 2**20:,.0f} MiB" + (
            f", GPU {result['peak_gpu_bytes'] / 2**20:,.0f} MiB" if gpu else ""
        )
        say(
            f"{result['samples_per_second']:,.0f} samples/s, peak memory {memory}, first batch after "
            f"{result['first_batch_seconds']:.1f} s, slowest stage: {result['bottleneck']}. {_spelt(changes)}".strip()
        )
        return result

    best = trial({})
    # One setting at a time, each from the best so far.
    for key, values in _choices(gpu).items() if config.sweep else ():
        tried = [trial(best["overrides"] | {key: value}) for value in values]
        best = max(best, *tried, key=lambda result: result["samples_per_second"])
    if config.sweep:
        winner = _spelt(best["overrides"]) or "the settings as they are"
        say(f"Best, at {best['samples_per_second']:,.0f} samples/s: {winner}")
    if config.json:
        write_json(config.json, {"version": 1, "hardware": hardware(), "best": best, "results": results})
    return 0


def _choices(gpu: bool) -> dict[str, Sequence[Any]]:
    cores = usable_cores()
    counts = sorted({max(1, cores // share) for share in (1, 2, 4, 8)})
    return {
        "num_threads": counts,
        "num_workers": [0, *counts],
        **({"decoder.hw_decoder_load": _DECODER_LOADS} if gpu else {}),
    }


def _spelt(changes: dict[str, Any]) -> str:
    return " ".join(f"loader.{key}={value}" for key, value in changes.items())


def _measure(data: Data, changes: dict[str, Any], seconds: float, gpu: bool) -> dict[str, Any]:
    options, loaders = dict(changes), []
    if (load := options.pop("decoder.hw_decoder_load", None)) is not None:
        options["decoder"] = replace(data.options["decoder"], hw_decoder_load=load)
    with ExitStack() as stack:

        def start() -> Iterator[int]:
            loaders.append(stack.enter_context(data.loader(**options)))
            return (1 for _ in endless(loaders[0]))

        found = measure(start, seconds=seconds, warm_up=min(seconds, 2), gpu=gpu)
    stats = loaders[0].stats()  # which counts samples, and these need not be the rows of any tensor
    found = found._replace(samples_per_second=found.samples_per_second * stats["samples"] / stats["batches"])
    return {"overrides": changes, **found._asdict(), "bottleneck": stats["bottleneck"]}
