"""The files under a local folder."""

import os
from array import array
from collections.abc import Iterator
from contextlib import suppress

from daliload.base.errors import DataError
from daliload.base.identity import identity
from daliload.sources.content.extensions import is_hidden, is_image, is_video
from daliload.sources.inventory import LeftOut
from daliload.sources.storage.storage import Storage


def walk(root: str, left_out: LeftOut) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `root` with its files, both sorted. Links are followed, but not in circles."""

    def descend(folder: str, above: frozenset[str]) -> Iterator[tuple[str, list[str]]]:
        real = os.path.realpath(folder)
        if real in above:
            left_out.add(folder, "a link to a folder above it", data=False, folder=True)
            return
        try:
            entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(folder))
        except OSError as error:
            raise DataError(f"The folder {folder} cannot be read: {error.strerror}. Check the path.") from None
        yield folder, [name for name, is_folder in entries if not is_folder]
        for name in (name for name, is_folder in entries if is_folder):
            if is_hidden(name):
                left_out.add(os.path.join(folder, name), "hidden", data=False, folder=True)
            else:
                yield from descend(os.path.join(folder, name), above | {real})

    return descend(root, frozenset())


def files_under(root: str, left_out: LeftOut) -> Iterator[tuple[str, str]]:
    """Each file's path from `root`, and its whole path."""
    for folder, files in walk(root, left_out):
        prefix = folder[len(root) :].strip("/")
        for file in files:
            yield f"{prefix}/{file}" if prefix else file, os.path.join(folder, file)


def folders_in(root: str) -> list[str]:
    return sorted(entry.name for entry in os.scandir(root) if entry.is_dir() and not is_hidden(entry.name))


def folder_times(storage: Storage, roots: list[str]) -> dict[bytes, int]:
    """When each folder last changed. The list of folders is cached, and listed anew only if one of them has changed."""

    def listed() -> dict[bytes, int]:
        folders = [folder for root in roots for folder, _ in walk(root, LeftOut())]
        return {os.fsencode(folder): os.stat(folder).st_mtime_ns for folder in folders}

    def unchanged(known: dict[bytes, int]) -> bool:
        return all(os.path.isdir(folder) and os.stat(folder).st_mtime_ns == time for folder, time in known.items())

    return storage.remembered(("visible folders", roots), dict[bytes, int], listed, unchanged)


def files_version(storage: Storage, roots: list[str], *, images: bool = False) -> str:
    """Changes when a file is edited in place, which its folder's time does not show. Images count only if asked."""

    def listed() -> list[bytes]:
        paths = (path for root in roots for _, path in files_under(root, LeftOut()))
        return [os.fsencode(path) for path in paths if images or not (is_image(path) or is_video(path))]

    slot = "files", roots, images
    stamps = array("q")
    for path in storage.remembered((slot, folder_times(storage, roots)), list[bytes], listed, slot=slot):
        with suppress(OSError):
            status = os.stat(path)
            stamps.extend((status.st_size, status.st_mtime_ns))
    return identity(stamps.tobytes())
