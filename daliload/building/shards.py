"""The second phase: tars and their manifests."""

import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import webdataset

from daliload.base.arrays import Array
from daliload.base.files import atomic
from daliload.building.chunks import read_example
from daliload.building.examples import modality_of
from daliload.sources.locating.declared import MANIFEST, Manifest


@contextmanager
def tar_writer(path: Path) -> Iterator[Any]:
    # A fixed time makes the bytes the same in every run.
    with (
        atomic(path, durable=True) as file,
        webdataset.TarWriter(file, "", "", 0o644, encoder=False, mtime=0) as writer,
    ):
        # DALI's reader knows GNU's long names but not PAX's, and TarWriter ignores its own `format` argument.
        writer.tarstream.format = tarfile.GNU_FORMAT
        yield writer


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.tar"


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic(folder / MANIFEST, durable=True) as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


@dataclass(frozen=True)
class ShardWriter:
    chunks: Path
    staging: Path
    folders: tuple[str, ...]  # the modalities, or "" for one tar a shard

    def __call__(self, job: tuple[int, Array]) -> int:
        number, entries = job
        paths = {folder: self.staging / folder / shard_name(number) for folder in self.folders}
        if not all(path.exists() for path in paths.values()):
            with ExitStack() as stack:
                writers = {folder: stack.enter_context(tar_writer(path)) for folder, path in paths.items()}
                for entry in entries:
                    key, members = read_example(self.chunks, entry)
                    if "" in writers:
                        writers[""].write({"__key__": key, **members})
                        continue
                    for name, content in members.items():
                        extension = name.partition(".")[2]
                        writers[modality_of(name)].write(
                            {"__key__": key, name if extension in ("", "gz") else extension: content}
                        )
        return len(entries)
