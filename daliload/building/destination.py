"""A split's folder: whose data it holds, and how new shards take their place in it."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from daliload.base.errors import DataError
from daliload.base.files import atomic, is_full_disk, locked
from daliload.building.examples import MODULUS, hash_of
from daliload.building.shards import write_manifest
from daliload.sources.content.tar import NotTarError, list_tar
from daliload.sources.locating.declared import MANIFEST, Manifest, ShardEntry, manifest_in

WORK = ".pack"
ADDED = "added:"  # begins the job of a modality that was computed for an existing set
_OURS = re.compile(rf"shard-\d+\.tar|{re.escape(MANIFEST)}")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """For writing into a folder."""
    with blaming_a_full_disk(folder), ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(locked(folder / ".pack.lock", wait=False))
        except BlockingIOError:
            raise ValueError(
                f"Another process is packing into {folder}. Wait for it, or choose another folder."
            ) from None
        stack.callback((folder / ".pack.lock").unlink, missing_ok=True)
        yield


@contextmanager
def blaming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full_disk(error):
            raise
        raise DataError(
            f"There is no room left for {folder} ({error.strerror}). Packing needs twice the set's size for a while. "
            "Free some space, and make the same call, which goes on from what is finished."
        ) from None


class Destination:
    """Unfinished work lies in a hidden folder, so that a loader never takes half a set for a whole one."""

    def __init__(self, folder: Path, call: str) -> None:
        """`call` is a digest of the settings that the shards depend on."""
        self.folder = folder
        self.work = folder / WORK
        self._call = call

    def finished(self) -> Manifest | None:
        manifest = manifest_in(self.folder)
        return manifest if manifest and manifest.job.startswith(self._call) else None

    def is_resumed(self) -> bool:
        with suppress(FileNotFoundError):
            return (self.work / "call").read_text() == self._call
        return False

    def claim(self, *, overwrite: bool) -> None:
        files = self._files()
        begun = (self.work / "call").exists()  # A kill may have come before the manifests.
        ours = {folder for folder in {path.parent for path in files} if begun or manifest_in(folder)}
        if foreign := [path for path in files if not _OURS.fullmatch(path.name) or path.parent not in ours]:
            raise self.taken(f"holds {foreign[0].relative_to(self.folder)}, which pack never replaces", "")
        if self.is_resumed():
            return
        if not overwrite and (files or begun):
            raise self.taken("holds other shards" if files else "holds the unfinished work of another call")
        if computed := self._computed():
            raise ValueError(
                f"{computed} was computed from the shards of {self.folder}, and would not fit new ones. "
                "Choose another folder, or delete all that precompute has added."
            )
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(parents=True)
        with atomic(self.work / "call", durable=True) as file:
            file.write(self._call.encode())

    def taken(self, why: str, fix: str = ", or pass overwrite=True") -> ValueError:
        return ValueError(f"{self.folder} {why}. Choose another folder{fix}.")

    def publish(
        self, staging: Path, folders: Sequence[str], entries: list[dict[str, ShardEntry]], manifest: Manifest
    ) -> Manifest:
        """Move the shards in. The split's own manifest comes last, and marks it finished."""
        for path in sorted(self._files(), key=lambda path: path != self.folder / MANIFEST):
            path.unlink()
            if path.parent != self.folder and not any(path.parent.iterdir()):
                path.parent.rmdir()
        for folder in folders:
            (self.folder / folder).mkdir(exist_ok=True)
            shards = [of_shard[folder] for of_shard in entries]
            for shard in shards:
                os.replace(staging / folder / shard.name, self.folder / folder / shard.name)
            if folder:
                own = Manifest(samples=manifest.samples, shards=shards, classes=manifest.classes, order=manifest.order)
                own.found = manifest.found
                write_manifest(self.folder / folder, own)
            else:
                manifest.shards = shards
        write_manifest(self.folder, manifest)
        return manifest

    def content(self) -> int:
        """The sum of the hashes of all members that are stored here, without what has been added to the set."""
        total = 0
        for path in self._files():
            folder = "" if path.parent == self.folder else path.parent.name
            if path.suffix == ".tar" and not (folder and _was_added(path.parent)):
                total += sum(hash_of(folder, name, content) for name, content in _members_of(path))
        return total % MODULUS

    def drop_chunks(self) -> None:
        for path in self.work.glob("*"):
            if path.is_dir():
                shutil.rmtree(path)

    def _computed(self) -> Path | None:
        """A folder that `precompute` has put inside or beside this one."""
        beside = [path for path in self.folder.parent.glob("*") if path.name.startswith(f"{self.folder.name}_")]
        for folder in filter(Path.is_dir, sorted([*self.folder.glob("[!.]*"), *beside])):
            if (manifest := manifest_in(folder)) and manifest.job.startswith(ADDED):
                return folder
        return None

    def _files(self) -> list[Path]:
        """What a loader would see here."""
        found = [path for pattern in ("[!.]*", "[!.]*/[!.]*") for path in self.folder.glob(pattern)]
        return [path for path in found if not path.is_dir() or path.parent != self.folder]


def _was_added(folder: Path) -> bool:
    """`pack` itself gives the folder of each modality the order of its keys."""
    manifest = manifest_in(folder)
    return bool(manifest and (manifest.job.startswith(ADDED) or not manifest.order))


def _members_of(tar: Path) -> Iterator[tuple[str, bytes]]:
    with suppress(NotTarError), open(tar, "rb") as file:
        for name, offset, size in list_tar(str(tar)).members:
            yield os.fsdecode(name), os.pread(file.fileno(), size, offset)
