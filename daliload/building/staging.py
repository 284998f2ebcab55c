"""A modality that several ranks write a shard at a time, and that appears only when it is whole."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from daliload.base.errors import spelt
from daliload.base.files import atomic, locked
from daliload.building.destination import ADDED, WORK
from daliload.building.shards import entry_of, write_manifest
from daliload.building.tars import member_blocks, tar_file
from daliload.sources.locating.declared import MANIFEST, Manifest, manifest_in


class Staging:
    """`job` is a digest of all that the shards depend on. The work of another job is never mixed with this one's."""

    def __init__(self, target: Path, job: str, shards: Sequence[str]) -> None:
        self.target = target
        self._job = ADDED + job
        self._shards = shards
        self._work = target.with_name(f"{WORK}-{target.name}.work")
        self._folder = self._work / job
        self._lock = target.with_name(f"{WORK}-{target.name}.lock")

    @property
    def is_published(self) -> bool:
        manifest = manifest_in(self.target)
        return bool(manifest and manifest.job == self._job)

    def claim(self, *, overwrite: bool) -> None:
        with locked(self._lock):
            old = list(self.target.glob("*"))
            if self.is_published:
                return
            if old and not (overwrite and all(path.suffix == ".tar" or path.name == MANIFEST for path in old)):
                raise ValueError(
                    f"{self.target} holds other results. Choose another name, or pass {spelt('overwrite', True)}."
                )
            if any(self._work.glob("*")) and not self._folder.exists():
                if not overwrite:
                    raise ValueError(
                        f"{self.target} has unfinished work of another model, other crops or other settings. Repeat "
                        f"that call, or pass {spelt('overwrite', True)}. All ranks of one run need the same weights."
                    )
                shutil.rmtree(self._work)
            self._folder.mkdir(parents=True, exist_ok=True)

    def _check_still_ours(self) -> None:
        if not self._folder.exists():
            raise ValueError(
                f"Another process has taken over {self.target}, with another model, other crops or other settings. "
                "All ranks of one run need the same weights."
            )

    def lacks(self, shard: str) -> bool:
        return not (self._folder / f".{shard}.done").exists() and not self.is_published

    def write(self, shard: str, members: Mapping[str, bytes], count: int, skipped: Sequence[str]) -> None:
        """`count` is how many samples the shard has in the set."""
        if not self.lacks(shard):
            return
        self._check_still_ours()
        with tar_file(self._folder / shard) as tar:
            for name, content in members.items():
                tar.writelines(member_blocks(name, content))
        with atomic(self._folder / f".{shard}.done", durable=True) as file:
            file.write(msgspec.json.encode([count, skipped]))

    def publish(self) -> bool:
        """Whether it is whole. The first rank to find so moves it in."""
        with locked(self._lock):
            if self.is_published:
                return True
            self._check_still_ours()
            if any(map(self.lacks, self._shards)):
                return False
            manifest = Manifest(samples=0, shards=[], job=self._job)
            for shard in self._shards:
                count, skipped = msgspec.json.decode((self._folder / f".{shard}.done").read_bytes())
                manifest.shards.append(entry_of(self._folder / shard, count))
                manifest.samples += count
                manifest.skipped += [{"input": key, "cause": "its image is bad"} for key in skipped]
            write_manifest(self._folder, manifest)
            shutil.rmtree(self.target, ignore_errors=True)
            self._folder.rename(self.target)
            for path in self.target.glob(".*.done"):
                path.unlink()
            self._work.rmdir()
            return True
