"""daliload, with its default settings unless a work says otherwise."""

from collections.abc import Iterator
from typing import Any

import daliload
from benchmarks.data import BATCH, Bench
from benchmarks.peers.processors import smolvlm
from daliload.order.blend import Blend
from daliload.order.passes import Passes
from daliload.order.schedule import Schedule, Step
from daliload.planning.mixture import Part
from daliload.planning.ordering import Order
from daliload.planning.parts import open_part
from daliload.planning.planner import Planner
from daliload.planning.stand_ins import Drafter
from daliload.planning.workers.base import NoWorkers
from daliload.planning.workers.forked import ForkedWorkers
from daliload.presets.fourm.alphas import read_alphas


def alphas(preset: str, without: tuple[str, ...] = ()) -> dict[str, Any]:
    entries, weights = read_alphas(preset)
    return {
        "alphas_mixture": {name: entry for name, entry in entries.items() if name not in without},
        "sampling_weights": weights,
    }


def folders(preset: str, without: tuple[str, ...] = ()) -> list[str]:
    return ["rgb" if name == "rgb@224" else name for name in alphas(preset, without)["alphas_mixture"]] + [
        "crop_settings"
    ]


def loader(bench: Bench, source: Any, recipe: daliload.Recipe, **options: Any) -> daliload.Loader:
    return daliload.Loader(
        source, recipe, **{"batch_size": BATCH, "epoch_size": 10**9, "device": bench.device, **options}
    )


def sizes(batches: daliload.Loader) -> Iterator[int]:
    return (batches.batch_size for _ in batches)


def recipe(bench: Bench, name: str, overrides: dict[str, Any]) -> daliload.Recipe:
    if name == "fourm_transfer":
        overrides = overrides | {"tokenizer": bench.tokenizer}
    elif "tokenizer" in overrides:
        overrides = overrides | {"tokenizer": bench.path(overrides["tokenizer"])}
    return daliload.preset(name, **overrides)


def preset(
    bench: Bench, name: str, data: str, options: dict[str, Any] | None = None, **overrides: Any
) -> Iterator[int]:
    source = (
        bench.pattern(data, ["rgb", "caption"] if name == "fourm_transfer" else ["rgb"])
        if data == "fourm7"
        else bench.path(data)
    )
    return sizes(loader(bench, source, recipe(bench, name, overrides), **options or {}))


def conversations(bench: Bench, tiles: bool) -> Iterator[int]:
    """With about as many conversations in a batch as the peer has."""
    vlm = daliload.preset("vlm", processor=smolvlm(bench, tiles), max_length=4096 if tiles else 1024)
    batches = loader(bench, bench.path("conversations"), vlm, batch_size=1, with_info=True)
    return (len(batch["__key__"][0]) for batch in batches)


def fourm_loader(
    bench: Bench,
    name: str,
    without: tuple[str, ...],
    overrides: dict[str, Any],
    cache_dir: str | None = None,
    **options: Any,
) -> daliload.Loader:
    masking = daliload.preset(name, tokenizer=bench.tokenizer, alphas=alphas(name, without), **overrides)
    pattern = bench.pattern(name, folders(name, without))
    source = daliload.Source(pattern, allow_pickle=name == "fourm21", cache_dir=cache_dir)
    return loader(bench, source, masking, **options)


def fourm(
    bench: Bench, name: str, without: tuple[str, ...] = (), options: dict[str, Any] | None = None, **overrides: Any
) -> Iterator[int]:
    return sizes(fourm_loader(bench, name, without, overrides, **options or {}))


def planning(bench: Bench, workers: int) -> Iterator[int]:
    """Plans as the training process receives them, without DALI."""
    source = bench.pattern("fourm7", folders("fourm7"))
    opened = open_part(Part(source), daliload.preset("fourm7", tokenizer=bench.tokenizer), strict=False)
    order = Order(Blend([1.0], seed=0), [Passes(opened.selection.counts, seed=0, shuffle=True, window=32)])
    planner = Planner([opened], order, Drafter(seed=0, skip=True), with_info=False, forks=True, leaves_out=False)
    schedule = Schedule(epoch_size=10**9, batch_size=BATCH, drop_last=True)
    planners = NoWorkers(planner, schedule, 60)
    if workers:
        planners = ForkedWorkers(planner, schedule, 60, lambda _: workers, held=1)
    planners.tickets.seek(Step(0, 0), cross_epochs=True)
    while True:
        result = planners.next()
        if result.error:
            raise result.error
        yield result.plan.size
