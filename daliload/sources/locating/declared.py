"""What data says of itself: our manifest, a Hub card, and the files of `datasets`, WebDataset and TensorFlow Datasets.

One that is there and cannot be read is refused, since the names of the files might say otherwise.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from daliload.base.config import parse_card
from daliload.base.errors import DataError, listed, spelt, suggestion
from daliload.sources.storage.storage import Storage
from daliload.sources.storage.urls import base_name, parent, shown

MANIFEST = "manifest.json"
_FORMAT, _VERSION = "daliload", 1
_MOST_SAMPLES = 2**40  # in one shard
_SERIES = re.compile(r"(.*?)(\d+)-of-(\d{1,9})\b")
_CARD_HEAD = re.compile(rb"(?:\xef\xbb\xbf)?\s*---\s*\n(.*?)\n---", re.DOTALL)
_FAULTS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, yaml.YAMLError)


class ShardEntry(msgspec.Struct):
    name: str
    samples: int
    bytes: int
    hash: str = ""  # of its content, if known


class Column(msgspec.Struct, omit_defaults=True):
    """One of the table that was packed."""

    classes: list[str] = []  # the name of each label, if it holds labels or objects
    stored: list[str] = []  # what its numbers stand for, if they are numbered otherwise
    found: bool = False  # whether the classes are only the different cells, which may each be a list of several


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
    found: bool = False  # as a column's, for `classes`
    columns: dict[str, Column] = {}  # if each sample is a table's row, which its KEY.json holds
    episodes: dict[str, Any] = {}  # their `Description`, if the samples are episodes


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


def is_ours(content: bytes | None) -> bool:
    """Whether a manifest.json is one that `pack` wrote."""
    return bool(content and re.match(rb'\s*\{\s*"format":\s*"daliload"', content))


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
    readers: dict[str, Callable[[bytes | None, str], Listed]] = {
        MANIFEST: _listed_by_manifest,
        "_info.json": partial(_listed_by_split, _of_webdataset),
        "dataset_info.json": partial(_listed_by_split, _of_tensorflow),
    }
    for name, read in readers.items():
        url = f"{folder.rstrip('/')}/{name}"
        listing = read(storage.read_small(url), url)
        if not all(0 <= count <= _MOST_SAMPLES for count, _ in listing.shards.values()):
            raise _unreadable(url, "a shard's count is absurd")
        if listing.shards:
            return listing
    return None


def _listed_by_manifest(content: bytes | None, url: str) -> Listed:
    manifest = _as_manifest(content, url)
    shards = manifest.shards if manifest else []
    return Listed(url, {shard.name: (shard.samples, shard.bytes) for shard in shards}, manifest=manifest)


def _listed_by_split(read: Callable[[Any], dict[str, dict[str, int]]], content: bytes | None, url: str) -> Listed:
    try:
        counts = read(_document(content, url))
    except _FAULTS as error:
        raise _unreadable(url, repr(error)) from None
    return Listed(
        url,
        {shard: (count, None) for shards in counts.values() for shard, count in shards.items()},
        {split: list(shards) for split, shards in counts.items()},
    )


def _of_webdataset(info: dict[str, Any]) -> dict[str, dict[str, int]]:
    counts = {}
    for name, split in info.get("splits", {}).items():
        if "shard_lengths" in split:
            counts[name] = dict(zip(split["filenames"], map(int, split["shard_lengths"]), strict=True))
    return counts


def _of_tensorflow(info: dict[str, Any]) -> dict[str, dict[str, int]]:
    """`datasets` writes a file of the same name, whose splits are no list."""
    if not isinstance(info.get("splits"), list):
        return {}
    counts = {}
    for split in info["splits"]:
        lengths = split.get("shardLengths", ())
        start = f"{info['name']}-{split['name']}.tfrecord"
        names = [f"{start}-{number:05d}-of-{len(lengths):05d}" for number in range(len(lengths))]
        counts[split["name"]] = dict(zip(names, map(int, lengths), strict=True))
    return counts


def saved_files(storage: Storage, folder: str) -> list[str]:
    """Those of `save_to_disk`, whose folder also collects the results of `map` and `filter`."""
    url = f"{folder}/state.json"
    try:
        files = _document(storage.read_small(url), url).get("_data_files", ())
        return [f"{folder}/{base_name(file['filename'])}" for file in files]
    except _FAULTS as error:
        raise _unreadable(url, repr(error)) from None


class Config(NamedTuple):
    """One of a Hub card's."""

    folder: str
    patterns: dict[str, list[str]]  # of each split's files, if it names any


def card_config(storage: Storage, folder: str, asked: str | None) -> Config | None:
    """The config that is read. None if the card has none."""
    url = f"{folder}/README.md"
    head = _CARD_HEAD.match(storage.read_small(url) or b"")
    if not head or not re.search(rb"^configs:", head[1], re.MULTILINE):
        return None
    try:
        # Older cards list bare names, which declare no files.
        entries = [entry for entry in parse_card(head[1])["configs"] or () if not isinstance(entry, str)]
        configs = {str(entry["config_name"]): entry for entry in entries}
        return _as_config(folder, configs[_config_name(url, configs, asked)]) if configs else None
    except _FAULTS as error:
        raise _unreadable(url, repr(error)) from None


def _config_name(url: str, configs: dict[str, Any], asked: str | None) -> str:
    declared = f"{shown(url)} declares the configs {listed(configs)}."
    if asked:
        if asked not in configs:
            raise DataError(f"{declared} {suggestion(asked, configs)}")
        return asked
    for name, config in configs.items():
        if config.get("default") or name == "default" or len(configs) == 1:
            return name
    raise DataError(f"{declared} Choose one: {spelt('storage.config', next(iter(configs)))}.")


def _as_config(folder: str, config: dict[str, Any]) -> Config:
    patterns = defaultdict(list)
    for entry in _as_list(config.get("data_files", [])):
        if isinstance(entry, str):
            patterns["train"].append(entry)
        else:
            patterns[str(entry["split"])] += _as_list(entry["path"])
    inner = config.get("data_dir", "")
    if any(".." in path.split("/") for paths in ([inner], *patterns.values()) for path in paths):
        raise ValueError("a path leads out of its folder")
    folder = f"{folder}/{inner}".removesuffix("/.").rstrip("/")
    whole = {split: [f"{folder}/{path.removeprefix('./')}" for path in paths] for split, paths in patterns.items()}
    return Config(folder, whole)


def _as_list(paths: Any) -> Any:
    return [paths] if isinstance(paths, str) else paths


def absent_from_series(urls: Sequence[str]) -> list[str]:
    """What names such as train-00001-of-00003 say is missing. Two such series of one name are refused."""
    series: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))  # numbers, by name and total
    for url in urls:
        if "-of-" in url and (numbered := _SERIES.match(base_name(url))):
            start, number, total = numbered.groups()
            series[f"{shown(parent(url))}/{start}"][int(total)].add(number)
    absent = []
    for start, totals in series.items():
        if len(totals) > 1:
            raise DataError(
                f"{start}* has several series of shards, of {listed(sorted(totals))}; one may be left from an older "
                f"upload. Name the one to read, as in {start}*-of-{max(totals):05d}*."
            )
        ((count, numbers),) = totals.items()
        if len(numbers) < count:
            absent.append(f"{count - len(numbers):,} of the {count:,} shards {start}N-of-{count}")
    return absent
