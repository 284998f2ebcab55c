"""Run a user's function over inputs in parallel, and write its examples as shards."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from daliload.base.cluster import ENGINES, ray_map
from daliload.base.errors import DataError, check_choice, check_count, check_flags, printable, spelt
from daliload.base.identity import digest, identity
from daliload.base.processes import parallel_map, usable_cores
from daliload.building.chunks import ChunkWriter, digest_inputs
from daliload.building.destination import Destination, exclusive
from daliload.building.examples import Schema, check_schema
from daliload.building.ordering import Ordering
from daliload.building.shards import ShardWriter
from daliload.building.shrinking import Shrinker
from daliload.sources.locating.declared import Manifest
from daliload.sources.storage.urls import is_remote

_log = logging.getLogger("daliload")


def pack(
    splits: Mapping[str, Iterable[Any]],
    process: Callable[[Any], tuple[str | int, Mapping[str, Any]] | None],
    out: str | os.PathLike[str],
    *,
    num_workers: int | None = None,
    shard_size: int = 1000,
    shuffle: bool = True,
    per_modality: bool = False,
    schema: Schema | None = None,
    max_examples_per_split: int | None = None,
    on_error: str = "raise",
    overwrite: bool = False,
    classes: Sequence[str] = (),
    chunk_size: int = 64,
    engine: str = "processes",
    ray_options: Mapping[str, Any] | None = None,
    max_side: int | None = None,
    quality: int | None = None,
) -> dict[str, dict[str, Any]]:
    """Write WebDataset shards to `out/SPLIT/`, which is then a source. Returns each split's manifest.

    The bytes are the same for any number of workers. After a kill or an error, the same call finishes the job.

    Args:
        splits: Each split's inputs, in the same order in every run.
        process: Turns an input into `(key, {member name: value})`, or into None to leave it out. A value is encoded
            by its name's extension: jpg, png, webp, npy, npz, json, txt, cls, any of them with .gz. Bytes are stored
            as they are, as is the file at a `pathlib.Path`.
        out: A local folder; with Ray, one that all nodes share. While packing it holds a split's data twice.
        num_workers: None: every core. 0 or 1: this process.
        shard_size: Examples a shard.
        shuffle: Order by a hash of split and key. False keeps the order of the inputs.
        per_modality: One folder of tars for each member, as 4M has it: "depth.png" goes to depth/.
        schema: Each member's `(dtype, shape)` with None for any side, or its type, or None. Checks every example.
        max_examples_per_split: Take only the first inputs.
        on_error: "raise" stops at a failing input. "skip" lists it in the manifest, under `skipped`.
        overwrite: Replace the shards that another call wrote there.
        classes: The name of each `cls`, for the manifest.
        chunk_size: The inputs that a worker takes at a time. Finished chunks are never redone.
        engine: "processes", or "ray" to run on a Ray cluster.
        ray_options: What `ray.remote` takes for the tasks, such as `{"num_gpus": 1}`.
        max_side: Shrink larger images to this longer side, in their own format. Refuses boxes or crops in pixels.
            With this or `quality`, a video is stored anew as an MP4 that is quick to seek, without its sound.
        quality: From 1 to 100, for JPEG and WebP. Also stores an image anew that is not shrunk, if that saves bytes.
    """
    check_choice("on_error", on_error, ("raise", "skip"))
    check_choice("engine", engine, ENGINES)
    check_flags(shuffle=shuffle, per_modality=per_modality, overwrite=overwrite)
    check_count("shard_size", shard_size)
    check_count("chunk_size", chunk_size)
    check_count("num_workers", num_workers or 0, 0)
    check_count("max_examples_per_split", 1 if max_examples_per_split is None else max_examples_per_split)
    check_schema(schema)
    _check_splits(splits)
    shrink = None if max_side is None and quality is None else Shrinker(max_side, quality)
    if is_remote(os.fspath(out)):
        raise ValueError("out must be a local folder. Pack there, and copy the result to the bucket.")
    root = Path(out).expanduser().absolute()
    workers = usable_cores() if num_workers is None else num_workers
    run = (
        partial(ray_map, workers=num_workers, options=ray_options or {})
        if engine == "ray"
        else partial(parallel_map, workers=workers)
    )
    function = getattr(process, "func", process)
    named = getattr(function, "__qualname__", type(function).__qualname__)
    call = digest(named, shard_size, shuffle, per_modality, schema, max_examples_per_split, list(classes), chunk_size)
    if shrink:
        call = digest(call, shrink)
    writer = ChunkWriter(
        process=process,
        identity=identity(process),
        folder=root,
        split="",
        schema=schema,
        per_modality=per_modality,
        skip=on_error == "skip",
        shrink=shrink,
    )
    job, manifests = _Job(run, writer, call, shard_size, shuffle, list(classes)), {}
    with exclusive(root):
        destinations = {split: Destination(root / split, call) for split in splits}
        # A split that this call finished before a kill counts as finished, even with `overwrite`.
        done = {
            split: place.finished() if place.is_resumed() or not overwrite else None
            for split, place in destinations.items()
        }
        for split, place in destinations.items():
            if not done[split]:
                place.claim(overwrite=overwrite)
        for split, inputs in splits.items():
            total = min(len(inputs), max_examples_per_split or len(inputs)) if isinstance(inputs, Sized) else None
            chunks = _chunks(islice(inputs, max_examples_per_split), chunk_size)
            manifests[split] = job.pack_split(
                split, chunks, total, destinations[split], done[split], overwrite=overwrite
            )
        for place in destinations.values():
            shutil.rmtree(place.work, ignore_errors=True)
    return msgspec.to_builtins(manifests)


def _check_splits(splits: Any) -> None:
    if not isinstance(splits, Mapping) or not splits:
        raise ValueError('splits must map names to inputs, as in {"train": paths}.')
    for name, inputs in splits.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"The split name {name!r} must be a plain folder name.")
        if isinstance(inputs, str | bytes | set | frozenset) or not isinstance(inputs, Iterable):
            raise ValueError(
                f"splits[{name!r}] must be inputs in a fixed order, such as a list, not a {type(inputs).__name__}."
            )


def _chunks(inputs: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while chunk := list(islice(inputs, size)):
        yield chunk


@dataclass
class _Job:
    run: Callable[..., Iterator[Any]]
    writer: ChunkWriter
    call: str
    shard_size: int
    shuffle: bool
    classes: list[str]

    def pack_split(
        self,
        split: str,
        chunks: Iterator[list[Any]],
        total: int | None,
        place: Destination,
        done: Manifest | None,
        *,
        overwrite: bool,
    ) -> Manifest:
        rewriting = overwrite and done and not (place.work / "published").exists()
        if done and not rewriting:
            if not self._made_from(chunks, done):
                (place.work / "published").unlink(missing_ok=True)
                again = (
                    ", or make this call once more to replace them"
                    if overwrite
                    else f", or pass {spelt('overwrite', True)}"
                )
                raise place.taken("holds shards of other inputs, files or arguments, or of other code", again)
            return done
        try:
            manifest = self._write(split, chunks, total, place)
        except BrokenProcessPool:
            raise DataError(
                f"A worker died while packing {split!r}: it crashed, or ran out of memory. "
                "The same call goes on from the finished chunks; num_workers=1 shows the crash."
            ) from None
        (place.work / "published").touch()
        place.drop_chunks()
        return manifest

    def _made_from(self, chunks: Iterator[list[Any]], done: Manifest) -> bool:
        inputs = ""
        for chunk in chunks:
            inputs = digest(inputs, digest_inputs(chunk, self.writer.identity))
        return done.job == self.call + inputs

    def _write(self, split: str, chunks: Iterator[list[Any]], total: int | None, place: Destination) -> Manifest:
        folder = place.work / "chunks"
        folder.mkdir(exist_ok=True)
        ordering, inputs, content, skipped = Ordering(folder), "", "", []
        modalities: dict[str, None] = {}
        with tqdm(desc=f"Processing {split}", total=total, unit="input", disable=None, leave=False) as progress:
            for summary in self.run(replace(self.writer, folder=folder, split=split), enumerate(chunks)):
                ordering.add(summary.entries)
                inputs, content = digest(inputs, summary.inputs), digest(content, summary.inputs, summary.entries)
                skipped += summary.skipped
                modalities |= dict.fromkeys(summary.modalities)
                progress.update(summary.count)
        for failure in skipped:
            _log.warning("Skipping the input %s: %s", printable(failure["input"]), printable(failure["cause"]))
        if not ordering.count:
            raise DataError(
                f"The split {split!r} has no examples: it has no inputs, or `process` returned or kept none."
            )
        ordering.check_keys()
        folders, staging = tuple(modalities) if self.writer.per_modality else ("",), place.work / f"shards-{content}"
        for name in folders:
            (staging / name).mkdir(parents=True, exist_ok=True)
        written = self.run(
            ShardWriter(folder, staging, folders), enumerate(ordering.shards(self.shard_size, shuffle=self.shuffle))
        )
        counts = list(
            tqdm(written, f"Writing {split}", -(-ordering.count // self.shard_size), False, unit="shard", disable=None)
        )
        manifest = Manifest(
            samples=ordering.count, shards=[], skipped=skipped, job=self.call + inputs, classes=self.classes
        )
        for entries in ordering.shards(self.shard_size, shuffle=self.shuffle):
            manifest.order = identity(manifest.order, entries["high"])
        manifest.max_side = self.writer.shrink.max_side if self.writer.shrink else None
        return place.publish(staging, folders, counts, manifest)
