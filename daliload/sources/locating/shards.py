"""From the files that have been found to shards: their format, their versions, and what is declared of each."""

from collections.abc import Callable, Collection, Sequence

from daliload.base.errors import DataError, listed, spelt
from daliload.base.identity import digest
from daliload.sources.content.extensions import ARCHIVES, extension_of
from daliload.sources.inventory import LeftOut
from daliload.sources.layout import Root, Shard
from daliload.sources.locating import declared
from daliload.sources.locating.tree import format_of
from daliload.sources.locating.walk import files_version, folder_times
from daliload.sources.request import Request
from daliload.sources.storage.storage import File
from daliload.sources.storage.urls import base_name, has_no_folder, parent, shown

_Listings = Callable[[str], declared.Listed | None]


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


def loose_shard(request: Request, trees: list[Root], only: Collection[str]) -> Shard:
    """Loose files are one shard, which changes with any of their folders."""
    roots = [path for root in trees for path in root.paths]
    # An index holds the names of labels, and a filter what it has read in JSON files.
    edits = (request.names.with_role("label") or request.source.where) and files_version(request.storage, roots)
    times = folder_times(request.storage, roots)
    version = digest(trees, sorted(only), request.source.max_samples, times, edits)
    return Shard((File(trees[0].paths[0], None, version),))


def found_shards(
    request: Request, places: Sequence[Root], absent: Sequence[str], listing_of: _Listings, left_out: LeftOut
) -> tuple[Shard, ...]:
    """`absent` are those that a manifest or a series has, and its folder lacks."""
    urls = [url for place in places for url in place.paths]
    files = dict(zip(urls, request.storage.stat_all(urls), strict=True))
    missing = [shown(url) for url, file in files.items() if file is None]
    whole = [(place, own) for place in places if all(own := [files[url] for url in place.paths])]
    if len(missing) == len(files):
        raise DataError(
            f"The source matches no file: {listed(missing, 3)} not found in {parent(missing[0])}. Check the path."
        )
    if (missing or absent) and not (request.source.skip_missing and whole):
        count = f"{len(missing)} of {len(files)} shards" if missing else "Shards that the folder should have"
        raise DataError(
            f"{count} are missing: {listed([*missing, *absent], 200)}. Restore them or fix the pattern, or "
            f"go on without them with {spelt('storage.skip_missing', True)}."
        )
    for name in (*missing, *absent):
        left_out.add(name, "missing, which skip_missing allows")
    return tuple(_shard(request, listing_of, tuple(filter(None, own)), place.folders) for place, own in whole)


def _shard(
    request: Request,
    listing_of: _Listings,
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
