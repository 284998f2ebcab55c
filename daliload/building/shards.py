"""The second phase: tars and their manifests."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from daliload.base.arrays import Array
from daliload.base.files import atomic, content_hash
from daliload.building.chunks import read_example
from daliload.building.tars import tar_file
from daliload.sources.locating.declared import MANIFEST, Manifest, ShardEntry


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.tar"


def entry_of(shard: Path, samples: int) -> ShardEntry:
    return ShardEntry(shard.name, samples, shard.stat().st_size, content_hash(shard))


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic(folder / MANIFEST, durable=True) as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


@dataclass(frozen=True)
class ShardWriter:
    chunks: Path
    staging: Path
    folders: tuple[str, ...]  # the modalities, or "" for one tar a shard

    def __call__(self, job: tuple[int, Array]) -> dict[str, ShardEntry]:
        """Returns the shard's entry for each folder."""
        number, entries = job
        paths = {folder: self.staging / folder / shard_name(number) for folder in self.folders}
        if not all(path.exists() for path in paths.values()):
            with ExitStack() as stack:
                tars = {folder: stack.enter_context(tar_file(path)) for folder, path in paths.items()}
                for _, _, chunk, offset, size in entries.tolist():
                    for folder, blocks in read_example(self.chunks, chunk, offset, size).blocks:
                        tars[folder].write(blocks)
        return {folder: entry_of(path, len(entries)) for folder, path in paths.items()}
