"""Sample counts that are written down beside the shards: ours, Hugging Face's and TensorFlow Datasets'."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from daliload.base.errors import DataError, listed
from daliload.sources.locating.found import Shard
from daliload.sources.storage.storage import File, Storage
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown

MANIFEST = "manifest.json"
_FORMAT, _VERSION = "daliload", 1
_MOST_SAMPLES = 2**40  # in one shard
_log = logging.getLogger("daliload")


class ShardEntry(msgspec.Struct):
    name: str
    samples: int
    bytes: int


class Manifest(msgspec.Struct, kw_only=True):
    """Describes the shards of its own folder."""

    format: str = _FORMAT
    version: int = _VERSION
    samples: int
    shards: list[ShardEntry]
    skipped: list[dict[str, str]] = []  # the inputs that `pack` left out: input and cause
    job: str = ""  # a digest of the call and the inputs, by which `pack` knows its own finished work
    classes: list[str] = []  # the name of each `cls`, if known
    max_side: int | None = None  # the longer side that `pack` shrank the images to


def read_manifest(storage: Storage, folder: str) -> Manifest | None:
    url = f"{folder.rstrip('/')}/{MANIFEST}"
    return _as_manifest(storage.read_small(url), url)


def manifest_in(folder: Path) -> Manifest | None:
    """That of a local folder."""
    path = folder / MANIFEST
    return _as_manifest(path.read_bytes() if path.is_file() else None, str(path))


def _as_manifest(content: bytes | None, url: str) -> Manifest | None:
    document = _as_json(content, url)
    if document.get("format") != _FORMAT:
        return None
    if isinstance(document.get("version"), int) and document["version"] > _VERSION:
        raise DataError(
            f"{shown(url)} has version {document['version']}, which is newer than this daliload. Upgrade it."
        )
    try:
        manifest = msgspec.convert(document, Manifest)
        if any(
            not 0 <= shard.samples <= _MOST_SAMPLES or not re.fullmatch(r"\w[\w.@+-]*", shard.name)
            for shard in manifest.shards
        ):
            raise msgspec.ValidationError("a shard needs a plain file name and a count")
        return manifest
    except msgspec.ValidationError as error:
        _log.warning("Ignoring %s: %s", shown(url), error)
        return None


@dataclass
class Declared:
    """What files beside the shards say of them."""

    counts: list[int | None]
    classes: list[str] = field(default_factory=list)
    resized: dict[int, list[str]] = field(default_factory=dict)  # by shard: how its files differ from their manifests
    absent: list[str] = field(default_factory=list)  # a message for each folder that lacks shards which it should have


def read_declarations(storage: Storage, shards: Sequence[Shard], *, whole_folders: bool) -> Declared:
    """`whole_folders` says that every shard of these folders was asked for."""
    files = [file for shard in shards for file in shard.files]
    folders = {parent(file.url) for file in files if not has_no_folder(file.url)}
    manifests = {folder: read_manifest(storage, folder) for folder in sorted(folders)}
    sizes = {folder: _declared_in(storage, folder, manifest) for folder, manifest in manifests.items()}
    declared = Declared([], next((found.classes for found in manifests.values() if found and found.classes), []))
    for number, shard in enumerate(shards):
        entries = [sizes.get(parent(file.url), {}).get(base_name(file.url), (None, None)) for file in shard.files]
        declared.counts.append(entries[0][0])
        for file, (count, size) in zip(shard.files, entries, strict=True):
            if size is not None and file.size not in (size, None):
                declared.resized.setdefault(number, []).append(
                    f"{shown(file.url)} has {file.size:,} bytes, and its manifest says {size:,} bytes and {count:,} "
                    f"samples (if it was changed on purpose, delete {MANIFEST})"
                )
    if whole_folders:
        declared.absent = list(_absent(files, manifests))
    return declared


def _absent(files: Sequence[File], manifests: dict[str, Manifest | None]) -> Iterator[str]:
    present: dict[str, set[str]] = defaultdict(set)
    series: dict[tuple[str, str, int], set[int]] = defaultdict(set)
    for file in files:
        present[parent(file.url)].add(name := base_name(file.url))
        if numbered := re.fullmatch(r"(.*?)(\d+)-of-(\d{1,9})\b.*", name):
            series[parent(file.url), numbered[1], int(numbered[3])].add(int(numbered[2]))
    for folder, manifest in manifests.items():
        if manifest and (names := [shard.name for shard in manifest.shards if shard.name not in present[folder]]):
            yield f"{shown(folder)} lacks {len(names):,} shards that its manifest lists: {listed(names, 5)}"
    for (folder, start, total), numbers in series.items():
        if len(numbers) < total:
            yield f"{shown(folder)} has {len(numbers):,} of the {total:,} shards {start}N-of-{total}"


def _declared_in(storage: Storage, folder: str, manifest: Manifest | None) -> dict[str, tuple[int, int | None]]:
    if manifest:
        return {shard.name: (shard.samples, shard.bytes) for shard in manifest.shards}
    found: dict[str, int] = {}
    # These files are other tools'; one that is laid out otherwise only costs a scan.
    with suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
        for split in _read_json(storage, f"{folder}/_info.json").get("splits", {}).values():
            found |= dict(zip(split["filenames"], map(int, split["shard_lengths"]), strict=True))
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        info = {} if found else _read_json(storage, f"{folder}/dataset_info.json")
        for split in info.get("splits", []):
            lengths = split["shardLengths"]
            for number, length in enumerate(lengths):
                found[f"{info['name']}-{split['name']}.tfrecord-{number:05d}-of-{len(lengths):05d}"] = int(length)
    return {name: (count, None) for name, count in found.items() if 0 <= count <= _MOST_SAMPLES}


def _read_json(storage: Storage, url: str) -> dict[str, Any]:
    return _as_json(storage.read_small(url), url)


def _as_json(content: bytes | None, url: str) -> dict[str, Any]:
    if content is None:
        return {}
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        _log.warning("Ignoring %s, so its shards are scanned: %s", shown(url), error)
        return {}
