"""Sample counts that are written down beside the shards: ours, Hugging Face's and TensorFlow Datasets'."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from daliload.base.errors import DataError
from daliload.sources.storage.storage import File, Storage
from daliload.sources.storage.urls import base_name, is_web, parent, shown

MANIFEST = "manifest.json"
_FORMAT, _VERSION = "daliload", 1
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
        if any(shard.samples < 0 or not re.fullmatch(r"\w[\w.@+-]*", shard.name) for shard in manifest.shards):
            raise msgspec.ValidationError("a shard needs a plain file name and a count")
        return manifest
    except msgspec.ValidationError as error:
        _log.warning("Ignoring %s: %s", shown(url), error)
        return None


def declared_counts(storage: Storage, files: Sequence[File]) -> list[int | None]:
    """The count that a file beside it declares for each shard, if any."""
    declared: dict[str, dict[str, tuple[int, int | None]]] = {}
    counts = []
    for file in files:
        folder = parent(file.url)
        if folder not in declared:
            signed = is_web(file.url) and "?" in file.url
            declared[folder] = {} if signed or file.url.startswith("pipe:") else _declared_in(storage, folder)
        count, size = declared[folder].get(base_name(file.url), (None, None))
        if size is not None and file.size not in (size, None):
            count = None  # The shard has changed since, so it is scanned.
        counts.append(count)
    return counts


def _declared_in(storage: Storage, folder: str) -> dict[str, tuple[int, int | None]]:
    if manifest := read_manifest(storage, folder):
        return {shard.name: (shard.samples, shard.bytes) for shard in manifest.shards}
    found: dict[str, int] = {}
    # These files are other tools'; one that is laid out otherwise only costs a scan.
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        for split in _read_json(storage, f"{folder}/_info.json").get("splits", {}).values():
            found |= dict(zip(split["filenames"], map(int, split["shard_lengths"]), strict=True))
    with suppress(KeyError, TypeError, ValueError):
        info = {} if found else _read_json(storage, f"{folder}/dataset_info.json")
        for split in info.get("splits", []):
            lengths = split["shardLengths"]
            for number, length in enumerate(lengths):
                found[f"{info['name']}-{split['name']}.tfrecord-{number:05d}-of-{len(lengths):05d}"] = int(length)
    return {name: (count, None) for name, count in found.items() if count >= 0}


def _read_json(storage: Storage, url: str) -> dict[str, Any]:
    return _as_json(storage.read_small(url), url)


def _as_json(content: bytes | None, url: str) -> dict[str, Any]:
    if content is None:
        return {}
    try:
        return msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=dict)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        _log.warning("Ignoring %s, so its shards are scanned: %s", shown(url), error)
        return {}
