"""What the files that have been found are: their format, and what is declared of each."""

from collections.abc import Callable, Sequence

from daliload.base.errors import DataError, listed
from daliload.sources.content.extensions import ARCHIVES, extension_of
from daliload.sources.layout import Shard
from daliload.sources.locating import declared
from daliload.sources.locating.tree import format_of
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown


def format_among(asked: str, urls: Sequence[str]) -> str:
    if asked == "folders":
        raise ValueError('format="folders" needs a folder as the path, not files.')
    if asked != "auto":
        return asked
    formats = {format_of(url): url for url in urls}
    if None in formats and (command := ARCHIVES.get(extension_of(base_name(url := formats[None])))):
        raise DataError(f"{shown(url)} is an archive that cannot be read in place. Unpack it: {command}")
    if len(names := {format or "webdataset" for format in formats}) > 1:
        raise DataError(f"The source mixes {listed(sorted(names))} files. Narrow the pattern, as in '*.tar'.")
    return names.pop()


def shard_of(
    request: Request,
    listing_of: Callable[[str], declared.Listed | None],
    files: tuple[File, ...],
    folders: tuple[str, ...],
) -> Shard:
    counts, changed = [], ""
    for file in files:
        listing = None if has_no_folder(file.url) else listing_of(parent(file.url))
        count, size = listing.shards.get(base_name(file.url), (None, None)) if listing else (None, None)
        counts.append(count)
        if size is not None and file.size not in (size, None):
            changed = (
                f"{shown(file.url)} has {file.size:,} bytes, and its manifest says {size:,} bytes and {count:,} "
                f"samples (if it was changed on purpose, delete {declared.MANIFEST})"
            )
    return Shard(files, folders, request.source.samples_per_shard or counts[0], changed)
