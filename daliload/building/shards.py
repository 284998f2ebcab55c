"""The second phase: tars and their manifests."""

import tarfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from daliload.base.arrays import Array
from daliload.base.files import atomic
from daliload.building.chunks import read_example
from daliload.building.examples import as_stored
from daliload.sources.locating.declared import MANIFEST, Manifest


class TarWriter:
    """A fixed time and owner make the bytes the same in every run."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def add(self, name: str, content: bytes) -> None:
        header = tarfile.TarInfo(name)
        header.size = len(content)
        # DALI's reader knows GNU's long names, but not PAX's.
        self._file.write(header.tobuf(tarfile.GNU_FORMAT, "utf-8"))
        self._file.write(content)
        self._file.write(bytes(-len(content) % tarfile.BLOCKSIZE))

    def end(self) -> None:
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))
        self._file.write(bytes(-self._file.tell() % tarfile.RECORDSIZE))


@contextmanager
def tar_writer(path: Path) -> Iterator[TarWriter]:
    with atomic(path, durable=True) as file:
        writer = TarWriter(file)
        yield writer
        writer.end()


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
                    for folder, name, content in as_stored(key, members, per_modality="" not in writers):
                        writers[folder].add(name, content)
        return len(entries)
