"""`pack`, for a source and for a user's function."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from daliload.building.copying.from_source import pack_source
from daliload.building.examples import Schema
from daliload.building.job import Options, Split, write_splits
from daliload.recipes.fields import Field
from daliload.sources.source import as_source


def pack(
    splits: Any,
    process: Callable[[Any], Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    num_workers: int | None = None,
    shard_size: int = 1000,
    shard_bytes: int | str | None = None,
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
    layout: str | Mapping[str, Field] = "auto",
    max_error_rate: float = 0.05,
) -> dict[str, dict[str, Any]]:
    """Write WebDataset shards to `out/SPLIT/`, which is then a source. Returns each split's manifest.

    `pack(source, out=...)` copies any source that a loader takes, with all its splits, members, columns and classes.
    `pack({split: inputs}, process, out)` makes the examples with a function.

    The bytes are the same for any number of workers. After a kill or an error, the same call finishes the job.

    Args:
        splits: A source, or a dict with one for each split. With `process`: each split's inputs, in the same order in
            every run.
        process: Turns an input into `(key, {member name: value})`, or into None to leave it out. A value is encoded
            by its name's extension: jpg, png, webp, npy, npz, json, txt, cls, any of them with .gz. Bytes are stored
            as they are, as is the file at a `pathlib.Path`. It may also yield any number of examples. One whose
            `steps` is a list of nested dicts is an episode.
        out: A local folder; with Ray, one that all nodes share. While packing it holds a split's data twice.
        num_workers: None: every core. 0 or 1: this process.
        shard_size: Examples a shard.
        shard_bytes: And about the most bytes, as in "500MB". None: no limit, but 1 GB for episodes.
        shuffle: Order by a hash of split and key. False keeps the order of the inputs.
        per_modality: One folder of tars for each member, as 4M has it: "depth.png" goes to depth/.
        schema: Each member's `(dtype, shape)` with None for any side, or its type, or None. Checks every example.
            For episodes it is nested, and a feature may be "jpg", "png" or "npy", which says how it is stored.
        max_examples_per_split: Take only the first inputs.
        on_error: "raise" stops at a failing input. "skip" lists it in the manifest, under `skipped`.
        overwrite: Replace the shards that another call wrote there.
        classes: The name of each `cls`, for the manifest.
        chunk_size: The inputs that a worker takes at a time. Finished chunks are never redone.
        engine: "processes", or "ray" to run on a Ray cluster.
        ray_options: What `ray.remote` takes for the tasks, such as `{"num_gpus": 1}`.
        max_side: Shrink larger images to this longer side, in their own format. Objects' boxes and masks are
            scaled with them, and other places in pixels are refused.
            With this or `quality`, a video is stored anew as an MP4 that is quick to seek, without its sound.
        quality: From 1 to 100, for JPEG and WebP. Also stores an image anew that is not shrunk, if that saves bytes.
        layout: Which reading of a source is copied, where it has several: "objects", "label_maps" or "captions". Or
            for loose files: "classes", "files", "modalities" or "videos". Or a recipe's `fields`, as for a `Kind` of
            your own.
        max_error_rate: The share of a source's samples that may be lost, as for a loader.
    """
    options = Options(
        num_workers=num_workers,
        shard_size=shard_size,
        shard_bytes=shard_bytes,
        shuffle=shuffle,
        per_modality=per_modality,
        schema=schema,
        max_examples_per_split=max_examples_per_split,
        on_error=on_error,
        max_error_rate=max_error_rate,
        overwrite=overwrite,
        chunk_size=chunk_size,
        engine=engine,
        ray_options=ray_options,
        max_side=max_side,
        quality=quality,
    )
    if out is None and isinstance(process, str | os.PathLike):  # pack(source, out)
        process, out = None, process
    if out is None:
        raise ValueError("pack needs `out`, the folder for the shards.")
    if process is None:
        manifests = pack_source(_with_classes(splits, classes), out, options, layout).manifests
    else:
        _check_splits(splits, layout)
        work = {
            name: Split.of(inputs, process, classes=classes, per_modality=per_modality)
            for name, inputs in splits.items()
        }
        manifests = write_splits(work, out, options)
    return msgspec.to_builtins(manifests)


def _with_classes(source: Any, classes: Sequence[str]) -> Any:
    if not classes:
        return source
    if isinstance(source, Mapping) and not as_source(source).is_object:
        return {split: _with_classes(part, classes) for split, part in source.items()}
    return replace(as_source(source), classes=classes)


def _check_splits(splits: Any, layout: object) -> None:
    if layout != "auto":
        raise ValueError("layout cannot act, since `process` makes the examples. Leave it out.")
    if not isinstance(splits, Mapping) or not splits:
        raise ValueError('splits must map names to inputs, as in {"train": paths}.')
    for name, inputs in splits.items():
        if isinstance(inputs, str | bytes | set | frozenset) or not isinstance(inputs, Iterable):
            raise ValueError(
                f"splits[{name!r}] must be inputs in a fixed order, such as a list, not a {type(inputs).__name__}."
            )
