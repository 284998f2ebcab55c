"""Add a modality to existing shards, aligned by key."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from daliload.base.errors import DataError, listed
from daliload.base.parallel.processes import parallel_map
from daliload.building.copying.copies import stored_key
from daliload.building.destination import ADDED, WORK, exclusive
from daliload.building.scaling import InPixelsError
from daliload.building.shards import entry_of, write_manifest
from daliload.building.shrinking import Shrinker
from daliload.building.tars import member_blocks, tar_file
from daliload.sources.content.tar import NotTarError, list_tar
from daliload.sources.inventory import LeftOut
from daliload.sources.locating.declared import Manifest, ShardEntry, manifest_in
from daliload.sources.locating.walk import files_under, folders_in
from daliload.sources.pairing.members import Member, as_members, before_dots, by_stem, split_name


class Added(NamedTuple):
    source: str  # what a loader takes to read the set with its new modality
    samples: int
    missing: list[str]  # keys without a file
    unused: int  # files without a key


class PackedSet(NamedTuple):
    """A local folder of per-modality folders, which gains more; or one of tars, which gains folders beside it."""

    root: Path
    reference: Path  # a folder whose tars have the set's keys

    @classmethod
    def at(cls, shards: str | os.PathLike[str], without: str) -> "PackedSet":
        root = Path(shards).expanduser().absolute()
        folders = [root / name for name in ["", *(folders_in(str(root)) if root.is_dir() else ())] if name != without]
        for folder in sorted(folders, key=lambda folder: folder.name != "rgb"):
            if any(folder.glob("[!.]*.tar")):
                return cls(root, folder)
        raise DataError(f"{shards} holds no tars, and no folders of them. Give the folder of one split.")

    @property
    def beside(self) -> bool:
        return self.reference == self.root

    def folder_for(self, name: str) -> Path:
        return self.root.with_name(f"{self.root.name}_{name}") if self.beside else self.root / name

    def source(self) -> str:
        """What a loader takes to read the set with all that has been added to it."""
        if not self.beside:
            return str(self.root)
        tars = {path.name for path in self.root.glob("[!.]*.tar")}
        names = [self.root.name]
        for name in folders_in(str(self.root.parent)):
            manifest = manifest_in(self.root.parent / name) if name.startswith(f"{self.root.name}_") else None
            # A set that was packed by itself has a job.
            if manifest and {shard.name for shard in manifest.shards} == tars and manifest.job[:6] in ("", ADDED):
                names.append(name)
        return f"{self.root.parent}/[{','.join(names)}]" if len(names) > 1 else str(self.root)


def check_modality_name(setting: str, name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[^\W_][\w@+=-]*", name):
        raise ValueError(f"{setting}={name!r} must be a modality's name, such as depth or tok_depth@224.")


def add_modality(files: str, shards: str, name: str, *, workers: int, skip: bool, overwrite: bool) -> Added:
    check_modality_name("add", name)
    packed = PackedSet.at(shards, without=name)
    target = packed.folder_for(name)
    loose = _files_by_key(os.path.abspath(os.path.expanduser(files)))
    manifest = manifest_in(packed.root)
    if manifest and manifest.max_side:
        _check_against_shrunk(name, loose.values(), manifest.max_side, shards)
    known = {stored_key(stem): member for stem, member in loose.items()} | loose
    staging = target.parent / f"{WORK}-{target.name}"

    def write(shard: Path) -> tuple[ShardEntry, list[str]]:
        """And the keys that have no file."""
        keys = _keys(shard, several=packed.beside)
        with tar_file(staging / shard.name) as tar:
            for key in filter(known.__contains__, keys):
                stem = f"{key}.{name}" if packed.beside else key
                tar.writelines(member_blocks(f"{stem}.{known[key].name.ending}", Path(known[key].path).read_bytes()))
        entry = entry_of(staging / shard.name, len(keys))
        return entry, [key for key in keys if key not in known]

    with exclusive(target.parent):
        old = list(target.glob("*"))
        if old and not (overwrite and all(path.suffix == ".tar" or path.name == "manifest.json" for path in old)):
            raise ValueError(f"{target} exists. Choose another name, or replace its shards with overwrite=true.")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        tars = sorted(packed.reference.glob("[!.]*.tar"))
        results = list(
            tqdm(parallel_map(write, tars, workers), f"Adding {name}", len(tars), False, unit="shard", disable=None)
        )
        entries = [entry for entry, _ in results]
        missing = [key for _, keys in results for key in keys]
        samples = sum(entry.samples for entry in entries)
        if len(missing) == samples or (missing and not skip):
            shutil.rmtree(staging)
            raise DataError(
                f"{files} has no file for {len(missing)} of the {samples} keys: {listed(map(repr, missing), 5)}. "
                "Name each file KEY.ext, or go on without them with on_error=skip."
            )
        skipped = [{"input": key, "cause": "no file has this key"} for key in missing]
        write_manifest(staging, Manifest(samples=samples, shards=entries, skipped=skipped))
        shutil.rmtree(target, ignore_errors=True)
        staging.rename(target)
    return Added(packed.source(), samples, missing, max(0, len(loose) - samples + len(missing)))


def _files_by_key(folder: str) -> dict[str, Member]:
    files = [(inside, path, None) for inside, path in files_under(folder, LeftOut())]
    groups = by_stem(as_members(files, (), LeftOut()))
    for members in groups.values():
        if len(members) > 1:
            raise DataError(f"{listed(member.path for member in members)} have one key. Add each kind by itself.")
    return {key: members[0] for key, members in groups.items()}


def _check_against_shrunk(name: str, files: Iterable[Member], max_side: int, shards: str) -> None:
    """Boxes and maps that were made for the original photos do not fit the shrunk ones."""
    for file in files:
        path = file.path
        members = {f"{name}.{file.name.ending}": Path(path).read_bytes()}
        try:
            fits = Shrinker(max_side, None)(members) == members
        except InPixelsError:
            fits = False
        if not fits:
            raise DataError(
                f"The images of {shards} were shrunk to max_side={max_side}, and {path} is larger, or has boxes or "
                "crops in pixels. Pack the original images again, with these files beside them."
            )


def _keys(shard: Path, *, several: bool) -> list[str]:
    """In a tar of several modalities, a key ends at the first dot of its last name."""
    try:
        listing = list_tar(str(shard))
    except NotTarError:
        raise DataError(f"{shard} is not a tar file. Copy it again.") from None
    if listing.damage:
        raise DataError(f"{shard} is incomplete: {listing.damage}. Copy it again.")
    stems = [name.stem for path, _, _ in listing.members if (name := split_name(os.fsdecode(path)))]
    return list(dict.fromkeys(before_dots(stem) if several else stem for stem in stems))
