"""Turns each split's inputs into examples in parallel, and writes those as shards."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from tqdm import tqdm

from daliload.base.errors import (
    DataError,
    check_choice,
    check_count,
    check_flags,
    check_fraction,
    parse_bytes,
    printable,
    spelt,
)
from daliload.base.files import atomic
from daliload.base.identity import digest, identity
from daliload.base.parallel.cluster import ENGINES, ray_map
from daliload.base.parallel.processes import parallel_map, usable_cores
from daliload.building.chunks import ChunkWriter, Summary
from daliload.building.destination import Destination, exclusive
from daliload.building.episodes import Features, agreed
from daliload.building.examples import MODULUS, Schema, check_schema
from daliload.building.freshness import Opened, are_unchanged, digest_files
from daliload.building.ordering import Ordering
from daliload.building.shards import ShardWriter
from daliload.building.shrinking import Shrinker
from daliload.sources.formats.episodes.description import Description
from daliload.sources.locating.declared import Manifest
from daliload.sources.storage.urls import is_remote

_log = logging.getLogger("daliload")
_MOST_RECORDED = 100_000  # files
_BYTES_OF_EPISODES = "1GB"  # in a shard, by default


@dataclass(frozen=True, kw_only=True)
class Options:
    """`pack` explains these."""

    num_workers: int | None = None
    shard_size: int = 1000
    shard_bytes: int | str | None = None
    shuffle: bool = True
    per_modality: bool = False
    schema: Schema | None = None
    max_examples_per_split: int | None = None
    on_error: str = "raise"
    max_error_rate: float = 0.05
    overwrite: bool = False
    chunk_size: int = 64
    engine: str = "processes"
    ray_options: Mapping[str, Any] | None = None
    max_side: int | None = None
    quality: int | None = None

    def __post_init__(self) -> None:
        check_choice("on_error", self.on_error, ("raise", "skip"))
        check_choice("engine", self.engine, ENGINES)
        check_flags(shuffle=self.shuffle, per_modality=self.per_modality, overwrite=self.overwrite)
        check_count("shard_size", self.shard_size)
        if self.shard_bytes is not None:
            parse_bytes("shard_bytes", self.shard_bytes)
        check_count("chunk_size", self.chunk_size)
        check_count("num_workers", self.num_workers or 0, 0)
        check_fraction("max_error_rate", self.max_error_rate)
        if self.max_examples_per_split is not None:
            check_count("max_examples_per_split", self.max_examples_per_split)
        check_schema(self.schema)
        Shrinker(self.max_side, self.quality)

    @property
    def shrinker(self) -> Shrinker | None:
        return None if self.max_side is None and self.quality is None else Shrinker(self.max_side, self.quality)


@dataclass(frozen=True, kw_only=True)
class Split:
    """The work for one split's folder."""

    inputs: Callable[[], Iterable[Any]]
    process: Callable[[Any], Any]
    name: str  # of that function
    total: int | None  # inputs
    classes: Sequence[str] = ()
    per_modality: bool = False
    fingerprint: Callable[[list[Any]], str]  # of some inputs, and of what is done with them
    is_known: bool = False  # whether that says all that their examples depend on
    complete: Callable[[Manifest], None] = field(default=lambda manifest: None)

    @classmethod
    def of(cls, inputs: Iterable[Any], process: Callable[[Any], Any], **others: Any) -> "Split":
        function = getattr(process, "func", process)
        return cls(
            inputs=partial(iter, inputs),
            process=process,
            name=getattr(function, "__qualname__", type(function).__qualname__),
            total=len(inputs) if isinstance(inputs, Sized) else None,
            fingerprint=partial(_fingerprint, identity(process)),
            **others,
        )


def _fingerprint(process: str, inputs: list[Any]) -> str:
    return digest(identity(inputs), digest_files(inputs), process)


def write_splits(splits: Mapping[str, Split], out: str | os.PathLike[str], options: Options) -> dict[str, Manifest]:
    if is_remote(os.fspath(out)):
        raise ValueError("out must be a local folder. Pack there, and copy the result to the bucket.")
    for name in splits:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"The split name {name!r} must be a plain folder name.")
    root = Path(out).expanduser().absolute()
    with exclusive(root):
        jobs = {name: _Job(name, split, root / name, options) for name, split in splits.items()}
        for job in jobs.values():
            job.claim()
        manifests = {name: job.run() for name, job in jobs.items()}
        for job in jobs.values():
            shutil.rmtree(job.place.work, ignore_errors=True)
    return manifests


class _Record(msgspec.Struct):
    """What a split was made from. It is kept until the call's other splits are finished too."""

    fingerprint: str = ""
    opened: Opened | None = {}  # None if they are too many to keep


class _Examples:
    """What the first phase has made of a split's inputs."""

    def __init__(self, folder: Path) -> None:
        self.ordering = Ordering(folder)
        self.record = _Record()
        self.content = 0  # the sum of all members' hashes
        self.modalities: dict[str, None] = {}
        self.skipped: list[dict[str, str]] = []
        self.features: Features | None = None

    def add(self, summary: Summary) -> None:
        self.ordering.add(summary.entries)
        self.record.fingerprint = digest(self.record.fingerprint, summary.inputs)
        if self.record.opened is not None:
            self.record.opened |= summary.opened
            if len(self.record.opened) > _MOST_RECORDED:
                self.record.opened = None
        self.content = (self.content + summary.content) % MODULUS
        self.modalities |= dict.fromkeys(summary.modalities)
        self.skipped += summary.skipped
        if summary.features is not None:
            earlier = summary.features if self.features is None else self.features
            self.features = agreed(earlier, summary.features, summary.first_key)


class _Job:
    def __init__(self, name: str, split: Split, folder: Path, options: Options) -> None:
        self._name = name
        self._split = split
        self._options = options
        order = options.shard_size, options.shuffle, split.per_modality
        examples = options.schema, options.max_examples_per_split, list(split.classes), options.chunk_size
        self._call = digest(split.name, *order, *examples)
        if options.shrinker:
            self._call = digest(self._call, options.shrinker)
        if options.shard_bytes:
            self._call = digest(self._call, parse_bytes("shard_bytes", options.shard_bytes))
        self.place = Destination(folder, self._call)
        self._record_path = self.place.work / "published"
        # A split that this call finished before a kill counts as finished, even with `overwrite`.
        self._finished = self.place.finished() if self.place.is_resumed() or not options.overwrite else None

    def claim(self) -> None:
        if not self._finished:
            self.place.claim(overwrite=self._options.overwrite)

    def run(self) -> Manifest:
        try:
            if self._finished and (self._record_path.exists() or not self._options.overwrite):
                return self._kept(self._finished)
            return self._written()
        except BrokenProcessPool:
            raise DataError(
                f"A worker died while packing {self._name!r}: it crashed, or ran out of memory. "
                "The same call goes on from the finished chunks; num_workers=1 shows the crash."
            ) from None

    def _kept(self, finished: Manifest) -> Manifest:
        if self._is_still_right(finished):
            return finished
        self._record_path.unlink(missing_ok=True)
        fix = (
            "make this call once more to replace them"
            if self._options.overwrite
            else f"pass {spelt('overwrite', True)}"
        )
        raise self.place.taken("holds shards of other inputs, files or arguments, or of other code", f", or {fix}")

    def _is_still_right(self, finished: Manifest) -> bool:
        """A function may read anything, so only its results show that nothing has changed."""
        if self._split.is_known:
            return finished.job == self._call + self._fingerprint()
        can_be_repeated = self._split.total is not None  # Otherwise the inputs may come only once.
        if can_be_repeated and self._record_path.exists():
            record = msgspec.msgpack.decode(self._record_path.read_bytes(), type=_Record)
            if record.opened is not None and are_unchanged(record.opened) and record.fingerprint == self._fingerprint():
                return True
        with tempfile.TemporaryDirectory(prefix=".pack-", dir=self.place.folder.parent) as scratch:
            examples = self._examples(Path(scratch), keep=False)
            manifest = self._manifest(examples)
        is_alike = manifest.columns == finished.columns and finished.order in ("", manifest.order)
        is_alike &= msgspec.json.encode(manifest.episodes) == msgspec.json.encode(finished.episodes)
        return is_alike and examples.content == self.place.content()

    def _fingerprint(self) -> str:
        fingerprint = ""
        for chunk in self._chunks():
            fingerprint = digest(fingerprint, self._split.fingerprint(chunk))
        return fingerprint

    def _chunks(self) -> Iterator[list[Any]]:
        inputs = islice(self._split.inputs(), self._options.max_examples_per_split)
        while chunk := list(islice(inputs, self._options.chunk_size)):
            yield chunk

    def _written(self) -> Manifest:
        chunks = self.place.work / "chunks"
        chunks.mkdir(exist_ok=True)
        examples = self._examples(chunks, keep=True)
        for failure in examples.skipped:
            _log.warning("Skipping the input %s: %s", printable(failure["input"]), printable(failure["cause"]))
        if not examples.ordering.count:
            raise DataError(f"The split {self._name!r} has no examples: it has no inputs, or none of them gave one.")
        examples.ordering.check_keys()
        manifest = self._manifest(examples)
        folders = tuple(examples.modalities) if self._split.per_modality else ("",)
        staging = self.place.work / f"shards-{digest(examples.content, manifest.order)}"
        for folder in folders:
            (staging / folder).mkdir(parents=True, exist_ok=True)
        written = self._map(ShardWriter(chunks, staging, folders), enumerate(self._shards(examples)))
        total = sum(1 for _ in self._shards(examples))
        entries = list(tqdm(written, f"Writing {self._name}", total, leave=False, unit="shard", disable=None))
        self.place.publish(staging, folders, entries, manifest)
        with atomic(self._record_path) as file:
            file.write(msgspec.msgpack.encode(examples.record))
        self.place.drop_chunks()
        return manifest

    def _examples(self, folder: Path, *, keep: bool) -> _Examples:
        """Unless they are kept, they are only summed up."""
        options = self._options
        writer = ChunkWriter(
            process=self._split.process,
            fingerprint=self._split.fingerprint,
            folder=folder if keep else None,
            split=self._name,
            schema=options.schema,
            per_modality=self._split.per_modality,
            skip=options.on_error == "skip",
            shrink=options.shrinker,
        )
        examples = _Examples(folder)
        total = self._split.total and min(self._split.total, options.max_examples_per_split or self._split.total)
        title = f"{'Processing' if keep else 'Comparing'} {self._name}"
        with tqdm(desc=title, total=total, unit="input", disable=None, leave=False) as progress:
            for summary in self._map(writer, enumerate(self._chunks())):
                examples.add(summary)
                progress.update(summary.count)
        return examples

    def _manifest(self, examples: _Examples) -> Manifest:
        """Without its shards."""
        manifest = Manifest(samples=examples.ordering.count, shards=[], skipped=list(examples.skipped))
        for entries in self._shards(examples):
            manifest.order = identity(manifest.order, entries["high"])
        made_from = examples.record.fingerprint if self._split.is_known else digest(examples.content, manifest.order)
        manifest.job = self._call + made_from
        manifest.classes = list(self._split.classes)
        manifest.max_side = self._options.max_side
        if examples.features:
            manifest.episodes = msgspec.to_builtins(Description(dict(sorted(examples.features.items()))))
        self._split.complete(manifest)
        return manifest

    def _shards(self, examples: _Examples) -> Iterator[Any]:
        options = self._options
        most_bytes = options.shard_bytes or (_BYTES_OF_EPISODES if examples.features else 2**62)
        return examples.ordering.shards(
            options.shard_size, parse_bytes("shard_bytes", most_bytes), shuffle=options.shuffle
        )

    def _map(self, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        options = self._options
        if options.engine == "ray":
            return ray_map(task, items, workers=options.num_workers, options=options.ray_options or {})
        return parallel_map(task, items, usable_cores() if options.num_workers is None else options.num_workers)
