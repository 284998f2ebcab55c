"""What data says of itself: our manifest, a Hub card, and the files of `datasets`, WebDataset and TensorFlow Datasets.

One that is there and cannot be read is refused, since the names of the files might say otherwise.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from daliload.base.errors import DataError, listed, spelt, suggestion
from daliload.sources.storage.storage import Storage
from daliload.sources.storage.urls import base_name, parent, shown

MANIFEST = "manifest.json"
_FORMAT, _VERSION = "daliload", 1
_MOST_SAMPLES = 2**40  # in one shard
_SERIES = re.compile(r"(.*?)(\d+)-of-(\d{1,9})\b")
_FAULTS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, yaml.YAMLError)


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
    order: str = ""  # a digest of the keys in their order, if known


class Listed(NamedTuple):
    """The shards that a file beside them lists."""

    by: str
    shards: dict[str, tuple[int, int | None]]  # each one's samples, and its bytes if they are known
    splits: dict[str, list[str]] = {}
    manifest: Manifest | None = None


def _unreadable(url: str, error: object) -> DataError:
    cause = " ".join(str(error).split())[:200]
    return DataError(f"{shown(url)} describes this data, and cannot be read ({cause}). Restore it, or delete it.")


def _document(content: bytes | None, url: str) -> dict[str, Any]:
    try:
        document = {} if content is None else json.loads(content)
    except _FAULTS as error:
        raise _unreadable(url, error) from None
    return document if isinstance(document, dict) else {}


def manifest_in(folder: Path) -> Manifest | None:
    """That of a local folder."""
    path = folder / MANIFEST
    return _as_manifest(path.read_bytes() if path.is_file() else None, str(path))


def _as_manifest(content: bytes | None, url: str) -> Manifest | None:
    document = _document(content, url)
    if document.get("format") != _FORMAT:
        return None
    if isinstance(version := document.get("version"), int) and version > _VERSION:
        raise DataError(f"{shown(url)} has version {version}, which is newer than this daliload. Upgrade it.")
    try:
        manifest = msgspec.convert(document, Manifest)
    except msgspec.ValidationError as error:
        raise _unreadable(url, error) from None
    if not all(re.fullmatch(r"\w[\w.@+-]*", shard.name) for shard in manifest.shards):
        raise _unreadable(url, "a shard needs a plain file name")
    return manifest


def listed_in(storage: Storage, folder: str) -> Listed | None:
    for name, read in ((MANIFEST, None), ("_info.json", _of_webdataset), ("dataset_info.json", _of_tensorflow)):
        content = storage.read_small(url := f"{folder.rstrip('/')}/{name}")
        if read:
            try:
                splits = read(_document(content, url))
            except _FAULTS as error:
                raise _unreadable(url, repr(error)) from None
            counts = {shard: (int(count), None) for own in splits.values() for shard, count in own.items()}
            found = Listed(url, dict(counts), {split: list(own) for split, own in splits.items()})
        else:
            manifest = _as_manifest(content, url)
            sizes = {shard.name: (shard.samples, shard.bytes) for shard in manifest.shards} if manifest else {}
            found = Listed(url, dict(sizes), manifest=manifest)
        if not all(0 <= count <= _MOST_SAMPLES for count, _ in found.shards.values()):
            raise _unreadable(url, "a shard's count is absurd")
        if found.shards:
            return found
    return None


def _of_webdataset(info: dict[str, Any]) -> dict[str, dict[str, int]]:
    splits = {name: own for name, own in info.get("splits", {}).items() if "shard_lengths" in own}
    return {
        name: dict(zip(own["filenames"], map(int, own["shard_lengths"]), strict=True)) for name, own in splits.items()
    }


def _of_tensorflow(info: dict[str, Any]) -> dict[str, dict[str, int]]:
    """`datasets` writes a file of the same name, whose splits are no list."""
    found = {}
    for split in info["splits"] if isinstance(info.get("splits"), list) else ():
        counts, start = split.get("shardLengths", ()), f"{info['name']}-{split['name']}.tfrecord"
        found[split["name"]] = {f"{start}-{n:05d}-of-{len(counts):05d}": int(count) for n, count in enumerate(counts)}
    return found


def saved_files(storage: Storage, folder: str) -> list[str]:
    """Those of `save_to_disk`, whose folder also collects the results of `map` and `filter`."""
    url = f"{folder}/state.json"
    try:
        files = _document(storage.read_small(url), url).get("_data_files", ())
        return [f"{folder}/{base_name(file['filename'])}" for file in files]
    except _FAULTS as error:
        raise _unreadable(url, repr(error)) from None


def card_config(storage: Storage, folder: str, asked: str | None) -> tuple[str, dict[str, list[str]]] | None:
    """Of the config that is read: its folder, and each split's patterns if it has any. None without configs."""
    url = f"{folder}/README.md"
    text = (storage.read_small(url) or b"").decode("utf-8-sig", "replace")
    head = re.match(r"\s*---\s*\n(.*?)\n---", text, re.DOTALL)
    if not head or not re.search(r"^configs:", head[1], re.MULTILINE):
        return None
    try:
        # Older cards list bare names, which declare no files.
        entries = [own for own in yaml.safe_load(head[1])["configs"] or () if not isinstance(own, str)]
        if not (configs := {str(own["config_name"]): own for own in entries}):
            return None
        defaults = [name for name, own in configs.items() if own.get("default") or name == "default"]
        name = asked or (defaults or [*configs] * (len(configs) == 1) or [""])[0]
        if name not in configs:
            fix = (
                suggestion(asked, configs) if asked else f"Choose one: {spelt('storage.config', next(iter(configs)))}."
            )
            raise DataError(f"{shown(url)} declares the configs {listed(configs)}. {fix}")
        files, inner = configs[name].get("data_files", []), configs[name].get("data_dir", "")
        splits: dict[str, list[str]] = defaultdict(list)
        for entry in [files] if isinstance(files, str) else files:
            split, paths = ("train", entry) if isinstance(entry, str) else (str(entry["split"]), entry["path"])
            splits[split] += [paths] if isinstance(paths, str) else paths
        if any(".." in path.split("/") for own in ([inner], *splits.values()) for path in own):
            raise ValueError("a path leads out of its folder")
    except _FAULTS as error:
        raise _unreadable(url, repr(error)) from None
    inner = f"{folder}/{inner}".removesuffix("/.").rstrip("/")
    return inner, {split: [f"{inner}/{path.removeprefix('./')}" for path in own] for split, own in splits.items()}


def absent_from_series(urls: Sequence[str]) -> list[str]:
    """What names such as train-00001-of-00003 say is missing. Two such series of one name are refused."""
    series: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for url in urls:
        if "-of-" in url and (numbered := _SERIES.match(base_name(url))):
            series[f"{shown(parent(url))}/{numbered[1]}"][int(numbered[3])].add(numbered[2])
    for start, totals in series.items():
        if len(totals) > 1:
            raise DataError(
                f"{start}* has several series of shards, of {listed(sorted(totals))}; one may be left from an older "
                f"upload. Name the one to read, as in {start}*-of-{max(totals):05d}*."
            )
    wholes = [(start, total, len(numbers)) for start, own in series.items() for total, numbers in own.items()]
    return [
        f"{total - have:,} of the {total:,} shards {start}N-of-{total}" for start, total, have in wholes if have < total
    ]
